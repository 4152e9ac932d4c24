"""Each way in which data misleads, and the reason given for it."""

from dataclasses import replace

import known_tasks
import numpy as np
import pytest
from estimating import batch_of, from_columns
from known_tasks import TablePolicy, stored

import rollbook as rb
from rollbook.testing import CliffPolicy, solve_cliff

WEIGHTED = ["tis", "pdis", "sntis", "snpdis", "dr", "sndr"]


def reasons(result, name):
    assert result[name]["verdict"] == "unreliable"
    return " ".join(result[name]["reasons"])


def bandit(behavior, reward, rows, seed=0, *, whole=True):
    rng, behavior = np.random.default_rng(seed), np.array(behavior)
    action, ended = rng.choice(len(behavior), rows, p=behavior), np.ones(rows, bool)
    columns = {"length": np.ones(rows, int), "terminated": ended, "truncated": ~ended, "action": action}
    columns |= {"obs": 0 * action, "reward": reward(rng, action), "log_prob": np.log(behavior[action])}
    columns |= {"action_probs": np.tile(behavior, (rows, 1))} if whole else {}
    return rb.Batch(columns, spaces={"obs": known_tasks.discrete(1), "action": known_tasks.discrete(len(behavior))})


def noisy(rng, action):
    return action + rng.normal(size=len(action))


@pytest.mark.parametrize("seed", range(3))
def test_a_far_target_on_narrow_cliff_data_is_unreliable_for_all_seven(tmp_path, seed):
    data = stored(known_tasks.cliff().sample(CliffPolicy(0.2).probs, 1000, seed), tmp_path)
    result = rb.estimate(data, CliffPolicy(0.8))
    assert [entry["verdict"] for entry in result.to_dict().values()] == ["unreliable"] * 7
    assert result.details["recommended"] is None
    assert "this data cannot answer" in repr(result)


def test_broad_data_defeats_weights_and_not_the_table(tmp_path):
    data = stored(known_tasks.cliff().sample(CliffPolicy(0.8).probs, 500, 0), tmp_path)
    assert "assume: [markov]" in reasons(rb.estimate(data, CliffPolicy(0.2)), "dm")
    result = rb.estimate(data, CliffPolicy(0.2), assume="markov")
    assert (result.details["recommended"], result.details["assumes"][0]) == ("dm", "markov")
    assert result["dm"]["v_target"] == pytest.approx(solve_cliff(0.2, 0.99).value, rel=1e-3)
    assert all("effective sample size" in reasons(result, name) for name in WEIGHTED)


def test_trusted_intervals_hold_the_truth_on_random_tasks(tmp_path):
    held, errors = [], []
    for seed in range(20):
        task, behavior, target = known_tasks.random_task(seed, limit=[None, 4][seed % 2])
        result = rb.estimate(stored(task.sample(behavior, 400, seed), tmp_path), TablePolicy(target), gamma=task.gamma)
        trusted = [entry for entry in result.to_dict().values() if entry["verdict"] == "trusted"]
        held += [entry["interval"][0] < task.value(target) < entry["interval"][1] for entry in trusted]
        errors += [(entry["v_target"] - task.value(target)) / entry["stderr"] for entry in trusted]
    assert len(held) > 0.9 * 7 * 20
    assert np.mean(held) > 0.88
    assert 0.6 < np.std(errors) < 1.3  # So they do not hold merely by being wide.


@pytest.mark.parametrize(("rare", "words"), [(0.0, "never does"), (1e-4, "almost never does")])
def test_an_action_that_the_behavior_avoids_is_found_in_its_probabilities(tmp_path, rare, words):
    data = stored(bandit([0.5, 0.5 - rare, rare], noisy, 2000), tmp_path)
    result = rb.estimate(data, TablePolicy([[0.5, 0.45, 0.05]]))
    assert all(f"behavior {words}" in reasons(result, name) for name in WEIGHTED)
    assert "never tried" in reasons(result, "dm")
    assert result.details["diagnostics"]["outside_support"] == pytest.approx(0 if rare else 0.05)


def test_without_those_probabilities_support_is_unchecked_and_the_gap_still_shows(tmp_path):
    data = stored(bandit([0.5, 0.5, 0], noisy, 2000, whole=False), tmp_path)
    result = rb.estimate(data, TablePolicy([[0.5, 0.45, 0.05]]))
    assert result.details["diagnostics"]["outside_support"] is None
    assert "could not be checked" in result.details["notes"][0]
    assert "almost never" in reasons(result, "pdis")
    assert "mean importance weight is 0.95" in reasons(result, "pdis")


@pytest.mark.parametrize(("chance", "words"), [(0.0, "rewarded"), (0.002, "rewarded"), (0.998, "without a reward")])
def test_rare_outcomes_are_not_trusted(tmp_path, chance, words):
    data = stored(bandit([0.5, 0.5], lambda rng, a: 1.0 * (rng.random(len(a)) < chance), 2000), tmp_path)
    result = rb.estimate(data, TablePolicy([[0.0, 1.0]]))
    assert all(words in reasons(result, name) for name in WEIGHTED)
    assert result.details["recommended"] is None


def steady(count, steps, **values):
    defaults = {"r": 1.0, "pb": 0.5, "pe": 0.5, "q": 0.0, "v": 0.0}
    return [{key: np.full(steps, value) for key, value in (defaults | values).items()}] * count


@pytest.mark.parametrize(
    ("values", "words"), [({"pb": 1e-30}, "overflow"), ({"pe": 0.0}, "is 0"), ({"pe": 1e-30}, "mean importance")]
)
def test_weights_that_overflow_or_vanish_are_unreliable(values, words):
    found = from_columns(batch_of(steady(40, 30, **values)), 7, gamma=0.99)
    assert all(words in reasons(found, name) for name in WEIGHTED)


def test_a_value_that_the_rewards_rule_out_is_unreliable():
    found = from_columns(batch_of(steady(40, 1, pe=0.504)), gamma=1.0)
    assert "impossible" in reasons(found, "pdis")
    assert found["snpdis"]["verdict"] == "trusted"


def test_few_episodes_are_unreliable():
    assert all("the data has 5" in e["reasons"][0] for e in from_columns(batch_of(steady(5, 2)), gamma=1.0).values())


def test_clipping_that_matters_is_unreliable(tmp_path):
    data = stored(bandit([0.9, 0.1], noisy, 2000), tmp_path)
    mild, hard = (rb.estimate(data, TablePolicy([[0.5, 0.5]]), clip=clip) for clip in (10, 2))
    assert (mild["pdis"]["verdict"], mild["pdis"]["biased"]) == ("trusted", True)
    assert "Clipping removed" in reasons(hard, "pdis")


def test_a_unit_widens_the_interval_to_that_of_its_users(tmp_path):
    user = np.random.default_rng(1).integers(100, size=4000)
    taste = np.random.default_rng(2).normal(size=100)
    batch = bandit([0.5, 0.5], lambda rng, action: taste[user], 4000).with_columns({"info.user": user})
    data = stored(batch.with_columns({"info.site": user % 3}), tmp_path, 900)
    plain, by_user, by_site = (rb.estimate(data, "random", unit=unit) for unit in (None, "user", "site"))
    assert plain["pdis"]["stderr"] == pytest.approx(taste.std() / np.sqrt(4000), rel=0.4)
    assert by_user["pdis"]["stderr"] == pytest.approx(taste.std() / np.sqrt(100), rel=0.4)
    assert by_user["dm"]["stderr"] == pytest.approx(taste.std() / np.sqrt(100), rel=0.4)
    assert "too few values of info.site" in reasons(by_site, "pdis")


def test_a_table_on_observations_that_hide_the_state_is_caught_by_sndr(tmp_path):
    # The first action decides the second reward, and the observation shows neither it nor the time.
    rng, ended = np.random.default_rng(0), np.ones(4000, bool)
    action = (rng.random((4000, 2)) < 0.5).astype(int)
    columns = {"length": np.full(4000, 2), "terminated": ended, "truncated": ~ended, "action": action.ravel()}
    columns |= {"obs": np.zeros(8000, int), "log_prob": np.full(8000, np.log(0.5))}
    columns |= {"reward": np.outer(action[:, 0], [0.0, 1.0]).ravel()}
    batch = rb.Batch(columns, spaces={"obs": known_tasks.discrete(1), "action": known_tasks.discrete(2)})
    result = rb.estimate(stored(batch, tmp_path), TablePolicy([[0.1, 0.9]]), gamma=1)
    assert result["sndr"]["interval"][0] < 0.9 < result["sndr"]["interval"][1]
    assert "contradicts" in reasons(result, "dm")


def test_a_target_that_never_ends_has_no_converged_value(tmp_path, monkeypatch):
    monkeypatch.setattr("rollbook.tasks.estimators.q_models.tabular._MOST_PRODUCTS", 0)
    data = stored(known_tasks.cliff().sample(CliffPolicy(0.5).probs, 100, 0), tmp_path)
    result = rb.estimate(data, TablePolicy(np.eye(4)[[3] * 48]), gamma=1)
    assert "not converged" in reasons(result, "dm")


def test_truncation_at_varying_lengths_is_not_taken_for_a_time_limit(tmp_path):
    task, behavior, target = known_tasks.random_task(0)
    parts = [replace(task, limit=limit).sample(behavior, 300, limit) for limit in (2, 9)]
    batch = rb.Batch.concatenate(parts)
    batch = replace(batch, columns={name: rows for name, rows in batch.columns.items() if name != "log_prob"})
    result = rb.estimate(stored(batch, tmp_path), TablePolicy(target), gamma=0.9)
    assert "different lengths" in reasons(result, "dm")
