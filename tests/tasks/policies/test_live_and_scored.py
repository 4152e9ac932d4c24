"""A policy sees the same thing in a rollout, as a target and in a training batch."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scored import assert_ratios_are_one, log_probs, read_for, spec_of

import rollbook as rb
from rollbook import ViewRequirement as View
from rollbook.storage.spaces import box, discrete
from rollbook.tasks.policies.scoring import score
from rollbook.tasks.rollout.buffer import round_log_prob


class Wander(gym.Env):
    """Random observations, rewards and masks, in episodes of 1 to 6 steps. It notes the action it is given."""

    observation_space = spaces.Dict(x=spaces.Box(-9, 9, (2,)), mask=spaces.MultiBinary(3))

    def __init__(self, action_space=None):
        self.action_space = action_space or spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 7)
        return self._look()

    def _look(self):
        mask = np.array([1, 0, self.np_random.integers(2)], np.int8)[self.np_random.permutation(3)]
        x = self.np_random.normal(size=2).astype(np.float32)
        return {"x": x, "mask": mask}, {"allowed": mask.astype(bool), "speed": int(self.left) if self.left % 2 else 0.5}

    def step(self, action):
        self.left -= 1
        obs, info = self._look()
        ends = self.left == 0
        return obs, self.np_random.normal(), ends and obs["x"][0] > 0, ends and obs["x"][0] <= 0, info


def run(policy, action_space=None, **options):
    return rb.rollout(lambda: Wander(action_space), policy, **{"episodes": 12, "num_envs": 3, **options})


class Remembering:
    views = {
        "obs": View(timesteps="-2:0"),
        "tiled": View("obs.x", [-4, 0], "tile", time_major=True),
        "first": View("obs.x", 0, repeat_mode="only_first", absolute=True),
        "action": View(timesteps=-1),
        "reward": View(timesteps="-3:-1"),
        "speed": View("info.speed", [-2, -1]),
        "allowed": View("info.allowed", -1),
    }

    def __call__(self, given):
        parts = [given["obs"]["x"], given["obs"]["mask"], given["tiled"].swapaxes(0, 1), given["first"]]
        parts += [given[key] for key in ("action", "reward", "speed", "allowed")]
        flat = np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)
        mixed = np.cumsum(np.sin(flat * np.arange(1, flat.shape[1] + 1)), axis=1)[:, -1]
        return rb.Categorical(logits=np.sin(np.outer(mixed, [1, 2, 3])))


def test_live_scored_and_batched_views_agree_exactly():
    policy = Remembering()
    data = run(policy)
    batch = data.load()
    assert batch.length.min() == 1
    np.testing.assert_array_equal(round_log_prob(log_probs(policy, read_for(policy, data))), batch["log_prob"])
    policy.views = {key: replace(view, repeat_mode="all") for key, view in policy.views.items()}
    for is_training in (True, False):
        chances = np.exp(policy(rb.get_trajectory_view(policy, data, is_training)).logits)
        [(_, scored)] = score(spec_of(policy), read_for(policy, data, True), final=not is_training)
        np.testing.assert_allclose(scored.probs, chances / chances.sum(axis=1, keepdims=True), rtol=1e-14)


@pytest.mark.parametrize(
    ("view", "message"),
    [(View("reward"), "'peek' asks for the current step's 'reward'"), (View("obs", 1), "'peek' .* future")],
)
def test_a_policy_that_peeks_is_refused_live_and_as_a_target(view, message):
    def policy(given):
        raise AssertionError

    policy.views = {"peek": view}
    with pytest.raises(rb.InputError, match=message):
        run(policy)
    with pytest.raises(rb.InputError, match=message):
        log_probs(policy, log({}))


class Lstm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.cell = torch.nn.LSTM(2, 3, num_layers=2)

    def initial_state(self, batch_size):
        return torch.ones(2, batch_size, 3), torch.zeros(2, batch_size, 3)

    def forward(self, obs, state):
        output, state = self.cell(obs["x"][None], state)
        return 5 * output[0], state


def test_recurrent_state_starts_afresh_and_follows_each_episode():
    policy = Lstm()
    data = run(policy)
    final = np.empty((len(data), 3))
    for rows, distribution in score(spec_of(policy), read_for(policy, data, True), final=True):
        final[rows] = distribution.probs
    for place, episode in enumerate(data):
        whole = torch.from_numpy(np.concatenate([episode["obs.x"], episode["final_obs.x"][None]]))
        expected = (5 * policy.cell(whole[:, None], policy.initial_state(1))[0][:, 0]).softmax(1).detach()
        np.testing.assert_allclose([*episode["action_probs"], final[place]], expected, atol=1e-6)
    assert_ratios_are_one(policy, data)


def test_a_state_of_the_wrong_shape_is_explained():
    def policy(obs, state):
        return np.zeros(len(state), int), state[:1]

    policy.initial_state = lambda batch_size: np.zeros((batch_size, 4))
    with pytest.raises(rb.InputError, match=r"new state has shape \(1, 4\)"):
        run(policy)


def eager(obs):
    return rb.Categorical(logits=np.outer(obs["x"][:, 0], [-1000, 0.5, 0]))


@pytest.mark.parametrize(
    "policy",
    [
        {"object": eager, "action_mask": "info.allowed", "epsilon": 0.5},
        {"object": eager, "action_mask": "obs.mask", "deterministic": True},
        {"factory": "random", "action_mask": "info.allowed"},
    ],
)
def test_masked_actions_are_never_taken(policy):
    data = run(policy)
    batch = data.load()
    assert not batch["action_probs"][batch["obs.mask"] == 0].any()
    assert batch["obs.mask"][np.arange(batch.steps), batch["action"]].all()
    assert_ratios_are_one(policy, data)
    [(_, final)] = score(spec_of(policy), read_for(policy, data, True), final=True)
    assert not final.probs[(batch["final_obs.mask"] == 0) & batch["truncated"][:, None]].any()


def test_a_missing_mask_is_named():
    with pytest.raises(rb.InputError, match=r"no action mask 'info\.alowed'.*Did you mean 'info\.allowed'"):
        run({"factory": "random", "action_mask": "info.alowed"})


def log(columns, labels=None):
    """Two one-step episodes, as from a table."""
    base = {
        "length": [1, 1],
        "terminated": [True] * 2,
        "truncated": [False] * 2,
        "obs": [[0.0], [1.0]],
        "action": [0, 1],
    }
    arrays = {name: np.array(values) for name, values in (base | columns).items()}
    return rb.Batch(arrays, labels or {}, {"obs": box((1,), float), "action": discrete(2)})


def test_a_tables_mask_is_for_its_own_row():
    chances = log_probs({"factory": "random", "action_mask": "info.ok"}, log({"info.ok": [[1, 0], [1, 1]]}))
    assert np.exp(chances).tolist() == [1, 0.5]


@pytest.mark.parametrize(("deterministic", "expected"), [(False, [0.2, 0.3]), (True, [0, 0])])
def test_probability_on_an_action_that_a_log_lacks_is_not_given_to_the_others(deterministic, expected):
    def policy(obs):
        return rb.Categorical(probs=[[0.5, 0.3, 0.2]] * len(obs), labels=["fax", "mail", "call"])

    batch = log({}, {"action": ("call", "mail")})
    np.testing.assert_allclose(np.exp(log_probs({"object": policy, "deterministic": deterministic}, batch)), expected)
    assert np.exp(log_probs(lambda obs: ["call", "fax"], batch)).tolist() == [1, 0]


WIDE = spaces.Box(np.float32([0, -4]), np.float32([10, 0]))


@pytest.mark.parametrize("transform", ["clip", "rescale", "none"])
def test_box_actions_are_stored_as_sampled_and_scored_so(transform):
    policy = {"object": lambda obs: rb.Gaussian(obs["x"], 1.0), "epsilon": 0.3}
    data = run(policy, WIDE, action_transform=transform)
    batch = data.load()
    action = batch["action"]
    assert (abs(action) > 1).any()
    stretched = WIDE.low + (action + 1) / 2 * (WIDE.high - WIDE.low) if transform == "rescale" else action
    expected = action if transform == "none" else stretched.clip(WIDE.low, WIDE.high)
    np.testing.assert_allclose(batch.columns.get("applied_action", action), expected, atol=1e-5)
    assert_ratios_are_one(policy, data)


def test_random_actions_cover_the_box_evenly_when_rescaled():
    applied = run("random", WIDE, action_transform="rescale", episodes=60).load()["applied_action"]
    assert ((applied > WIDE.low) & (applied < WIDE.high)).all()
    np.testing.assert_allclose(applied.mean(axis=0), [5, -2], atol=4 * 10 / np.sqrt(12 * len(applied)))


def test_nested_and_squashed_actions_have_ratio_one():
    space = spaces.Dict(
        a=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]), b=spaces.Box(-1, 1, (2,))
    )

    class Head(torch.nn.Module):
        def forward(self, obs):
            x, td = obs["x"], torch.distributions
            squashed = td.TransformedDistribution(td.Normal(9 * x, 1.0), [td.TanhTransform()])
            return {"a": (torch.cat([x, x, x[:, :1]], dim=1), td.Bernoulli(logits=x)), "b": squashed}

    data = run(Head(), space)
    assert (abs(data.load()["action.b"]) == 1).any()
    assert_ratios_are_one(Head(), data)


def test_dropout_is_off_and_the_users_module_is_untouched():
    module = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Dropout(0.9))
    expected = module[0](torch.tensor([[0.0], [1.0]])).log_softmax(1).diagonal().detach()
    np.testing.assert_allclose(log_probs(module, log({})), expected, atol=1e-6)
    assert module.training


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_module_on_cuda_equals_the_cpu():
    policy = Lstm()
    on_gpu = {"object": policy, "device": "cuda"}
    assert next(spec_of(on_gpu).load().function.parameters()).is_cuda
    data = run(on_gpu)
    for scored in (policy, on_gpu):  # cuDNN may multiply in TF32, which has 10 bits.
        np.testing.assert_allclose(log_probs(scored, data.load()), data.load()["log_prob"], atol=5e-3)
    assert not next(policy.parameters()).is_cuda


@pytest.mark.parametrize("dtype", [int, float])
def test_a_number_from_a_policy_is_a_label_where_the_labels_are_numbers(dtype):
    batch = log({}, {"action": ("1", "0")})
    [(_, distribution)] = score(spec_of(lambda obs: np.ones(len(obs), dtype)), batch)
    assert distribution.probs.tolist() == [[1, 0]] * batch.steps
