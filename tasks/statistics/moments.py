"""A mean and a spread that merge, with the interval of that mean."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Floats


@dataclass(frozen=True, eq=False)
class Moments:
    """Some rows' mean and spread in fixed memory. `Moments()` is no rows."""

    count: int = 0
    total: Any = 0.0
    scatter: Any = 0.0  # Σ(x - mean)², since Σx² loses the variance of large values.
    low: Any = math.inf
    high: Any = -math.inf
    binary: Any = True  # For each element, whether every value is 0 or 1.

    @staticmethod
    def of(values: Floats) -> "Moments":
        if not len(values):
            return Moments()
        total = values.sum(axis=0)
        scatter = ((values - total / len(values)) ** 2).sum(axis=0)
        binary = ((values == 0) | (values == 1)).all(axis=0)
        return Moments(len(values), total, scatter, values.min(axis=0), values.max(axis=0), binary)

    @staticmethod
    def of_flags(true: int, count: int) -> "Moments":
        """Of `count` values, `true` are 1 and the rest 0."""
        return Moments(count, true, true * (1 - true / count), float(true == count), float(true > 0))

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
        """Summarize both groups as one (Chan, Golub and LeVeque, 1979)."""
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        scatter = self.scatter + other.scatter + (other.mean - self.mean) ** 2 * self.count * other.count / count
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(count, self.total + other.total, scatter, low, high, self.binary & other.binary)

    def standard_error(self) -> Any:
        """Of the mean; None below two episodes."""
        return np.sqrt(self.variance / (self.count - 1)) if self.count > 1 else None

    def interval(self, *, may_be_rate: bool = True) -> tuple[Any, Any] | None:
        """95% for the mean: Wilson's where every value is 0 or 1, and otherwise Student's."""
        from scipy.special import ndtri, stdtrit

        is_rate = np.logical_and(self.binary, may_be_rate)
        if self.count < (1 if is_rate.all() else 2):
            return None
        rate, pull = np.where(is_rate, self.mean, 0), ndtri(0.975) ** 2 / self.count
        middle, reach = (rate + pull / 2) / (1 + pull), np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
        # At the ends Wilson's bounds are exactly 0 and 1, which rounding would miss.
        low, high = np.where(rate == 0, 0, middle - reach), np.where(rate == 1, 1, middle + reach)
        if self.count > 1:
            reach = stdtrit(self.count - 1, 0.975) * self.standard_error()
            low, high = np.where(is_rate, low, self.mean - reach), np.where(is_rate, high, self.mean + reach)
        return low[()], high[()]
