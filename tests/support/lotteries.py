"""Stores for comparisons and reports, with returns that are known."""

import gymnasium
import numpy as np

import rollbook as rb
from rollbook.storage.manifest import Manifest, publish_manifest
from rollbook.storage.shard import write_shard
from rollbook.storage.store import Store

HOSTILE = '</script><img src=x onerror="alert(1)"><b>[red]%{x}\x1b[31m'


class Lottery(gymnasium.Env):
    """Five steps. The seed decides most of the return, and action 1 adds to it."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, drift=0.0):
        self.drift = drift

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.time = self.np_random.normal(), 0
        return self._obs(), {}

    def step(self, action):
        self.time += 1
        info = {"crash": self.luck < -1, "weather": HOSTILE if self.luck > 0 else "dry", HOSTILE: self.time}
        info |= {"bonus": 2} if self.time == 2 else {}
        return self._obs(), self.luck + 0.2 * action, self.time == 5, False, info

    def _obs(self):
        return np.array([self.luck, self.time + self.drift * (self.time >= 3)], dtype=np.float32)


def coin(p):
    return lambda obs: rb.Categorical(probs=np.tile([1 - p, p], (len(obs), 1)))


def lottery(p, **keys):
    policy = {"factory": "lotteries:coin", "kwargs": {"p": p}}
    return {"env": {"factory": "lotteries:Lottery"}, "policy": policy, "episodes": 60, **keys}


def put(location, name, returns, *, recipe=None, finished=True, tags=None, **columns):
    """Store one-step episodes with these returns. A name's `key=value` parts become its tags."""
    store, count = Store.at(location), len(returns)
    store.create()
    flags = {"terminated": np.full(count, finished), "truncated": np.zeros(count, bool)}
    batch = rb.Batch({"length": np.ones(count, int), "reward": np.array(returns, float), **flags, **columns})
    [entry] = write_shard(store, f"s{len(store.objects.list('shards'))}", {"": batch}).values()
    parts = name.partition("/")[2].split(",")
    tags = tags or dict(part.split("=", 1) for part in parts if "=" in part and "<" not in part)
    publish_manifest(store, Manifest(name, recipe or {"env": {"id": "Made-v0"}}, (entry,), entry.layout, tags))
