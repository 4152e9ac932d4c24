"""A mean and a spread that merge, with the interval of that mean."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Floats
from .intervals import ROUNDING, Reach, bounded_reach, reach_without_spread, skewed_reach, wilson
from .scale import Interval, Scale, cut, magnitude


@dataclass(frozen=True, eq=False)
class Moments:
    """Some rows' mean and spread in fixed memory. `Moments()` is no rows."""

    count: float = 0
    total: Any = 0.0
    scatter: Any = 0.0  # Σ(x - mean)², since Σx² loses the variance of large values.
    low: Any = math.inf
    high: Any = -math.inf
    binary: Any = True  # For each element, whether every value is 0 or 1.
    cubes: Any = 0.0  # Σ(x - mean)³

    @staticmethod
    def of(values: Floats, weights: Floats | None = None) -> "Moments":
        """With [row] `weights`, each row counts that many times."""
        if not len(values):
            return Moments()
        times = 1.0 if weights is None else weights.reshape(-1, *[1] * (values.ndim - 1))
        count = len(values) if weights is None else float(weights.sum())
        total = (values if weights is None else times * values).sum(axis=0)
        deviations = values - total / count
        squares = deviations**2 if weights is None else times * deviations**2
        binary = ((values == 0) | (values == 1)).all(axis=0)
        cubes = (squares * deviations).sum(axis=0)
        return Moments(count, total, squares.sum(axis=0), values.min(axis=0), values.max(axis=0), binary, cubes)

    @staticmethod
    def of_flags(true: float, count: float) -> "Moments":
        """Of `count` values, `true` are 1 and the rest 0."""
        share = true / count
        scatter = true * (1 - share)
        return Moments(count, true, scatter, float(true == count), float(true > 0), True, scatter * (1 - 2 * share))

    @property
    def mean(self) -> Any:
        return np.clip(self.total / self.count, self.low, self.high)  # Rounding could carry it past equal values.

    @property
    def variance(self) -> Any:
        return self.scatter / self.count * (self.low != self.high)

    @property
    def std(self) -> Any:
        return np.sqrt(self.variance)

    def merge(self, other: "Moments") -> "Moments":
        """Summarize both groups as one (Chan, Golub and LeVeque, 1979; Pébay, 2008)."""
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        gap, between = other.mean - self.mean, self.count * other.count / count
        scatter = self.scatter + other.scatter + gap**2 * between
        cubes = self.cubes + other.cubes + gap**3 * between * (self.count - other.count) / count
        cubes = cubes + 3 * gap * (self.count * other.scatter - other.count * self.scatter) / count
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(count, self.total + other.total, scatter, low, high, self.binary & other.binary, cubes)

    def standard_error(self) -> Any:
        """Of the mean; None below two episodes."""
        return np.sqrt(self.variance / (self.count - 1)) if self.count > 1 else None

    def influence_sums(self) -> tuple[Any, Any]:
        """The sums of the squares and the cubes of each row's influence on the mean. It takes two rows."""
        cubes = self.cubes * (self.low != self.high) / (self.count * (self.count - 1)) ** 1.5
        return self.variance / (self.count - 1), cubes

    def unseen(self, limits: tuple[float, float]) -> Reach:
        """How far one more row at each of the limits would move the mean."""
        return (self.mean - limits[0]) / (self.count + 1), (limits[1] - self.mean) / (self.count + 1)

    def interval(self, alpha: float, scale: Scale) -> Interval:
        """The mean of independent rows that count alike.

        Its interval is Gaffke's within a declared range, Wilson's for a rate, or else Student's allowing for skew.
        """
        if not self.count:
            return Interval()
        mean, is_rate = self.mean, scale.is_rate(self.binary, self.high)
        low, high = wilson(np.where(is_rate, mean, 0), self.count, alpha)
        if self.count < 2:
            return Interval(mean, (low[()], high[()]) if is_rate.all() else None)
        if scale.declared is not None:
            below, above = bounded_reach(*self.influence_sums(), self.count - 1, alpha, self.unseen(scale.declared))
            low, high = cut(mean, mean - below, mean + above, scale.declared)
        else:
            below, above = skewed_reach(*self.influence_sums(), self.count - 1, alpha)
            size = magnitude(self.low, self.high)
            least = np.where(self.high - self.low <= ROUNDING * size, reach_without_spread(size, self.count, alpha), 0)
            low = np.where(is_rate, low, mean - np.maximum(below, least))
            high = np.where(is_rate, high, mean + np.maximum(above, least))
        return Interval(mean, cut(mean, low, high, scale.possible), self.standard_error())
