"""Aggregators from one episode's values to one value, applied to all episodes at once."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ...storage.batch import Array, Bools, Floats, Ints
from ...storage.errors import suggest

DEFAULT_GAMMA = 0.99


@dataclass(frozen=True, eq=False)
class Segments:
    """Several episodes' values, end to end. A vector is reduced over time for each element.

    Attributes:
        values: [row, ...] only rows that hold a value.
        sizes: [episode] rows in each, all at least 1, as `reduceat` needs.
        time: Gives [row] the step at which each value arose.
    """

    values: Array
    sizes: Ints
    time: Callable[[], Ints]

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def floats(self) -> Floats:
        return self.values.astype(np.float64, copy=False)

    def across(self, per_row: Array) -> Array:
        """Give [n] values the axes to broadcast against [n, ...]."""
        return per_row.reshape(-1, *[1] * (self.values.ndim - 1))

    def total(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=0)

    def average(self, values: Array) -> Array:
        return np.asarray(self.total(values) / self.across(self.sizes))


Aggregator: TypeAlias = Callable[[Segments], Array]


def _std(s: Segments) -> Array:
    # Deviations first: the mean of squares loses the spread of large values.
    return np.asarray(np.sqrt(s.average((s.floats - np.repeat(s.average(s.floats), s.sizes, axis=0)) ** 2)))


def _quantile(s: Segments, share: float) -> Array:
    """As `numpy.quantile`: exact, and linear between neighbors."""
    owner = np.broadcast_to(s.across(np.repeat(np.arange(len(s.sizes)), s.sizes)), s.values.shape)
    ordered = np.take_along_axis(s.floats, np.lexsort((s.floats, owner), axis=0), axis=0)
    rank = (s.sizes - 1) * share
    below, above = ordered[s.starts + np.floor(rank).astype(int)], ordered[s.starts + np.ceil(rank).astype(int)]
    return np.asarray(np.where(above == below, below, below + (above - below) * s.across(rank % 1)))


BUILT_IN: dict[str, Aggregator] = {
    "sum": lambda s: s.total(s.floats),
    "mean": lambda s: s.average(s.floats),
    "min": lambda s: np.minimum.reduceat(s.values, s.starts, axis=0),
    "max": lambda s: np.maximum.reduceat(s.values, s.starts, axis=0),
    "std": _std,
    "first": lambda s: s.values[s.starts],
    "last": lambda s: s.values[s.starts + s.sizes - 1],
    "any": lambda s: np.logical_or.reduceat(s.values != 0, s.starts, axis=0),
    "all": lambda s: np.logical_and.reduceat(s.values != 0, s.starts, axis=0),
    "count": lambda s: s.sizes,
    "rms": lambda s: np.sqrt(s.average(s.floats**2)),
    "abs_max": lambda s: np.maximum.reduceat(np.abs(s.values if s.values.dtype.kind == "f" else s.floats), s.starts),
    "median": lambda s: _quantile(s, 0.5),
}
NAMES = (*BUILT_IN, "p90", "discounted_sum")
FOR_TEXT = ("first", "last", "count")
# Leaving a NaN out of these would count it as 0, so it leaves the episode without a value.
SUMS = ("sum", "discounted_sum")


def share_in(name: str, prefix: str) -> float | None:
    """0.9 for "p90" with the prefix "p"; None if the name is not the prefix and a percentage."""
    match = re.fullmatch(rf"{prefix}(\d+(?:\.\d+)?)", name)
    return float(match[1]) / 100 if match and float(match[1]) <= 100 else None


def built_in(name: str, gamma: float = DEFAULT_GAMMA) -> Aggregator | None:
    if name == "discounted_sum":
        return lambda s: s.total(s.floats * s.across(gamma ** s.time()))
    if (share := share_in(name, "p")) is not None:
        return lambda s: _quantile(s, share)
    return BUILT_IN.get(name)


def checked(aggregator: Any) -> Any:
    """A function or the name of a built-in. Raises ValueError for anything else."""
    if not callable(aggregator) and built_in(str(aggregator)) is None:
        raise ValueError(f"unknown aggregator {aggregator!r}. {suggest(str(aggregator), NAMES, most=24)}")
    return aggregator


def nan_rows(values: Array) -> Bools | None:
    """[row] whether any element is NaN; None if none is."""
    if values.dtype.kind != "f" or not (is_nan := np.isnan(values)).any():
        return None
    return np.asarray(is_nan.any(axis=tuple(range(1, values.ndim))))


def apply(aggregator: str | Callable[[Any], Any], values: Sequence[Any], time: Ints | None = None) -> Any:
    """Aggregate a single episode, by default of one value a step. A built-in treats NaN as it does in a store."""
    if callable(aggregator):
        return aggregator(values)
    rows, steps = np.asarray(values), np.arange(len(values)) if time is None else time
    if (is_nan := nan_rows(rows)) is not None:
        if aggregator in SUMS or is_nan.all():
            return np.full(rows.shape[1:], np.nan)[()]
        rows, steps = rows[~is_nan], steps[~is_nan]
    aggregate = built_in(aggregator)
    assert aggregate is not None
    [value] = aggregate(Segments(rows, np.array([len(rows)]), lambda: steps))
    return value.item() if isinstance(value, np.generic) else value
