"""What features, certain actions and sampling weights do to an estimate on a one-step log."""

import hard_logs as logs
import numpy as np
import pandas as pd
import pytest

import rollbook as rb
from rollbook.tasks.statistics.differences import independent_difference

ARMS = {"targets": {"a": {"action": 0}, "b": {"action": 1}}, "baseline": "a"}


def experiment(rng, rows, reward):
    action = rng.integers(2, size=rows)
    return pd.DataFrame({"action": action, "prob": 0.5, "reward": reward(action) * 1.0})


def opened_mail(seed, effect):
    """Its one feature is filled in after the action."""
    rng = np.random.default_rng(seed)
    rows = experiment(rng, 2000, lambda action: rng.random(2000) < 0.3 + effect * action)
    rows = rows.assign(obs=rows["reward"].astype(int), reward=(rng.random(2000) < 0.02 + 0.8 * rows["reward"]) * 1.0)
    return logs.Log(rows, 0.8 * effect, ARMS, 2).answers()[1]["estimates"]


def test_a_model_never_outranks_known_weights_that_contradict_it():
    assert {entry["verdict"] for entry in opened_mail(0, 0.2).values()} == {"unreliable"}
    gains = [opened_mail(seed, 0.07)["sndr"]["over_baseline"] for seed in range(20)]
    assert sum(gain["verdict"] == "trusted" and gain["interval"][1] < 0.056 for gain in gains) <= 3


@pytest.mark.parametrize("target", [{"action": 1}, {"prob_column": "action"}])
def test_a_probability_of_1_is_a_gap_in_support(target):
    rng, is_barred = np.random.default_rng(0), np.arange(2000) < 100
    rows = experiment(rng, 2000, rng.normal)
    rows = rows.assign(action=rows["action"] * ~is_barred, prob=np.where(is_barred, 1, 0.5), obs=0)
    log = logs.Log(rows.assign(new=rows["action"]), 0.0, actions=2)
    barred = log.given(target={"prob_column": "new"} if "prob_column" in target else target).answers()[0]["details"]
    assert (barred["recommended"], barred["diagnostics"]["outside_support"]) == (None, pytest.approx(0.05))
    assert log.given(target={"action": 0}).answers()[0]["details"]["recommended"] == "sndr"


@pytest.mark.parametrize("is_discrete", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize("slope", [0, 1])
def test_eight_features_cost_little_beside_least_squares(slope, is_discrete):
    rng = np.random.default_rng(1)
    features = rng.integers(2, size=(400, 8)) if is_discrete else rng.normal(size=(400, 8))
    rows = experiment(rng, 400, lambda action: rng.normal(action + slope * features.sum(axis=1)))
    columns = {f"obs_{k}": np.where(values, "y", "n") if is_discrete else values for k, values in enumerate(features.T)}
    found = rb.estimate(rb.from_dataframe(rows.assign(**columns)), **ARMS)["b"]
    assert is_discrete == ("for_correction" in found.details["q_model"])
    design = np.column_stack([rows["action"], np.ones(400), features])
    variance = np.linalg.lstsq(design, rows["reward"])[1][0] / 390 * np.linalg.inv(design.T @ design)[0, 0]
    assert np.ptp(found[found.details["recommended"]]["over_baseline"]["interval"]) < 1.1 * 2 * 1.966 * variance**0.5


@pytest.mark.parametrize("model", [{"type": "tabular"}, {"type": "linear"}, {"n_iters": 20}])
def test_sampling_weights_count_in_a_fit(model):
    rng = np.random.default_rng(0)
    rows = experiment(rng, 8000, lambda action: rng.random(8000) < 0.1 + 0.1 * action)
    rows = rows.assign(obs=rng.integers(2, size=8000), n=np.where(rows["reward"], 0.1, 0.5))
    data = rb.from_dataframe(rows[(rows["reward"] > 0) | (rng.random(8000) < 0.2)], columns={"weight": "n"})
    assert rb.estimate(data, {"action": 1}, q_model=model)["dm"]["v_target"] == pytest.approx(0.2, abs=0.03)


def test_an_outcome_is_not_discounted_and_a_fitted_target_is_an_assumption():
    rows = pd.DataFrame({"episode": np.arange(400) // 10, "action": np.arange(400) % 2, "prob": 0.5, "new": 0.5})
    data = rb.from_dataframe(rows.assign(won=rows["episode"] % 2), columns={"outcome": "won"})
    same, discounted = (rb.estimate(data, {"prob_column": "new"}, gamma=gamma) for gamma in (None, 0.9))
    assert (same["pdis"]["v_target"], discounted["pdis"]["v_target"]) == pytest.approx((0.5, 0.5 * 0.9**9))
    assert "not_fitted_on_same_log" in same.details["assumes"]
    assert "not_fitted_on_same_log" not in rb.estimate(data, "random").details["assumes"]


def test_the_skews_of_two_like_sides_cancel_and_that_of_one_side_does_not():
    rng = np.random.default_rng(0)
    a, b = (logs.lognormal(rng, 1.0 * (rng.random(2000) < 0.05)) for _ in range(2))
    like, unlike = independent_difference(a, b, 0.05), independent_difference(rng.normal(0, 0.01, 2000), b, 0.05)
    assert np.ptp(like.ends) < 1.03 * 2 * 1.96 * like.stderr
    assert unlike.ends[1] - unlike.value > 1.2 * (unlike.value - unlike.ends[0])
