"""An episode's reset seed and action noise, as functions of the dataset's seed and its number.

Stored datasets grow by these rules, so changing one needs a new producer revision.
"""

import numpy as np

from ...storage.batch import Floats, Ints
from ...storage.keys import content_key
from ..support.splitmix import GOLDEN, Words, mix, uniform

_STEP_SHIFT = np.uint64(24)  # Leaves room for 16 million numbers a step.


def _keys(seed: int, count: int) -> Words:
    return mix(mix(np.array([seed], dtype=np.uint64)) + np.arange(1, count + 1, dtype=np.uint64) * GOLDEN)


def reset_seeds(seed: int, episodes: Ints) -> Words:
    """Seeds below 2³². A Feistel network permutes the numbers, so no two episodes share one."""
    half, mask = np.uint64(16), np.uint64(0xFFFF)
    left, right = episodes.astype(np.uint64) >> half, episodes.astype(np.uint64) & mask
    for key in _keys(seed, 4):
        left, right = right, left ^ (mix(right + key) & mask)
    return np.asarray((left << half) | right)


def noise_streams(seed: int, episodes: Ints, stream: int = 0) -> Words:
    """Each episode's key for `noise`. Agents in one episode take different values of `stream`."""
    return mix(_keys(seed, 5 + stream)[-1] + episodes.astype(np.uint64) * GOLDEN)


def agent_seed(seed: int, agent: str) -> int:
    """The seed of one agent's noise. It goes by name, as the order in which agents appear depends on the shard."""
    return int(content_key(seed, agent)[:16], 16)


def noise(streams: Words, time: Ints, size: int) -> Floats:
    """[episode, size] uniform numbers strictly between 0 and 1, for one step of each episode."""
    counter: Words = (time.astype(np.uint64) << _STEP_SHIFT)[:, None] + np.arange(1, size + 1, dtype=np.uint64)
    return uniform(mix(np.add(streams[:, None], counter * GOLDEN)))
