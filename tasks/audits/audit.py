"""What all audits have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from ...storage.batch import Array, Batch, Floats, Ints, dimension, root_of
from ...storage.layout import Layout
from ...storage.manifest import Part
from ...storage.notes import Notes

Tally: TypeAlias = Mapping[str, Any]


class Audit(Protocol):
    """A frozen dataclass, whose fields are all that its tallies depend on besides the shard's `columns`."""

    @property
    def columns(self) -> list[str]: ...

    def tally(self, batch: Batch) -> Tally: ...

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes: ...


def clock_of(layout: Layout) -> str | None:
    """The log's own time, or else the numbers that have the role `time`, such as days since a launch."""
    name = layout.time or "info." + layout.notes["import"]["columns"].get("time", "")
    return name if name in layout.columns and not layout.columns[name].is_text else None


def times(batch: Batch, clock: str) -> Floats:
    """[step] in the column's own unit, with NaN where it is empty."""
    return np.where(by_step(batch, clock, batch.present(clock)), by_step(batch, clock, batch[clock]), np.nan)


def by_step(batch: Batch, name: str, values: Array) -> Array:
    """[step] `values`, which has the rows of this column."""
    return values[batch.owner] if dimension(name) == "episode" and batch.steps > len(batch) else values


def own_name(column: str) -> str:
    """As the log has it."""
    return column.partition(".")[2]


def extra_columns(layout: Layout) -> list[str]:
    """Those with one value a row that the log had beside its roles, and its episode ids."""
    return [name for name, of in layout.columns.items() if root_of(name) in ("info", "episode") and not of.shape]


def action_keys(batch: Batch) -> Ints:
    """[step] a discrete action's number, or one that stands for all the parts of a joint action."""
    keys = np.zeros(batch.steps, np.int64)
    for name, values in batch.columns.items():
        if root_of(name) == "action" and values.dtype.kind in "iub":
            for part in values.reshape(batch.steps, -1).T:
                keys = keys * 1_000_003 + part.astype(np.int64)
    return keys
