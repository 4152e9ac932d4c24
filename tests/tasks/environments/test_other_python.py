"""`env.python`. ROLLBOOK_OLD_PYTHON may name an old Python that has NumPy 1, Gymnasium and Gym."""

import os
import sys

import numpy as np
import psutil
import pytest

import rollbook as rb
from rollbook.tasks.environments import other_python

pytestmark = pytest.mark.slow

PYTHON = os.environ.get("ROLLBOOK_OLD_PYTHON", sys.executable)
# It has the older Gym's interface.
SUITE = """
import collections, os
import numpy as np
try:
    from gym import spaces
except ImportError:
    from gymnasium import spaces

class Old:
    observation_space = spaces.Dict({"view": spaces.Box(0, 255, (4, 4), np.uint8), "time": spaces.Discrete(9)})
    action_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, pay=1.0, crashes=None):
        self.pay, self.crashes = pay, crashes

    def seed(self, seed):
        self.number = seed

    def look(self):
        return collections.OrderedDict(view=np.full((4, 4), self.number, np.uint8), time=self.time)

    def reset(self):
        self.time = 0
        return self.look()

    def step(self, action):
        assert action.dtype == np.float32
        if self.number == self.crashes:
            os._exit(3)
        self.time += 1
        info = {"TimeLimit.truncated": self.number % 2 == 1, "half": np.float32(0.5)}
        return self.look(), np.float64(self.pay * self.number), self.time == 3, info
"""


def old(**kwargs):
    return {"factory": "suite:Old", "python": PYTHON, "kwargs": kwargs}


@pytest.mark.filterwarnings("error::rollbook.RollbookWarning")
def test_the_older_gyms_interface_runs_there_and_leaves_no_process(write):
    write("suite.py", SUITE)
    children = psutil.Process().children()
    batch = rb.rollout(old(), "random", seeds=[4, 5, 6], num_envs=2).load()
    assert batch["reward"].tolist() == batch["obs.view"][:, 0, 0].tolist() == [4] * 3 + [5] * 3 + [6] * 3
    assert (batch["terminated"].tolist(), batch["truncated"].tolist()) == ([True, False, True], [False, True, False])
    assert batch["info.half"].dtype == np.float32
    assert "suite" not in sys.modules
    assert set(psutil.Process().children()) <= set(children)


def test_an_id_gives_the_episodes_that_it_gives_here():
    here, there = (
        rb.rollout({"id": "CartPole-v1", **python}, "random", episodes=4, num_envs=1).load()
        for python in ({}, {"python": PYTHON})
    )
    np.testing.assert_array_equal(here["action"], there["action"])
    np.testing.assert_allclose(here["obs"], there["obs"], atol=1e-6)


def test_its_source_and_its_packages_count_in_the_key(write, monkeypatch):
    def simulated():
        dataset = {"env": old(), "policy": "random", "seeds": [2], "check": False}
        return rb.run({"store": "runs", "datasets": {"a": dataset}})["work"]["rollout"]["computed"]

    write("suite.py", SUITE)
    assert [simulated(), simulated()] == [1, 0]
    write("suite.py", SUITE.replace("pay=1.0", "pay=2.0"))
    assert simulated() == 1
    packages = other_python.packages_in(PYTHON, "")
    monkeypatch.setattr(other_python, "packages_in", lambda python, run: packages | {"numpy": "0.1"})
    assert simulated() == 1


def test_a_crash_there_names_its_episode(write):
    write("suite.py", SUITE)
    job = {
        "store": "runs",
        "datasets": {"a": {"env": old(crashes=5), "policy": "random", "seeds": [4, 5]}},
        "retries": 0,
    }
    with pytest.raises(rb.RunError, match=r"(?s)episode 1 \(seed 5\), step 0.*ended with status 3"):
        rb.run(job)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"factory": "suite:Old", "python": "nowhere/python"}, "env.python: .* does not exist"),
        ({"factory": "absent:make", "python": PYTHON}, "No module named 'absent'"),
        ({"factory": dict, "python": PYTHON}, "written as module:name"),
    ],
)
def test_what_cannot_run_there_is_refused(folder, env, message):
    with pytest.raises(rb.InputError, match=message):
        rb.rollout(env, "random", episodes=1)
