"""Estimates with the jackknife's error bars: what each would have been without each group (Kott, 2001)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...storage.batch import Floats
from .groups import GroupSums, add_groups, fold, leave_outs
from .intervals import bounded_reach, critical, skewed_reach
from .scale import Pair

_MOST_CORRELATED, _DRAWS = 256, 20_000


@dataclass(frozen=True, eq=False)
class Replicates:
    """An estimate on all episodes, and how it moves when each group of them is left out.

    Attributes:
        groups: [group, 2] the estimate without the group less `value`, and the group's episodes.
        doubt: A further standard error, which leaving out groups cannot see.
        slack: The most that a known flaw, such as a gap in support, can bias it.
        unseen: How far one more episode at each end of a declared range would move it.
        limits: The least and greatest value that it can have.
        skew_share: See `intervals.skew_share`.
    """

    value: float
    groups: GroupSums
    doubt: float = 0.0
    slack: Pair = (0.0, 0.0)
    unseen: Pair | None = None
    limits: Pair = (-math.inf, math.inf)
    skew_share: float = 1.0

    @staticmethod
    def of(estimates: Floats, counts: Floats, like: GroupSums) -> "Replicates":
        """From [1 + group] estimates, on everything and then without each of the groups that `like` has."""
        sums = np.stack([estimates[1:] - estimates[0], counts], axis=1)
        return Replicates(float(estimates[0]), GroupSums(keys=like["keys"], folded=like["folded"], sums=sums))

    @staticmethod
    def ratio(groups: GroupSums, top: int = 2, bottom: int = 1) -> "Replicates":
        """Of the totals of two columns of [group, column] sums, whose first column counts the episodes."""
        totals = leave_outs(groups["sums"][:, [top, bottom]])
        return Replicates.of(totals[:, 0] / totals[:, 1], groups["sums"][:, 0], groups)

    def plus(self, other: "Replicates") -> "Replicates":
        """The sum of two estimates. The noise of the groups that they share is counted once."""
        unseen = self.unseen or other.unseen
        if self.unseen and other.unseen:  # One episode moves both the same way, so in a difference they do not add.
            unseen = max(self.unseen[0], other.unseen[0]), max(self.unseen[1], other.unseen[1])
        return Replicates(
            self.value + other.value,
            add_groups(self.groups, other.groups),
            math.hypot(self.doubt, other.doubt),
            (self.slack[0] + other.slack[0], self.slack[1] + other.slack[1]),
            unseen,
        )

    def minus(self, other: "Replicates") -> "Replicates":
        groups = other.groups.copy()
        groups["sums"] = groups["sums"] * [-1, 1]
        unseen = other.unseen and other.unseen[::-1]
        return self.plus(Replicates(-other.value, groups, other.doubt, other.slack[::-1], unseen))

    def widened(self, doubt: float) -> "Replicates":
        """With a further standard error, independent of the rest."""
        return replace(self, doubt=math.hypot(self.doubt, doubt))

    def loosened(self, slack: float) -> "Replicates":
        """Allowing for a further bias of up to this much, either way."""
        return replace(self, slack=(self.slack[0] + slack, self.slack[1] + slack))

    def within(self, limits: Pair, share: float) -> "Replicates":
        """Given that every episode's value lies within `limits`, and that one may carry this share of the estimate."""
        unseen = share * max(self.value - limits[0], 0), share * max(limits[1] - self.value, 0)
        return replace(self, unseen=unseen, limits=limits)

    @cached_property
    def size(self) -> int:
        """How many groups have episodes."""
        return int(np.count_nonzero(self.groups["sums"][:, 1]))

    @cached_property
    def influences(self) -> Floats:
        """[group] scaled so that their squares add up to the jackknife's variance."""
        return -self.groups["sums"][:, 0] * math.sqrt(1 - 1 / max(self.size, 1))

    @cached_property
    def stderr(self) -> float:
        """NaN with fewer than two groups."""
        return math.hypot(np.linalg.norm(self.influences), self.doubt) if self.size > 1 else math.nan

    def interval(self, alpha: float) -> Pair | None:
        """It misses with chance `alpha`."""
        share = self.skew_share if self.unseen is None else 1.0
        noise = np.square(self.stderr), share * np.sum(self.influences**3), self.size - 1, alpha
        below, above = skewed_reach(*noise) if self.unseen is None else bounded_reach(*noise, self.unseen)
        low, high = float(self.value - below - self.slack[0]), float(self.value + above + self.slack[1])
        if not math.isfinite(low + high):
            return None
        return max(low, min(self.limits[0], self.value)), min(high, max(self.limits[1], self.value))

    def excludes_zero(self, alpha: float, tolerance: float = 0.0) -> bool:
        interval = self.interval(alpha)
        return interval is not None and (interval[0] > tolerance or interval[1] < -tolerance)


def joint_alpha(estimates: Sequence[Replicates], alpha: float) -> float:
    """The `alpha` for each interval, such that any of them misses with chance `alpha`.

    It comes from the greatest of normal variables that are correlated as the estimates are. Estimates that move
    together therefore pay less than by Bonferroni's rule, which is used where there are very many.
    """
    from scipy.special import ndtr

    noisy = [estimate for estimate in estimates if 0 < estimate.stderr < math.inf]
    if not 1 < len(noisy) <= _MOST_CORRELATED or alpha * _DRAWS < 200:
        return alpha / max(len(noisy), 1)
    spreads, directions = np.linalg.eigh(_correlations(noisy))
    draws = np.random.default_rng(0).standard_normal((_DRAWS, len(noisy)))
    greatest = np.abs(draws @ (directions * np.sqrt(spreads.clip(0))).T).max(axis=1)
    bound = max(np.quantile(greatest, 1 - alpha), critical(alpha))
    return max(2 * float(ndtr(-bound)), alpha / len(noisy))


def _correlations(estimates: Sequence[Replicates]) -> Floats:
    size = min([1024, *(estimate.groups["folded"] for estimate in estimates if estimate.groups["folded"])])
    shifts = np.zeros((len(estimates), size))
    for row, estimate in zip(shifts, estimates, strict=True):
        groups = fold(estimate.groups, size)
        row[groups["keys"]] = groups["sums"][:, 0]
    covariance = shifts @ shifts.T + np.diag([estimate.doubt**2 + 1e-300 for estimate in estimates])
    spread = np.sqrt(np.diag(covariance))
    return np.asarray(covariance / spread / spread[:, None])
