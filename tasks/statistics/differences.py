"""Intervals for the mean of `b` less that of `a`, which hold for rates and small samples too. `Sample` chooses one."""

import math

import numpy as np

from ...storage.batch import Array, Floats
from .intervals import ROUNDING, bounded_reach, critical, skew_share, skewed_reach
from .moments import Moments
from .scale import Interval, Pair, magnitude

_SAME_GAP = 1e-6  # As a share of the values' size. Rewards are often rounded to float32.


def paired_difference(a: Floats, b: Floats, alpha: float, declared: Pair | None) -> Interval:
    """Of [unit] values that share their luck, place by place.

    Each mean is of all the values that its side has, so a NaN on one side changes nothing of the other.
    """
    has_a, has_b = ~np.isnan(a), ~np.isnan(b)
    count, gap = int(min(has_a.sum(), has_b.sum())), _gap(a[has_a].mean(), b[has_b].mean())
    if count < 2:
        return Interval(gap)
    influences = _influences(b, has_b) - _influences(a, has_a)
    squares, cubes = influences @ influences, (influences * influences) @ influences
    unbiased = count / (count - 1)
    noise = squares * unbiased, cubes * unbiased**1.5, count - 1, alpha
    step, span = _only_step(a, b), None if declared is None else declared[1] - declared[0]
    if step and (span is None or math.isclose(step, span)):
        # The spread says too little, so one made-up pair is added in each direction (Bonett and Price, 2012).
        middle = gap * count / (count + 2)
        mean_square = (squares * count**2 + gap**2 * count + 2 * step**2) / (count + 2)
        ends = around(middle, critical(alpha) * math.sqrt((mean_square - middle**2) / (count + 2)))
        return Interval(gap, (max(ends[0], min(-step, gap)), min(ends[1], max(step, gap))), math.sqrt(noise[0]))
    if span is None:
        below, above = skewed_reach(*noise)
    else:
        below, above = bounded_reach(*noise, ((span + gap) / (count + 1), (span - gap) / (count + 1)))
    return Interval(gap, (float(gap - below), float(gap + above)), math.sqrt(noise[0]))


def _gap(mean_a: float, mean_b: float) -> float:
    return 0.0 if math.isclose(mean_a, mean_b, rel_tol=ROUNDING) else float(mean_b - mean_a)


def _influences(values: Floats, present: Array) -> Floats:
    return np.asarray(np.where(present, values - values[present].mean(), 0) / present.sum())


def _only_step(a: Floats, b: Floats) -> float:
    """The one amount by which some pairs differ, as a rate's do, or 0 if there are several.

    If every pair has the same gap, it is the size of the values themselves.
    """
    gaps, size = (b - a)[~np.isnan(b - a)], size_of(a, b)
    if not len(gaps):
        return 0.0
    if np.ptp(gaps) <= _SAME_GAP * size:
        return size
    sizes = np.abs(gaps[gaps != 0])
    return float(sizes.max()) if math.isclose(sizes.min(), sizes.max(), rel_tol=1e-9) else 0.0


def size_of(*samples: Floats) -> float:
    """See `magnitude`."""
    return float(magnitude(min(map(np.nanmin, samples)), max(map(np.nanmax, samples))))


def independent_difference(a: Floats, b: Floats, alpha: float, *, like_units: bool = True) -> Interval:
    """Of two independent samples of [unit] values.

    The interval is the wider of Welch's and Student's. Welch's alone misleads when a small sample of
    skewed returns happens to lack its tail. Values of only two kinds get Agresti and Caffo's (2000).

    Args:
        like_units: False if one side's units are episodes and the other's are runs. Their spreads
            then have nothing in common, and only Welch's interval applies.
    """
    counts, gap, size = np.array([len(a), len(b)]), _gap(a.mean(), b.mean()), size_of(a, b)
    if counts.min() < 2:
        return Interval(gap)
    variances = np.array([a.var(ddof=1), b.var(ddof=1)])
    stderr = math.sqrt((variances / counts).sum())
    kinds = np.unique(np.concatenate([a, b]))
    kinds = np.array([0.0, 1.0]) if np.isin(kinds, (0, 1)).all() else kinds
    has_spread = max(np.ptp(a), np.ptp(b)) > ROUNDING * size
    if like_units and len(kinds) == 2 and (has_spread or np.ptp(kinds) == size):
        shares = (np.array([(a == kinds[1]).sum(), (b == kinds[1]).sum()]) + 1) / (counts + 2)
        low, high = around(shares[1] - shares[0], _reach_of_shares(shares, counts, alpha))
        step = float(np.ptp(kinds))
        return Interval(gap, (step * max(low, -1.0), step * min(high, 1.0)), stderr)
    if not has_spread:
        return Interval(gap, around(gap, reach_without_spreads(size, counts, alpha)), stderr)
    half_width = welch_half_width(variances / counts, counts - 1, alpha)
    if like_units:
        pooled = np.average(variances, weights=counts - 1) * (1 / counts).sum()
        half_width = max(half_width, critical(alpha, counts.sum() - 2) * math.sqrt(pooled))
    return Interval(gap, _leaning(gap, half_width, a, b, alpha), stderr)


def _reach_of_shares(shares: Floats, counts: Array, alpha: float) -> float:
    return critical(alpha) * math.sqrt((shares * (1 - shares) / (counts + 2)).sum())


def reach_without_spreads(size: float, counts: Array, alpha: float) -> float:
    """For a difference whose sides show no spread. Each gets a made-up unit that is off by `size`."""
    return size * _reach_of_shares(1 / (counts + 2), counts, alpha)


def _leaning(middle: float, half_width: float, a: Floats, b: Floats, alpha: float) -> Pair:
    """With the end toward the difference's long tail moved out."""
    (squares_a, cubes_a), (squares_b, cubes_b) = Moments.of(a).influence_sums(), Moments.of(b).influence_sums()
    share = skew_share((len(a), len(b)), (squares_a, squares_b))
    below, above = skewed_reach(squares_a + squares_b, share * (cubes_b - cubes_a), math.inf, alpha)
    lean = float(above - below)
    return float(middle - half_width + min(lean, 0)), float(middle + half_width + max(lean, 0))


def around(middle: float, half_width: float) -> Pair:
    return float(middle - half_width), float(middle + half_width)


def welch_half_width(variances: Floats, freedom: Array, alpha: float) -> float:
    """For a sum or difference of independent estimates with these variances and degrees of freedom."""
    total = float(variances.sum())
    return critical(alpha, 1 / float(((variances / total) ** 2 / freedom).sum())) * math.sqrt(total)


def chance_above(a: Floats, b: Floats, weights_a: Floats | None = None, weights_b: Floats | None = None) -> float:
    """P(B > A) + P(B = A) / 2 over all pairs, which is Mann and Whitney's U as a share."""
    order = np.argsort(a)
    below = np.append(0, np.cumsum(np.ones(len(a)) if weights_a is None else weights_a[order]))
    twice = sum(below[np.searchsorted(a[order], b, side)] for side in ("left", "right"))
    return float(np.average(twice, weights=weights_b) / (2 * below[-1]))
