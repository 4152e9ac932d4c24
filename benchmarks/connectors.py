"""Frame stack, previous action and reward, and GAE, on 22-step episodes in memory."""

from functools import partial

import numpy as np
from harness import Row, race, rate, report

import rollbook as rb
from rollbook import connectors

WORK = "Frame stack, previous action and reward, GAE"
LENGTH, FRAMES, GAMMA, LAMBDA = 22, 4, 0.99, 0.95
WEIGHTS = np.float32([0.5, -1, 2, 0.25])


def make_columns(episodes):
    rng, steps = np.random.default_rng(0), episodes * LENGTH
    terminated = rng.random(episodes) < 0.5
    return {
        "length": np.full(episodes, LENGTH),
        "terminated": terminated,
        "truncated": ~terminated,
        "obs": rng.standard_normal((steps, 4), np.float32),
        "final_obs": rng.standard_normal((episodes, 4), np.float32),
        "action": rng.integers(2, size=steps),
        "reward": rng.random(steps),
    }


def piped(columns):
    """The batch is made anew, so that none of its index arrays is left from an earlier round."""
    advantages = connectors.GeneralizedAdvantageEstimation(lambda obs: obs @ WEIGHTS, GAMMA, LAMBDA)
    pieces = [connectors.FrameStack(FRAMES), connectors.AddPreviousActionReward(), advantages]
    return rb.LearnerConnectorPipeline(pieces)(episodes=rb.Batch(columns))


def looped(columns):
    """The same, an episode at a time."""
    rows = []
    for episode, first in enumerate(range(0, len(columns["reward"]), LENGTH)):
        obs, action, reward = (columns[name][first : first + LENGTH] for name in ("obs", "action", "reward"))
        padded = np.concatenate([np.zeros((FRAMES - 1, 4), np.float32), obs])
        last = 0.0 if columns["terminated"][episode] else columns["final_obs"][episode] @ WEIGHTS
        value = np.append(obs @ WEIGHTS, last).astype(float)
        advantage = reward + GAMMA * value[1:] - value[:-1]
        for time in reversed(range(LENGTH - 1)):
            advantage[time] += GAMMA * LAMBDA * advantage[time + 1]
        frames = np.stack([padded[k : k + LENGTH] for k in range(FRAMES)], axis=1)
        rows.append((frames, np.append(0, action[:-1]), np.append(0, reward[:-1]), advantage))
    keys = "obs", "prev_action", "prev_reward", "advantage"
    return dict(zip(keys, map(np.concatenate, zip(*rows, strict=True)), strict=True))


def steps(work, columns, repeats):
    return sum(len(work(columns)["advantage"]) for _ in range(repeats))


def rows():
    columns = make_columns(10_000)
    ours = piped(columns)
    for key, expected in looped(columns).items():
        np.testing.assert_allclose(ours[key], expected, atol=1e-4)
    work = partial(steps, piped, columns, 20)
    millions = tuple(rate(work) / 1e6 for _ in range(3))
    yield Row(WORK, "a million steps a CPU second", millions, at_least=5, note="220,000 steps a batch")
    ratios, note = race(work, partial(steps, looped, columns, 1))
    yield Row("The same", "a NumPy loop over episodes", ratios, note=f"steps: {note}")


if __name__ == "__main__":
    report(rows)
