"""Simulators that end or hang their process in some episodes."""

import json
import re

import dask.config
import numpy as np
import pytest

import rollbook as rb

pytestmark = pytest.mark.cluster

DYING = """
import os, time
import gymnasium

class Dying(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return 0, {}

    def step(self, action):
        if self.seed in (13, 17):
            os._exit(1)
        if self.seed == 15:
            time.sleep(600)
        return 0, self.seed, True, False, {}
"""


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_crashes_and_hangs_are_recorded_and_use_up_no_retry(write):
    write("dying.py", DYING)
    dataset = {"env": {"factory": "dying:Dying"}, "policy": "random", "seeds": list(range(10, 20))}
    job = {"datasets": {"it": dataset | {"on_error": "record", "episodes_per_shard": 10}}, "timeout": 10, "retries": 0}
    metrics = rb.run(job | {"store": "runs"}, threads=1)["datasets"]["it"]["metrics"]
    assert metrics["STATISTIC/error_rate_mean"] == pytest.approx(0.3)
    assert metrics["PERFORMANCE/return_mean"] == pytest.approx(np.mean([10, 11, 12, 14, 16, 18, 19]))
    errors = rb.open_dataset("runs", "it").labels["episode.simulator_error"][1:]
    assert (
        errors[0]
        == "the environment failed at episode 3 (seed 13), step 0.\nthe simulator's process died with status 1."
    )
    assert re.search(r"(?s)episode 5 \(seed 15\).*dying.py.* in step.*the simulator hung", errors[1])


def test_without_the_option_a_crash_names_its_episode_and_seed(write):
    write("dying.py", DYING)
    dataset = {"env": {"factory": "dying:Dying"}, "policy": "random", "seeds": [11, 12, 13], "episodes_per_shard": 3}
    impatient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"})  # As if a restart were slow.
    with impatient, pytest.raises(rb.RunError, match=r"episode 2 \(seed 13\), step 0.\nthe simulator's process died"):
        rb.run({"store": "runs", "datasets": {"it": dataset}, "retries": 1}, cluster="local", threads=1)


def test_a_job_that_records_errors_gets_worker_processes_by_itself(write, command):
    write("dying.py", DYING)
    dataset = {"env": {"factory": "dying:Dying"}, "policy": "random", "seeds": [11, 12, 13, 14], "on_error": "record"}
    write("job.yaml", json.dumps({"datasets": {"it": dataset}}))
    done = command("run", "job.yaml", "--store", "runs", "--threads", 1, "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["datasets"]["it"]["metrics"]["STATISTIC/error_rate_mean"] == 0.25
