"""Two logs that met different cases get no verdict that is due to the cases."""

import numpy as np
import pandas as pd
import pytest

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
