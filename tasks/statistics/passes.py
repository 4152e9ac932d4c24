"""The chance that any of k tries at a task succeeds (Chen et al., 2021), or that all do (Yao et al., 2024)."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ...storage.batch import Floats, Ints
from .looks import allowing_for_looks
from .sample import Sample
from .scale import RATE, Interval, hull
from .tries import mean_of_rates, score_interval


@dataclass(frozen=True)
class Pass:
    """`pass@k`, or with `needs_all` `pass^k`."""

    tries: int
    needs_all: bool

    @staticmethod
    def named(name: object) -> "Pass | None":
        match = re.fullmatch(r"pass([@^])([1-9]\d{0,8})", name) if isinstance(name, str) else None
        return match and Pass(int(match[2]), match[1] == "^")

    def __call__(self, sample: Sample, alpha: float) -> Interval:
        """Of values of 0 and 1, whose units are tasks. Each task counts once.

        A task with too few tries is left out of the value, and the interval holds whichever way it would have gone.
        """
        tasks, alpha = sample.tries, allowing_for_looks(sample.stopped, alpha)
        if not (is_enough := tasks.counts >= self.tries).any():
            return Interval()
        chances = np.full(len(is_enough), np.nan)
        chances[is_enough] = self._chances(tasks.counts[is_enough], tasks.totals[is_enough])
        rounds = tasks.counts / self.tries
        found = _over_tasks(chances[is_enough], rounds[is_enough], sample, alpha)
        if is_enough.all() or found.ends is None:
            return found
        extremes = (_over_tasks(np.where(is_enough, chances, end), rounds, sample, alpha).ends for end in RATE)
        return replace(found, ends=hull([found.ends, *filter(None, extremes)]))

    def _chances(self, tries: Ints, successes: Floats) -> Floats:
        """[task] the share of all sets of k of its tries that pass."""
        from scipy.special import gammaln

        alike = successes if self.needs_all else tries - successes
        spare = np.maximum(alike - self.tries, 0)
        log_share = gammaln(alike + 1) - gammaln(spare + 1) - gammaln(tries + 1) + gammaln(tries - self.tries + 1)
        all_alike = np.where(alike == tries, 1.0, np.exp(log_share) * (alike >= self.tries))
        return all_alike if self.needs_all else 1 - all_alike


def _over_tasks(chances: Floats, rounds: Floats, sample: Sample, alpha: float) -> Interval:
    """A task's tries are at least as telling as `rounds` separate sets of k (Hoeffding, 1948)."""
    value = float(chances.mean())
    if sample.tasks != "fixed" or rounds.min() < 2:
        return mean_of_rates(chances, alpha)
    variance = float(np.sum(chances * (1 - chances) / (rounds - 1))) / len(chances) ** 2
    return score_interval(value, variance, float(rounds.min()) * len(chances), RATE, alpha)
