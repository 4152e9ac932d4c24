"""A policy's distributions over stored episodes, as it would have given them live."""

from collections.abc import Iterator, Mapping
from operator import itemgetter

import numpy as np

from ...storage.batch import Batch, Ints
from ...storage.errors import InputError
from ...storage.spaces import Space
from ..nested import map_arrays
from ..pulse import pulse
from .distributions import ActionDistribution
from .frames import as_frame, wants_frame
from .policy import Policy, PolicySpec

_BLOCK_BYTES, _BLOCK_ROWS = 32 << 20, 16384


def columns_to_score(spec: PolicySpec, spaces: Mapping[str, Space], *, final: bool = False) -> list[str]:
    """The columns that `score` needs in its batch. This loads the policy."""
    return [] if spec.code is None else ["obs", *(["final_obs"] if final else [])]


def score(spec: PolicySpec, batch: Batch, *, final: bool = False) -> Iterator[tuple[Ints, ActionDistribution]]:
    """Yield (rows, their distribution) in blocks of bounded size, covering each step row once.

    With `final`, rows are episodes, and the distribution is at the observation after the last step.
    """
    policy = Policy(spec, batch.spaces, batch.labels)
    name, count = ("final_obs", len(batch)) if final else ("obs", batch.steps)
    if policy.model is not None and "obs" not in batch.spaces:
        raise InputError(f"{spec.label} needs observations, and this dataset has none.")
    obs = {} if policy.model is None else batch.nested(name)
    row_bytes = sum(rows[:1].nbytes for column, rows in batch.columns.items() if column.startswith(name))
    size = min(max(_BLOCK_BYTES // max(row_bytes, 1), 1), _BLOCK_ROWS)
    for start in range(0, count, size):
        rows = np.arange(start, min(start + size, count))
        inputs = map_arrays(itemgetter(slice(start, start + size)), obs)
        if policy.model is not None and wants_frame(policy.model.function):
            inputs = as_frame(inputs, batch.spaces["obs"], batch.labels)
        try:
            distribution = policy.distribution(inputs, len(rows))
        except Exception as error:
            first = batch.last_row[start] if final else start
            raise policy.failure(error, f"a batch of {len(rows)} that begins with {batch.locate(first)}") from error
        pulse()
        yield rows, distribution
