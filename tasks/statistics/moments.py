"""A mean and a spread that merge, with the interval of that mean."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Floats
from .intervals import Reach, bounded_reach, critical, skewed_reach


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

    def interval(
        self, alpha: float = 0.05, *, may_be_rate: bool = True, limits: tuple[float, float] | None = None
    ) -> tuple[Any, Any] | None:
        """For the mean: Gaffke's within declared `limits`, Wilson's for a rate, or else Student's allowing for skew."""
        is_rate = np.logical_and(self.binary, may_be_rate)
        if self.count < (1 if is_rate.all() else 2):
            return None
        if limits is not None and self.count > 1:
            below, above = bounded_reach(*self.influence_sums(), self.count - 1, alpha, self.unseen(limits))
            return np.maximum(self.mean - below, limits[0]), np.minimum(self.mean + above, limits[1])
        low, high = _wilson(np.where(is_rate, self.mean, 0), self.count, alpha)
        if self.count > 1:
            below, above = skewed_reach(*self.influence_sums(), self.count - 1, alpha)
            low, high = np.where(is_rate, low, self.mean - below), np.where(is_rate, high, self.mean + above)
        return low[()], high[()]


def _wilson(rate: Any, count: float, alpha: float) -> tuple[Any, Any]:
    pull = critical(alpha) ** 2 / count
    middle = (rate + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    # At the ends the bounds are exactly 0 and 1, which rounding would miss.
    return np.where(rate == 0, 0, middle - reach), np.where(rate == 1, 1, middle + reach)
