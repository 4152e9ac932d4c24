"""What is random in an estimate comes from hashes, so neither the order of a log nor its shards decide it."""

import numpy as np

from ...storage.batch import Floats, Ints
from ..support.splitmix import scramble, uniform


def step_noise(episode: Ints, time: Ints, seed: int, width: int) -> Floats:
    """[row, width] numbers in (0, 1) that depend on a row's episode and step, and not on its shard."""
    place = scramble(scramble(episode + (seed << 32)) + time.astype(np.uint64))
    return uniform(scramble(place[:, None] + np.arange(width, dtype=np.uint64)))


def half_of(unit_keys: Ints) -> Ints:
    """0 or 1: the half of the units that each belongs to, for cross-fitting. Folding groups never mixes the halves."""
    return unit_keys & 1
