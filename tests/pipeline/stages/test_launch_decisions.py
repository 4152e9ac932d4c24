"""Segments, gains, guardrails, sampling weights and users' own models, each against pandas or a plain loop."""

import json

import hard_logs
import numpy as np
import pandas as pd
import pytest

import rollbook as rb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

ARMS = ["email", "none", "sms"]


@pytest.fixture(scope="module")
def shop():
    """Arms were given at random. SMS is best in the US, and email elsewhere."""
    rng, rows = np.random.default_rng(0), 6000
    country, arm = rng.choice(["US", "FR", "a/b, c"], rows), rng.choice(ARMS, rows)
    plan = np.where(country == "US", "sms", "email")
    time = pd.Timestamp("2026-11-04") + pd.to_timedelta(rng.random(rows) * 14, unit="D")
    columns = {"time": time.floor("s"), "country": country, "age": rng.integers(18, 70, rows), "action": arm}
    outcomes = {
        "reward": rng.random(rows) < 0.2 + 0.3 * (arm == plan),
        "left": rng.random(rows) < 0.1 + 0.1 * (arm == "sms"),
    }
    return pd.DataFrame(columns | {name: x * 1.0 for name, x in outcomes.items()} | {"plan": plan, "prob": 1 / 3})


JOB = {
    "store": "store",
    "datasets": {"shop": {"source": {"path": "shop.csv", "columns": {"obs": "country", "time": "time"}}}},
    "estimates": {
        "launch": {
            "dataset": "shop",
            "targets": {"model": {"action_column": "plan"}, "all_sms": {"action": "sms"}},
            "baseline": "all_sms",
            "by": ["country", {"time": "week"}],
            "reward": ["reward", "left"],
        }
    },
}


@pytest.fixture
def run(shop, folder):
    shop.to_csv("shop.csv", index=False)
    return lambda *gates: rb.run(JOB | {"require": list(gates)})


def test_each_segment_guardrail_and_gain_equals_pandas(shop, run):
    result = run()
    monday = shop["time"].dt.to_period("W").dt.start_time.dt.strftime("%Y-%m-%d")
    segments = {f"country={c},week={w}": rows for (c, w), rows in shop.groupby(["country", monday])} | {"": shop}
    assert len(result["estimates"]) == 2 * 2 * len(segments) == 40
    for label, rows in segments.items():
        for reward, prefix in (("reward", ""), ("left", "reward=left")):
            brackets = ",".join(filter(None, [prefix, label]))
            entry = result["estimates"]["launch/model" + (f"[{brackets}]" if brackets else "")]
            model, sms = (3 * rows[reward] * (rows["action"] == wanted) for wanted in (rows["plan"], "sms"))
            assert entry["pdis"]["v_target"] == pytest.approx(model.mean())
            assert entry["snpdis"]["v_target"] == pytest.approx(rows[reward][rows["action"] == rows["plan"]].mean())
            gain = entry["pdis"]["over_baseline"]
            assert gain["value"] == pytest.approx((model - sms).mean(), abs=1e-9)
            assert np.ptp(gain["interval"]) == pytest.approx(2 * 1.96 * (model - sms).sem(), rel=0.25, abs=1e-5)
            assert np.ptp(gain["joint_interval"]) > np.ptp(gain["interval"])
    assert result["work"]["estimate"] == {"computed": 1, "reused": 0}
    text = repr(result)
    assert ("SNIPS" in text, "gamma" in text, "sntis" in text, "This assumes" in text) == (True, False, False, True)


def test_gates_judge_the_whole_interval_of_a_gain(run):
    def outcomes(**gate):
        return [check["passed"] for check in run({"gain_over": "all_sms", **gate})["require"]]

    assert outcomes(estimate="launch", at_least=0.1) == outcomes(estimate="launch/model", at_least="40%") == [True]
    assert outcomes(estimate="launch/model", at_least=0.2) == outcomes(estimate="launch", at_least="70%") == [False]
    assert outcomes(estimate="launch/model", segments="all", at_least=0.02) == [True] * 3 + [False] * 3 + [True] * 3
    assert outcomes(estimate="launch/model[week=2026-11-09,country=a/b, c]", at_least=0) == [True]
    assert outcomes(estimate="launch/model[reward=left]", at_most=0) == [True]
    assert outcomes(estimate="launch/all_sms", gain_over="behavior", at_least=0.05) == [False]
    with pytest.raises(rb.InputError, match=r"no result for 'launch/model\[country=DE\]'"):
        outcomes(estimate="launch/model[country=DE]", at_least=0)
    with pytest.raises(rb.InputError, match="Set `baseline: model`"):
        outcomes(estimate="launch", gain_over="model", at_least=0)


def test_a_gate_on_a_log_that_has_grown_uses_anytime_intervals(folder, shop):
    def intervals(rows):
        shop[:rows].to_csv("shop.csv", index=False)
        estimate = {"dataset": "shop", "target": {"action_column": "plan"}, "estimators": ["snpdis"]}
        job = JOB | {"estimates": {"model": estimate}, "require": [{"estimate": "model", "at_least": 0}]}
        return rb.run(job)["estimate_details"]["model"]["intervals"]

    assert [intervals(rows) for rows in (1000, 1000, 2000, 2000)] == ["fixed", "fixed", "anytime", "anytime"]


def test_a_segment_that_is_wholly_waiting_fails_its_gate_unless_it_is_a_period(folder, shop):
    log = shop.assign(request=range(len(shop)))
    log.loc[log["time"] > "2026-11-17 12:00", "country"] = "DE"
    log.drop(columns="reward").to_csv("shop.csv", index=False)
    log.loc[log["reward"] > 0, ["request", "time", "reward"]].to_csv("orders.csv", index=False)
    source = JOB["datasets"]["shop"]["source"] | {"rewards": {"path": "orders.csv", "key": "request", "within": "36h"}}
    estimate = {"dataset": "shop", "target": {"action_column": "plan"}, "estimators": ["snpdis"]}
    job = {
        "store": "store",
        "datasets": {"shop": {"source": source}},
        "estimates": {"place": estimate | {"by": "country"}, "day": estimate | {"by": {"time": "day"}}},
        "require": [{"estimate": name, "at_least": 0, "segments": "all"} for name in ("place", "day")],
    }
    gates = {gate["check"].partition(":")[0]: gate for gate in rb.run(job)["require"]}
    assert [name for name, gate in gates.items() if not gate["passed"]] == ["place[country=DE]"]
    assert [name for name, gate in gates.items() if "skipped" in gate["found"]] == ["day[day=2026-11-17]"]


def test_the_rows_said_to_settle_an_open_gain_are_those_of_a_power_calculation():
    log = hard_logs.two_arms(np.random.default_rng(3), np.full(1000, 0.5), lambda action: 0.3 + 0.02 * action, 0)
    log = log.given(target=None, targets={"a": {"action": 0}, "b": {"action": 1}}, baseline="a", estimators="snpdis")
    gain, arms = log.answers()[1]["estimates"]["snpdis"]["over_baseline"], log.rows.groupby("action")["reward"]
    needed = 2 * arms.var().sum() * (1.96 + 0.8416) ** 2 / np.diff(arms.mean())[0] ** 2
    assert gain["more_needed"] + 1000 == pytest.approx(needed, rel=0.02)


def test_metrics_split_by_several_columns_periods_and_bins(shop):
    data = rb.from_dataframe(shop, columns={"obs": ["age", "left"], "time": "time"})
    metrics = {
        "both": {"of": "reward", "by": ["country", "action"]},
        "daily": {"of": "reward", "by": {"time": "day"}},
        "aged": {"of": "reward", "by": "age", "bins": [30, 50]},
    }
    found = rb.reduce(data, metrics).summary
    expected = {
        "both[country=US,action=sms]": (shop["country"] == "US") & (shop["action"] == "sms"),
        "daily[2026-11-05]": shop["time"].dt.day == 5,
        "aged[below 30]": shop["age"] < 30,
        "aged[30 to 50]": shop["age"].between(30, 49),
        "aged[50 and up]": shop["age"] >= 50,
    }
    for name, chosen in expected.items():
        assert found[f"PERFORMANCE/{name}_mean"] == pytest.approx(shop["reward"][chosen].mean())


def test_sampling_weights_count_in_metrics_estimates_and_intervals(shop, tmp_path):
    kept = shop[(shop["reward"] == 1) | (np.random.default_rng(1).random(len(shop)) < 0.2)]
    kept = kept.assign(n=np.where(kept["reward"] == 1, 1.0, 5.0))
    data = rb.from_dataframe(kept, columns={"obs": "country", "weight": "n"}, store=tmp_path, name="thin")
    mean = np.average(kept["reward"], weights=kept["n"])
    stderr = np.sqrt(np.square(kept["n"] * (kept["reward"] - mean)).sum()) / kept["n"].sum()
    reduced = rb.reduce(data, {"age": {"of": "info.age", "multi_episode": ["median", "std"]}})
    assert reduced.summary["PERFORMANCE/return_mean"] == pytest.approx(mean)
    assert reduced.result["stderr"]["PERFORMANCE/return_mean"] == pytest.approx(stderr, rel=0.01)
    repeated = np.repeat(kept["age"], kept["n"].astype(int))
    assert reduced.summary["PERFORMANCE/age_median"] == np.quantile(repeated, 0.5, method="inverted_cdf")
    assert reduced.summary["PERFORMANCE/age_std"] == pytest.approx(repeated.std(ddof=0))
    same = rb.estimate(data, "random")
    assert (same["snpdis"]["v_target"], same["snpdis"]["stderr"]) == pytest.approx((mean, stderr), rel=0.01)
    for behavior in ("logged", "estimate"):
        planned = rb.estimate(data, {"action_column": "plan"}, behavior=behavior)
        assert planned["sndr"]["interval"][0] < 0.5 < planned["sndr"]["interval"][1]
        assert planned["dm"]["v_target"] == pytest.approx(0.5, abs=0.04)
    rb.from_dataframe(shop, store=tmp_path, name="all")
    row = rb.compare(tmp_path, "all", "thin")["comparisons"][0]["metrics"]["PERFORMANCE/return"]
    assert (row["b"], row["verdict"]) == (pytest.approx(mean), "too close to call")


def test_metrics_and_compare_take_a_unit_or_find_it(tmp_path):
    rng = np.random.default_rng(0)
    user, level = np.repeat(np.arange(100), 20), rng.normal(size=(2, 100))
    frames = [pd.DataFrame({"user_id": user + 100 * k, "action": 0, "reward": level[k][user]}) for k in (0, 1)]
    data, _ = (rb.from_dataframe(frame, store=tmp_path, name=name) for frame, name in zip(frames, "ab", strict=True))
    result = rb.reduce(data, {"spend": {"of": "reward", "unit": "user_id"}}).result
    assert result["stderr"]["PERFORMANCE/spend_mean"] == pytest.approx(pd.Series(level[0]).sem())
    assert result["warnings"] == []
    found, by_user = (rb.compare(tmp_path, "a", "b", unit=unit) for unit in (None, "user_id"))
    interval = by_user["comparisons"][0]["metrics"]["PERFORMANCE/return"]["interval"]
    assert np.ptp(interval) == pytest.approx(2 * 1.97 * np.sqrt(level.var(axis=1, ddof=1).sum() / 100), rel=0.08)
    assert found["comparisons"][0]["metrics"] == by_user["comparisons"][0]["metrics"]
    assert found["warnings"] == by_user["warnings"] == []


def test_a_return_that_was_always_0_gets_bounds_only_from_its_range():
    data = rb.from_dataframe(pd.DataFrame({"action": 0, "reward": np.zeros(200)}))
    plain = rb.reduce(data).result
    assert plain["intervals"]["PERFORMANCE/return_mean"] == pytest.approx([-0.0188, 0.0188], abs=1e-4)  # Wilson's.
    assert "range" in plain["warnings"][0]
    bounded = rb.reduce(data, {"return": {"of": "reward", "single_episode": "sum", "range": [-100, 0]}}).result
    assert bounded["intervals"]["PERFORMANCE/return_mean"] == pytest.approx(
        [-100 * (1 - 0.025 ** (1 / 200)), 0], rel=0.02
    )
    with pytest.raises(rb.InputError, match="is 0 in episode 0, outside its declared range"):
        rb.reduce(data, {"x": {"of": "reward", "range": [1, 2]}})


@pytest.mark.parametrize("library", ["sklearn.ensemble:HistGradientBoosting", "lightgbm:LGBM"])
def test_users_models_get_text_and_gaps_as_they_are_and_leave_no_pickle(shop, tmp_path, library):
    pytest.importorskip(library.partition(":")[0])
    rows = shop.assign(age=shop["age"].where(shop["age"] % 7 > 0).astype(float)).drop(columns="prob")
    data = rb.from_dataframe(rows, columns={"obs": ["country", "age"]}, store=tmp_path)
    kwargs = {"n_estimators": 30, "verbose": -1, "n_jobs": 1} if "LGBM" in library else {"max_iter": 30}
    models = {
        kind: {"factory": library + kind, "kwargs": kwargs | {"max_depth": 2}} for kind in ("Regressor", "Classifier")
    }
    result = rb.estimate(
        data,
        {"action_column": "plan"},
        q_model=models["Regressor"],
        behavior=models["Classifier"],
        assume="no_confounding",
    )
    assert (result.details["recommended"], result.details["behavior_model"]["type"]) == ("sndr", "classifier")
    assert result["sndr"]["interval"][0] < 0.5 < result["sndr"]["interval"][1]
    assert result.details["q_model"]["loss"] < shop["reward"].var()
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("derived/*"))
    assert b"sklearn" not in stored
    assert b"lightgbm" not in stored


class Memory:
    """Right on the rows that it was fitted on, and far off on any others."""

    def fit(self, features, targets):
        self.known = dict(zip(features["obs"], targets, strict=True))

    def predict(self, features):
        return features["obs"].map(self.known).fillna(100.0)


def test_a_regressor_is_never_asked_about_the_rows_that_it_was_fitted_on():
    log = hard_logs.clicks(np.random.default_rng(0), 300).changed(obs=np.arange(300) + 0.5)
    assert log.estimate(target="random", q_model=Memory())["dm"]["v_target"] == pytest.approx(100)


def test_a_regressor_carries_value_back_over_several_steps():
    tree = pytest.importorskip("sklearn.tree").DecisionTreeRegressor(min_samples_leaf=5)
    log = hard_logs.ladder(np.random.default_rng(0), 0.9, episodes=2000, steps=4)
    assert log.estimate(q_model=tree)["dm"]["v_target"] == pytest.approx(log.truth, rel=0.1)
    assert "not converged" in log.estimate(q_model={"object": tree, "n_iters": 2})["dm"]["reasons"][0]


def test_many_actions_are_scored_a_few_rows_at_a_time_with_the_same_result(monkeypatch):
    rng, seen = np.random.default_rng(0), []
    rows = pd.DataFrame({"obs": rng.integers(2, size=3000), "action": np.arange(3000) % 100, "prob": 0.01})
    data, table = rb.from_dataframe(rows.assign(reward=rng.random(3000))), rng.dirichlet(np.full(100, 9.0), 2)

    def target(obs):
        seen.append(len(obs))
        return rb.Categorical(probs=table[obs])

    monkeypatch.setattr("rollbook.tasks.estimators.spec._MOST_CELLS", 50_000)
    in_blocks = rb.estimate(data, target).to_pandas()
    assert max(seen) == 500
    monkeypatch.setattr("rollbook.tasks.estimators.spec._FEW_ACTIONS", 100)
    pd.testing.assert_frame_equal(in_blocks, rb.estimate(data, target).to_pandas(), rtol=1e-6)


def test_a_cached_estimate_notices_a_target_that_changed_unseen(shop, cli, write, monkeypatch):
    shop.to_csv("shop.csv", index=False)
    write(
        "me.py",
        """
        import os
        import rollbook as rb

        def make():
            share = float(os.environ["SHARE"])
            return lambda obs: rb.Categorical(probs=[[1 - share, 0, share]] * len(obs), labels=["email", "none", "sms"])
        """,
    )

    def value(share, **options):
        monkeypatch.setenv("SHARE", share)
        estimate = {"dataset": "shop", "target": "me:make", "estimators": "snpdis", "reward": "left"} | options
        write("job.yaml", json.dumps(JOB | {"estimates": {"e": estimate}}))
        result = json.loads(cli("run", "job.yaml", "--json").stdout)
        found = result["estimates"]["e"]["snpdis"]["v_target"]
        return found, result["work"]["estimate"]["computed"], any("no longer acts" in w for w in result["warnings"])

    email, sms = (pytest.approx(shop["left"][shop["action"] == arm].mean()) for arm in ("email", "sms"))
    assert [value("0"), value("0"), value("1", check=False)] == [
        (email, 1, False),
        (email, 0, False),
        (email, 0, False),
    ]
    assert value("1") == (sms, 1, True)
