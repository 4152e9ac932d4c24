import gymnasium as gym
import numpy as np

import rollbook as rb


class Walk(gym.Env):
    """Lasts one step more each time the seed rises by one, up to three."""

    observation_space = gym.spaces.Dict(t=gym.spaces.Discrete(4), image=gym.spaces.Box(0, 255, (2, 2), np.uint8))
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self):
        self.torque = rb.MetricReporter("torque", rb.MetricScope.SAFETY, "max", "mean")

    def reset(self, *, seed=None, options=None):
        self.t, self.length = 0, seed % 3 + 1
        return self.observe(), {"road": ["wet", "dry"][seed % 2]}

    def step(self, action):
        self.t += 1
        self.torque.report([self.t, -self.t])
        return self.observe(), float(self.t), self.t == self.length, False, {"late": 0.5} if self.t == 3 else {}

    def observe(self):
        return {"t": self.t, "image": np.full((2, 2), 80 * self.t, np.uint8)}


def policy():
    return lambda obs: rb.Gaussian(np.zeros((len(obs["t"]), 1)), 2.0)


class Pair:
    """Two agents, each paid its number for one step."""

    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return gym.spaces.Discrete(2)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {"a": 0, "b": 0}, {}

    def step(self, actions):
        self.agents = []
        return {"a": 1, "b": 1}, {"a": 1.0, "b": 2.0}, {"a": True, "b": True}, {"a": False, "b": False}, {}
