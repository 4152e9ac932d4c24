"""Off-policy estimators beside RLlib's, SCOPE-RL's and d3rlpy's, on the same episodes."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import Row, cpu_seconds, rate, report
from peer import UnavailableError, ask
from workloads import CARTPOLE_WEIGHTS

import rollbook as rb
from rollbook.tasks.batches.columns import unit_keys
from rollbook.tasks.estimators.finalize import gather_facts
from rollbook.tasks.estimators.inputs import Inputs, Values
from rollbook.tasks.estimators.methods.table import ESTIMATORS
from rollbook.tasks.estimators.spec import EstimateSpec
from rollbook.tasks.estimators.sums import sum_target

ROUNDS = 5
NEAR_GAIN, NEAR_VALUE = 2.0, 74.88  # The value is the mean of that policy's own rollouts.


def linear(gain):
    weights = np.stack([0 * CARTPOLE_WEIGHTS, gain * CARTPOLE_WEIGHTS], axis=1)
    return lambda obs: rb.Categorical(logits=obs @ weights)


def agree(ours, theirs, tolerance):
    for name in ours:
        if abs(ours[name] / theirs[name] - 1) > tolerance:
            raise SystemExit(f"{name}: Rollbook gives {ours[name]}, and the peer {theirs[name]}")


def alternate(ours, theirs, found, tolerance):
    """Ratios of rates, where `ours` leaves its answers in `found`."""
    ours()  # Imports are not the work.
    rounds = [(rate(ours), theirs()) for _ in range(ROUNDS)]
    agree(found, rounds[0][1], tolerance)
    mine, other = statistics.median(a for a, _ in rounds), statistics.median(b["rate"] for _, b in rounds)
    return tuple(a / b["rate"] for a, b in rounds), f"steps: {mine:,.0f} and {other:,.0f} a second"


def importance_sampling(folder):
    data = rb.rollout("CartPole-v1", linear(1), episodes=40_000, vectorization="native", store=folder)
    np.savez(path := folder / "many.npz", **data.load().columns)
    found = {}

    def ours():
        result = rb.estimate(data, linear(1.25), gamma=0.99, estimators=["tis", "pdis", "sntis", "snpdis"], threads=1)
        found["pdis"] = result["pdis"]["v_target"]
        return data.steps

    return alternate(ours, partial(ask, "rllib", "estimate", path, 1.25), found, 1e-6)


def kernels(folder, episodes=20_000, length=100):
    """Rollbook's side also has the sums for intervals and diagnostics."""
    rng, steps, found = np.random.default_rng(0), episodes * length, {}
    action, reward, q = rng.integers(2, size=steps), rng.random(steps), rng.random((steps, 2))
    target, behavior = 0.5 + np.outer(rng.uniform(-0.05, 0.05, steps), [1, -1]), np.full(steps, 0.5)
    given = {"action": action, "reward": reward, "pscore": behavior}
    np.savez(
        path := folder / "flat.npz", **given, evaluation_policy_action_dist=target, state_action_value_prediction=q
    )

    def ours():
        ended = np.ones(episodes, bool)
        batch = rb.Batch({"length": np.full(episodes, length), "terminated": ended, "truncated": ~ended})
        taken, v = 2 * np.arange(steps) + action, np.einsum("sa,sa->s", target, q)
        values = Values(q.take(taken), v, np.zeros(episodes), v[batch.first_row])
        log_ratio = np.log(target.take(taken) / behavior)
        inputs = Inputs(batch, unit_keys(batch, None), reward, 0.99, log_ratio=log_ratio, values=values)
        spec, estimators = EstimateSpec(0.99), [ESTIMATORS[name] for name in ("pdis", "snpdis", "dr")]
        sums = sum_target(inputs, estimators)
        facts = gather_facts(sums, None, spec)
        found.update({each.name: each.finalize(sums["estimators"][each.name], facts).value for each in estimators})
        return steps

    return alternate(ours, partial(ask, "scope_rl", "kernels", path, length), found, 1e-6)


def q_model(steps, folder):
    """Each round has fresh episodes. Rollbook fits two networks, one on each half of them, and d3rlpy one."""
    rounds = []
    for seed in range(ROUNDS):
        data = rb.rollout("CartPole-v1", linear(1), episodes=2000, seed=seed, store=folder)
        np.savez(path := folder / "few.npz", **data.load().columns)
        estimate = partial(rb.estimate, data, linear(NEAR_GAIN), gamma=0.99, estimators="dm", seed=seed, threads=1)
        estimate(q_model={"n_iters": 1})  # Imports are not the work.
        began = cpu_seconds()
        value, seconds = estimate()["dm"]["v_target"], cpu_seconds() - began
        theirs = ask("d3rlpy", "fit", path, NEAR_GAIN, seed, steps)
        agree({"dm": value}, {"dm": theirs["value"]}, 0.05)
        rounds.append([(seconds, value), (theirs["seconds"], theirs["value"])])
    times, values = np.transpose(rounds, (2, 0, 1))
    errors = np.sqrt(np.square(values / NEAR_VALUE - 1).mean(axis=0))
    sides = (f"{time:.1f} s at {error:.1%}" for time, error in zip(np.median(times, axis=0), errors, strict=True))
    return tuple(times[:, 1] / times[:, 0]), f"{' and '.join(sides)} RMS error"


def rows():
    pairs = (
        (
            importance_sampling,
            "Four importance-sampling estimators with intervals, from disk",
            "RLlib's two, in memory",
            20,
        ),
        (kernels, "PDIS, SNPDIS and DR kernels in memory", "SCOPE-RL, with no padding", 3),
        (partial(q_model, 1500), "Default Q-model on CartPole", "d3rlpy's FQE, tuned, 1,500 steps", 5),
        (partial(q_model, 3000), "The same", "d3rlpy's FQE, 3,000 steps", None),
    )
    for measure, work, beside, target in pairs:
        with tempfile.TemporaryDirectory() as folder:
            try:
                ratios, note = measure(Path(folder))
            except UnavailableError as error:
                ratios, note = (), str(error)
        yield Row(work, beside, ratios, at_least=target, note=note)


if __name__ == "__main__":
    report(rows)
