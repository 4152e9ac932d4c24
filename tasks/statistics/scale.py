"""What is known of a metric's values before any is seen, and the interval that every result has."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

Pair: TypeAlias = tuple[float, float]

UNBOUNDED: Pair = (-math.inf, math.inf)
RATE: Pair = (0.0, 1.0)


@dataclass(frozen=True)
class Interval:
    """A value with its error. For a vector metric, each number is an array.

    Attributes:
        ends: None where there are too few units to give any.
        extremes: Where some outcomes are missing, what it would be with those at their least and at their greatest.
    """

    value: Any = None
    ends: tuple[Any, Any] | None = None
    stderr: Any = None
    extremes: "tuple[Interval, Interval] | None" = None

    @property
    def safe_ends(self) -> Pair | None:
        """What a decision goes by: the ends with every missing outcome at its worst."""
        every = [each.ends for each in (self, *(self.extremes or ()))]
        return hull(filter(None, every)) if all(every) else None

    @property
    def safe_values(self) -> Pair:
        """The same for the number alone."""
        return hull((each.value, each.value) for each in (self, *(self.extremes or ())))


@dataclass(frozen=True)
class Scale:
    """Of one metric.

    Attributes:
        declared: The user's `range`. Intervals allow for an unseen episode at either end of it.
        possible: What follows from the metric itself, as that a length is at least 1. Intervals stop there.
        zeros_are_rate: False for a return. One that has always been 0 may yet be a rare loss.
        is_sought: Whether a search drew the episodes towards those in which it is 1. Their weights then have a mean
            of 1, and it is taken that no heavy episode with a 1 went unseen.
    """

    declared: Pair | None = None
    possible: Pair = UNBOUNDED
    zeros_are_rate: bool = True
    is_sought: bool = False

    def is_rate(self, is_binary: Any, greatest: Any) -> Any:
        """For each element, given whether all its values are 0 or 1."""
        return np.logical_and(is_binary, self.possible[0] <= 0) & (self.zeros_are_rate or greatest > 0)


def hull(limits: Iterable[Pair]) -> Pair:
    lows, highs = zip(*limits, strict=True)
    return min(lows), max(highs)


def cut(value: Any, low: Any, high: Any, limits: Pair) -> tuple[Any, Any]:
    """An interval's ends within `limits`. It still holds its value, which rounding may have put outside them."""
    return np.maximum(low, np.minimum(limits[0], value)), np.minimum(high, np.maximum(limits[1], value))


def magnitude(least: Any, greatest: Any) -> Any:
    """How far an unseen value is taken to lie from those seen, where their spread tells nothing."""
    size = np.maximum(greatest - least, np.maximum(np.abs(least), np.abs(greatest)))
    return np.where(size > 0, size, 1.0)[()]
