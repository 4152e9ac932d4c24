"""DSJSON logs, against Vowpal Wabbit's own count of their events."""

import json
import subprocess
import sys

import numpy as np
import pytest

import rollbook as rb

pytestmark = pytest.mark.simulators

CONTEXT = {"user": {"age": 1}, "_multi": [{"kind": {"id": "x"}}, {"kind": {"id": "y"}}]}


def event(cost, **changes):
    label = {"_label_cost": cost, "_label_probability": 0.5, "_label_Action": 1, "_labelIndex": 0}
    record = label | {"a": [1, 2], "c": CONTEXT, "p": [0.5, 0.5]} | changes
    return json.dumps({key: value for key, value in record.items() if value is not None})


OTHERS = [
    event(0, _skipLearn=True),
    event(0, a=[], p=[]),
    event(0, a=None),
    '{"RewardValue": 1, "EventId": "e1"}',
    "[checkpoint]",
    "joined at noon",
]


@pytest.mark.parametrize("first", OTHERS, ids=range(len(OTHERS)))
def test_the_events_are_those_that_vowpal_wabbit_learns_from(folder, first):
    random = np.random.default_rng(0)
    counted = [event(-int(random.random() < 0.4), _skipLearn=[None, False][k % 2]) for k in range(60)]
    (folder / "log.dsjson").write_text("\n".join([first, *random.permutation(counted + OTHERS * 5)]) + "\n")
    options = "--cb_explore_adf --dsjson --quiet -d log.dsjson --extra_metrics counts.json"
    subprocess.run([sys.executable, "-m", "vowpalwabbit", *options.split()], check=True)
    own = json.loads((folder / "counts.json").read_text())
    own = own.get("cb_explore_adf_greedy", own)
    with pytest.warns(rb.RollbookWarning, match="as Vowpal Wabbit leaves them out"):
        rewards = rb.import_logs("log.dsjson").load()["reward"]
    assert (len(rewards), rewards.sum()) == (own["cbea_labeled_ex"], -own["cbea_sum_cost"])
    assert len(rewards) == len(counted)
