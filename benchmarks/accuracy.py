"""How near each estimator comes to known values, how often its interval holds them, and how often it is trusted.

    python benchmarks/accuracy.py --runs 200 --network-runs 40

A run collects a fresh dataset and calls `rollbook.estimate` with its defaults. Every task is Markov, and says so.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from harness import cpu_seconds

import rollbook as rb
from rollbook.storage.spaces import box
from rollbook.testing import CliffPolicy

sys.path.append(str(Path(__file__).parent.parent / "tests" / "support"))
import hard_logs as hard_logs
import known_tasks

ESTIMATORS = ("tis", "pdis", "sntis", "snpdis", "dm", "dr", "sndr")
FIRST_SEED = 1000  # Lower ones were used to choose thresholds.


@dataclass(frozen=True)
class Case:
    """`collect` takes a seed. `slack` is two standard errors of a `truth` that comes from rollouts."""

    task: str
    shift: str
    collect: Callable[[int], rb.Batch]
    target: Any
    gamma: float
    truth: float
    slack: float = 0.0


def exact_cases() -> Iterator[Case]:
    def cases(name, task, episodes, mild, severe):
        for shift, (behavior, target) in (("mild", mild), ("severe", severe)):
            collect = partial(task.sample, behavior, episodes)
            yield Case(name, shift, collect, known_tasks.TablePolicy(target), task.gamma, task.value(target))

    walk = {epsilon: CliffPolicy(epsilon).probs for epsilon in (0.2, 0.3, 0.8)}
    yield from cases("Cliff", known_tasks.cliff(), 1000, (walk[0.3], walk[0.2]), (walk[0.8], walk[0.2]))
    lake = known_tasks.toy_text("FrozenLake-v1")
    target = lake.optimal(0.1)
    yield from cases("FrozenLake", lake, 2000, (lake.optimal(0.2), target), (lake.optimal(1.0), target))
    taxi = known_tasks.toy_text(_newest("Taxi"), 200)
    target = taxi.optimal(0.1)
    yield from cases("Taxi", taxi, 1000, (taxi.optimal(0.2), target), (taxi.optimal(0.7), target))
    sepsis, expert = known_tasks.sepsis()
    target = 0.9 * expert + 0.1 * sepsis.optimal(prefer=expert)
    yield from cases("ICU-Sepsis", sepsis, 2000, (expert, target), (np.full_like(expert, 1 / 25), target))
    shop = known_tasks.clicks()
    uniform, favorites = shop.optimal(1.0), np.exp(200 * shop.moves[..., -1].clip(0, 0.008))
    yield from cases(
        "Clicks", shop, 10_000, (uniform, favorites / favorites.sum(axis=1, keepdims=True)), (uniform, shop.optimal())
    )


def _newest(name: str) -> str:
    return max(known for known in gymnasium.registry if known.startswith(f"{name}-v"))


def pole_policy(gain: float) -> Callable[[np.ndarray], rb.Categorical]:
    return lambda obs: rb.Categorical(logits=np.outer(gain * obs @ [0, 0, 3, 0.75], [0, 1]))


def pole_episodes(gain: float, episodes: int, seed: int) -> rb.Batch:
    with tempfile.TemporaryDirectory() as store:
        options = {"episodes": episodes, "seed": seed, "vectorization": "native", "store": store}
        return rb.rollout("CartPole-v1", pole_policy(gain), **options).load()


def swing_policy(gain: float) -> Callable[[np.ndarray], rb.Gaussian]:
    """Pumps energy into the pendulum, and holds it once it is near the top."""

    def policy(obs: np.ndarray) -> rb.Gaussian:
        cos, sin, speed = obs.T
        torque = np.where(cos > 0.85, -10 * sin - 2 * speed, speed * (15 * (1 - cos) - speed**2 / 2) / 4)
        return rb.Gaussian(gain * torque.clip(-2, 2)[:, None], 1.0)

    return policy


def _swing(angle: np.ndarray, speed: np.ndarray, torque: np.ndarray) -> tuple[np.ndarray, ...]:
    """One step of Pendulum-v1 for many pendulums, which Gymnasium can only step one by one."""
    torque = torque.clip(-2, 2)
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = (speed + 0.05 * (15 * np.sin(angle) + 3 * torque)).clip(-8, 8)
    return angle + 0.05 * speed, speed, -cost


def _check_swing() -> None:
    env = gymnasium.make("Pendulum-v1").unwrapped
    env.reset(seed=0)
    for torque in np.random.default_rng(0).normal(0, 2, 200):
        expected = _swing(*env.state, torque)
        reward = env.step(np.array([torque]))[1]
        np.testing.assert_allclose(expected, [*env.state, reward], rtol=1e-9)


def swing_episodes(gain: float, episodes: int, seed: int) -> rb.Batch:
    rng, policy, steps = np.random.default_rng(seed), swing_policy(gain), []
    angle, speed = rng.uniform(-np.pi, np.pi, episodes), rng.uniform(-1, 1, episodes)
    for _ in range(201):
        obs, noise = np.stack([np.cos(angle), np.sin(angle), speed], axis=1), rng.normal(size=episodes)
        action = policy(obs).mean + noise[:, None]
        angle, speed, reward = _swing(angle, speed, action[:, 0])
        steps.append((obs, action, reward, -0.5 * noise**2 - 0.5 * np.log(2 * np.pi)))
    rows = (np.concatenate(np.stack(column, axis=1)) for column in zip(*steps[:200], strict=True))
    columns = dict(zip(("obs", "action", "reward", "log_prob"), rows, strict=True))
    columns |= {"length": np.full(episodes, 200), "final_obs": steps[200][0]}
    columns |= {"terminated": np.zeros(episodes, bool), "truncated": np.ones(episodes, bool)}
    return rb.Batch(columns, spaces={"obs": box((3,), np.float64), "action": box((1,), np.float64, -2, 2)})


def on_policy(collect: Callable[[int, int], rb.Batch], episodes: int) -> tuple[float, float]:
    """The mean discounted return, and two standard errors of it."""
    batches = (collect(5000, 10**6 + part) for part in range(episodes // 5000))
    returns = np.concatenate([np.add.reduceat(0.99**b.time * b["reward"], b.first_row) for b in batches])
    return returns.mean(), 2 * returns.std() / np.sqrt(len(returns))


def network_cases() -> Iterator[Case]:
    _check_swing()
    for shift, gain in (("mild", 1.25), ("severe", 4.0)):
        truth = on_policy(partial(pole_episodes, gain), 30_000 if shift == "mild" else 5000)
        yield Case("CartPole", shift, partial(pole_episodes, 1.0, 2000), pole_policy(gain), 0.99, *truth)
    for shift, gain in (("mild", 0.56), ("severe", 1.0)):
        truth = on_policy(partial(swing_episodes, gain), 50_000)
        yield Case("Pendulum", shift, partial(swing_episodes, 0.5, 1000), swing_policy(gain), 0.99, *truth)


def measure(case: Case, runs: int) -> np.ndarray:
    """[run, estimator, 3] the error, whether the interval holds the truth, and whether it is trusted."""
    # An interval can have no width in a deterministic task, so a thousandth of the value is allowed.
    slack, found = max(case.slack, 1e-3 * abs(case.truth) * (case.task in ("Cliff", "Taxi"))), []
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as store:
            data = known_tasks.stored(case.collect(FIRST_SEED + seed), store)
            entries = rb.estimate(data, case.target, gamma=case.gamma, seed=seed, assume=["markov"]).to_dict()
        for entry in (entries[name] for name in ESTIMATORS):
            low, high = entry["interval"] or (np.nan, np.nan)
            error = np.nan if entry["v_target"] is None else entry["v_target"] - case.truth
            found.append((error, low - slack <= case.truth <= high + slack, entry["verdict"] == "trusted"))
    return np.reshape(found, (runs, len(ESTIMATORS), 3))


def _table(title: str, first: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join([*first, *ESTIMATORS])} |\n|{'---|' * (len(first) + len(ESTIMATORS))}")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def _shares(held: np.ndarray, among: np.ndarray) -> list[str]:
    return [f"{h / n:.0%}" if n else "-" for h, n in zip((held * among).sum(axis=0), among.sum(axis=0), strict=True)]


def show(results: list[tuple[Case, np.ndarray]]) -> None:
    errors, shares = [], []
    for case, found in results:
        error, held, trusted = np.moveaxis(found, -1, 0)
        rmse = np.sqrt(np.nanmean(error**2, axis=0))
        errors.append([case.task, case.shift, str(len(found)), f"{case.truth:.4g}", *(f"{x:.2g}" for x in rmse)])
        cells = zip(_shares(trusted, np.ones_like(trusted)), _shares(held, trusted), strict=True)
        shares.append([case.task, case.shift, *(f"{a} / {b}" for a, b in cells)])
    _table("Root mean squared error", ["Task", "Shift", "Runs", "Truth"], errors)
    _table("Share trusted / share of those whose interval holds the truth", ["Task", "Shift"], shares)

    _, held, trusted = np.moveaxis(np.concatenate([found for _, found in results]), -1, 0)
    mild = np.concatenate([np.full(found.shape[:2], case.shift == "mild") for case, found in results])
    summary = [
        ["Trusted intervals that hold the truth", *_shares(held, trusted)],
        ["Trusted intervals", *(f"{n:.0f}" for n in trusted.sum(axis=0))],
        ["Unreliable intervals that hold the truth", *_shares(held, 1 - trusted)],
        ["Mild runs trusted", *_shares(trusted, mild)],
        ["Severe runs trusted", *_shares(trusted, ~mild)],
    ]
    _table("All runs", [""], summary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=40, help="for each case with an exact value")
    parser.add_argument("--network-runs", type=int, default=10, help="for each CartPole and Pendulum case")
    parser.add_argument("--task", help="only this one")
    options, results = parser.parse_args(), []
    for cases, runs in ((exact_cases, options.runs), (network_cases, options.network_runs)):
        for case in cases() if runs else ():
            if options.task in (None, case.task):
                results.append((case, measure(case, runs)))
                print(f"{case.task}, {case.shift}: done at {cpu_seconds():.0f} CPU seconds", file=sys.stderr)
    show(results)


if __name__ == "__main__":
    main()
