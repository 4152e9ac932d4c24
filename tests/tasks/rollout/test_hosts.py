"""Simulators in child processes: the same episodes, and faults that cost one episode's attempt."""

import importlib
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import psutil
import pytest
from gymnasium.envs.classic_control import PendulumEnv, pendulum
from troubled import attempts, end, is_gone, until, walk, write_job

import rollbook as rb
from rollbook.pipeline.engine.session import Session
from rollbook.tasks.rollout.arrangement import Arrangement
from rollbook.tasks.rollout.hosts import hiring
from rollbook.tasks.rollout.hosts.launcher import Launcher

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

SIMULATOR = """
import os, threading
import gymnasium, numpy as np
import rollbook as rb

LOG, SHARED = [], np.random.default_rng(0)

class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict(
        left=gymnasium.spaces.Box(-99, 99, (1,)), view=gymnasium.spaces.Box(0, 255, (300, 300, 3), np.uint8)
    )
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, does=None):
        self.does = does
        self.paid = does == "report" and rb.MetricReporter("paid", single_ep_aggregator=lambda values: values[-1])

    def look(self):
        view = np.full((300, 300, 3), self.shade + self.left, np.uint8)
        return {"left": np.full(1, self.left, np.float32), "view": view}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, self.shade = int(self.np_random.integers(2, 9)), seed % 200
        return self.look(), {"first": self.left}

    def step(self, action):
        self.left -= 1
        reward = (SHARED if self.does == "share" else self.np_random).random() + action
        reward += self.does == "differ" and os.environ["DRIVER"] != str(os.getpid())
        if self.does == "log":
            LOG.append(reward)
        info = {"left": self.left, "half": np.float32(reward / 2), "lock": threading.Lock() if self.left == 5 else None}
        if self.paid:
            self.paid.report(reward)
        return self.look(), reward, self.left == 0, False, info

def only(made=[]):
    made.append(made[0] if made else Walk())
    return made[0]
"""


@pytest.fixture
def notes(write, monkeypatch):
    """What runs say, where any work gets two groups of two hosts with two simulators each."""
    said = []
    write("strolls.py", SIMULATOR)
    monkeypatch.setenv("DRIVER", str(os.getpid()))
    monkeypatch.setattr(Session, "note", lambda session, message: said.append(message))
    monkeypatch.setattr(hiring, "hosts_pay", lambda *arguments: True)
    monkeypatch.setattr(hiring, "best_hosts", lambda recipe, episodes, *others: Arrangement(min(episodes, 8), 2, 2, 0))
    return said


def stroll(does=None, policy="random", **options):
    env = {
        "factory": "strolls:Walk",
        "kwargs": {"does": does},
        "wrappers": ["gymnasium.wrappers:RecordEpisodeStatistics"],
    }
    options = {"episodes": 21, "episodes_per_shard": 5, "omit": "info.episode", **options}
    return rb.rollout(env, policy, **options).load()


def assert_same(one, other):
    assert one.columns.keys() == other.columns.keys()
    for name in one.columns:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)


class Remembering:
    def initial_state(self, rows):
        return np.zeros(rows)

    def __call__(self, obs, state):
        state = state + obs["left"][:, 0]
        return rb.Categorical(logits=np.stack([np.sin(state), 0 * state], 1)), state


def hosted_walk(*args, **kwargs):
    return walk(*args, **kwargs) | {"num_envs": None}


def test_hosts_make_the_episodes_of_one_process_and_then_end(notes):
    children = psutil.Process().children()
    made = stroll("report", Remembering())
    assert set(notes) == {
        "simulators run in processes of their own. Each imports strolls anew, and runs its top level."
    }
    assert set(psutil.Process().children()) <= set(children)
    assert_same(made, stroll("report", Remembering(), threads=1, num_envs=1))
    np.testing.assert_array_equal(made["episode.PERFORMANCE/paid"], made["reward"][made.last_row])
    np.testing.assert_array_equal(made["obs.view"][:, 7, 7, 0], made["seed"][made.owner] % 200 + made["obs.left"][:, 0])


class Totals:
    def on_episode_end(self, *, episode, **kwargs):
        episode.custom_metrics["total"] = episode.total_reward + episode.last_observation_for()["left"][0]


class Peeks:
    def on_episode_end(self, *, episode, base_env, env_index):
        episode.custom_metrics["total"] = episode.total_reward + base_env.envs[env_index].unwrapped.left


@pytest.mark.parametrize(("callbacks", "note"), [(Totals, "processes of their own"), (Peeks, "its callbacks may look")])
def test_only_callbacks_that_reach_the_environment_keep_it_in_their_process(notes, callbacks, note):
    made = stroll(callbacks=callbacks)
    assert note in notes[0]
    np.testing.assert_allclose(made["episode.total"], np.add.reduceat(made["reward"], made.first_row), rtol=1e-6)


@pytest.mark.parametrize("does", ["differ", "share"])
def test_hosts_that_would_differ_or_repeat_each_other_are_not_used(notes, does):
    rewards = stroll(does)["reward"]
    assert "another does not repeat the steps" in notes[0]
    assert rewards.max() < 2
    assert len(np.unique(rewards)) == len(rewards)


def test_a_constant_that_the_caller_has_set_holds_for_every_episode(notes, monkeypatch):
    monkeypatch.setattr(PendulumEnv, "metadata", PendulumEnv.metadata | {"render_fps": 7})
    rb.rollout("Pendulum-v1", "random", episodes=9, max_steps=3)
    assert "PendulumEnv.metadata has another value here" in notes[0]
    monkeypatch.setattr(pendulum, "angle_normalize", lambda angle: 0.0)
    rb.rollout("Pendulum-v1", "random", episodes=9, max_steps=3)
    assert "has another value here" in notes[-1]


def test_a_module_of_the_callers_gets_hosts_unless_running_changes_it(notes, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "strolls", raising=False)
    strolls = importlib.import_module("strolls")
    try:
        rb.rollout(strolls.Walk, "random", episodes=9, episodes_per_shard=9)
        assert not [note for note in notes if "one process" in note]
        data = rb.rollout(
            {"factory": strolls.Walk, "kwargs": {"does": "log"}}, "random", episodes=9, episodes_per_shard=9
        )
        assert "running it changes strolls.LOG" in notes[-1]
        assert set(data.load()["reward"]) <= set(strolls.LOG)
    finally:
        del sys.modules["strolls"]


@pytest.mark.parametrize(
    ("factory", "options"), [("strolls:Walk", {"threads": 2}), ("strolls:Walk", {"num_envs": 1}), ("strolls:only", {})]
)
def test_given_threads_or_a_single_instance_start_no_host(notes, monkeypatch, factory, options):
    monkeypatch.setattr(Launcher, "start_host", lambda *arguments: pytest.fail("a host was started"))
    assert len(rb.rollout({"factory": factory}, "random", episodes=9, **options)) == 9


@pytest.mark.parametrize("fault", ["crash", "segfault", "raise"])
def test_a_fault_costs_one_attempt_at_one_episode_and_leaves_no_child(notes, folder, fault):
    result = rb.run(write_job(folder, {"a": hosted_walk(fault=fault, times=1, child=True)}))
    assert (result["retries"], attempts(folder)) == (1, 2)
    assert "episode 7 (seed 7), step 0" in result["warnings"][0]
    for pid in map(int, (folder / "children").read_text().split()):
        with suppress(psutil.NoSuchProcess):
            until(lambda pid=pid: is_gone(psutil.Process(pid)), 30)
    rb.run(write_job(folder, {"b": hosted_walk()}), threads=1)
    assert_same(*(rb.open_dataset("store", name).load() for name in "ab"))


def test_a_lasting_crash_is_named_and_keeps_the_finished_shards(notes, folder):
    with pytest.raises(rb.RunError, match=r"(?s)episode 7 \(seed 7\).*in misbehave.*died of signal 11.*tried 2 times"):
        rb.run(write_job(folder, {"a": hosted_walk(fault="segfault")}, retries=1))
    assert attempts(folder) == 2


SCRIPT = """
import rollbook as rb
from rollbook.tasks.rollout.hosts import hiring

hiring.hosts_pay = lambda *arguments: True
open("started", "a").write("x")
rb.run("job.yaml")
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_host_or_child_of_one_outlives_the_driver(write, folder, stop):
    write_job(folder, {"a": hosted_walk(fault="hold the GIL", child=True)})
    driver = subprocess.Popen([sys.executable, write("script.py", SCRIPT)], stderr=subprocess.PIPE)
    left = []
    try:
        until(lambda: attempts(folder))
        left = psutil.Process(driver.pid).children(recursive=True)
        assert int((folder / "culprit").read_text()) in {process.pid for process in left}
        driver.send_signal(stop)
        driver.communicate(timeout=60)
        until(lambda: all(map(is_gone, left)), 30)
        assert (folder / "started").read_text() == "x"
    finally:
        end(driver)
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_a_sweep_moves_to_workers_unless_the_caller_has_changed_its_simulator(folder, monkeypatch):
    said = []
    monkeypatch.setattr(Session, "note", lambda session, message: said.append(message))
    monkeypatch.setattr("rollbook.pipeline.stages.portability.WORTH_WORKERS_SECONDS", -1e9)
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    monkeypatch.setattr(pendulum, "DEFAULT_Y", 0.0)
    sweep = {"policy": "random", "episodes": 4, "max_steps": 3, "seed": "{n}", "grid": {"n": [1, 2]}}
    datasets = {"moved": sweep | {"env": "CartPole-v1"}, "kept": sweep | {"env": "Pendulum-v1"}}
    rb.run({"store": "workers", "datasets": datasets})
    rb.run({"store": "driver", "datasets": datasets}, threads=1)
    assert [note for note in said if "pendulum.DEFAULT_Y has another value" in note]
    for name in ("moved/n=2", "kept/n=2"):
        assert_same(rb.open_dataset("workers", name).load(), rb.open_dataset("driver", name).load())
