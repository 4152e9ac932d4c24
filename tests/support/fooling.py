"""Whole jobs with a gate or a race, on one-step episodes whose rewards are drawn as a test says."""

import tempfile
import warnings

import gymnasium
import numpy as np

import rollbook as rb


class Lottery(gymnasium.Env):
    """It pays `pay(ease, luck, is_new)`. Two policies share a start's ease, and each has its own luck."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.ease = seed, self.np_random.random()
        return np.full(1, self.ease, np.float32), {}

    def step(self, action):
        reward = self.pay(self.ease, np.random.default_rng([self.start, 1 + int(action)]), bool(action))
        return np.zeros(1, np.float32), float(reward), True, False, {}


def dataset(pay, seed, episodes, *, is_new=True, **keys):
    def policy(obs):
        return np.full(len(obs), int(is_new))

    return {"env": lambda: Lottery(pay), "policy": policy, "episodes": episodes, "seed": seed, "check": False, **keys}


def run(job, store=None):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        return rb.run({"store": store or folder} | job, threads=1)


def gate(pay, seed, episodes, defined=None, *, store=None, keys=None, **asked):
    """The outcome of one gate on one policy. `defined` has further keys of the metric `x`, which is the reward."""
    job = {
        "datasets": {"new": dataset(pay, seed, episodes, **keys or {})},
        "metrics": {"x": {"of": "reward", **(defined or {})}},
        "require": [{"dataset": "new", "metric": "x"} | asked],
    }
    return run(job, store)["require"][0]


def both(pay, seed, episodes, **keys):
    return {"datasets": {n: dataset(pay, seed, episodes, is_new=n == "new", **keys) for n in ("old", "new")}}


def regression(pay, seed, episodes, **keys):
    wanted = {"dataset": "new", "gain_over": "old", "metric": "return", "at_least": "-2%"}
    return run(both(pay, seed, episodes, **keys) | {"require": [wanted]})["require"][0]


def race(pay, seed, episodes, *, store=None, **keys):
    rule = {"datasets": ["old", "new"], "until": "best"}
    return run(both(pay, seed, episodes, **keys) | {"stop": {"race": rule}}, store)["stop"]["race"]


def nan_when_hard(ease, luck, is_new):
    return np.nan if is_new and ease < 0.4 else (100 * ease + luck.normal()) * (0.9 if is_new else 1)


def fails_when_hard(ease, luck, is_new):
    if np.isnan(reward := nan_when_hard(ease, luck, is_new)):
        raise RuntimeError("the physics diverged")
    return reward


def chance(rate):
    return lambda ease, luck, is_new: luck.random() < rate


def normal(gain=0.0):
    return lambda ease, luck, is_new: luck.normal(gain * is_new)


def cost(ease, luck, is_new):
    return luck.exponential()
