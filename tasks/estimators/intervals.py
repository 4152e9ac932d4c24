"""Error bars from the delete-a-group jackknife (Kott, 2001), which needs only sums for each group."""

import math
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Floats
from .folds import fold_groups, leave_outs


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
