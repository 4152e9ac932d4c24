"""Aggregators from one value an episode to a summary."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Array, Floats
from .single_episode import share_in

HISTOGRAM_BINS = 20


@dataclass(frozen=True, eq=False)
class Moments:
    """What some episodes' values have in fixed memory. `Moments()` is no episodes."""

    count: int = 0
    total: Any = 0.0
    scatter: Any = 0.0  # Σ(x - mean)², since Σx² loses the variance of large values.
    low: Any = math.inf
    high: Any = -math.inf
    binary: bool = True

    @staticmethod
    def of(values: Floats) -> "Moments":
        if not len(values):
            return Moments()
        total = values.sum(axis=0)
        scatter = ((values - total / len(values)) ** 2).sum(axis=0)
        binary = bool(((values == 0) | (values == 1)).all())
        return Moments(len(values), total, scatter, values.min(axis=0), values.max(axis=0), binary)

    @property
    def mean(self) -> Any:
        return self.total / self.count

    def merge(self, other: "Moments") -> "Moments":
        """Summarize both groups as one (Chan, Golub and LeVeque, 1979)."""
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        scatter = self.scatter + other.scatter + (other.mean - self.mean) ** 2 * self.count * other.count / count
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(count, self.total + other.total, scatter, low, high, self.binary and other.binary)

    def standard_error(self) -> Any:
        """Of the mean; None below two episodes."""
        return np.sqrt(self.scatter / (self.count - 1) / self.count) if self.count > 1 else None

    def interval(self) -> tuple[Any, Any] | None:
        """95% for the mean: Wilson's if every value is 0 or 1, and otherwise Student's."""
        from scipy.special import ndtri, stdtrit

        if self.binary and self.count:
            pull = ndtri(0.975) ** 2 / self.count
            middle = (self.mean + pull / 2) / (1 + pull)
            reach = np.sqrt(pull * self.mean * (1 - self.mean) + pull**2 / 4) / (1 + pull)
            return np.clip(middle - reach, 0, self.mean), np.clip(middle + reach, self.mean, 1)
        if self.count < 2:
            return None
        reach = stdtrit(self.count - 1, 0.975) * self.standard_error()
        return self.mean - reach, self.mean + reach


FROM_MOMENTS: dict[str, Callable[[Moments], Any]] = {
    "mean": lambda m: m.mean,
    "std": lambda m: np.sqrt(m.scatter / m.count),
    "min": lambda m: m.low,
    "max": lambda m: m.high,
    "sum": lambda m: m.total,
    "count": lambda m: m.count,
}


def _interquartile_mean(values: Floats) -> Array:
    cut = len(values) // 4
    return np.asarray(np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0))


def _lower_tail_mean(values: Floats, share: float) -> Array:
    """The mean of the lowest `share` of episodes, rounded up to a whole number of them."""
    return np.asarray(np.sort(values, axis=0)[: max(math.ceil(round(share * len(values), 9)), 1)].mean(axis=0))


def _histogram(values: Floats) -> dict[str, Array]:
    counts, edges = np.histogram(values[np.isfinite(values)], bins=HISTOGRAM_BINS)
    return {"counts": counts, "edges": edges}


_FROM_VALUES: dict[str, Callable[[Floats], Any]] = {
    "median": lambda values: np.median(values, axis=0),
    "iqm": _interquartile_mean,
    "histogram": _histogram,
}
NAMES = (*FROM_MOMENTS, *_FROM_VALUES, "p90", "cvar10")


def from_values(name: str) -> Callable[[Floats], Any] | None:
    """The built-in of this name, if it is one that needs every episode's value."""
    if (share := share_in(name, "p")) is not None:
        return lambda values: np.quantile(values, share, axis=0)
    if tail := share_in(name, "cvar"):
        return lambda values: _lower_tail_mean(values, tail)
    return _FROM_VALUES.get(name)
