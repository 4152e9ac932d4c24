"""Scores over tasks and training runs, after Agarwal et al. (2021).

`Scores` holds one array for each task, with a score for each run. The bootstrap draws runs within
each task, so the tasks are fixed and only the luck of training varies.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import stats

from ...storage.batch import Floats
from .comparison import Difference, around, chance_above, welch_half_width
from .intervals import critical

Scores: TypeAlias = Sequence[Floats]

RESAMPLES = 2000


@dataclass(frozen=True)
class Aggregate:
    """One method's interquartile mean.

    Attributes:
        variance: From the stratified bootstrap; None if some task has a single run.
    """

    scores: Scores
    value: float
    variance: float | None

    @property
    def runs(self) -> int:
        return min(map(len, self.scores))

    @property
    def freedom(self) -> float:
        # The middle half of the scores may all come from one task, so more tasks promise no more.
        return self.runs - 1

    def interval(self, alpha: float) -> tuple[float, float] | None:
        if self.variance is None:
            return None
        return around(self.value, critical(alpha, self.freedom) * self.variance**0.5)


def aggregate(scores: Scores, rng: np.random.Generator) -> Aggregate:
    """The interquartile mean, and its variance.

    The bootstrap's percentiles are too narrow with a handful of runs. So its variance is corrected
    by n / (n - 1), and goes into a t interval.
    """
    value, runs = float(interquartile_mean(*scores)), min(map(len, scores))
    if runs < 2:
        return Aggregate(scores, value, None)
    return Aggregate(scores, value, float(_bootstrap(scores, interquartile_mean, rng).var(ddof=1)) * runs / (runs - 1))


def aggregate_difference(a: Aggregate, b: Aggregate, *, alpha: float) -> Difference:
    """Compare two methods' interquartile means over the same tasks."""
    interval = None
    if a.variance is not None and b.variance is not None:
        variances, freedom = np.array([a.variance, b.variance]), np.array([a.freedom, b.freedom])
        interval = around(b.value - a.value, welch_half_width(variances, freedom, alpha))
    improvement = np.mean([chance_above(*task) for task in zip(a.scores, b.scores, strict=True)])
    spread = sum((method.variance or 0.0) * method.runs for method in (a, b))
    return Difference(a.value, b.value, (a.runs, b.runs), interval, float(improvement), spread)


def interquartile_mean(*scores: Floats, axis: int = -1) -> Floats:
    """The mean of the middle half of all scores, where each task weighs the same however many runs it has."""
    weights = np.concatenate([np.full(task.shape[axis], 1 / task.shape[axis] / len(scores)) for task in scores])
    pooled = np.concatenate([np.moveaxis(task, axis, -1) for task in scores], axis=-1)
    order = np.argsort(pooled, axis=-1)
    middle = np.diff(np.clip(np.cumsum(weights[order], axis=-1), 0.25, 0.75), prepend=0.25)
    return np.asarray(2 * (np.take_along_axis(pooled, order, -1) * middle).sum(axis=-1))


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
    result = stats.bootstrap(scores, statistic, n_resamples=RESAMPLES, batch=500, method="percentile", rng=rng)
    return np.asarray(result.bootstrap_distribution)
