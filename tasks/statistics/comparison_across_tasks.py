"""Scores over tasks and training runs, after Agarwal et al. (2021).

`Scores` holds one array for each task, with a score for each run. The bootstrap draws runs within
each task, so the tasks are fixed and only the luck of training varies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ...storage.batch import Floats
from . import quantiles
from .differences import around, chance_above, reach_without_spreads, size_of, welch_half_width
from .intervals import ROUNDING, critical, reach_without_spread
from .sample import Gain
from .scale import UNBOUNDED, Interval, Pair, cut

Scores: TypeAlias = Sequence[Floats]

RESAMPLES = 2000


@dataclass(frozen=True)
class Aggregate:
    """One method's interquartile mean.

    Attributes:
        variance: From the stratified bootstrap; None if some task has a single run.
        limits: The least and greatest score that a run can have.
    """

    scores: Scores
    value: float
    variance: float | None
    limits: Pair = UNBOUNDED

    @property
    def runs(self) -> int:
        return min(map(len, self.scores))

    @property
    def freedom(self) -> float:
        # The middle half of the scores may all come from one task, so more tasks promise no more.
        return self.runs - 1

    @property
    def has_spread(self) -> bool:
        return (self.variance or 0.0) > (ROUNDING * size_of(*self.scores)) ** 2

    def mean(self, alpha: float) -> Interval:
        if self.variance is None:
            return Interval(self.value)
        stderr = self.variance**0.5
        reach = critical(alpha, self.freedom) * stderr
        if not self.has_spread:
            reach = reach_without_spread(size_of(*self.scores), self.runs, alpha)
        return Interval(self.value, cut(self.value, *around(self.value, reach), self.limits), stderr)

    def minus(self, other: "Aggregate", alpha: float) -> Gain:
        """Over the same tasks."""
        gap, ends, stderr = self.value - other.value, None, None
        if self.variance is not None and other.variance is not None:
            variances, runs = np.array([other.variance, self.variance]), np.array([other.runs, self.runs])
            if self.has_spread or other.has_spread:
                reach = welch_half_width(variances, np.array([other.freedom, self.freedom]), alpha)
            else:
                reach = reach_without_spreads(size_of(*self.scores, *other.scores), runs, alpha)
            limits = self.limits[0] - other.limits[1], self.limits[1] - other.limits[0]
            ends, stderr = cut(gap, *around(gap, reach), limits), float(variances.sum()) ** 0.5
        return Gain(gap, ends, stderr, means=(other.value, self.value), counts=(other.runs, self.runs), alpha=alpha)

    def chance_above(self, other: "Aggregate") -> float:
        """That one of its runs beats one of the other's, on a task drawn at random."""
        return float(np.mean([chance_above(*task) for task in zip(other.scores, self.scores, strict=True)]))


def aggregate(scores: Scores, rng: np.random.Generator, limits: Pair = UNBOUNDED) -> Aggregate:
    """The interquartile mean, and its variance.

    The bootstrap's percentiles are too narrow with a handful of runs. So its variance is corrected
    by n / (n - 1), and goes into a t interval.
    """
    runs, variance = min(map(len, scores)), None
    if runs > 1:
        variance = float(_bootstrap(scores, interquartile_mean, rng).var(ddof=1)) * runs / (runs - 1)
    return Aggregate(scores, float(interquartile_mean(*scores)), variance, limits)


def interquartile_mean(*scores: Floats, axis: int = -1) -> Floats:
    """Of all scores, where each task weighs the same however many runs it has."""
    weights = np.concatenate([np.full(task.shape[axis], 1 / task.shape[axis]) for task in scores])
    return quantiles.interquartile_mean(np.concatenate([np.moveaxis(task, axis, 0) for task in scores]), weights)


def performance_profile(
    scores: Scores, thresholds: Floats, rng: np.random.Generator, *, alpha: float
) -> tuple[Floats, Floats | None]:
    """The [threshold] share of runs that score above each threshold, and its [2, threshold] percentile band."""

    def above(*tasks: Floats, axis: int = -1) -> Floats:
        return np.asarray(np.mean([np.less.outer(thresholds, task).mean(axis=axis) for task in tasks], axis=0))

    if min(map(len, scores)) < 2:
        return above(*scores), None
    return above(*scores), np.quantile(_bootstrap(scores, above, rng), [alpha / 2, 1 - alpha / 2], axis=-1)


def _bootstrap(scores: Scores, statistic: Callable[..., Floats], rng: np.random.Generator) -> Floats:
    """[..., resample]. SciPy resamples each of several samples apart, which is to stratify by task."""
    from scipy import stats

    result = stats.bootstrap(scores, statistic, n_resamples=RESAMPLES, batch=500, method="percentile", rng=rng)
    return np.asarray(result.bootstrap_distribution)
