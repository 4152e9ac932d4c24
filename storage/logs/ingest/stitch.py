"""Puts rows in order within their episodes, checks each episode, and decides how it ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Array, Batch, Bools, Floats, Ints
from ..arrow.convert import is_text, shown, to_numpy
from ..source import Cells, Faults, Settings, Table
from .assemble import Assembler
from .external_sort import stable_order
from .schema import LogSchema

_AFRESH = "If each file numbers its episodes afresh, set `ids: per_file`."


@dataclass(frozen=True)
class Stitched:
    """Whole episodes, and what a later import needs to know of them.

    Attributes:
        batch: None if no episode is left.
        sort_keys: [episode] see `normalize`.
        last_time: [episode] the time of the last row if the `idle` rule decides the end, and otherwise NaN.
        noted: The sort keys of the episodes that are "skipped" as bad, of the "headless", whose first steps
            are not in the log, and of the "stepless", which have only a final observation.
    """

    batch: Batch | None
    sort_keys: Ints
    last_time: Floats
    noted: dict[str, Ints]
    first_fault: str


def stitch(table: Table, schema: LogSchema, settings: Settings, files: Mapping[int, str]) -> Stitched:
    """Make episodes of rows in any order, given all the rows of each. `files` has each file's name."""
    rows = _Ordered(table, schema, files, skip=settings.skip_bad_episodes)
    rows.check(settings.length)
    sort_key = rows.values("sort_key")[rows.first]
    while True:  # Assembling finds faults too, and is done again without the episodes that have them.
        bad = rows.any_in_episode(rows.faults.bad)
        steps = np.flatnonzero(~rows.final & ~bad[rows.episode])
        kept, starts, length = _runs(rows.episode[steps])
        noted = {"skipped": sort_key[bad], "stepless": sort_key[rows.final[rows.first] & ~bad]}
        if not len(kept):
            return Stitched(None, kept, np.zeros(0), noted, rows.faults.first)
        first, last = steps[starts], steps[starts + length - 1]
        terminated, truncated, last_time = _ends(rows, kept, length, settings, schema.newest)
        headless = rows.values("step")[first] > schema.first_step if rows.is_counted else np.zeros(len(kept), bool)
        ends = {"length": length, "terminated": terminated & ~headless, "truncated": truncated & ~headless}
        closing = np.where(rows.final[rows.last[kept]], rows.order[rows.last[kept]], -1)
        found = rows.faults.among(steps)
        batch = Assembler(table, schema, settings, rows.order[steps], found).batch(
            ends, first=rows.order[first], last=rows.order[last], closing=closing
        )
        rows.faults.bad[steps] = found.bad
        rows.faults.first = rows.faults.first or found.first
        if not found.first:
            noted["headless"] = sort_key[kept[headless]]
            return Stitched(batch, sort_key[kept], last_time, noted, rows.faults.first)


def is_idle(last_time: Floats, newest: float | None, idle: float) -> Bools:
    """Whether so long has passed, by the log's own latest time, that an episode is over."""
    if newest is None:
        return np.zeros(len(last_time), dtype=bool)
    per_second = next((unit for unit in (1e9, 1e6, 1e3) if newest > 1e8 * unit), 1.0)  # Since 1970, in any unit.
    return newest - last_time >= idle * per_second


def _ends(
    rows: "_Ordered", kept: Ints, length: Ints, settings: Settings, newest: float | None
) -> tuple[Bools, Bools, Floats]:
    terminated, truncated = (rows.any_in_episode(rows.flag(name))[kept] for name in ("terminated", "truncated"))
    undecided, last_time = ~(terminated | truncated), np.full(len(kept), np.nan)
    if settings.end is None:
        terminated |= undecided & rows.flag("unflagged")[rows.last[kept]]
    elif settings.end == "last_row":
        terminated |= undecided
    elif settings.length is not None:
        truncated |= undecided & (length == settings.length)
    elif settings.idle is not None:
        last_time = np.where(undecided, np.fmax.reduceat(rows.values("time", np.nan), rows.first)[kept], np.nan)
        terminated |= is_idle(last_time, newest, settings.idle)
    return terminated, truncated, last_time


def _runs(values: Ints) -> tuple[Ints, Ints, Ints]:
    """The value, first row and length of each run of equal values, none of them negative."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return values[starts], starts, np.diff(starts, append=len(values))


def _ranks(ids: Cells) -> Ints:
    """Numbers that sort as the ids do, with `u2` before `u10`."""
    if not is_text(ids):
        return to_numpy(ids)
    coded = ids.dictionary_encode()
    names = coded.dictionary
    keys = pa.table({"stem": pc.ascii_rtrim(names, "0123456789"), "size": pc.binary_length(names), "name": names})
    rank = np.empty(len(names), np.int64)
    rank[to_numpy(pc.sort_indices(keys, [(key, "ascending") for key in keys.column_names]))] = np.arange(len(names))
    return rank[to_numpy(coded.indices)]


class _Ordered:
    """A table seen in order of episode and step. Row numbers here count in that order."""

    def __init__(self, table: Table, schema: LogSchema, files: Mapping[int, str], *, skip: bool) -> None:
        self._table, self._schema, self._files = table, schema, files
        self._by = next((name for name in ("step", "time") if name in schema.columns and "id" in schema.columns), None)
        self.is_counted = self._by == "step" and schema.columns["step"].dtype == "int64"
        keys = [to_numpy(self._cells("scope"))] if "scope" in schema.columns else []
        keys.append(_ranks(self._cells("id")) if "id" in schema.columns else to_numpy(self._cells("sort_key")))
        within = self._cells(self._by or "file")
        latest = pc.max(within).as_py() or 0
        self.order = stable_order(*keys, to_numpy(within, latest + 1 if self.is_counted else np.inf))
        self.follows = np.zeros(len(table), dtype=bool)  # Whether the row before is of the same episode.
        self.follows[1:] = np.all([np.diff(key[self.order]) == 0 for key in keys], axis=0)
        self.first = np.flatnonzero(~self.follows)
        self.last = np.append(self.first[1:], len(table)) - 1
        self.episode = np.cumsum(~self.follows) - 1
        self.faults = Faults(self.locate, len(table), skip=skip)
        self.faults.bad |= self.flag("bad")

    def _cells(self, name: str) -> Cells:
        return self._table[name].chunk(0)

    def values(self, name: str, fill: float = 0) -> Array:
        return to_numpy(self._cells(name), fill)[self.order]

    def flag(self, name: str) -> Bools:
        return self.values(name) if name in self._table.column_names else np.zeros(len(self.order), dtype=bool)

    @cached_property
    def final(self) -> Bools:
        return self.flag("final")

    def any_in_episode(self, flags: Bools) -> Bools:
        return np.logical_or.reduceat(flags, self.first)

    def locate(self, row: int) -> str:
        file, number = (self._cells(name)[self.order[row]].as_py() for name in ("file", "row"))
        return f"{self._files[file]}, row {number}"

    def _name(self, row: int) -> str:
        return f"episode {shown(self._cells('id'), self.order[row])}" if "id" in self._schema.columns else "the episode"

    def _hint(self, row: int) -> str:
        files = {self._cells("file")[self.order[at]].as_py() for at in (row - 1, row)}
        return f" {_AFRESH}" if len(files) > 1 else ""

    def check(self, most_steps: int | None) -> None:
        """Find the episodes whose rows do not make one unbroken run."""
        roles, add = self._schema.roles, self.faults.add
        if self._by is not None:
            self._check_order(self._by)
        after_final = self.follows & np.roll(self.final, 1)
        add(
            np.roll(after_final, -1),
            roles.get("action"),
            lambda row: f"the action is empty, but {self._name(row)} goes on.",
        )
        ended = self.flag("terminated") | self.flag("truncated")
        add(
            self.follows & np.roll(ended, 1) & ~self.final,
            next((roles[role] for role in ("terminated", "done", "truncated") if role in roles), None),
            lambda row: f"{self._name(row)} goes on after its end at {self.locate(row - 1)}.{self._hint(row)}",
        )
        if most_steps is not None:
            beyond = ~self.final & (np.arange(len(self.order)) - self.first[self.episode] >= most_steps)
            add(beyond, roles.get("episode"), lambda row: f"{self._name(row)} passes the `end` of {most_steps} steps.")

    def _check_order(self, by: str) -> None:
        column = self._schema.roles.get(by)
        at = to_numpy(self._cells(by).cast(pa.float64()), np.nan)[self.order]
        gap = np.where(self.follows, np.diff(at, prepend=0), np.nan)

        def repeated(row: int) -> str:
            what = f"step {at[row]:.0f}" if self.is_counted else "this time"
            hint = self._hint(row) or " If the rows are in order, set `columns: {time: false}`." * (by == "time")
            return f"{self._name(row)} has {what} twice, here and at {self.locate(row - 1)}.{hint}"

        self.faults.add((gap == 0) & ~(self.final & ~np.roll(self.final, 1)), column, repeated)
        if self.is_counted:
            self.faults.add(
                gap > 1,
                column,
                lambda row: (
                    f"{self._name(row)} has a gap: it goes from step {at[row - 1]:.0f} to {at[row]:.0f}. "
                    "If the column only orders the rows, name it as `columns.time`."
                ),
            )
