"""Scores over tasks and training runs. The statistics are those of Agarwal et al. (2021).

Each statistic is, to first order, the mean over tasks of the mean over runs of one number a run: its influence.
So all share one interval. For tasks like these it rests on how the tasks differ, and for these very tasks on how
the runs of each task differ. A run that covers several tasks brings the same luck to each, which widens both.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ...storage.batch import Floats, Ints
from . import quantiles
from .differences import around, reach_without_spreads, size_of, welch_half_width
from .intervals import ROUNDING, critical
from .sample import Gain, Sample, lack_unequally, worst_outcomes
from .scale import RATE, UNBOUNDED, Interval, Pair, Scale, cut, hull
from .shared_starts import Term, allowing_for_starts

Scores: TypeAlias = Sequence[Floats]  # For each task, a [run] array.
Variance: TypeAlias = tuple[float, float]  # With its degrees of freedom.

MEAN, MEDIAN, INTERQUARTILE_MEAN, OPTIMALITY_GAP = "mean", "median", "interquartile mean", "optimality gap"
IMPROVEMENT = "probability of improvement"
FEWEST_SAMPLED = 10  # Fewer tasks than this cannot stand for others.


@dataclass(frozen=True, eq=False)
class TaskScores:
    """One method's scores. Two that are compared must have the same tasks, in the same order.

    Attributes:
        by_task: A `Sample` with one value for each training run. Its `units`, if any, say which run each is.
        bounds: For each task, the scores that count as 0 and 1. Without any, scores stay as they are.
        fixed: Whether intervals are for these very tasks, however many. That takes two runs of each.
    """

    by_task: Mapping[str, Sample]
    bounds: Mapping[str, Pair] | None = None
    fixed: bool = False

    @cached_property
    def scores(self) -> Scores:
        return [self._scaled(task, runs.values) for task, runs in self.by_task.items()]

    @cached_property
    def limits(self) -> Pair:
        scaled = (self._scaled(task, np.array(runs.limits)) for task, runs in self.by_task.items())
        return hull((float(low), float(high)) for low, high in scaled)

    def _scaled(self, task: str, values: Floats) -> Floats:
        low, high = self.bounds[task] if self.bounds else RATE
        return (values - low) / (high - low)

    @property
    def runs(self) -> int:
        """The fewest that a task has."""
        return min(map(len, self.scores))

    @property
    def is_fixed(self) -> bool:
        return self.runs > 1 and (self.fixed or len(self.by_task) < FEWEST_SAMPLED)

    @property
    def missing(self) -> int:
        return sum(runs.missing for runs in self.by_task.values())

    def estimate(self, statistic: str, alpha: float) -> Interval:
        """With its `extremes`, where outcomes are missing."""
        found = self._estimate(statistic, alpha)
        if not self.missing:
            return found
        least, greatest = (self._filled(end)._estimate(statistic, alpha) for end in (0, 1))
        return replace(found, extremes=(least, greatest))

    def minus(self, other: "TaskScores", statistic: str, alpha: float) -> Gain:
        """Paired by task. For `IMPROVEMENT` it is how far that probability lies above a half."""
        gain = self._minus(other, statistic, alpha)
        own, theirs = self, other
        if lack_unequally(list(own.by_task.values()), list(theirs.by_task.values())):
            own, theirs = own._with_lacking_lost(), theirs._with_lacking_lost()
        if not (own.missing or theirs.missing):
            return gain
        lowest, highest = (
            own._filled(end, theirs)._minus(theirs._filled(1 - end, own), statistic, alpha) for end in (0, 1)
        )
        return replace(gain, extremes=(lowest, highest), missing=own.missing + theirs.missing)

    def _with_lacking_lost(self) -> "TaskScores":
        return replace(self, by_task={task: runs.with_lacking_lost() for task, runs in self.by_task.items()})

    def profile(self, thresholds: Floats, alpha: float) -> tuple[Floats, Floats | None]:
        """The [threshold] share of runs that score above each threshold, and its [2, threshold] band."""
        shares = [self._mean_of([1.0 * (task > level) for task in self.scores], RATE, alpha) for level in thresholds]
        band = np.array([share.ends for share in shares]).T if all(share.ends for share in shares) else None
        return np.array([share.value for share in shares]), band

    def _filled(self, end: int, *others: "TaskScores") -> "TaskScores":
        """With missing outcomes at their least (0) or greatest (1)."""
        filled = {}
        for task, runs in self.by_task.items():
            worst = worst_outcomes([runs, *(other.by_task[task] for other in others)])
            filled[task] = replace(runs.filled(worst[end]), units=runs.units) if runs.missing else runs
        return replace(self, by_task=filled)

    def _estimate(self, statistic: str, alpha: float) -> Interval:
        limits = (0.0, max(1 - self.limits[0], 0.0)) if statistic == OPTIMALITY_GAP else self.limits
        if statistic == MEDIAN:
            found = self._median(alpha)
        else:
            value, influences = _LINEARIZED[statistic](self.scores)
            mean = self._mean_of(influences, UNBOUNDED if statistic == INTERQUARTILE_MEAN else limits, alpha)
            found = _moved(mean, value, limits)
        return _moved(allowing_for_starts(found, self._terms(1, self.is_fixed), alpha), found.value, limits)

    def _terms(self, sign: int, is_fixed: bool) -> list[Term]:
        """Of its mean. Luck that moves all scores alike moves the other statistics as far."""
        terms: list[Term] = []
        for place, (task, own) in enumerate(self.by_task.items()):
            low, high = self.bounds[task] if self.bounds else RATE
            factor = sign / ((high - low) * len(self.by_task) * len(own))
            for run in own.runs:
                terms += run.terms(factor, sign * (len(terms) + 1) if is_fixed else place)
        return terms

    def _mean_of(self, influences: Scores, limits: Pair, alpha: float) -> Interval:
        means, noise = _task_means(influences), [self._run_noise(influences)]
        if self.is_fixed:
            mean = _for_fixed_tasks(float(means.mean()), noise, size_of(*influences), alpha)
        else:
            over_tasks = Sample(means, Scale(possible=limits, zeros_are_rate=limits == RATE)).mean(alpha)
            mean = _widened(over_tasks, noise, alpha)
        return _moved(mean, mean.value, limits)

    def _median(self, alpha: float) -> Interval:
        """Of the tasks' means. For tasks like these it lies between two of them, as in the sign test."""
        from scipy.stats import binom

        means = _task_means(self.scores)
        value = float(np.median(means))
        if self.is_fixed:
            each = [Sample(task).mean(alpha).ends for task in self.scores]
            low, high = np.median(np.array(each), axis=0)
            return _moved(Interval(value, (low, high)), value, self.limits)
        if not (rank := int(binom.ppf(alpha / 2, len(means), 0.5))):
            return Interval(value)
        low, high = np.sort(means)[[rank - 1, -rank]]
        over_tasks = Interval(value, (low, high), (high - low) / 2 / critical(alpha, len(means) - 1))
        return _moved(_widened(over_tasks, [self._run_noise(self.scores)], alpha), value, self.limits)

    def _minus(self, other: "TaskScores", statistic: str, alpha: float) -> Gain:
        is_chance, tasks = statistic == IMPROVEMENT, len(self.by_task)
        if is_chance:
            own, theirs = _placements(self.scores, other.scores), _placements(other.scores, self.scores)
            chance = float(_task_means(own).mean())
            values, gap, limits = (0.5, chance), chance - 0.5, (-0.5, 0.5)
        else:
            (value, own), (reference, theirs) = (_LINEARIZED[statistic](side.scores) for side in (self, other))
            values, limits = (reference, value), (self.limits[0] - other.limits[1], self.limits[1] - other.limits[0])
            gap = 0.0 if math.isclose(value, reference, rel_tol=ROUNDING) else value - reference
        noise = [other._run_noise(theirs), self._run_noise(own)]
        if is_chance:
            noise = [other._with_shared_ranks(noise[0]), self._with_shared_ranks(noise[1])]
        if is_fixed := self.is_fixed and other.is_fixed:
            found = _for_fixed_tasks(gap, noise, size_of(*own, *theirs), alpha)
            found = _within_reach_of_ranks(found, other.scores, self.scores, alpha) if is_chance else found
        elif is_chance:
            found = _widened(Sample(_task_means(own), Scale(possible=RATE)).mean(alpha), noise, alpha)
        else:
            a, b = (Sample(_task_means(side), starts=np.arange(tasks)) for side in (theirs, own))
            found = _widened(b.minus(a, alpha), noise, alpha)
        if not is_chance:
            found = allowing_for_starts(found, self._terms(1, is_fixed) + other._terms(-1, is_fixed), alpha)
        found, counts = _moved(found, gap, limits), (other.runs, self.runs) if is_fixed else (tasks, tasks)
        return Gain(gap, found.ends, found.stderr, means=values, counts=counts, alpha=alpha, paired=not is_fixed)

    def _with_shared_ranks(self, noise: "_RunNoise") -> "_RunNoise":
        """Runs that all beat the other method's show no luck there. Their order among themselves still does."""
        return replace(noise, shared=max(noise.shared, self._run_noise(_placements(self.scores, self.scores)).shared))

    @cached_property
    def _run_numbers(self) -> Ints:
        """For each score, task after task, which run it is of. Without `units`, runs are matched by their place."""
        keys = [np.arange(len(runs)) if runs.units is None else runs.units for runs in self.by_task.values()]
        return np.unique(np.concatenate(keys), return_inverse=True)[1]

    def _run_noise(self, influences: Scores) -> "_RunNoise":
        counts = np.array([len(task) for task in influences])
        divisors = len(counts) * np.sqrt(counts * np.maximum(counts - 1, 1))
        residuals = [(task - task.mean()) / divisor for task, divisor in zip(influences, divisors, strict=True)]
        by_task = np.array([task @ task for task in residuals])
        by_run = np.bincount(self._run_numbers, np.concatenate(residuals))
        return _RunNoise(by_task, counts, max(float(by_run @ by_run - by_task.sum()), 0.0), len(by_run))


@dataclass(frozen=True)
class _RunNoise:
    """What the luck of training adds to the variance of one method's mean.

    Attributes:
        by_task, counts: [task] each task's part, and its runs.
        shared: The further part from runs that are lucky on several tasks at once.
        runs: How many different runs there are.
    """

    by_task: Floats
    counts: Ints
    shared: float
    runs: int

    @property
    def whole(self) -> Variance:
        """One task may hold all of the noise, or all tasks may share it, so more tasks add no degrees of freedom."""
        return float(self.by_task.sum()) + self.shared, int(self.counts.min()) - 1


def _for_fixed_tasks(value: float, noise: Sequence[_RunNoise], size: float, alpha: float) -> Interval:
    variances, freedom = np.array([side.whole for side in noise]).T
    if (stderr := math.sqrt(variances.sum())) > ROUNDING * size:
        return Interval(value, around(value, welch_half_width(variances, freedom, alpha)), stderr)
    scores = np.array([side.counts.sum() for side in noise])
    return Interval(value, around(value, reach_without_spreads(size, scores, alpha)), 0.0)


def _within_reach_of_ranks(gap: Interval, a: Scores, b: Scores, alpha: float) -> Interval:
    """A few runs are often wholly apart by chance, and then show no spread. Mann and Whitney's variance is a floor."""
    m, n = (np.array([len(task) for task in side]) for side in (a, b))
    reach = critical(alpha) * math.sqrt(((m + n + 1) / (12 * m * n)).sum()) / len(m)
    assert gap.ends is not None
    return replace(gap, ends=hull([gap.ends, around(gap.value, reach)]))


def _widened(over_tasks: Interval, noise: Sequence[_RunNoise], alpha: float) -> Interval:
    """An interval over tasks holds each task's own luck already, but not the luck that all tasks share."""
    shared = [(side.shared, side.runs - 1) for side in noise if side.shared]
    if over_tasks.ends is None or not shared:
        return over_tasks
    value, (low, high) = over_tasks.value, over_tasks.ends
    variances, freedom = np.array(shared).T
    more = welch_half_width(variances, freedom, alpha)
    stderr = math.sqrt(over_tasks.stderr**2 + variances.sum())
    return Interval(value, (value - math.hypot(value - low, more), value + math.hypot(high - value, more)), stderr)


def _moved(interval: Interval, value: float, limits: Pair) -> Interval:
    """The same reach around another value, within limits."""
    if interval.ends is None:
        return Interval(value)
    shift = value - interval.value
    low, high = cut(value, interval.ends[0] + shift, interval.ends[1] + shift, limits)
    return Interval(value, (float(low), float(high)), interval.stderr)


def _task_means(scores: Scores) -> Floats:
    return np.array([task.mean() for task in scores])


def _mean(scores: Scores) -> tuple[float, Scores]:
    return float(_task_means(scores).mean()), scores


def _optimality_gap(scores: Scores) -> tuple[float, Scores]:
    return _mean([np.maximum(1 - task, 0) for task in scores])


def _interquartile_mean(scores: Scores) -> tuple[float, Scores]:
    """Each task weighs the same, however many runs it has. Influences are winsorized scores (Yuen, 1974)."""
    pooled = np.concatenate(scores)
    weights = np.concatenate([np.full(len(task), 1 / len(task)) for task in scores])
    low, high = (quantiles.quantile(pooled, weights, share=share) for share in _WINSORIZED)
    return float(quantiles.interquartile_mean(pooled, weights)), [2 * np.clip(task, low, high) for task in scores]


def _placements(own: Scores, others: Scores) -> Scores:
    """For each run, the share of the other method's runs on that task that it beats. Ties count half."""
    return [(1 + np.sign(a[:, None] - b).mean(axis=1)) / 2 for a, b in zip(own, others, strict=True)]


_WINSORIZED = (0.2, 0.8)  # A little beyond the quartiles, which few tasks place badly.
_LINEARIZED: Mapping[str, Callable[[Scores], tuple[float, Scores]]] = {
    MEAN: _mean,
    INTERQUARTILE_MEAN: _interquartile_mean,
    OPTIMALITY_GAP: _optimality_gap,
}
