"""`explain` finds causes that were planted, and none where there is none."""

import json

import numpy as np
import pandas as pd
import pytest
from failing import features_in, rules_for
from workshop import bench

import rollbook as rb

pytest.importorskip("sklearn")
pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]


def imported(table, name="trials", metrics=None, **source):
    """A table of results, with a row for each episode."""
    pd.DataFrame(table).to_csv(f"{name}.csv", index=False)
    rb.run(
        {"store": "runs", "datasets": {name: {"source": {"path": f"{name}.csv", **source}}}, "metrics": metrics or {}}
    )


def test_two_planted_causes_are_found_among_twenty_features():
    features = np.random.default_rng(0).random((4000, 20))
    failed = (features[:, 3] < 0.04) | ((features[:, 7] > 0.8) & (features[:, 11] < 0.1))
    rules = rules_for(features, failed)
    assert features_in(rules) == [[3], [7, 11]]
    assert rules[0][0].high == pytest.approx(0.04, abs=0.003)


def test_noise_seldom_gets_a_rule():
    rng = np.random.default_rng(1)
    assert sum(bool(rules_for(rng.random((300, 5)), rng.random(300) < 0.2)) for _ in range(60)) <= 3


def test_tries_of_one_task_cannot_vouch_for_each_other():
    rng, tasks = np.random.default_rng(2), np.repeat(np.arange(40), 20)
    studies = [(rng.random((40, 5))[tasks], (rng.random(40) < 0.4)[tasks]) for _ in range(15)]
    assert sum(bool(rules_for(*study)) for study in studies) >= 12
    assert sum(bool(rules_for(*study, units=tasks)) for study in studies) <= 1


def test_a_table_is_explained_by_numbers_and_labels(cli):
    rng = np.random.default_rng(3)
    table = {"friction": rng.random(3000), "mass": rng.random(3000), "floor": rng.choice(["tile", "[b]ice"], 3000)}
    failed = (table["friction"] < 0.2) & (table["floor"] == "[b]ice")
    imported(table | {"success": ~failed, "num_steps": np.where(failed, 200, 50)})
    answer = json.loads(cli("explain", "runs", "trials", "--metric", "success", "--json").stdout)
    [rule] = answer["rules"]
    assert rule["conditions"][0] == {"feature": "friction", "below": pytest.approx(0.2, abs=0.005)}
    assert (answer["failures"], sorted(answer["features"])) == (failed.sum(), ["floor", "friction", "mass"])
    assert rule["failure_share"] > 0.97
    assert rule["episode_share"] == pytest.approx(0.1, abs=0.01)
    assert failed[rule["episodes"]].tolist() == [True] * 3
    shown = cli("explain", "runs", "trials", "--metric", "success").stdout
    assert "floor is [b]ice" in shown or "floor is not tile" in shown
    assert "Nothing that" in cli("explain", "runs", "trials", "--metric", "success", "--over", "mass").stdout


def test_shares_heed_the_weights():
    friction = np.random.default_rng(4).random(4000)
    failed, kept = friction < 0.05, (friction < 0.05) | (np.arange(4000) % 10 == 0)
    table = {"friction": friction, "success": ~failed, "stands_for": np.where(failed, 1, 10)}
    imported({name: column[kept] for name, column in table.items()}, columns={"weight": "stands_for"})
    answer = rb.explain("runs", "trials", metric="success")
    assert answer["features"] == ["friction"]
    assert answer["rules"][0]["episode_share"] == pytest.approx(0.05, abs=0.015)


def test_the_worst_returns_of_a_simulation_are_explained_by_its_start():
    rb.rollout("Pendulum-v1", "random", episodes=400, max_steps=3, store="runs", name="swing")
    answer = rb.explain("runs", "swing")
    assert (answer["failures"], answer["failure"]["side"]) == (40, "at most")
    # The cost is the squared angle from upright, so the worst episodes start with a cosine near -1.
    assert answer["rules"][0]["conditions"] == [{"feature": "obs[0]", "below": pytest.approx(-0.95, abs=0.04)}]
    assert rb.replay("runs", "swing", episode=answer["rules"][0]["episodes"])["matches"]


def test_a_rule_names_a_task_only_if_the_tasks_are_fixed():
    tasks = [{"task": f"t{k}", "chance": 0.1 if k == 2 else 0.95} for k in range(5)]
    datasets = {name: bench(tasks=tasks, tries=40, fixed_tasks=name == "fixed") for name in ("fixed", "sampled")}
    rb.run({"store": "runs", "datasets": datasets})
    [rule] = rb.explain("runs", "fixed", metric="success", over="task")["rules"]
    assert rule["conditions"] == [{"feature": "task", "equal": "t2"}]
    assert rb.explain("runs", "sampled", metric="success", over="task")["outcome"] == "too few"


@pytest.mark.parametrize(
    ("failures", "friction", "outcome", "said"),
    [
        (0, np.arange(50), "too few", "nothing to explain"),
        (3, np.arange(50), "too few", "It takes 8 episodes"),
        (20, np.ones(50), "no features", "`vary` or `tasks`"),
    ],
)
def test_it_says_why_there_is_no_rule(failures, friction, outcome, said):
    imported({"friction": friction, "success": np.arange(50) >= failures})
    answer = rb.explain("runs", "trials", metric="success")
    assert (answer["outcome"], answer["rules"]) == (outcome, [])
    assert said in repr(answer)


def test_bad_requests_name_their_cause():
    table = {"friction": np.arange(50.0), "time": np.arange(50.0) % 7, "success": np.arange(50) > 9}
    imported(table, metrics={"lap": {"of": "friction"}})
    with pytest.raises(rb.InputError, match="--better higher or lower"):
        rb.explain("runs", "trials", metric="lap")
    with pytest.raises(rb.InputError, match=r"--over: the dataset has no column 'fricton'.*friction"):
        rb.explain("runs", "trials", metric="success", over="fricton")


def test_a_missing_value_can_be_the_cause():
    mass = pd.Series(np.random.default_rng(0).random(1000))
    imported({"mass": mass.where(mass < 0.8), "success": 1 * (mass < 0.8)})
    [rule] = rb.explain("runs", "trials")["rules"]
    assert (rule["conditions"], rule["failure_share"]) == ([{"feature": "mass", "equal": "missing"}], 1)
