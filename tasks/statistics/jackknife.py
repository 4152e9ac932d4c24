"""Error bars from the delete-a-group jackknife (Kott, 2001), which needs only sums for each group."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...storage.batch import Floats


def fold_groups(sums: Floats, groups: int, axis: int = 0) -> Floats:
    """Sums by group, added up into fewer groups: group g joins g mod `groups`."""
    shape = (*sums.shape[:axis], -1, groups, *sums.shape[axis + 1 :])
    return sums if sums.shape[axis] == groups else np.asarray(sums.reshape(shape).sum(axis=axis))


def leave_outs(sums: Floats) -> Floats:
    """From [group, ...] sums to [1 + group, ...]: their total, then the total without each group.

    Subtracting a group from the total would lose the others where it outweighs them.
    """
    zero = np.zeros_like(sums[:1])
    before = np.cumsum(np.concatenate([zero, sums]), axis=0)
    after = np.cumsum(np.concatenate([zero, sums[:0:-1]]), axis=0)[::-1]
    return np.concatenate([before[-1:], before[:-1] + after])


@dataclass(frozen=True, eq=False)
class Replicates:
    """An estimate on all episodes, and how it moves when each group of them is left out.

    Attributes:
        shifts: [group] the estimate without the group, less `value`.
        counts: [group] episodes.
        doubt: A further standard error, which leaving out groups cannot see.
    """

    value: float
    shifts: Floats
    counts: Floats
    doubt: float = 0.0

    @staticmethod
    def of(estimates: Floats, counts: Floats) -> "Replicates":
        """From [1 + group] estimates: on everything, then without each group."""
        return Replicates(float(estimates[0]), estimates[1:] - estimates[0], fold_groups(counts, len(estimates) - 1))

    @staticmethod
    def mean(totals: Floats, counts: Floats) -> "Replicates":
        return Replicates.of(leave_outs(totals) / leave_outs(counts), counts)

    def plus(self, other: "Replicates", sign: float = 1.0) -> "Replicates":
        """The sum or difference of two estimates from the same episodes, whose shared noise cancels."""
        groups = min(len(self.shifts), len(other.shifts))
        shifts = fold_groups(self.shifts, groups) + sign * fold_groups(other.shifts, groups)
        counts = fold_groups(self.counts, groups)
        return Replicates(self.value + sign * other.value, shifts, counts, math.hypot(self.doubt, other.doubt))

    def widened(self, doubt: float) -> "Replicates":
        """With a further standard error, independent of the rest."""
        return replace(self, doubt=math.hypot(self.doubt, doubt))

    @property
    def stderr(self) -> float:
        """NaN with fewer than two groups."""
        shifts = self.shifts[self.counts > 0]
        if len(shifts) < 2:
            return math.nan
        return math.hypot(np.sqrt((1 - 1 / len(shifts)) * np.square(shifts).sum()), self.doubt)

    def interval(self, confidence: float) -> tuple[float, float] | None:
        from scipy.special import stdtrit

        reach = self.stderr * float(stdtrit(np.count_nonzero(self.counts) - 1, (1 + confidence) / 2))
        return (self.value - reach, self.value + reach) if math.isfinite(self.value + reach) else None

    def excludes_zero(self, confidence: float, rounding: float = 0.0) -> bool:
        interval = self.interval(confidence)
        return interval is not None and (interval[0] > rounding or interval[1] < -rounding)
