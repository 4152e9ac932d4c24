"""The difference between two means, with an interval that holds for rates and small samples too.

A unit is whatever was drawn independently: an episode for a policy, a training run for a method.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Array, Floats, Ints
from .intervals import critical, skewed_reach, units_needed
from .jackknife import Replicates
from .moments import Moments


@dataclass(frozen=True)
class Difference:
    """How far B lies above A.

    Attributes:
        interval: None where there are too few units to give one.
        improvement: The chance that a unit of B is above one of A, with ties counting half.
        unit_variance: What the difference's variance would be with one unit on each side.
    """

    a: float
    b: float
    units: tuple[int, int]
    interval: tuple[float, float] | None
    improvement: float
    unit_variance: float
    paired: bool = False

    @property
    def value(self) -> float:
        return self.b - self.a

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, or else 0."""
        if self.interval is None or self._is_rounding:
            return 0
        return int(self.interval[0] > 0) - int(self.interval[1] < 0)

    @property
    def _is_rounding(self) -> bool:
        return math.isclose(self.a, self.b, rel_tol=1e-12)

    def units_needed(self, alpha: float) -> int | None:
        """How many units on each side would detect a difference of the size seen."""
        if self.sign or self.interval is None or self._is_rounding:
            return None
        return max(units_needed(self.unit_variance, self.value, alpha), min(self.units) + 1)


def mean_interval(values: Floats, alpha: float, *, may_be_rate: bool = True) -> tuple[float, float] | None:
    """See `Moments.interval`."""
    interval = Moments.of(values).interval(alpha, may_be_rate=may_be_rate) if len(values) > 1 else None
    return None if interval is None else (float(interval[0]), float(interval[1]))


def around(middle: float, half_width: float) -> tuple[float, float]:
    return float(middle - half_width), float(middle + half_width)


def shared_episodes(seeds_a: Array, seeds_b: Array) -> tuple[Ints, Ints] | None:
    """The places of episodes with the same reset seed, if they are at least half of the smaller dataset."""
    smaller = min(len(seeds_a), len(seeds_b))
    if np.array_equal(seeds_a[:smaller], seeds_b[:smaller]):  # Seeds may repeat, where they name scenarios.
        return np.arange(smaller), np.arange(smaller)
    _, in_a, in_b = np.intersect1d(seeds_a, seeds_b, return_indices=True)
    return (in_a, in_b) if 2 * len(in_a) >= smaller else None


def paired_difference(a: Floats, b: Floats, *, alpha: float) -> Difference:
    """Compare [unit] values that share their luck, place by place.

    Where pairs differ by only one amount, as a rate's do, the sample's spread says too little, and
    the interval is that of Bonett and Price (2012): one made-up pair is added in each direction.
    """
    gaps, count = b - a, len(a)
    ups, downs = int((gaps > 0).sum()), int((gaps < 0).sum())
    sizes = np.abs(gaps[gaps != 0])
    variance = float(gaps.var(ddof=1)) if count > 1 else 0.0
    if count < 2:
        interval = None
    elif step := _only(sizes) if len(sizes) else float(np.isin(a, (0, 1)).all()):
        up, down = (ups + 1) / (count + 2), (downs + 1) / (count + 2)
        interval = _of_shares(up - down, (up + down - (up - down) ** 2) / (count + 2), step, alpha)
    else:
        interval = mean_interval(gaps, alpha) if len(sizes) else (0.0, 0.0)
    improvement = 0.5 + (ups - downs) / (2 * count)
    return Difference(float(a.mean()), float(b.mean()), (count, count), interval, improvement, variance, paired=True)


def independent_difference(a: Floats, b: Floats, *, alpha: float, like_units: bool = True) -> Difference:
    """Compare two independent samples of [unit] values.

    The interval is the wider of Welch's and Student's. Welch's alone misleads when a small sample of
    skewed returns happens to lack its tail. Values of only two kinds get Agresti and Caffo's (2000).

    Args:
        like_units: False if one side's units are episodes and the other's are runs. Their spreads
            then have nothing in common, and only Welch's interval applies.
    """
    sizes, both = np.array([len(a), len(b)]), np.concatenate([a, b])
    low, high = float(both.min()), float(both.max())
    if low == high and low in (0, 1):
        low, high = 0.0, 1.0
    variance = np.array([side.var(ddof=1) if len(side) > 1 else 0.0 for side in (a, b)])
    if sizes.min() < 2:
        interval = None
    elif like_units and low < high and np.isin(both, (low, high)).all():
        share = (np.array([(a == high).sum(), (b == high).sum()]) + 1) / (sizes + 2)
        interval = _of_shares(share[1] - share[0], (share * (1 - share) / (sizes + 2)).sum(), high - low, alpha)
    else:
        half_width = welch_half_width(variance / sizes, sizes - 1, alpha)
        if like_units:
            pooled = np.average(variance, weights=sizes - 1) * (1 / sizes).sum()
            half_width = max(half_width, critical(alpha, sizes.sum() - 2) * math.sqrt(pooled))
        interval = _leaning(b.mean() - a.mean(), half_width, a, b, alpha)
    # Unlike units grow in proportion, since a few more runs say nothing of how many episodes.
    spread = float(variance.sum() if like_units else (variance / sizes).sum() * sizes.min())
    return Difference(float(a.mean()), float(b.mean()), (len(a), len(b)), interval, chance_above(a, b), spread)


def _leaning(middle: float, half_width: float, a: Floats, b: Floats, alpha: float) -> tuple[float, float]:
    """An interval for the mean of `b` less that of `a`, with the end toward the difference's long tail moved out."""
    (squares_a, cubes_a), (squares_b, cubes_b) = Moments.of(a).influence_sums(), Moments.of(b).influence_sums()
    below, above = skewed_reach(squares_a + squares_b, cubes_b - cubes_a, math.inf, alpha)
    lean = float(above - below)
    return float(middle - half_width + min(lean, 0)), float(middle + half_width + max(lean, 0))


def difference_by_unit(a: Replicates, b: Replicates, values: tuple[Floats, Floats], *, alpha: float) -> Difference:
    """Compare two means whose episodes share units or have sizes. A unit that is in both pairs them."""
    gap, counts = b.minus(a), (len(values[0]), len(values[1]))
    variance = gap.stderr**2 * min(counts)
    return Difference(a.value, b.value, counts, gap.interval(alpha), chance_above(*values), variance)


def welch_half_width(variances: Floats, freedom: Array, alpha: float) -> float:
    """For a sum or difference of independent estimates with these variances and degrees of freedom."""
    if not (total := float(variances.sum())):
        return 0.0
    return critical(alpha, 1 / float(((variances / total) ** 2 / freedom).sum())) * math.sqrt(total)


def chance_above(a: Floats, b: Floats) -> float:
    """P(B > A) + P(B = A) / 2 over all pairs, which is Mann and Whitney's U as a share."""
    a, b = np.sort(a), np.sort(b)
    return float((np.searchsorted(a, b, "left").mean() + np.searchsorted(a, b, "right").mean()) / (2 * len(a)))


def _only(sizes: Floats) -> float:
    """The one value that all have, or 0."""
    return float(sizes.max()) if np.isclose(sizes.min(), sizes.max(), rtol=1e-9, atol=0) else 0.0


def _of_shares(gap: float, variance: float, step: float, alpha: float) -> tuple[float, float]:
    low, high = around(gap, critical(alpha) * math.sqrt(variance))
    return step * max(low, -1.0), step * min(high, 1.0)
