"""The time to the answer with default settings, by the clock, beside peers that may also use every core.

Run it on an idle machine. `--smoke` only shows that it works, and names choose some of `PARTS`.
"""

import argparse
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row, report
from peer import ROOT

import rollbook as rb

SIDE = ROOT / "benchmarks" / "peers" / "wall_clock_side.py"
ENVIRONMENTS = Path(os.environ.get("ROLLBOOK_ENVIRONMENTS", ROOT))  # Where `make bench` has put them.
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
DEFAULT_THREADS = {name: value for name, value in ONE_THREAD.items() if not name.endswith("_NUM_THREADS")}


def timed(*line, env=ONE_THREAD):
    """A command's seconds, start-up included, and what it printed."""
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:  # MuJoCo leaves a log in the working folder.
        done = subprocess.run(list(map(str, line)), capture_output=True, text=True, env=env, cwd=folder)
    if done.returncode:
        raise SystemExit(f"{line} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - began, done.stdout


def side(*arguments, python=sys.executable, env=ONE_THREAD):
    seconds, printed = timed(python, SIDE, *arguments, env=env)
    return seconds, json.loads(printed.splitlines()[-1])


def run_job(dataset, python=sys.executable):
    """The seconds of `rollbook run` on a new store, and the dataset's part of its result."""
    with tempfile.TemporaryDirectory() as folder:
        job = Path(folder, "job.yaml")
        job.write_text(json.dumps({"store": "store", "datasets": {"a": dataset}}))
        seconds, printed = timed(python, "-m", "rollbook", "run", job, "--json", env=DEFAULT_THREADS)
    return seconds, json.loads(printed)["datasets"]["a"]


def agree(what, ours, theirs, tolerance):
    if abs(ours - theirs) > tolerance:
        raise SystemExit(f"{what}: {ours} in Rollbook, and {theirs} in its peer")


def speed_row(work, beside, rounds, target, note=""):
    """From our seconds and theirs in each round."""
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratios = tuple(other / own for own, other in rounds)
    return Row(work, beside, ratios, target, note=f"{ours:.1f} s and {theirs:.1f} s{note}")


def acrobot(smoke):
    def pair(episodes):
        ours, result = run_job({"env": "Acrobot-v1", "policy": "random", "episodes": episodes})
        theirs, steps = side("acrobot_pool", episodes)
        # Lengths have a standard deviation of about 15 steps.
        agree("Acrobot's steps", result["steps"], steps, 5 * 15 * math.sqrt(2 * episodes))
        return ours, theirs

    beside, episodes = "a bare process pool that records nothing", 20 if smoke else 1200
    _, pool_seconds = pair(episodes)
    episodes = 30 if smoke else int(round(episodes * 60 / pool_seconds, -2))
    rounds = [pair(episodes) for _ in range(3)]
    yield speed_row("Acrobot episodes that take the pool a minute", beside, rounds, 0.85, f", {episodes:,} episodes")


def ppo(smoke):
    work, beside = "A PPO model on MuJoCo HalfCheetah, wall clock with start-up", "`evaluate_policy` on `SubprocVecEnv`"
    if not all(map(importlib.util.find_spec, ("mujoco", "stable_baselines3"))):
        yield Row(work, beside, at_least=1.5, note="mujoco or stable-baselines3 is not installed")
        return
    episodes = 8 if smoke else 192
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/ppo.zip"
        _, width = side("save_ppo", path)
        ours, result = run_job(
            {"env": "HalfCheetah-v5", "policy": {"path": path, "deterministic": True}, "episodes": episodes}
        )
        theirs, returns = side("evaluate_ppo", path, episodes, min(width, episodes))
    error = statistics.stdev(returns) * math.sqrt(2 / episodes)
    agree("PPO's return", result["metrics"]["PERFORMANCE/return_mean"], statistics.mean(returns), 5 * error)
    yield speed_row(work, beside, [(ours, theirs)], 1.5, f", {episodes} episodes; the peer has {width} processes")


def slow_policy(smoke):
    steps, batches = 10 if smoke else 100, []

    def policy(obs):
        batches.append(len(obs))
        time.sleep(0.1)
        return -obs[:, 2:]

    rb.rollout("Pendulum-v1", "random", episodes=2, max_steps=2)  # Imports are not the work.
    began = time.perf_counter()
    rb.rollout("Pendulum-v1", policy, episodes=32, max_steps=steps)
    seconds = time.perf_counter() - began
    note = (
        f"{len(batches)} calls and {steps}; {1 - 0.1 * len(batches) / seconds:.0%} of {seconds:.1f} s is not in a call"
    )
    work, beside = "A policy of 100 ms a call, 32 episodes", "the time of the fewest calls possible"
    yield Row(work, beside, (seconds / (0.1 * steps),), at_most=1.5, note=note)


def act(smoke):
    work, beside = "A tiny ACT policy on PushT, wall clock with start-up", "`lerobot-eval`"
    python = ENVIRONMENTS / ".venv-lerobot" / "bin" / "python"
    if not python.exists():
        yield Row(work, beside, at_least=2, note="LeRobot is not installed")
        return
    episodes, steps = (2, 10) if smoke else (16, 300)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/pretrained_model"
        side("save_act", path, python=python)
        kwargs = {"obs_type": "pixels_agent_pos", "max_episode_steps": steps}
        env, seeds = {"id": "gym_pusht:gym_pusht/PushT-v0", "kwargs": kwargs}, list(range(1000, 1000 + episodes))
        ours, result = run_job({"env": env, "policy": {"path": path}, "seeds": seeds}, python)
        options = {"policy.path": path, "env.type": "pusht", "env.episode_length": steps, "seed": seeds[0]}
        options |= {"eval.n_episodes": episodes}
        times = {}
        # With a process for each episode, it was several times slower than with none.
        modes = {"in one process": ("false", episodes), "in four processes": ("true", min(episodes, 4))}
        for mode, (in_processes, batch_size) in modes.items():
            given = options | {"eval.use_async_envs": in_processes, "output_dir": f"{folder}/{in_processes}"}
            given["eval.batch_size"] = batch_size
            line = (f"--{key}={value}" for key, value in given.items())
            times[mode], _ = timed(python.with_name("lerobot-eval"), *line, env=DEFAULT_THREADS)
        [task] = json.loads(Path(folder, "false", "eval_info.json").read_text())["per_task"]
    returns = task["metrics"]["sum_rewards"]
    # The seeds are the same, but contacts magnify the rounding that a batch's size brings.
    error = statistics.stdev(returns) / math.sqrt(episodes)
    agree("ACT's return", result["metrics"]["PERFORMANCE/return_mean"], statistics.mean(returns), 3 * error + 1e-4)
    best = min(times, key=times.get)
    note = f", {episodes} episodes; the peer steps {best}, and always films ten"
    yield speed_row(work, beside, [(ours, times[best])], 2, note)


def gymnax(smoke):
    work, beside = "gymnax with a jitted policy, wall clock with compiling", "a jitted scan that only keeps its arrays"
    python = ENVIRONMENTS / ".venv-frameworks" / "bin" / "python"
    if not python.exists():
        yield Row(work, beside, at_least=0.4, note="gymnax is not installed")
        return
    episodes, width = (4_000, 512) if smoke else (100_000, 4096)
    _, ours = side("gymnax_rollout", episodes, width, python=python, env=DEFAULT_THREADS)
    _, theirs = side("gymnax_scan", ours["steps"], width, python=python, env=DEFAULT_THREADS)
    # Lengths have a standard deviation below their mean.
    agree("gymnax's episode length", ours["length"], theirs["length"], 5 * ours["length"] / math.sqrt(width))
    note = (
        f"steps: {ours['rate']:,.0f} and {theirs['rate']:,.0f} a second; {theirs['compiled_rate']:,.0f} once compiled"
    )
    yield Row(work, beside, (ours["rate"] / theirs["rate"],), at_least=0.4, note=note)


PARTS = {part.__name__: part for part in (acrobot, ppo, slow_policy, act, gymnax)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--smoke", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    report(lambda: (row for name in arguments.names or PARTS for row in PARTS[name](arguments.smoke)))
