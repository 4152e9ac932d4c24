"""Costly simulators and models, with default settings and start-up included, beside peers at their best settings.

Run it on an idle machine. Names choose some of `PARTS`. `--release FOLDER` also times the Rollbook that is checked
out and installed there. `--scale` multiplies the episodes, and a small one only shows that the benchmark works.
"""

import argparse
import importlib.util
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Row, report
from wall_clock import DEFAULT_THREADS, ONE_THREAD, SIDE, agree, timed

PEERS = Path(__file__).with_name("peers")
RELEASE_SECONDS = 60  # Where it takes longer, the row says only that.


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    steps: int | None  # None if it was stopped.


def run_job(dataset, variables, limit=3600):
    """`rollbook run` on a new store."""
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "result.json"), "w+") as printed:
        shutil.copy(PEERS / "stand_ins.py", folder)
        Path(folder, "job.yaml").write_text(json.dumps({"store": "store", "datasets": {"a": dataset}}))
        line, began = [sys.executable, "-m", "rollbook", "run", "job.yaml", "--json"], time.perf_counter()
        process = subprocess.Popen(line, cwd=folder, env=variables, stdout=printed, stderr=subprocess.DEVNULL)
        (timer := threading.Timer(limit, process.terminate)).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        timer.cancel()
        printed.seek(0)
        if process.returncode and seconds < limit:
            raise SystemExit(f"{dataset} failed:\n{printed.read()[-3000:]}")
        steps = None if process.returncode else json.load(printed)["datasets"]["a"]["steps"]
    return Run(seconds, usage.ru_maxrss / 1024, steps)


def side(task, *arguments, variables=ONE_THREAD):
    seconds, printed = timed(sys.executable, PEERS / "costly_side.py", task, *map(json.dumps, arguments), env=variables)
    return seconds, json.loads(printed.splitlines()[-1])


def in_release(options, variables):
    return variables | {"PYTHONPATH": str(options.release.absolute() / ".editable")}


def speed_rows(work, beside, dataset, peers, target, options, most_megabytes=None):
    """`peers` has, for each setting that may be the peer's best, its seconds, its steps and their spread by episode."""
    ours = run_job(dataset, DEFAULT_THREADS)
    setting, (seconds, (steps, spread)) = min(peers.items(), key=lambda peer: peer[1][0])
    agree(work, ours.steps, steps, 5 * spread * math.sqrt(2 * dataset["episodes"]))
    note = f"{ours.seconds:.1f} s and {seconds:.1f} s, {dataset['episodes']:,} episodes; the peer has {setting}"
    if options.release:
        before = run_job(dataset, in_release(options, DEFAULT_THREADS), RELEASE_SECONDS)
        note += f"; the release takes {'' if before.steps else 'over '}{before.seconds:.1f} s"
    yield Row(work, beside, (seconds / ours.seconds,), at_least=target, note=note)
    if most_megabytes:
        yield Row("The same, peak memory in MB", "", (ours.megabytes,), at_most=most_megabytes)


def stand_in_rows(work, beside, simulator, policy, episodes, settings, target, options, **limits):
    episodes = max(round(episodes * options.scale), 2)
    env = {"factory": "stand_ins:Reach", "kwargs": simulator}
    dataset = {"env": env, "policy": {"factory": "stand_ins:model", "kwargs": policy}, "episodes": episodes}
    peers = {
        f"{width} {'processes' if in_processes else 'environments'}": side(
            "waves", simulator, policy, episodes, width, in_processes
        )
        for width, in_processes in sorted({(min(width, episodes), in_processes) for width, in_processes in settings})
    }
    yield from speed_rows(work, beside, dataset, peers, target, options, **limits)


def busy(options):
    work = "2 ms of CPU a step, a model on one device, episodes of 20 to 100 steps"
    simulator, policy = {"cpu": 0.002, "lengths": (20, 100)}, {"call": 0.02, "row": 0.0002, "device": "cuda"}
    settings = [(64, True), (128, True)]
    yield from stand_in_rows(work, "`AsyncVectorEnv` in waves", simulator, policy, 128, settings, 2, options)


def waiting(options):
    work, simulator = (
        "A simulator that waits 10 ms a step, episodes of 20 to 100 steps",
        {"wait": 0.01, "lengths": (20, 100)},
    )
    yield from stand_in_rows(work, "`AsyncVectorEnv` in waves", simulator, {}, 192, [(16, True)], 1.2, options)


def cameras(options):
    work, beside = (
        "Two cameras of 224 pixels, all stored; a model of 50 ms a call",
        "a vector loop that records nothing",
    )
    simulator, policy = {"pixels": 224, "lengths": (80, 80)}, {"call": 0.05, "row": 0.0005}
    yield from stand_in_rows(work, beside, simulator, policy, 48, [(48, False)], 0.8, options, most_megabytes=2000)


def atari(options):
    work, beside = "A convolutional PPO model on Pong", "`evaluate_policy` on `SubprocVecEnv`"
    if not all(map(importlib.util.find_spec, ("ale_py", "stable_baselines3"))):
        yield Row(work, beside, at_least=1.4, note="ale-py or stable-baselines3 is not installed")
        return
    episodes, steps = max(round(24 * options.scale), 2), 2000
    with tempfile.TemporaryDirectory() as folder:
        side("save_cnn", path := f"{folder}/ppo.zip")
        widths = sorted({min(width, episodes) for width in (8, 12)})
        peers = {f"{width} processes": side("evaluate_cnn", path, episodes, steps, width) for width in widths}
        dataset = {"env": {"id": "PongNoFrameskip-v4", "preset": "atari"}, "policy": {"path": path}}
        yield from speed_rows(work, beside, dataset | {"episodes": episodes, "max_steps": steps}, peers, 1.4, options)


def acrobot(options):
    episodes = max(round(1200 * options.scale), 2)
    seconds, printed = timed(sys.executable, SIDE, "acrobot_pool", episodes)
    steps = int(printed), 15  # Lengths have a standard deviation of about 15 steps.
    dataset, peers = (
        {"env": "Acrobot-v1", "policy": "random", "episodes": episodes},
        {"a process a core": (seconds, steps)},
    )
    yield from speed_rows(
        "Acrobot with random actions", "a bare process pool that records nothing", dataset, peers, 0.75, options
    )


def small_calls(options):
    work, beside = "Ten Pendulum episodes with a live PPO model, CPU time", "`evaluate_policy` on ten environments"
    if not importlib.util.find_spec("stable_baselines3"):
        yield Row(work, beside, at_most=1.5, note="stable-baselines3 is not installed")
        return
    _, rounds = side("small_calls", 5)
    note = "{:.3f} s and {:.3f} s".format(*map(statistics.median, zip(*rounds, strict=True)))
    if options.release:
        _, before = side("small_calls", 5, variables=in_release(options, ONE_THREAD))
        note += f"; the release takes {statistics.median(ours for ours, _ in before):.3f} s"
    yield Row(work, beside, tuple(ours / theirs for ours, theirs in rounds), at_most=1.5, note=note)


def grid(options):
    cells = min(max(round(1000 * options.scale), 2), 1000)
    _, seconds = side("grid", cells)
    note = f"{cells:,} cells"
    if options.release:  # All of them would take minutes.
        _, before = side("grid", few := max(cells // 5, 2), variables=in_release(options, ONE_THREAD))
        note += f"; the release takes {before:.1f} s for {few}"
    yield Row("A grid of tiny cells, CPU seconds for 1,000", "", (seconds * 1000 / cells,), at_most=20, note=note)


PARTS = {part.__name__: part for part in (busy, waiting, cameras, atari, acrobot, small_calls, grid)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--release", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    report(lambda: (row for name in arguments.names or PARTS for row in PARTS[name](arguments)))
