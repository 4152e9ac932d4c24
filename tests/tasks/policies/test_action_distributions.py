import itertools

import numpy as np
import pytest
import torch
import torch.distributions as td
from gymnasium import spaces
from scipy import integrate, special, stats
from scored import answer

import rollbook as rb
from rollbook.storage.spaces import discrete
from rollbook.tasks.policies.outputs import Reader

ROWS = 2000
GRID = ((np.arange(ROWS) + 0.5) / ROWS)[:, None]  # Noise that gives a distribution's exact quantiles.
LINE = spaces.Box(-9, 9, (1,), np.float64)


def rows(*values):
    return torch.tensor(values, dtype=torch.float64).expand(ROWS, -1)


def transformed(base, *transforms):
    return td.TransformedDistribution(base, list(transforms))


NORMAL = td.Normal(rows(0.3), rows(0.8))


@pytest.mark.parametrize(
    ("output", "cdf"),
    [
        (NORMAL, stats.norm(0.3, 0.8).cdf),
        (transformed(NORMAL, td.AffineTransform(1.0, -2.0)), stats.norm(0.4, 1.6).cdf),
        (transformed(NORMAL, td.TanhTransform()), lambda x: stats.norm(0.3, 0.8).cdf(np.arctanh(x))),
        (transformed(NORMAL, td.SigmoidTransform()), lambda x: stats.norm(0.3, 0.8).cdf(special.logit(x))),
        (
            transformed(
                td.Independent(NORMAL, 1), td.ComposeTransform([td.TanhTransform(), td.AffineTransform(1.0, -3.0)])
            ),
            lambda x: stats.norm(0.3, 0.8).sf(np.arctanh((1 - x) / 3)),
        ),
        (td.Beta(rows(2.0), rows(5.0)), stats.beta(2, 5).cdf),
        (transformed(td.Beta(rows(2.0), rows(5.0)), td.AffineTransform(1.0, -2.0)), stats.beta(5, 2, -1, 2).cdf),
        (td.Uniform(rows(-1.0), rows(3.0)), stats.uniform(-1, 4).cdf),
    ],
)
def test_continuous_torch_distributions_have_the_right_quantiles_and_density(output, cdf):
    ours = answer(output, LINE, ROWS)
    actions = ours.sample(GRID)
    np.testing.assert_allclose(cdf(actions["action"]), GRID, atol=1e-9)
    expected = output.log_prob(torch.from_numpy(actions["action"])).numpy().ravel()
    np.testing.assert_allclose(ours.log_prob(actions), expected, atol=1e-8)


def test_a_gaussians_std_broadcasts():
    mean, std = np.random.default_rng(0).normal(size=(5, 2, 3)), np.array([0.5, 1, 2])
    ours = answer(rb.Gaussian(mean, std), spaces.Box(-1, 1, (2, 3)), 5)
    actions = ours.sample(np.random.default_rng(1).random((5, 6)))
    np.testing.assert_allclose(ours.log_prob(actions), stats.norm(mean, std).logpdf(actions["action"]).sum(axis=(1, 2)))


def test_a_multivariate_normal_has_its_covariance():
    covariance = np.array([[2.0, -0.9], [-0.9, 1.0]])
    ours = answer(
        td.MultivariateNormal(rows(1.0, -1.0), torch.tensor(covariance)), spaces.Box(-9, 9, (2,), float), ROWS
    )
    noise = np.random.default_rng(0).random((ROWS, 2))
    actions = ours.sample(noise)
    np.testing.assert_allclose(actions["action"], [1, -1] + special.ndtri(noise) @ np.linalg.cholesky(covariance).T)
    np.testing.assert_allclose(
        ours.log_prob(actions), stats.multivariate_normal([1, -1], covariance).logpdf(actions["action"])
    )


@pytest.mark.parametrize(
    ("behavior", "target"),
    [
        [transformed(td.Normal(rows(mean), rows(2.0)), td.TanhTransform()) for mean in (8.0, 7.0)],
        [td.Beta(rows(1.0), rows(beta)) for beta in (0.05, 0.07)],
    ],
)
def test_ratios_of_saturated_actions_still_average_one(behavior, target):
    behavior, target = (answer(output, spaces.Box(-1, 1, (1,), np.float32), ROWS) for output in (behavior, target))
    actions = behavior.sample(GRID)
    assert (actions["action"] == 1).mean() > 0.25
    assert np.exp(target.log_prob(actions) - behavior.log_prob(actions)).mean() == pytest.approx(1, abs=0.002)
    assert (target.log_prob({"action": np.full((ROWS, 1), 1.01, np.float32)}) == -np.inf).all()


CHANCES = np.array([0.25, 0.0, 0.75])
PAIR = spaces.MultiDiscrete([3, 2], start=[1, -1])
PAIR_TABLE = {(a + 1, b - 1): CHANCES[a] * (0.4, 0.6)[b] for a in range(3) for b in range(2)}
THREE = spaces.Discrete(3, start=-1), dict(zip((-1, 0, 1), CHANCES, strict=True))
BITS = spaces.MultiBinary(2), {(a, b): (0.8, 0.2)[a] * (0.5, 0.5)[b] for a in range(2) for b in range(2)}


@pytest.mark.parametrize(
    ("output", "space", "table"),
    [
        (rb.Categorical(probs=rows(*CHANCES).numpy()), *THREE),
        (rb.Categorical(logits=rows(*CHANCES).log() + 900), *THREE),
        (rb.Categorical(probs=rows(0.75, 0.25), labels=np.array([1.0, -1.0])), *THREE),
        (td.Categorical(probs=rows(*CHANCES)), *THREE),
        (td.OneHotCategorical(probs=rows(*CHANCES)), *THREE),
        (td.Categorical(logits=rows(*CHANCES).log()), *THREE),
        (td.Bernoulli(logits=rows(np.log(3))), spaces.Discrete(2), {0: 0.25, 1: 0.75}),
        (rb.Categorical(probs=rows(1.0)), spaces.Discrete(1), {0: 1}),
        (td.Independent(td.Bernoulli(probs=rows(0.2, 0.5)), 1), *BITS),
        (rb.Categorical(logits=rows(*CHANCES, 0.4, 0.6).log()), PAIR, PAIR_TABLE),
        (rb.Categorical(probs=rows(*CHANCES, 0.4, 0.6, 0).reshape(-1, 2, 3)), PAIR, PAIR_TABLE),
        ([td.Categorical(probs=rows(*CHANCES)), rb.Categorical(logits=rows(0.4, 0.6).log())], PAIR, PAIR_TABLE),
    ],
)
@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_discrete_actions_have_their_probabilities(output, space, table, epsilon):
    ours = answer(output, space, ROWS, epsilon=epsilon)
    drawn = ours.sample(np.random.default_rng(0).random((ROWS, ours.noise_size)))["action"]
    assert drawn.dtype == space.dtype
    assert all(action in space for action in drawn[:50])
    for action, own in table.items():
        chance = (1 - epsilon) * own + epsilon / len(table)
        repeated = np.array([action] * ROWS, space.dtype)
        np.testing.assert_allclose(np.exp(ours.log_prob({"action": repeated})), chance, rtol=1e-12)
        seen = (drawn == repeated).reshape(ROWS, -1).all(axis=1).mean()
        assert abs(seen - chance) <= 4 * np.sqrt(chance * (1 - chance) / ROWS)


def test_nested_actions_are_independent():
    space = spaces.Dict(gear=spaces.Discrete(2), more=spaces.Tuple([LINE, spaces.MultiBinary(1)]))
    ours = answer({"gear": td.Bernoulli(rows(0.25)), "more": (NORMAL, td.Bernoulli(rows(0.9)))}, space, ROWS)
    noise = np.random.default_rng(0).random((ROWS, 3))
    gear, line, bit = (values.ravel() for values in ours.sample(noise).values())
    np.testing.assert_array_equal([gear, bit], [noise[:, 0] > 0.75, noise[:, 2] > 0.1])
    expected = stats.bernoulli(0.25).logpmf(gear) + stats.norm(0.3, 0.8).logpdf(line) + stats.bernoulli(0.9).logpmf(bit)
    np.testing.assert_allclose(ours.log_prob(ours.sample(noise)), expected)


def test_epsilon_on_a_box_is_a_mixture():
    ours = answer(NORMAL, spaces.Box(-1, 3, (1,), np.float64), ROWS, epsilon=0.25)
    points = np.linspace(-6, 6, ROWS)
    density = np.exp(ours.log_prob({"action": points[:, None]}))
    np.testing.assert_allclose(
        density, 0.75 * stats.norm(0.3, 0.8).pdf(points) + 0.25 * stats.uniform(-1, 4).pdf(points)
    )
    below = integrate.cumulative_trapezoid(density, points, initial=0)
    drawn = ours.sample(np.random.default_rng(0).random((ROWS, 2)))["action"].ravel()
    assert stats.kstest(drawn, lambda x: np.interp(x, points, below)).pvalue > 0.001


@pytest.mark.parametrize(
    ("output", "space", "likeliest"),
    [
        (NORMAL, LINE, [0.3]),
        (transformed(NORMAL, td.TanhTransform(), td.AffineTransform(0.0, 2.0)), LINE, [2 * np.tanh(0.3)]),
        (td.Beta(rows(2.0), rows(5.0)), LINE, [0.2]),
        (td.Categorical(probs=rows(*CHANCES)), THREE[0], 1),
        (rb.Categorical(probs=rows(*CHANCES, 0.4, 0.6)), PAIR, [3, 0]),
    ],
)
def test_deterministic_takes_the_likeliest_action(output, space, likeliest):
    ours = answer(output, space, ROWS, deterministic=True)
    actions = ours.sample(GRID.repeat(ours.noise_size, axis=1))
    np.testing.assert_allclose(actions["action"], [likeliest] * ROWS)
    assert ours.log_prob(actions) is None if space is LINE else not ours.log_prob(actions).any()


def test_a_rows_action_does_not_depend_on_its_neighbors():
    rng = np.random.default_rng(0)
    logits, noise = rng.normal(size=(9, 11)), rng.random((9, 1))
    whole = answer(rb.Categorical(logits=logits), spaces.Discrete(11), 9)
    for start, stop in itertools.pairwise([0, 1, 4, 9]):
        part = answer(rb.Categorical(logits=logits[start:stop]), spaces.Discrete(11), stop - start)
        np.testing.assert_array_equal(part.probs, whole.probs[start:stop])
        np.testing.assert_array_equal(
            part.sample(noise[start:stop])["action"], whole.sample(noise)["action"][start:stop]
        )


@pytest.mark.parametrize(
    ("output", "space", "message"),
    [
        (None, LINE, "gave a NoneType"),
        ({"move": 1}, LINE, "gave a dict"),
        ("left", LINE, "gave a str"),
        ((np.zeros((ROWS, 1)), np.zeros(3)), LINE, "gave a tuple"),
        (rb.Categorical(probs=rows(0.5, 0.6, 0)), THREE[0], "sum to 1.1"),
        (rb.Categorical(logits=rows(0, np.nan, 0)), THREE[0], "NaN"),
        (rb.Categorical(probs=rows(0.5, 0.5), labels=[1, 2]), THREE[0], "labels .* name actions such as"),
        (rb.Categorical(probs=rows(1, 0, 0, 0, 0, 1).reshape(-1, 2, 3)), PAIR, "outside MultiDiscrete"),
        (np.full(ROWS, 2), THREE[0], "action 2, which is not in"),
        (rb.Gaussian(rows(0), 0), LINE, "std above 0"),
        (td.Beta(rows(1), rows(1)), THREE[0], "continuous distribution"),
        (td.Laplace(rows(0), rows(1)), LINE, "Laplace distribution, which"),
        (td.LogNormal(rows(0), rows(1)), LINE, "Normal with ExpTransform"),
        (np.zeros((ROWS, 2)), spaces.Tuple([LINE, LINE]), "nested like"),
    ],
)
def test_a_wrong_output_is_explained(output, space, message):
    with pytest.raises(rb.InputError, match=message):
        answer(output, space, ROWS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_name_decimal_labels_and_not_codes(dtype):
    reader = Reader(discrete(4), labels=("0", "0.1", "1", "2"), bare_logits=False, greedy=False, live=False)
    assert reader.read(np.array([2, 0.1, 1], dtype), 3).mode().tolist() == [3, 1, 2]
    assert reader.read(np.array([2]), 1).mode().tolist() == [3]
