"""Splits episodes into groups that are independent of each other, for intervals and cross-fitting."""

import numpy as np

from ...storage.batch import Batch, Floats, Ints, dimension
from ...storage.errors import InputError
from ..support.splitmix import scramble, uniform

GROUPS = 20


def step_noise(episode: Ints, time: Ints, seed: int, width: int) -> Floats:
    """[row, width] numbers in (0, 1) that depend on a row's episode and step, and not on its shard."""
    place = scramble(scramble(episode + (seed << 32)) + time.astype(np.uint64))
    return uniform(scramble(place[:, None] + np.arange(width, dtype=np.uint64)))


def episode_groups(batch: Batch, unit: str | None) -> Ints:
    """[episode] its group. Episodes that begin with the same value of `unit` share one."""
    if unit is None:
        return batch.index % GROUPS
    from pandas.util import hash_array

    rows = batch.first_row if dimension(unit) == "step" else np.arange(len(batch))
    if not (present := batch.present(unit)[rows]).all():
        raise InputError(f"episode {batch.index[np.argmin(present)]}: {unit} has no value, so its unit is unknown.")
    values = batch[unit][rows]
    if unit in batch.labels:
        values = np.array(batch.labels[unit], dtype=object)[values]
    hashes = hash_array(values.astype(object) if values.dtype.kind in "TU" else values)
    return (scramble(hashes) % np.uint64(GROUPS)).astype(np.int64)
