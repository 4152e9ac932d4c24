"""With no `threads` and no `cluster`, long simulations spread to worker processes."""

import importlib
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import gymnasium
import psutil
import pytest
from troubled import end, is_gone, until

import rollbook as rb
from rollbook.pipeline.engine.schedulers import local_workers
from rollbook.pipeline.engine.schedulers.local_worker import ProcessGroup
from rollbook.pipeline.engine.schedulers.memory import spare_bytes
from rollbook.pipeline.engine.session import Session

pytestmark = pytest.mark.slow

# After its first shard, the driver waits for the file `go`. So a worker gets work, however slow its start.
SIMULATOR = """
import os, pathlib, subprocess, time
import gymnasium, numpy as np

HERE = pathlib.Path(__file__).parent

class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-99, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, worker_does="walk", device="cpu"):
        self.does = worker_does if os.environ["DRIVER"] != str(os.getpid()) else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.is_new_work = self.does and not (HERE / f"seed{seed}").exists()
        if not self.does:
            (HERE / f"seed{seed}").touch()
            deadline = time.monotonic() + 120
            while any(HERE.glob("store/shards/*.zip")) and not (HERE / "go").exists():
                assert time.monotonic() < deadline, "no worker came"
                time.sleep(0.01)
        if self.is_new_work:
            self.misbehave()
        self.left = int(self.np_random.integers(2, 6))
        return np.full(1, seed, np.float32), {}

    def misbehave(self):
        if self.does == "hang":
            child = subprocess.Popen(["sleep", "600"])
            (HERE / "pids").write_text(f"{os.getpid()} {child.pid}")
            time.sleep(600)
        (HERE / "go").touch()
        if self.does == "crash":
            os.kill(os.getpid(), 9)
        if self.does == "raise":
            raise ConnectionError("the engine dropped out")

    def step(self, action):
        self.left -= 1
        reward = self.np_random.random() + action + (self.does == "differ")
        return np.full(1, self.left, np.float32), float(reward), self.left == 0, False, {}
"""

# It has no main guard, and its policy lives in `__main__`, as a notebook's does.
SCRIPT = """
import os, pathlib, sys
import dask.system, numpy as np, rollbook as rb
from rollbook.pipeline.engine.schedulers import local_workers

dask.system.CPU_COUNT, local_workers.WORTH_A_WORKER_SECONDS, os.environ["DRIVER"] = 2, 1e-9, str(os.getpid())
print("started")
weights, seen = np.array([[0.0, 0.3]]), []

def policy(obs):
    if sys.argv[1] == "remember" and obs.max() > 5 and not pathlib.Path(f"seed{obs.max():.0f}").exists():
        seen.append(obs.max())  # As if on a rare event, which the worker's trial has not met.
    return rb.Categorical(logits=obs @ weights)

def returns(**options):
    env = {"factory": "walks:Walk", "kwargs": {"worker_does": sys.argv[1]}}
    data = rb.rollout(env, policy, seeds=range(10, 26), episodes_per_shard=4, **options)
    return [episode["reward"].sum() for episode in data]

sys.modules["ipykernel"] = None  # Notes are shown in a notebook.
print("same" if returns(store="store") == returns(threads=1) else "other")
"""


@pytest.fixture
def notes(folder, write, monkeypatch):
    """What runs say, on two cores where any work is worth a worker. A note lets the driver go on."""
    said = []

    def note(session, message):
        if not message.startswith("waiting"):
            said.append(message)
            (folder / "go").touch()

    write("walks.py", SIMULATOR)
    monkeypatch.setenv("DRIVER", str(os.getpid()))
    monkeypatch.setattr("dask.system.CPU_COUNT", 2)
    monkeypatch.setattr(local_workers, "WORTH_A_WORKER_SECONDS", 1e-9)
    monkeypatch.setattr(Session, "note", note)
    monkeypatch.setattr(local_workers, "spare_bytes", lambda: 1 << 40)
    monkeypatch.setattr("rollbook.pipeline.stages.portability._patched", lambda packages: ())  # Such as those above.
    return said


@pytest.fixture
def no_worker(monkeypatch):
    monkeypatch.setattr(ProcessGroup, "start_worker", lambda *arguments: pytest.fail("a worker was started"))


def episodes(kwargs=None, policy="random", store="store", **options):
    env = {"factory": "walks:Walk", "kwargs": kwargs or {}}
    data = rb.rollout(env, policy, **{"seeds": range(16), "episodes_per_shard": 4, "store": store, **options})
    return [[episode[name].tolist() for name in ("obs", "action", "reward")] for episode in data]


def test_a_worker_makes_the_episodes_of_one_thread_and_then_ends(notes, folder, monkeypatch):
    monkeypatch.setattr("rollbook.pipeline.stages.shard_plan._SMALLEST_SHARD_SECONDS", 1e-9)
    children = psutil.Process().children()
    made = episodes(episodes_per_shard=None)  # So the pilot has one episode, and the plan tapers.
    assert (folder / "go").exists()
    assert not notes
    assert set(psutil.Process().children()) <= set(children)
    assert made == episodes(store="other", threads=1)


@pytest.mark.parametrize(
    ("does", "message"),
    [("differ", "a worker process does not repeat what the environment did"), ("crash", "a worker process crashed")],
)
def test_the_driver_takes_over_from_a_worker_that_differs_or_crashes(notes, does, message):
    made = episodes({"worker_does": does})
    assert message in notes[0]
    assert made == episodes({"worker_does": does}, store="other", threads=1)


def test_a_failure_in_a_worker_names_its_episode(notes):
    with pytest.raises(rb.RunError, match=r"(?s)failed at episode \d+ .*the engine dropped out"):
        episodes({"worker_does": "raise"})


def locked_policy(lock):
    namespace = {"__name__": "__main__", "lock": lock}
    exec("def policy(obs): return (obs[:, 0] > lock.locked()).astype(int)", namespace)
    return namespace["policy"]


def imported_policy(obs):
    return (obs[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"kwargs": {"device": "cuda:0"}}, "it uses a GPU"),
        ({"policy": locked_policy(threading.Lock())}, "its live objects cannot be sent"),
        ({"policy": imported_policy}, f"your program has imported {__name__} itself"),
        ({"callbacks": rb.DefaultCallbacks}, "its callbacks may keep something"),
        ({"num_envs": 1}, "its environment may not allow a second instance"),
        ({"episodes_per_shard": 1}, "its environment may not allow a second instance"),
        ({"check": False}, "`check: false` forbids"),
    ],
)
def test_what_is_tied_to_the_driver_stays_there(notes, no_worker, options, reason):
    assert len(episodes(**options)) == 16
    assert f"this simulates on one core, since {reason}" in notes[0]


def test_a_module_that_the_caller_has_imported_stays_in_the_driver(notes, no_worker, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "walks", raising=False)
    importlib.import_module("walks")
    monkeypatch.setattr("rollbook.tasks.usercode.importer._written", lambda path: 0.0)  # Older than this process.
    try:
        episodes()
    finally:
        del sys.modules["walks"]
    assert "your program has imported walks itself" in notes[0]


def test_a_method_that_the_caller_has_replaced_is_found(monkeypatch):
    from rollbook.pipeline.stages.portability import _patched

    assert not list(_patched({"gymnasium"}))
    monkeypatch.setattr(gymnasium.wrappers.TimeLimit, "step", lambda self, action: None)
    assert list(_patched({"gymnasium"})) == ["gymnasium.wrappers.common.TimeLimit.step"]


def test_workers_that_would_not_fit_in_memory_are_not_started(notes, no_worker, monkeypatch):
    monkeypatch.setattr(local_workers, "spare_bytes", lambda: psutil.Process().memory_info().rss)
    assert len(episodes()) == 16
    assert "on 1 of 2 cores, since more would not fit in memory" in notes[0]


@pytest.mark.parametrize(("cores", "threads", "worth"), [(1, None, 1e-9), (2, 2, 1e-9), (2, None, 60)])
def test_one_core_given_threads_or_a_short_job_start_no_worker(
    notes, no_worker, folder, monkeypatch, cores, threads, worth
):
    monkeypatch.setattr("dask.system.CPU_COUNT", cores)
    monkeypatch.setattr(local_workers, "WORTH_A_WORKER_SECONDS", worth)
    (folder / "go").touch()
    assert len(episodes(threads=threads)) == 16
    assert not notes


@pytest.mark.parametrize(
    ("membership", "mount", "limit", "statistic"),
    [
        ("0::/job/step", "", "memory.max", "anon"),
        ("4:memory:/job/step", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_tightest_limit_above_this_process_counts(write, folder, membership, mount, limit, statistic):
    write("proc/self/cgroup", f"5:devices:/\n{membership}\n")
    for group, most, used in (("", "max", 9000), ("job", 5000, 1200), ("job/step", 9000, 1000)):
        write(f"sys/fs/cgroup/{mount}/{group}/{limit}", f"{most}\n")
        write(f"sys/fs/cgroup/{mount}/{group}/memory.stat", f"{statistic} {used}\nfile 7\n")
    assert spare_bytes(folder) == 3800


@pytest.fixture
def script(write):
    """Starts the script, and ends whatever is left of it."""
    started = []

    def script(worker_does):
        write("walks.py", SIMULATOR)
        line = [sys.executable, write("script.py", SCRIPT), worker_does]
        started.append(subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        return started[-1]

    yield script
    for process in started:
        if process.returncode is None:
            end(process)


@pytest.mark.parametrize("does", ["walk", "remember"])
def test_a_script_with_no_main_guard_sends_its_policy_unless_running_it_changes_it(script, does):
    output, errors = script(does).communicate(timeout=200)
    assert output.split() == ["started", "same"], errors
    assert ("one core" in errors) == ("would change only its own copy" in errors) == (does == "remember"), errors


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_or_child_of_one_outlives_the_driver(script, folder, stop):
    driver, pids = script("hang"), folder / "pids"
    until(lambda: pids.exists() and pids.read_text())
    left = psutil.Process(driver.pid).children(recursive=True)
    try:
        assert set(map(int, pids.read_text().split())) <= {process.pid for process in left}
        driver.send_signal(stop)
        driver.communicate(timeout=60)
        until(lambda: all(map(is_gone, left)), 30)
    finally:
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
