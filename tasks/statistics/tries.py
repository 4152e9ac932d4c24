"""Several tries at each of a list of tasks. If the list is fixed, only the tries vary. If not, the tasks do too."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...storage.batch import Array, Floats, Ints
from .differences import independent_difference, paired_difference, reach_without_spreads, size_of
from .intervals import ROUNDING, bounded_reach, critical, skewed_reach
from .moments import Moments
from .scale import RATE, Interval, Pair, Scale

_MADE_UP = 0.5  # Tries that go against their task's others, since a few tries of each often show none.


@dataclass(frozen=True, eq=False)
class Tries:
    """[episode] values, none of them NaN, the key of each one's task, and their seeds if those are known."""

    values: Floats
    tasks: Ints
    starts: Array | None = None

    @cached_property
    def _grouped(self) -> tuple[Ints, Ints, Ints]:
        keys, place, counts = np.unique(self.tasks, return_inverse=True, return_counts=True)
        return keys, place, counts

    @property
    def keys(self) -> Ints:
        return self._grouped[0]

    @property
    def counts(self) -> Ints:
        """[task]"""
        return self._grouped[2]

    @cached_property
    def totals(self) -> Floats:
        """[task]"""
        return np.bincount(self._grouped[1], self.values).astype(np.float64, copy=False)

    @property
    def task_values(self) -> Floats:
        """[task] numbers whose mean is that of the episodes. With equal tries, each is its task's mean."""
        if self.counts.min() == self.counts.max():
            return self.totals / self.counts
        mean = self.values.mean()
        return np.asarray(mean + (self.totals - self.counts * mean) / self.counts.mean())

    @cached_property
    def influences(self) -> Floats:
        """[episode] their squares add up to the mean's variance. A task's only try is set against all tasks' mean."""
        counts, means = self.counts[self._grouped[1]], (self.totals / self.counts)[self._grouped[1]]
        residuals = self.values - np.where(counts > 1, means, self.values.mean())
        return np.asarray(residuals * np.sqrt(counts / np.maximum(counts - 1, 1)) / len(self.values))

    @property
    def freedom(self) -> float:
        """Satterthwaite's, which is low where a few tasks hold all the noise."""
        variances = np.bincount(self._grouped[1], self.influences**2)
        shares = variances / max(variances.sum(), 1e-300)
        return 1 / max(float(np.sum(shares**2 / np.maximum(self.counts - 1, 1))), 1 / len(self.values))

    def mean(self, scale: Scale, alpha: float, *, is_rate: bool, is_fixed: bool) -> Interval:
        """With one try each, nothing tells a task's luck from its kind, so even fixed tasks count as sampled."""
        value = float(self.values.mean())
        if not is_fixed or self.counts.max() == 1:
            tasks = self.task_values
            return mean_of_rates(tasks, alpha) if is_rate else Moments.of(tasks).interval(alpha, scale)
        if is_rate:
            return _fixed_rate([self], value, RATE, alpha)
        return _fixed_mean([self], value, size_of(self.values), scale.declared, alpha)

    def minus(self, other: "Tries", declared: Pair | None, alpha: float, *, is_rate: bool, is_fixed: bool) -> Interval:
        if not is_fixed or min(self.counts.max(), other.counts.max()) == 1:
            return self._minus_over_tasks(other, declared, alpha, is_rate=is_rate)
        gap, sides = float(self.values.mean() - other.values.mean()), [self, Tries(-other.values, other.tasks)]
        have_seeds = self.starts is not None and other.starts is not None and len(self.starts) == len(other.starts)
        if have_seeds and np.all(self.starts == other.starts) and np.array_equal(self.tasks, other.tasks):
            sides = [Tries(self.values - other.values, self.tasks)]
        if is_rate:
            return _fixed_rate(sides, gap, (-1.0, 1.0), alpha)
        return _fixed_mean(sides, gap, size_of(self.values, other.values), declared, alpha)

    def _minus_over_tasks(self, other: "Tries", declared: Pair | None, alpha: float, *, is_rate: bool) -> Interval:
        if len(keys := np.union1d(self.keys, other.keys)) == len(self.keys) + len(other.keys):
            return independent_difference(other.task_values, self.task_values, alpha)
        own, theirs = np.full((2, len(keys)), np.nan)
        own[np.isin(keys, self.keys)], theirs[np.isin(keys, other.keys)] = self.task_values, other.task_values
        found, tries = paired_difference(theirs, own, alpha, declared), self.counts.min()
        if found.ends is None or not is_rate or tries == 1:
            return found
        # Where most tasks tie, the spread says too little. So two more differ by one try, one each way.
        floor = critical(alpha, len(keys) - 1) * math.sqrt(2) / tries / len(keys)
        below, above = (math.hypot(end - found.value, floor) for end in found.ends)
        return Interval(found.value, (found.value - below, found.value + above), found.stderr)


def _fixed_mean(sides: list[Tries], value: float, size: float, limits: Pair | None, alpha: float) -> Interval:
    """Of one side's mean, or of the sum of several independent sides' means.

    Args:
        size: See `magnitude`.
        limits: Those of one episode's value, if its interval must allow for an unseen episode at each.
    """
    influences, count = np.concatenate([side.influences for side in sides]), min(len(side.values) for side in sides)
    squares = float(influences @ influences)
    noise = squares, float(influences**2 @ influences), min(side.freedom for side in sides), alpha
    if limits is not None:
        below, above = bounded_reach(*noise, ((limits[1] - limits[0]) / (count + 1),) * 2)
    elif math.sqrt(squares) <= ROUNDING * size:
        below = above = reach_without_spreads(size, np.array([count, count]), alpha)
    else:
        below, above = skewed_reach(*noise)
    return Interval(value, (float(value - below), float(value + above)), math.sqrt(squares))


def _fixed_rate(sides: list[Tries], value: float, limits: Pair, alpha: float) -> Interval:
    """As `_fixed_mean`, for values of 0 and 1, or their differences."""
    count = min(len(side.values) for side in sides)
    variance = sum(float(side.influences @ side.influences) for side in sides)
    return score_interval(value, variance + _MADE_UP / count**2, count, limits, alpha)


def score_interval(value: float, variance: float, count: float, limits: Pair, alpha: float) -> Interval:
    """For a mean of `count` values within `limits`, with this variance. For values of 0 and 1 it is Wilson's.

    Each end is tested with the variance that there would be if unseen values at that limit made it the true mean.
    """
    pull, spread = critical(alpha) ** 2 / count, variance * count

    def reach(room: float) -> float:
        if room <= 0:
            return 0.0
        lean = pull * (room - spread / room) / 2
        return min((lean + math.sqrt(lean**2 + (1 + pull) * pull * spread)) / (1 + pull), room)

    return Interval(value, (value - reach(value - limits[0]), value + reach(limits[1] - value)), math.sqrt(variance))


def mean_of_rates(rates: Floats, alpha: float) -> Interval:
    """For tasks like these. One that always fails may be unseen among many that never do."""
    value, count = float(rates.mean()), len(rates)
    if np.isin(rates, RATE).all():
        return Moments.of(rates).interval(alpha, Scale())
    if count < 2:
        return Interval(value)
    variance = min(float(rates.var(ddof=1)), value * (1 - value)) / count
    return score_interval(value, variance, count, RATE, alpha)
