"""Two dated logs that took turns, as the arms of a switchback test do. Each turn is then one unit."""

from collections.abc import Sequence

import numpy as np

from ...storage.batch import Ints
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.statistics.clustering import Coded, run_starts
from ...tasks.statistics.groups import hashed_keys
from .table_columns import TableColumns

_FEWEST_TURNS = 6  # With fewer it is a comparison of before and after, which no interval can make fair.


def turns_of(store: Store, one: Manifest, other: Manifest) -> Sequence[Ints] | None:
    """For each side, [episode] the key of its turn. None if the sides are mixed in time, or have no times."""
    if not all("import" in each.layout.notes and each.layout.time for each in (one, other)):
        return None
    first, second = (TableColumns(each, store).first_values(str(each.layout.time)) for each in (one, other))
    if first.dtype.kind != "f" or second.dtype.kind != "f":
        return None
    time, side = np.concatenate([first, second]), np.repeat([0, 1], [len(first), len(second)])
    edges = run_starts(time, Coded(np.arange(2), side), np.zeros(len(time)))
    if edges is None or len(edges) + 1 < _FEWEST_TURNS:
        return None
    return np.split(hashed_keys(np.searchsorted(edges, time, "right")), [len(first)])
