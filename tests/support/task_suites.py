"""Made-up benchmarks whose true statistics are known, for intervals across tasks."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from rollbook.tasks.statistics import comparison_across_tasks as across
from rollbook.tasks.statistics.sample import Sample
from rollbook.tasks.statistics.scale import RATE, UNBOUNDED, Scale

STATISTICS = (across.MEAN, across.MEDIAN, across.INTERQUARTILE_MEAN, across.OPTIMALITY_GAP)


@dataclass(frozen=True)
class Suite:
    """The spreads of a task's difficulty, of a method's fit to it, of a run's luck on it, and of its luck on all."""

    shape: str = "normal"
    difficulty: float = 1.0
    fit: float = 0.4
    luck: float = 0.5
    shared: float = 0.0

    def levels(self, rng, tasks):
        """[method, task] for two methods that are equal over all tasks."""
        return rng.normal(0, self.difficulty, tasks) + rng.normal(0, self.fit, (2, tasks))

    def scores(self, rng, levels, runs, *, independent=False):
        """[task, run]. `independent` gives each score its own shared luck, which shows the population sooner."""
        size = (len(levels), runs)
        own = (
            levels[:, None] + rng.normal(0, self.luck, size) + rng.normal(0, self.shared, size if independent else runs)
        )
        if self.shape == "rate":
            return rng.binomial(20, special.expit(1 + own)) / 20
        return 0.5 * np.exp(0.7 * own) if self.shape == "skewed" else 0.6 + 0.3 * own

    def method(self, scores, fixed):
        scale = Scale(possible=RATE if self.shape == "rate" else UNBOUNDED)
        return across.TaskScores({str(task): Sample(own, scale) for task, own in enumerate(scores)}, fixed=fixed)


def plain_statistics(scores):
    return (
        scores.mean(),
        np.median(scores.mean(axis=1)),
        stats.trim_mean(scores.ravel(), 0.25),
        np.maximum(1 - scores, 0).mean(),
    )


def study(suite, rng, tasks, runs, fixed, repeats):
    """The share of intervals that hold for each of `STATISTICS`, and of equal methods that get a verdict."""
    held, verdicts = [], []
    truth = plain_statistics(suite.scores(rng, suite.levels(rng, 20_000)[0], 100, independent=True))
    for _ in range(repeats):
        levels = suite.levels(rng, tasks)
        if fixed:
            levels[1] = levels[0]
            truth = plain_statistics(suite.scores(rng, levels[0], 1000, independent=True))
        a, b = (suite.method(suite.scores(rng, own, runs), fixed) for own in levels)
        ends = [a.estimate(statistic, 0.05).ends for statistic in STATISTICS]
        held.append([low <= true <= high for (low, high), true in zip(ends, truth, strict=True)])
        deciding = (across.MEAN, across.INTERQUARTILE_MEAN, across.IMPROVEMENT)
        verdicts.append([b.minus(a, statistic, 0.05).sign != 0 for statistic in deciding])
    return np.mean(held, axis=0), np.mean(verdicts, axis=0)
