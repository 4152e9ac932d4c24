"""A small job whose simulator misbehaves on request, and helpers for waiting on other processes."""

import json
import time
from pathlib import Path

import psutil

SIMULATOR = '''
import ctypes, os, pathlib, random, resource, signal, subprocess, time
import gymnasium, numpy as np

LEAKED = []

class Walk(gymnasium.Env):
    """With `fault`, the episode seeded 7 fails at its first step, the first `times` times."""

    observation_space = gymnasium.spaces.Box(-99, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, fault=None, times=99, noisy=False, pause=0, leak=0, child=False):
        self.fault, self.times, self.noisy, self.pause = fault, times, noisy, pause
        self.leak, self.child = leak, child

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        LEAKED.append(b"x" * self.leak)
        self.cursed, self.left = self.fault and seed == 7, int(self.np_random.integers(2, 6))
        return np.zeros(1, np.float32), {}

    def step(self, action):
        if self.cursed:
            self.cursed = False
            self.misbehave(pathlib.Path(TALLY))
        time.sleep(self.pause)
        self.left -= 1
        reward = random.SystemRandom().random() if self.noisy else float(self.np_random.random() + action)
        return np.full(1, self.left, np.float32), reward, self.left == 0, False, {}

    def misbehave(self, tally):
        if self.child:
            with tally.with_name("children").open("a") as file:
                print(subprocess.Popen(["sleep", "600"]).pid, file=file)
        tally.with_name("culprit").write_text(str(os.getpid()))
        with tally.open("a") as file:
            file.write("x")
        if len(tally.read_text()) > self.times:
            return
        if self.fault == "raise":
            raise ConnectionError("the engine dropped out")
        if self.fault == "crash":
            os.kill(os.getpid(), 9)
        if self.fault == "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        if self.fault == "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        if self.fault == "hold the GIL a while":
            return ctypes.PyDLL(None).sleep(20)
        if self.fault == "hold the GIL":
            ctypes.PyDLL(None).sleep(600)
        while not tally.with_name("go").exists():
            time.sleep(600 if self.fault == "hang" else 0.01)
'''


def walk(episodes=12, **kwargs):
    """A dataset of shards of four episodes. Episode i has seed i, so the second shard is the cursed one.

    With one environment at a time no host pays, however slow a busy machine makes the first steps seem. So a fault
    always strikes the process that runs the task.
    """
    env = {"factory": "walks:Walk", "kwargs": kwargs}
    return {"env": env, "policy": "random", "seeds": list(range(episodes)), "episodes_per_shard": 4, "num_envs": 1}


def write_job(folder, datasets=None, *, name="job.yaml", **keys):
    (folder / "walks.py").write_text(SIMULATOR.replace("TALLY", repr(str(folder / "tally"))))
    (folder / name).write_text(json.dumps({"store": "store", "datasets": datasets or {"a": walk()}, **keys}))
    return folder / name


def attempts(folder):
    """How often the cursed episode has begun."""
    return len(tally.read_text()) if (tally := folder / "tally").exists() else 0


def culprit(folder):
    """The process in which the cursed episode has begun, once it has."""
    until(lambda: attempts(folder))
    return psutil.Process(int((folder / "culprit").read_text()))


def shards(store):
    return sorted(Path(store, "shards").glob("*.zarr.zip"))


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def end(process):
    """Kill a subprocess that a test started, with all its descendants."""
    if process.poll() is None:
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for descendant in descendants:
            if not is_gone(descendant):
                descendant.kill()
    process.communicate()
