"""Older results never pass for those of a run that did not finish."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")

POLICY = """
import time
from pathlib import Path

def make(action):
    def policy(obs):
        if Path("hang").exists():
            Path("hanging").touch()
            time.sleep(60)
        return [action] * len(obs)
    return policy
"""
JOB = """
store: runs
datasets:
  a: {env: CartPole-v1, policy: {factory: "pushing:make", kwargs: {action: 0}}, episodes: 4}
require: [{dataset: a, metric: return_min, at_least: 0}]
"""


@pytest.fixture
def passed(write):
    write("pushing.py", POLICY)
    assert rb.run(write("job.yaml", JOB)).passed


def states():
    return [failure["state"] for failure in rb.report("runs")["failures"]]


def said_everywhere(cli, words):
    shown = [cli("status", "runs").stdout, cli("show", "runs").stdout, cli("show", "runs", "a").stdout]
    return all(words in " ".join(text.split()) for text in [*shown, Path("report.html").read_text()])


@pytest.mark.slow
def test_a_run_is_running_until_it_is_killed(passed, write, cli):
    write("hang", "")
    write("job.yaml", JOB.replace("action: 0", "action: 1"))
    with subprocess.Popen([sys.executable, "-m", "rollbook", "run", "job.yaml", "--threads", "1"]) as process:
        try:
            while not Path("hanging").exists() and process.poll() is None:
                time.sleep(0.05)
            assert states() == ["is still running"]
        finally:
            process.kill()
    cli("prune", "runs", "--delete")
    assert states() == ["did not finish"]
    assert said_everywhere(cli, "did not finish")
    Path("hang").unlink()
    rb.run("job.yaml")
    assert states() == []


@pytest.mark.parametrize("fault", [JOB.replace("episodes", "epsiodes"), JOB.replace("4}", "4")])
def test_a_refused_job_file_leaves_no_green_report(passed, write, cli, fault):
    with pytest.raises(rb.InputError):
        rb.run(write("job.yaml", fault))
    page = rb.report("runs")
    assert [gate["older"] for gate in page["require"]] == [True]
    assert said_everywhere(cli, "did not finish")
    cli("watch", write("job.yaml", JOB), "--rounds", 1, "--settle", 0)
    assert states() == []


def test_what_has_left_the_job_is_marked_and_wins_nothing(write):
    def run(**policies):
        datasets = {name: {"env": "CartPole-v1", "policy": own, "episodes": 30} for name, own in policies.items()}
        return rb.run(write("job.yaml", json.dumps({"store": "runs", "datasets": datasets})), threads=1)

    write("pushing.py", POLICY + "def broken():\n    return lambda obs: 1 / 0\n")
    left = {"factory": "pushing:make", "kwargs": {"action": 0}}
    with pytest.raises(rb.RollbookError):
        run(left=left, gone="random", broken="pushing:broken")
    run(left=left, gone="random")
    assert states() == []
    assert rb.report("runs")["findings"][0]["headline"] == "gone is better than left"
    run(left=left)
    page = rb.report("runs")
    assert [finding["datasets"] for finding in page["findings"]] == [["left"]]
    assert {name: own["older"] for name, own in page["datasets"].items()} == {"left": False, "gone": True}
