"""Two logs that met different cases get no verdict that is due to the cases."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rollbook as rb

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]


def tickets(column, *, easy=(0.4, 0.7), gain=0.0):
    random = np.random.default_rng(0)
    is_new = np.arange(2000) >= 1000
    is_easy = random.random(2000) < np.where(is_new, easy[1], easy[0])
    rows = {"policy": np.where(is_new, "new", "old"), column: np.where(is_easy, "easy", "hard")}
    table = pd.DataFrame(rows | {"success": random.binomial(1, np.where(is_easy, 0.8, 0.4) + gain * is_new)})
    table.to_csv("tickets.csv", index=False)
    return table


def test_a_difference_that_is_due_to_the_mix_is_withheld():
    table = tickets("queue")
    design = np.column_stack([table.policy == "new", table.queue == "easy", np.ones(len(table))])
    alike = np.linalg.lstsq(design, table.success.to_numpy(float))[0][0]
    (pair,) = rb.compare("tickets.csv")["comparisons"]
    assert pair["verdict"] == "withheld"
    assert float(pair["sentence"].partition("the difference is ")[2].partition(",")[0]) == pytest.approx(alike, 1e-3)
    assert rb.compare("tickets.csv", task="queue")["comparisons"][0]["verdict"] == "too close to call"
    assert rb.compare("tickets.csv", task=False)["comparisons"][0]["verdict"] == "better"


def test_a_gate_on_such_a_gain_does_not_pass():
    tickets("queue")
    source = {"path": "tickets.csv", "columns": {"agent": "policy"}}
    gate = {"dataset": "bots/new", "gain_over": "bots/old", "metric": "return", "at_least": 0}
    (outcome,) = rb.run({"store": "runs", "datasets": {"bots": {"source": source}}, "require": [gate]})["require"]
    assert not outcome["passed"]
    assert "their mix of 'queue'" in outcome["found"]


def test_a_column_that_the_policies_may_have_caused_withholds_nothing():
    tickets("grasp")
    answer = rb.compare("tickets.csv")
    assert answer["comparisons"][0]["verdict"] == "better"
    assert "their mix of 'grasp'" in answer["warnings"][0]


def test_sides_with_one_mix_stay_quiet():
    tickets("queue", easy=(0.5, 0.5), gain=0.1)
    answer = rb.compare("tickets.csv")
    assert (answer["comparisons"][0]["verdict"], answer["warnings"]) == ("better", [])


def test_a_launch_that_ramps_up_on_better_days_gets_no_verdict():
    random = np.random.default_rng(0)
    day = np.sort(random.uniform(0, 20, 6000))
    rows = {"time": (pd.Timestamp("2026-03-01") + pd.to_timedelta(day, "D")).round("s")}
    rows["policy"] = np.where(random.random(6000) < np.where(day < 10, 0.1, 0.5), "new", "old")
    pd.DataFrame(rows | {"success": random.binomial(1, np.where(day < 10, 0.2, 0.5))}).to_csv("ramp.csv", index=False)
    assert rb.compare("ramp.csv")["comparisons"][0]["verdict"] == "withheld"


@pytest.mark.parametrize(("column", "cases"), [("split", ["test", "train"]), ("task", ["lift", "reach"])])
def test_sides_that_met_no_case_in_common_get_no_verdict(column, cases):
    for name, case, mean in zip(("old", "new"), cases, (0, 3), strict=True):
        returns = np.random.default_rng(mean).normal(mean, size=50)
        pd.DataFrame({column: case, "return": returns}).to_csv(f"{name}.csv", index=False)
    assert rb.compare("old.csv", "new.csv")["comparisons"][0]["verdict"] == "withheld"
    assert rb.compare("old.csv", "new.csv", task=False)["comparisons"][0]["verdict"] == "better"


def verdict_and_gate(old, new, at_least=0, **keys):
    old.to_csv("old.csv", index=False)
    new.to_csv("new.csv", index=False)
    gate = {"dataset": "new", "gain_over": "old", "metric": "return", "at_least": at_least} | keys
    datasets = {name: {"source": f"{name}.csv"} for name in ("old", "new")}
    (outcome,) = rb.run({"store": "runs", "datasets": datasets, "require": [gate]})["require"]
    return rb.compare("runs", "old", "new")["comparisons"][0]["verdict"], outcome["passed"]


def sides(table):
    return (table[table.policy == name].drop(columns="policy") for name in ("old", "new"))


def test_any_column_withholds_a_decision_that_like_cases_contradict():
    old, new = sides(tickets("grasp", easy=(0.15, 0.85), gain=-0.15))
    assert verdict_and_gate(old, new) == ("withheld", False)
    assert verdict_and_gate(old, new, assume=["like_cases"])[1]


def test_a_decision_that_holds_among_like_cases_too_stands():
    old, new = sides(tickets("queue", gain=0.15))
    assert verdict_and_gate(old, new) == ("better", True)
    assert verdict_and_gate(old, new, at_least=0.19) == ("better", False)


def test_a_side_with_no_rows_for_some_cases_wins_nothing():
    random = np.random.default_rng(0)
    old = pd.DataFrame({"instance_id": [f"i{case}" for case in range(600)], "success": random.binomial(1, 0.5, 600)})
    new = old.assign(success=random.binomial(1, 0.7, 600))
    assert verdict_and_gate(old, new[random.random(600) < 0.7]) == ("withheld", False)
    assert verdict_and_gate(old, new[:400]) == ("withheld", False)
    numbered = (own.assign(instance_id=range(len(own))) for own in (old, new[:400]))
    assert verdict_and_gate(*numbered) == ("better", True)
    assert verdict_and_gate(old[random.random(600) < 0.7], new)[1]


def test_scores_from_two_judges_are_not_compared():
    old, new = sides(tickets("grasp", easy=(0.5, 0.5), gain=0.1))
    assert verdict_and_gate(old.assign(judge_model="a"), new.assign(judge_model="b")) == ("withheld", False)
    assert verdict_and_gate(old.assign(judge_model="a"), new.assign(judge_model="a")) == ("better", True)


def test_more_from_each_visit_and_less_from_each_user_is_no_win():
    random = np.random.default_rng(0)

    def arm(first, visits, rate):
        users = np.repeat(np.arange(first, first + 2000), 1 + random.poisson(visits, 2000))
        return pd.DataFrame({"user_id": users, "reward": random.binomial(1, rate, len(users))})

    old = arm(0, 2, 0.1)
    assert verdict_and_gate(old, arm(5000, 0.3, 0.15)) == ("withheld", False)
    assert verdict_and_gate(old, arm(5000, 2, 0.15)) == ("better", True)


def test_the_turns_of_a_switchback_test_are_its_units():
    random = np.random.default_rng(0)
    hour = np.sort(random.uniform(0, 100, 10_000))
    rows = {"time": (pd.Timestamp("2026-03-01") + pd.to_timedelta(hour, "h")).round("s"), "turn": hour.astype(int)}
    table = pd.DataFrame(rows | {"reward": random.normal(size=100)[rows["turn"]] + random.normal(size=len(hour))})
    table["policy"] = np.where(table.turn % 2, "new", "old")
    table.drop(columns="turn").to_csv("turns.csv", index=False)
    means = table.groupby(["policy", "turn"]).reward.mean()
    low, high = rb.compare("turns.csv").to_pandas().iloc[0][["low", "high"]]
    assert high - low == pytest.approx(np.ptp(stats.ttest_ind(means["new"], means["old"]).confidence_interval()), 0.1)


def test_a_column_of_numbers_with_empty_cells_is_tested_too():
    table, random = tickets("queue"), np.random.default_rng(1)
    age = np.where(table.pop("queue") == "easy", 20, 50) + random.uniform(0, 30, len(table))
    old, new = sides(table.assign(age=np.where(random.random(len(table)) < 0.02, np.nan, age)))
    assert verdict_and_gate(old, new) == ("withheld", False)
