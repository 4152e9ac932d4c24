"""Environments whose outcomes follow plainly from their options, for tests of tasks, `vary` and proxies."""

import gymnasium
import numpy as np


class Bench(gymnasium.Env):
    """One step, which succeeds with the task's `chance`. It pays `level` times the `weight` that it was built with."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), float), gymnasium.spaces.Discrete(2)

    def __init__(self, weight=1.0, edge=0.0, noise=0.0):
        self.weight, self.edge, self.noise = weight, edge, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        options = options or {}
        self.chance, self.level = options.get("chance", 0.5), options.get("level", 1.0)
        return np.array([self.level], float), {}

    def step(self, action):
        info = {"is_success": bool(self.np_random.random() < self.chance + self.edge)}
        reward = self.level * self.weight + self.noise * self.np_random.normal()
        return np.zeros(1), reward, True, False, info


def bench(kwargs=None, **keys):
    return {"env": {"factory": "workshop:Bench", "kwargs": kwargs or {}}, "policy": "random", **keys}


def chances(count, low=0.1, high=0.9):
    return [{"task": f"t{k}", "chance": float(chance)} for k, chance in enumerate(np.linspace(low, high, count))]
