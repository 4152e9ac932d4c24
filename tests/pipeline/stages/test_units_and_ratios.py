"""Found units, pairing by ids and ratio metrics, as users meet them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rollbook as rb

MEAN = "PERFORMANCE/return_mean"


def stores(count=40, treated=20):
    rng, store = np.random.default_rng(0), np.repeat(np.arange(count), 30)
    reward = rng.normal(10 + rng.normal(0, 0.5, count)[store])
    return pd.DataFrame({"store": store, "action": (store < treated) * 1, "prob": 0.5, "reward": reward})


def test_metrics_and_estimates_use_one_unit_say_so_and_can_decline_it():
    rows = stores()
    data = rb.from_dataframe(rows)
    summary, estimate = rb.reduce(data).result, rb.estimate(data, "random", estimators="snpdis")
    assert summary["found_unit"] == estimate.details["found_unit"] == {"column": "store", "reason": "assigned"}
    by_store = rows.groupby("store")["reward"].mean().sem()
    assert (summary["stderr"][MEAN], estimate["snpdis"]["stderr"]) == pytest.approx((by_store, by_store))
    assert (summary["warnings"], "`unit: false`" in repr(estimate)) == ([], True)
    declined = rb.reduce(data, {"spend": {"of": "reward", "unit": False}}).result
    plain = rb.estimate(data, "random", estimators="snpdis", unit=False)["snpdis"]
    assert (declined["stderr"][MEAN], plain["stderr"]) == pytest.approx((rows["reward"].sem(),) * 2)


def test_an_action_that_few_units_were_given_is_not_trusted():
    rows = stores(treated=3)
    data = rb.from_dataframe(rows.assign(obs=0, prob=np.where(rows["action"], 0.075, 0.925)))
    treated, control = rb.estimate(data, targets={"a": {"action": 1}, "b": {"action": 0}}).values()
    assert (treated.details["recommended"], control.details["recommended"]) == (None, "sndr")
    assert "`unit: false`" in treated["sndr"]["reasons"][0]


def test_two_sides_that_share_ids_are_paired(tmp_path):
    rng = np.random.default_rng(0)
    a = pd.DataFrame({"row_id": range(100), "game_id": rng.permutation(100), "score": rng.normal(0, 10, 100)})
    b = a.assign(score=a["score"] + rng.normal(1, 1, 100)).sample(frac=1, random_state=0).assign(row_id=range(100))
    for name, rows in {"a": a, "b": b, "most": b[:90]}.items():
        rb.from_dataframe(rows, store=tmp_path, name=name)
    paired, declined = (rb.compare(tmp_path, "a", "b", unit=unit)["comparisons"][0] for unit in (None, False))
    expected = stats.ttest_rel(b["score"].sort_index(), a["score"]).confidence_interval()
    assert paired["metrics"]["PERFORMANCE/return"]["interval"] == pytest.approx(expected, abs=0.03)
    assert (paired["verdict"], declined["verdict"]) == ("better", "too close to call")
    assert "paired by game_id" in paired["sentence"]
    partly = rb.compare(tmp_path, "a", "most")["comparisons"][0]["metrics"]["PERFORMANCE/return"]
    assert partly["difference"] == pytest.approx(b["score"][:90].mean() - a["score"].mean())
    assert np.ptp(partly["interval"]) < 2.5


def test_a_ratio_is_of_totals_and_counts_episodes_whose_denominator_is_0(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"reward": rng.uniform(1, 3, 500), "orders": rng.poisson(1, 500), "site": [0, 1] * 250})
    for name, scale in (("a", 1), ("b", 2)):
        rows.assign(reward=rows["reward"] * scale).to_csv(tmp_path / f"{name}.csv", index=False)
    datasets = {name: {"source": {"path": str(tmp_path / f"{name}.csv")}} for name in "ab"}
    metrics = {"cost": {"of": "reward", "per": "orders", "by": "site"}}
    result = rb.run({"store": str(tmp_path / "store"), "datasets": datasets, "metrics": metrics})["datasets"]["a"]
    cost, orders = rows["reward"], rows["orders"]
    ratio, without_each = cost.sum() / orders.sum(), (cost.sum() - cost) / (orders.sum() - orders)
    assert result["metrics"]["PERFORMANCE/cost_mean"] == pytest.approx(ratio)
    assert result["metrics"]["PERFORMANCE/cost[1]_mean"] == pytest.approx(cost[1::2].sum() / orders[1::2].sum())
    assert result["stderr"]["PERFORMANCE/cost_mean"] == pytest.approx(without_each.std(ddof=0) * 499**0.5, rel=0.02)
    compared = rb.compare(tmp_path / "store", "a", "b", metric="cost")
    assert compared["sides"]["a"]["interval"] == pytest.approx(result["intervals"]["PERFORMANCE/cost_mean"])
    assert compared["comparisons"][0]["metrics"]["PERFORMANCE/cost"]["difference"] == pytest.approx(ratio)


def test_a_ratio_that_has_no_value_says_why():
    data = rb.from_dataframe(pd.DataFrame({"reward": [1.0, 2.0, 4.0], "none": 0, "word": "x"}))
    with pytest.warns(rb.RollbookWarning, match="adds up to 0"):
        assert rb.reduce(data, {"x": {"of": "reward", "per": "none"}}).summary["PERFORMANCE/x_mean"] is None
    for keys, message in (({"per": "word"}, "numbers"), ({"per": "none", "multi_episode": "p90"}, "its `mean`")):
        with pytest.raises(rb.InputError, match=message):
            rb.reduce(data, {"x": {"of": "reward", **keys}})
