"""Small environments and policies whose episodes can be worked out by hand."""

import gymnasium as gym
import numpy as np

import rollbook as rb


class Counter(gym.Env):
    """Observes 0, 1, 2, ... in one reused buffer, and pays the step's number."""

    observation_space = gym.spaces.Box(0, np.inf, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=lambda seed: 3, info=lambda seed, t: {}):
        self.length, self.info = length, info
        self.buffer = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seed, self.buffer[0] = seed, 0
        return self.buffer, self.info(seed, 0)

    def step(self, action):
        self.buffer += 1
        t = int(self.buffer[0])
        return self.buffer, float(t), t == self.length(self.seed), False, self.info(self.seed, t)


def linear(gain=1.0):
    """A CartPole policy."""

    def policy(obs):
        right = 1 / (1 + np.exp(-obs @ (gain * np.array([0, 0, 3, 0.75]))))
        return rb.Categorical(probs=np.stack([1 - right, right], axis=1))

    return policy


def assert_same_episodes(first, second):
    a, b = first.load(), second.load()
    assert a.columns.keys() == b.columns.keys()
    assert a.labels == b.labels
    for name in a.columns:
        np.testing.assert_array_equal(a[name], b[name], err_msg=name, strict=True)
