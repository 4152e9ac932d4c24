"""Recorded rollouts, store and metrics included, beside a bare Gymnasium vector loop that records nothing."""

import importlib.util
import tempfile
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from harness import Row, race, report
from workloads import choose, mlp

import rollbook as rb


def record(env, policy, episodes, **options):
    """The steps and the episodes."""
    with tempfile.TemporaryDirectory() as store:
        return rb.rollout(env, policy, episodes=episodes, store=store, threads=1, **options).steps, episodes


def bare(env, act, steps, width, mode="sync", **kwargs):
    """The steps and the ended episodes. The step on which a vector environment resets a slot is none."""
    torch.set_num_threads(1)
    with closing(gym.make_vec(env, width, vectorization_mode=mode, **kwargs)) as envs:
        obs, done, resetting, ended = envs.reset(seed=0)[0], 0, 0, 0
        while done < steps:
            obs, _, terminated, truncated, _ = envs.step(act(obs))
            done += width - resetting
            ended += (resetting := int((terminated | truncated).sum()))
    return done, ended


class Gaussian(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.mean = mlp(inputs, outputs)

    def forward(self, obs):
        return rb.Gaussian(self.mean(obs), 0.3)

    def act(self, obs):
        with torch.no_grad():
            mean = self.mean(torch.as_tensor(obs, dtype=torch.float32)).numpy()
        return np.clip(mean + 0.3 * np.random.standard_normal(mean.shape), -1, 1)


def compare(work, ours, theirs, target, rounds=5, tolerance=0.05):
    """Both sides' episodes must be as long, within `tolerance`. The bare loop stops in the middle of some."""
    lengths = {}

    def steps_of(side):
        steps, episodes = side()
        lengths[side] = steps / episodes
        return steps

    ratios, note = race(partial(steps_of, ours), partial(steps_of, theirs), rounds=rounds)
    if abs(lengths[theirs] / lengths[ours] - 1) > tolerance:
        raise SystemExit(f"{work}: episodes take {lengths[ours]} steps in Rollbook, and {lengths[theirs]} in the loop")
    return Row(work, "a bare Gymnasium loop", ratios, at_least=target, note=f"steps: {note}")


def rows():
    network = mlp()
    cartpole, act = partial(record, "CartPole-v1", network), partial(choose, network)
    cartpole(200)  # Imports are not the work.
    plain = partial(bare, "CartPole-v1", act, 1_000_000, 256)
    yield compare("Recorded rollouts, CartPole, 64x64 MLP", partial(cartpole, 45_000), plain, 0.9, rounds=7)
    native = partial(bare, "CartPole-v1", act, 1_000_000, 1024, "vector_entry_point")
    yield compare(
        "The same, native environments", partial(cartpole, 45_000, vectorization="native"), native, 0.65, rounds=9
    )

    if importlib.util.find_spec("mujoco"):
        policy = Gaussian(105, 8).eval()
        ant = partial(bare, "Ant-v5", policy.act, 30_000, 32, max_episode_steps=200)
        ours = partial(record, "Ant-v5", policy, 150, max_steps=200)
        yield compare("MuJoCo Ant with infos", ours, ant, 0.9, tolerance=0.3)
    else:
        yield Row("MuJoCo Ant with infos", "a bare Gymnasium loop", at_least=0.9, note="mujoco is not installed")

    if importlib.util.find_spec("ale_py"):
        pong = "ale_py:ALE/Pong-v5"
        frames = partial(bare, pong, lambda obs: np.random.randint(6, size=len(obs)), 8_000, 1)
        yield compare("Atari frames", partial(record, pong, "random", 8), frames, 0.75, tolerance=0.3)
    else:
        yield Row("Atari frames", "a bare Gymnasium loop", at_least=0.75, note="ale-py is not installed")


if __name__ == "__main__":
    report(rows)
