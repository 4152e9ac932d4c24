"""Splits episodes into segments by columns, periods of time and bins."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Ints
from ...storage.errors import InputError
from ...storage.layout import Layout, format_time
from ...storage.names import natural_order
from .columns import decoded, episode_values, find_column, stored_column

MAX_SEGMENTS = 1000
MISSING = "(missing)"
PERIODS = ("hour", "day", "week", "month", "quarter", "year")
NO_TIME = (
    "Name the log's column for it with `columns.time`. If its dates have two readings, set `time_format` too: "
    "'%d/%m/%Y' for 01/11/2026, `excel` for 46327, or '%Y%m%d' for 20261101."
)

_DAY = 86_400
_FIRST_MONDAY = 4 * _DAY  # 1970 began on a Thursday.


@dataclass(frozen=True)
class By:
    """One way to split.

    Attributes:
        name: What results call it.
        column: As the job names it until it is `bound`, and then as it is stored. None is the log's own time.
        period: One of `PERIODS`, for a column of times. They are in UTC.
        bins: Ascending edges, for a column of numbers. A bin includes its lower edge.
        per_second: For a column of times, how many of its units make a second.
    """

    name: str
    column: str | None
    period: str | None = None
    bins: tuple[float, ...] = ()
    per_second: float = 0

    def bound(self, layout: Layout, key: str) -> "By":
        column = layout.time if self.column is None else find_column(layout, self.column, key, features=True)
        if column is None:
            raise InputError(
                f"{key}: the dataset has no time. {NO_TIME} "
                f"Or choose another column of times here, as in {{time: {self.period}, column: NAME}}."
            )
        if self.period and column not in layout.times:
            raise InputError(f"{key}: {column} does not hold dates or times, so it has no {self.period}.")
        if self.bins and layout.columns[stored_column(column)].is_text:
            raise InputError(f"{key}: {column} holds text, and bins need numbers.")
        return replace(self, column=column, per_second=layout.notes["times"][column] if column in layout.times else 0)

    def codes(self, batch: Batch, *, last: bool) -> tuple[Ints, list[str]]:
        """[episode] a code, and each code's label. A period is the one in which the episode began."""
        assert self.column is not None
        if self.per_second:
            seconds = Layout.of(batch, {"times": {self.column: self.per_second}}).seconds(batch, self.column)
            batch = batch.with_columns({self.column: seconds})
        values, present = episode_values(batch, self.column, last=last and not self.period)
        values = values[present]
        if self.period:
            values = _period_starts(values, self.period)
        elif self.bins:
            values = np.searchsorted(self.bins, values, side="right")
        distinct, place = np.unique(values, return_inverse=True)
        check_segment_count(len(distinct), self.name)
        codes = np.full(len(batch), len(distinct))
        codes[present] = place
        return codes, [*self._labels(batch, distinct), MISSING]

    def _labels(self, batch: Batch, distinct: Array) -> list[str]:
        if self.period:
            return [_period_name(start, self.period) for start in distinct.tolist()]
        if self.per_second and not self.bins:
            return list(map(format_time, distinct.tolist()))
        if self.bins:
            edges = list(map(label, self.bins))
            names = [f"below {edges[0]}", *(f"{a} to {b}" for a, b in pairwise(edges)), f"{edges[-1]} and up"]
            return [names[place] for place in distinct]
        # A float32 keeps its own type, so that 0.1 is named "0.1".
        keys = distinct if distinct.dtype.kind == "f" else decoded(batch, str(self.column), distinct).tolist()
        return [label(key) or MISSING for key in keys]


def label(key: Any) -> str:
    """A value's name: 3 and 3.0 are "3", and flags are spelled as in a job."""
    if isinstance(key, bool):
        return str(key).lower()
    return key if isinstance(key, str) else str(key + 0).removesuffix(".0")


def _period_starts(seconds: Array, period: str) -> Ints:
    whole = np.floor(seconds).astype(np.int64)
    if length := {"hour": 3600, "day": _DAY, "week": 7 * _DAY}.get(period):
        return np.asarray(whole - (whole - _FIRST_MONDAY) % length)
    months = whole.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
    months -= months % {"month": 1, "quarter": 3, "year": 12}[period]
    return np.asarray(months.astype("datetime64[M]").astype("datetime64[s]").astype(np.int64))


def _period_name(start: int, period: str) -> str:
    """A week is named by its Monday."""
    time = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=start)
    if period == "quarter":
        return f"{time.year}-Q{(time.month + 2) // 3}"
    return time.strftime({"hour": "%Y-%m-%dT%H", "month": "%Y-%m", "year": "%Y"}.get(period, "%Y-%m-%d"))


def segments_of(batch: Batch, splits: Sequence[By], *, last: bool = False) -> tuple[Ints, list[tuple[str, ...]]]:
    """[episode] its segment's number, and each segment's label in each split."""
    number, segments = np.zeros(len(batch), np.int64), [tuple[str, ...]()]
    for split in splits:
        codes, labels = split.codes(batch, last=last)
        # Empty text and no value are one segment, so a label may stand for two codes.
        codes = np.array([labels.index(text) for text in labels])[codes]
        pairs, number = np.unique(number * len(labels) + codes, return_inverse=True)
        segments = [(*segments[pair // len(labels)], labels[pair % len(labels)]) for pair in pairs.tolist()]
        check_segment_count(len(segments), " with ".join(split.name for split in splits))
    return number, segments


def label_order(text: str) -> tuple[bool, bool, float, Any]:
    """A sort key: numbers and bins by their size, other labels naturally, and the missing ones last."""
    try:
        size = float(text.partition(" ")[0])
    except ValueError:
        size = np.inf
    return text == MISSING, not text.startswith("below "), size if size == size else np.inf, natural_order(text)


def check_segment_count(count: int, what: str) -> None:
    if count > MAX_SEGMENTS:
        raise InputError(
            f"by: {what} has more than {MAX_SEGMENTS:,} different values, which is the limit. "
            "Use a coarser column, `bins`, or a longer period."
        )
