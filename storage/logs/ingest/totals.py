"""Results with one row an episode, which give its return and its length, as rows of steps."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...batch import Ints
from ..arrow.convert import to_numpy
from ..source import CHUNK_BYTES, Table

MAX_LENGTH = 10_000_000
MAX_STEPS = 200_000_000  # In one file.


def spread_over_steps(table: Table, length: Ints) -> Iterator[Table]:
    """Repeat each row `length` times. Only the last has the reward and the flags."""
    ends = np.cumsum(length)
    size = max(CHUNK_BYTES * len(table) // table.nbytes, 1)
    for start in range(0, int(ends[-1]), size):
        steps = np.arange(start, min(start + size, int(ends[-1])))
        row = np.searchsorted(ends, steps, "right")
        is_last = steps == ends[row] - 1
        part = table.take(row)
        for place, name in enumerate(part.column_names):
            if name in ("reward", "terminated", "truncated"):
                values = to_numpy(part[name].chunk(0))
                part = part.set_column(place, name, pa.array(np.where(is_last, values, values.dtype.type(0))))
        yield part
