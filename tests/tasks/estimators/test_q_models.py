from dataclasses import replace

import known_tasks
import numpy as np
import pytest
import torch
from known_tasks import TablePolicy, stored
from toys import linear

import rollbook as rb
from rollbook.storage.spaces import box
from rollbook.tasks.estimators.q_models import sample
from rollbook.tasks.estimators.q_models.counts import KeyedSums
from rollbook.tasks.support.splitmix import scramble
from rollbook.testing import CliffPolicy, solve_cliff

pytestmark = pytest.mark.slow

QUICK = {"n_iters": 30, "hidden_sizes": [32], "lr": 0.01}


def without(batch, *names):
    return replace(batch, columns={name: rows for name, rows in batch.columns.items() if name not in names})


def holds(entry, truth):
    return abs(entry["v_target"] - truth) < 4 * entry["stderr"] and entry["stderr"] < 0.05 * abs(truth)


def drift(gain, episodes, seed, std=0.5):
    """x' = x / 2 + a and r = -x² for five steps, with a ~ N(-gain x, std) and x₀ ~ N(0, 1)."""
    rng = np.random.default_rng(seed)
    x, noise = [rng.normal(size=episodes)], rng.normal(size=(episodes, 5))
    for t in range(5):
        x.append((0.5 - gain) * x[-1] + std * noise[:, t])
    obs, cut = np.array(x[:5]).T.reshape(-1, 1), np.ones(episodes, bool)
    columns = {"length": np.full(episodes, 5), "terminated": ~cut, "truncated": cut, "final_obs": x[5][:, None]}
    columns |= {"obs": obs, "action": std * noise.reshape(-1, 1) - gain * obs, "reward": -(obs[:, 0] ** 2)}
    columns["log_prob"] = -0.5 * noise.ravel() ** 2 - np.log(std * np.sqrt(2 * np.pi))
    return rb.Batch(columns, spaces={"obs": box((1,), float), "action": box((1,), float)})


def drift_value(gain, std=0.5):
    variance, value = 1.0, 0.0
    for t in range(5):
        variance, value = (0.5 - gain) ** 2 * variance + std**2, value - 0.9**t * variance
    return value


def steer(obs):
    return rb.Gaussian(-0.2 * obs, 0.5)


def test_distinct_moves_are_never_counted_as_one():
    group, state, action = np.indices((20, 50, 4)).reshape(3, -1)
    keys = np.array([group.astype(np.uint64), scramble(state), action.astype(np.uint64)]).T
    assert KeyedSums.of(np.vstack([keys, keys]), np.ones((8000, 1))).sums.tolist() == [[2.0]] * 4000


def test_the_table_is_exact_where_the_task_is_deterministic_and_all_tried(tmp_path):
    task = replace(known_tasks.cliff(), limit=15)
    data = stored(replace(task, limit=400).sample(CliffPolicy(0.9).probs, 200, 0), tmp_path, 64)
    found = rb.estimate(data, CliffPolicy(0.3), truncation="bootstrap", estimators="dm")["dm"]
    assert found["v_target"] == pytest.approx(solve_cliff(0.3, 0.99).value, abs=1e-9)


@pytest.mark.parametrize("q_model", ["tabular", "linear", QUICK], ids=["tabular", "linear", "neural"])
def test_both_meanings_of_truncation(tmp_path, q_model):
    task, behavior, target = known_tasks.random_task(3, states=6, gamma=0.8, limit=3)
    data, endless = stored(task.sample(behavior, 3000, 0), tmp_path, 1000), replace(task, limit=None)
    assert endless.value(target) > 1.25 * task.value(target)
    stop, bootstrap = (
        rb.estimate(data, TablePolicy(target), gamma=0.8, truncation=truncation, q_model=q_model, assume="markov")
        for truncation in ("stop", "bootstrap")
    )
    assert (stop.details["horizon"], bootstrap.details["horizon"]) == (3, None)
    for name, entry in stop.to_dict().items():
        assert holds(entry, task.value(target)), name
        assert entry["verdict"] == "trusted"
        assert bootstrap[name]["v_target"] == pytest.approx(endless.value(target), rel=0.06)
        assert bootstrap[name]["v_behavior"] == pytest.approx(endless.value(behavior), rel=0.06)
        assert bootstrap[name]["verdict"] == ("trusted" if q_model == "tabular" else "unreliable")


def test_near_the_time_limit_q_knows_the_steps_left(tmp_path):
    task = replace(known_tasks.cliff(), starts=np.eye(48)[33], limit=4)
    data = stored(task.sample(CliffPolicy(0.8).probs, 3000, 0), tmp_path)
    found = rb.estimate(data, CliffPolicy(0.4))["dr"]
    # With the right Q at every step of a deterministic task, no episode has anything left to correct.
    assert found["v_target"] == pytest.approx(task.value(CliffPolicy(0.4).probs), abs=1e-3)
    assert found["v_target_std"] < 0.02


@pytest.mark.parametrize("q_model", ["tabular", "linear"])
def test_truncated_logs_need_no_final_observation_unless_bootstrapped(tmp_path, q_model):
    task, behavior, target = known_tasks.random_task(3, states=6, gamma=0.8, limit=3)
    data = stored(without(task.sample(behavior, 3000, 0), "final_obs"), tmp_path)
    assert holds(rb.estimate(data, TablePolicy(target), gamma=0.8, q_model=q_model)["dm"], task.value(target))
    with pytest.raises(rb.InputError, match=r"episode \d+ is truncated.*final observation"):
        rb.estimate(data, TablePolicy(target), gamma=0.8, truncation="bootstrap")


def test_a_time_limit_that_no_episode_reaches_still_ends_the_value(tmp_path):
    data = stored(known_tasks.cliff().sample(CliffPolicy(0.5).probs, 50, 0), tmp_path)
    stuck = rb.estimate(data, TablePolicy(np.eye(4)[[3] * 48]), gamma=1, horizon=500, estimators="dm")
    assert stuck["dm"]["v_target"] == pytest.approx(-500)


def test_unfinished_episodes_help_to_fit(tmp_path):
    broad = replace(known_tasks.cliff(), limit=60).sample(CliffPolicy(0.8).probs, 400, 0)
    broad = broad.select(broad["truncated"])
    broad = broad.with_columns({"truncated": broad["terminated"]})
    narrow = known_tasks.cliff().sample(CliffPolicy(0.0).probs, 40, 0)
    result = rb.estimate(stored(rb.Batch.concatenate([narrow, broad]), tmp_path), CliffPolicy(0.2), estimators="dm")
    assert result["dm"]["v_target"] == pytest.approx(solve_cliff(0.2, 0.99).value, abs=0.1)
    assert (result.details["episodes"], result.details["unfinished"]) == (40, len(broad))


def test_dr_is_cross_fitted(tmp_path):
    # Each context is seen once, so a table that saw an episode would return its noise as the value of every action.
    rng, ended = np.random.default_rng(0), np.ones(400, bool)
    action = rng.integers(2, size=400)
    columns = {"length": np.ones(400, int), "terminated": ended, "truncated": ~ended, "obs": np.arange(400)}
    columns |= {"action": action, "reward": 1.0 * action, "log_prob": np.full(400, np.log(0.5))}
    batch = rb.Batch(columns, spaces={"obs": known_tasks.discrete(400), "action": known_tasks.discrete(2)})
    result = rb.estimate(stored(batch, tmp_path), TablePolicy(np.eye(2)[[1] * 400]))
    assert result["dm"]["v_target"] == pytest.approx(action.mean())
    assert result["dm"]["verdict"] == "unreliable"
    assert result["sndr"]["v_target"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("q_model", ["linear", QUICK], ids=["linear", "neural"])
def test_continuous_actions_in_any_shards(tmp_path, q_model):
    batch = drift(0.0, 1500, 0)
    one, many = (rb.estimate(stored(batch, tmp_path, n), steer, gamma=0.9, q_model=q_model) for n in (1500, 400))
    for name, entry in one.to_dict().items():
        assert abs(entry["v_target"] - drift_value(0.2)) < min(4 * entry["stderr"], 0.3), name
        assert many[name]["interval"] == pytest.approx(entry["interval"], rel=1e-5)
    assert one["sndr"]["stderr"] < one["pdis"]["stderr"]


def test_a_deterministic_continuous_target_gets_dm_and_an_explanation(tmp_path):
    data = stored(drift(0.0, 1500, 0), tmp_path)
    result = rb.estimate(data, lambda obs: -0.2 * obs, gamma=0.9, q_model="linear")
    assert list(result.to_dict()) == ["dm"]
    assert result["dm"]["v_target"] == pytest.approx(drift_value(0.2, std=0), rel=0.15)
    assert "Nothing confirms" in result["dm"]["reasons"][0]
    assert len(result.details["skipped"]) == 6
    assert "deterministic" in result.details["skipped"]["pdis"]
    with pytest.raises(rb.InputError, match="pdis cannot be computed: the target is deterministic"):
        rb.estimate(data, lambda obs: -0.2 * obs, estimators="pdis")


def test_the_sample_is_bounded_and_the_same_for_any_shards(tmp_path, monkeypatch):
    sizes, draw = [], sample.draw_sample
    monkeypatch.setattr(sample, "MOST_STEPS", 700)
    monkeypatch.setattr(
        "rollbook.tasks.estimators.q_models.fitting.draw_sample",
        lambda *args: sizes.append(found := draw(*args)) or found,
    )
    for size in (600, 70):
        rb.estimate(stored(drift(0.0, 600, 0), tmp_path, size), steer, q_model="linear")
    assert len(sizes[0]["reward"]) == 700
    np.testing.assert_array_equal(sizes[0]["state"], sizes[1]["state"])


def test_a_fit_that_stops_early_is_unreliable(tmp_path):
    data = stored(known_tasks.cliff().sample(CliffPolicy(0.3).probs, 300, 0), tmp_path)
    short = [({"n_iters": n, "polyak_coef": polyak}, n) for n, polyak in ((2, 1), (3, 1), (3, 0.9), (8, 0.9))]
    for q_model, updates in (*short, ({"min_loss_threshold": 1e9}, 1)):
        result = rb.estimate(data, CliffPolicy(0.3), q_model=q_model)
        assert result.details["q_model"]["n_iters"] == updates
        assert all("not converged" in " ".join(result[name]["reasons"]) for name in ("dm", "dr", "sndr"))
        assert result.details["recommended"] == "snpdis"


@pytest.mark.parametrize("share", [0.3, 0.02], ids=["common", "rare"])
def test_a_short_fit_carries_value_back_over_many_steps_whatever_the_actions_share(tmp_path, share):
    # Only the last action pays. One Bellman backup an update would reach 64% of its value.
    rng, behavior = np.random.default_rng(0), np.tile([(1 - share) / 2, (1 - share) / 2, share], (4, 1))
    moves = rng.dirichlet(np.ones(4), (4, 3))
    task = known_tasks.Task(
        moves, np.ones_like(moves) * [[0], [0], [1]], np.zeros(4, bool), np.full(4, 0.25), 0.975, 100
    )
    data, target = stored(task.sample(behavior, 200, 0), tmp_path), np.eye(3)[[2] * 4]
    options = {"gamma": 0.975, "truncation": "bootstrap", "estimators": "dm", "q_model": {"n_iters": 40}}
    result = rb.estimate(data, TablePolicy(target), **options)
    assert result["dm"]["v_target"] == pytest.approx(1 / (1 - 0.975), rel=0.03)
    assert result.details["q_model"]["converged"]


def test_a_high_rate_leaves_the_network_able_to_tell_states_apart(tmp_path):
    # With one reward for every step, the first goals are all alike, and Adam at full rate would kill the ReLUs.
    data = rb.rollout("CartPole-v1", linear(1), episodes=1000, vectorization="native", store=tmp_path)
    truth = rb.rollout("CartPole-v1", linear(2), episodes=3000, vectorization="native", store=tmp_path).load()
    found = rb.estimate(data, linear(2), estimators="dm", q_model={"lr": 0.01})["dm"]["v_target"]
    assert found == pytest.approx((0.99**truth.time).sum() / len(truth), rel=0.05)


def test_a_fit_that_blows_up_is_unreliable(tmp_path):
    result = rb.estimate(stored(drift(0.0, 100, 0), tmp_path), steer, q_model={"lr": 1e30, "n_iters": 5})
    assert all("not converged" in " ".join(result[name]["reasons"]) for name in ("dm", "dr", "sndr"))


def test_each_setting_and_the_seed_change_the_fit_and_nothing_else_does(tmp_path):
    data, state = stored(drift(0.0, 100, 0), tmp_path), torch.random.get_rng_state()

    def value(seed=0, **settings):
        return rb.estimate(data, steer, seed=seed, q_model={"n_iters": 2, **settings})["dm"]["v_target"]

    changes = {"seed": 1, "lr": 0.01, "minibatch_size": 8, "polyak_coef": 0.5, "clip_grad_norm": 1e-9}
    values = [value(**{key: new}) for key, new in (changes | {"hidden_sizes": [], "module": tanh_network}).items()]
    assert len({value(), *values}) == 8
    assert [value(), value(module=tanh_network)] == [value(), values[-1]]
    assert torch.equal(state, torch.random.get_rng_state())


def tanh_network(inputs, outputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 32), torch.nn.Tanh(), torch.nn.Linear(32, outputs))


def test_a_users_module_is_fitted_and_left_as_it_was(tmp_path):
    task, behavior, target = known_tasks.random_task(0, gamma=0.5)
    data, module = stored(task.sample(behavior, 1500, 0), tmp_path), tanh_network(4 + 1, 2)
    before = module[0].weight.clone()
    result = rb.estimate(data, TablePolicy(target), gamma=0.5, q_model={"module": module, "n_iters": 20})
    assert result["dm"]["v_target"] == pytest.approx(task.value(target), rel=0.1)
    assert torch.equal(before, module[0].weight)
    with pytest.raises(rb.InputError, match=r"into \[batch, 2\]"):
        rb.estimate(data, TablePolicy(target), q_model={"module": tanh_network(5, 3)})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("network", [{"hidden_sizes": [32]}, {"module": tanh_network}])
def test_a_network_fits_on_a_gpu(tmp_path, network):
    torch.cuda.reset_peak_memory_stats()
    q_model = {"n_iters": 60, "lr": 0.01, "polyak_coef": 0.9, "device": "cuda", **network}
    result = rb.estimate(stored(drift(0.0, 1500, 0), tmp_path, 500), steer, gamma=0.9, q_model=q_model)
    assert torch.cuda.max_memory_allocated() > 0
    assert result["dm"]["v_target"] == pytest.approx(drift_value(0.2), rel=0.1)


def test_a_device_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(rb.InputError, match="cuda:99"):
        rb.estimate(stored(drift(0.0, 50, 0), tmp_path), steer, q_model={"device": "cuda:99"})


def test_logs_with_no_probabilities_get_dm_and_with_a_behavior_model_all_seven(tmp_path):
    task, behavior, target = known_tasks.random_task(1)
    batch = task.sample(behavior, 3000, 0)
    data = stored(without(batch, "log_prob", "action_probs"), tmp_path, 1000)
    direct = rb.estimate(data, TablePolicy(target), gamma=0.9)
    assert (list(direct.to_dict()), direct.details["recommended"]) == (["dm"], None)
    assert "assume: [markov]" in direct["dm"]["reasons"][0]
    assert "behavior: estimate" in direct.details["skipped"]["sndr"]
    result = rb.estimate(data, TablePolicy(target), gamma=0.9, behavior="estimate")
    logged = rb.estimate(stored(batch, tmp_path), TablePolicy(target), gamma=0.9)
    for name, entry in result.to_dict().items():
        assert abs(entry["v_target"] - task.value(target)) < 4 * logged[name]["stderr"], name
    assert (result["pdis"]["behavior"], result.details["behavior"]) == ("estimated", "estimated")


@pytest.mark.parametrize("continuous", [True, False])
def test_a_network_estimates_the_behavior_from_continuous_observations(tmp_path, continuous):
    if continuous:
        batch, target, truth = drift(0.3, 2000, 0), steer, drift_value(0.2)
    else:
        task, behavior, probs = known_tasks.random_task(1)
        batch, truth = without(task.sample(behavior, 3000, 0), "final_obs"), task.value(probs)
        batch = replace(batch, spaces={**batch.spaces, "obs": box((), float)}).with_columns({"obs": 1.0 * batch["obs"]})

        def target(obs):
            return rb.Categorical(probs=probs[obs.astype(int)])

    options = {"gamma": 0.9, "estimators": "snpdis"}
    logged = rb.estimate(stored(batch, tmp_path), target, **options)["snpdis"]
    found = rb.estimate(stored(without(batch, "log_prob"), tmp_path), target, behavior="estimate", **options)["snpdis"]
    assert holds(found, truth)
    assert abs(found["v_target"] - logged["v_target"]) < abs(logged["v_delta"]) / 2


def test_icu_sepsis_errors(tmp_path):
    pytest.importorskip("icu_sepsis")
    task, expert = known_tasks.sepsis()
    target = 0.9 * expert + 0.1 * task.optimal(prefer=expert)
    assert (truth := task.value(target)) == pytest.approx(0.790, abs=1e-3)
    datasets = (stored(task.sample(expert, 2000, seed), tmp_path) for seed in range(4))
    results = [rb.estimate(data, TablePolicy(target), gamma=1) for data in datasets]
    for name, limit in (("dm", 0.015), ("sndr", 0.025)):
        assert np.sqrt(np.mean([(result[name]["v_target"] - truth) ** 2 for result in results])) < limit
