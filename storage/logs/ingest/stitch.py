"""Puts rows in order within their episodes, checks each episode, and decides how it ended."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Array, Batch, Bools, Floats, Ints
from ..arrow.convert import describe, is_text, present, shown, to_numpy, whole
from ..source import Cells, Faults, Settings, Table, units_per_second
from .assemble import Assembler
from .external_sort import stable_order
from .schema import LogSchema

_AFRESH = "If each file numbers its episodes afresh, set `ids: per_file`."
_COPIED = "The two rows are exact copies. To leave such copies out, set `duplicates: drop`."
_REPEATED = (
    "The later file repeats the earlier one's rows, as RLlib's files do unless `output_max_rows_per_file` is set. "
    "Import only the newest of such files, or set `duplicates: drop`."
)


@dataclass(frozen=True)
class Stitched:
    """Whole episodes, and what a later import needs to know of them.

    Attributes:
        batch: None if no episode is left.
        sort_keys: [episode] see `normalize`.
        last_time: [episode] the time of the last row if the `idle` rule decides the end, and otherwise NaN.
        noted: The sort keys of the episodes that are "skipped" as bad, of the "headless", whose first steps
            are not in the log, and of the "stepless", which have only a final observation.
            Those "skipped for reward" are among the skipped, the "gapped" lack steps in their middle, and
            the "waiting" may still get a late reward. An episode is among the "dropped" once for each copied row.
    """

    batch: Batch | None
    sort_keys: Ints
    last_time: Floats
    noted: dict[str, Ints]
    first_fault: str


def stitch(table: Table, schema: LogSchema, settings: Settings, files: Mapping[int, str]) -> Stitched:
    """Make episodes of rows in any order, given all the rows of each. `files` has each file's name."""
    table, dropped = _without_copies(table)
    rows = _Ordered(table, schema, files, skip=settings.skip_bad_episodes)
    rows.check(settings.length)
    sort_key = rows.values("sort_key")[rows.first]
    lacks_reward, gapped = rows.flag("bad_reward"), rows.any_in_episode(rows.jumps())
    while True:  # Assembling finds faults too, and is done again without the episodes that have them.
        bad = rows.any_in_episode(rows.faults.bad)
        steps = np.flatnonzero(~rows.final & ~bad[rows.episode])
        kept, starts, length = _runs(rows.episode[steps])
        noted = {"skipped": sort_key[bad], "stepless": sort_key[rows.final[rows.first] & ~bad], "dropped": dropped}
        noted["skipped for reward"] = sort_key[rows.any_in_episode(lacks_reward)]
        if not len(kept):
            return Stitched(None, kept, np.zeros(0), noted, rows.faults.first)
        first, last = steps[starts], steps[starts + length - 1]
        terminated, truncated, last_time = _ends(rows, kept, length, settings, schema.newest)
        headless = rows.values("step")[first] > schema.first_step if rows.is_counted else np.zeros(len(kept), bool)
        waiting = np.zeros(len(kept), dtype=bool)
        if schema.wait is not None:
            waiting = ~is_idle(rows.last_time()[kept], schema.newest, schema.wait)
        is_whole = ~(headless | gapped[kept] | waiting)
        ends = {"length": length, "terminated": terminated & is_whole, "truncated": truncated & is_whole}
        closing = np.where(rows.final[rows.last[kept]], rows.order[rows.last[kept]], -1)
        found = rows.faults.among(steps)
        assembler = Assembler(table, schema, settings, rows.order[steps], found)
        batch = assembler.batch(ends, first=rows.order[first], last=rows.order[last], closing=closing)
        lacks_reward[steps] |= assembler.lacks_outcome
        rows.faults.bad[steps] = found.bad
        rows.faults.first = rows.faults.first or found.first
        if not found.first:
            incomplete = {"headless": headless, "gapped": gapped[kept], "waiting": waiting}
            noted |= {kind: sort_key[kept[own]] for kind, own in incomplete.items()}
            return Stitched(batch, sort_key[kept], last_time, noted, rows.faults.first)


def _without_copies(table: Table) -> tuple[Table, Ints]:
    """The first of each set of rows with one fingerprint, and a sort key for each row of the log that is left out."""
    if "fingerprint" not in table.column_names:
        return table, np.zeros(0, np.int64)
    hashes, file, row, sort_key = (table[name].to_numpy() for name in ("fingerprint", "file", "row", "sort_key"))
    order = np.lexsort((row, file, hashes))
    # A row of results has become several steps by now, which are no copies of each other.
    is_new_row = np.append(True, (np.diff(file[order]) != 0) | (np.diff(row[order]) != 0))
    is_first = np.append(True, hashes[order][1:] != hashes[order][:-1])
    is_copy = np.empty(len(order), dtype=bool)
    is_copy[order] = is_first[is_new_row][np.cumsum(is_new_row) - 1] == 0
    return whole(table.filter(~is_copy)), sort_key[order[is_new_row & ~is_first]]


def is_idle(last_time: Floats, newest: float | None, idle: float) -> Bools:
    """Whether so long has passed, by the log's own latest time, that an episode is over."""
    if newest is None:
        return np.zeros(len(last_time), dtype=bool)
    return newest - last_time >= idle * units_per_second(newest)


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
        last_time = np.where(undecided, rows.last_time()[kept], np.nan)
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
        if (
            "fingerprint" in schema.columns and "id" not in schema.columns
        ):  # Each row is an episode, and keeps its place.
            keys = [to_numpy(self._cells("file")), to_numpy(self._cells("row"))]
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

    def last_time(self) -> Floats:
        """[episode]"""
        time = self.values("time" if "time" in self._schema.columns else "decided", np.nan)
        return np.asarray(np.fmax.reduceat(time, self.first))

    def jumps(self) -> Bools:
        """In a log with no steps or times, the rows whose observation is not the last row's next one.

        If most rows are such, the log's next observation means something else, and shows nothing.
        """
        jumps, columns = np.zeros(len(self.order), dtype=bool), self._schema.columns
        if self._by is not None or "id" not in columns:
            return jumps
        compared = np.zeros(len(self.order), dtype=bool)
        for name in self._schema.parts("obs"):
            following = columns.get(f"final_{name}")
            if following is None or following.is_text or following != describe(self._cells(name)):
                continue
            both = self.follows & present(self._cells(name))[self.order]
            both &= np.roll(present(self._cells(f"final_{name}"))[self.order], 1)
            rows = np.flatnonzero(both)
            seen = to_numpy(self._cells(name))[self.order[rows]]
            expected = to_numpy(self._cells(f"final_{name}"))[self.order[rows - 1]]
            differs = (seen != expected) & (seen == seen)
            jumps[rows] |= differs.any(axis=tuple(range(1, differs.ndim)))
            compared |= both
        return jumps if 2 * jumps.sum() < compared.sum() else np.zeros_like(jumps)

    def locate(self, row: int) -> str:
        file, number = (self._cells(name)[self.order[row]].as_py() for name in ("file", "row"))
        return f"{self._files[file]}, row {number}"

    def _name(self, row: int) -> str:
        return f"episode {shown(self._cells('id'), self.order[row])}" if "id" in self._schema.columns else "the episode"

    def _hint(self, row: int) -> str:
        """Why a row might clash with the one before."""
        file, content = self.values("file"), self._table.drop_columns(["file", "row"])
        if file[row] == file[row - 1]:
            return f" {_COPIED}" if content.take(self.order[[row]]).equals(content.take(self.order[[row - 1]])) else ""
        own = np.flatnonzero(self.episode == self.episode[row])
        earlier, later = (self.order[own[file[own] == file[at]]] for at in (row - 1, row))
        shared = min(len(earlier), len(later))
        is_copy = content.take(earlier[:shared]).equals(content.take(later[:shared]))
        return f" {_REPEATED if is_copy else _AFRESH}"

    def _may_be_skipped(self, bad: Bools) -> bool:
        """Whether the first bad row has no `_hint`. Skipping is no cure for copies, or for files that clash."""
        return not bad.any() or not self._hint(int(np.argmax(bad)))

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
        after_end = self.follows & np.roll(ended, 1) & ~self.final
        add(
            after_end,
            next((roles[role] for role in ("terminated", "done", "truncated") if role in roles), None),
            lambda row: f"{self._name(row)} goes on after its end at {self.locate(row - 1)}.{self._hint(row)}",
            advise_skip=self._may_be_skipped(after_end),
        )
        if most_steps is not None:
            beyond = ~self.final & (np.arange(len(self.order)) - self.first[self.episode] >= most_steps)
            add(
                beyond,
                roles.get("episode"),
                lambda row: f"{self._name(row)} passes the `end` of {most_steps} steps.",
                advise_skip=False,
            )

    def _check_order(self, by: str) -> None:
        column = self._schema.roles.get(by)
        at = to_numpy(self._cells(by).cast(pa.float64()), np.nan)[self.order]
        gap = np.where(self.follows, np.diff(at, prepend=0), np.nan)

        def repeated(row: int) -> str:
            what = f"step {at[row]:.0f}" if self.is_counted else "this time"
            otherwise = " If the rows are in order" if by == "time" else " If the column does not number the steps"
            hint = self._hint(row) or f"{otherwise}, set `columns: {{{by}: false}}`."
            if hint.strip() == _COPIED and by == "step" and len(np.unique(at)) == 1:
                hint = (
                    " Every row has this step. If the column does not number the steps, set `columns: {step: false}`."
                )
            return f"{self._name(row)} has {what} twice, here and at {self.locate(row - 1)}.{hint}"

        twice = (gap == 0) & ~(self.final & ~np.roll(self.final, 1))
        self.faults.add(twice, column, repeated, advise_skip=self._may_be_skipped(twice))
        if self.is_counted:
            self.faults.add(
                gap > 1,
                column,
                lambda row: (
                    f"{self._name(row)} has a gap: it goes from step {at[row - 1]:.0f} to {at[row]:.0f}. "
                    "If the column only orders the rows, name it as `columns.time`."
                ),
            )
