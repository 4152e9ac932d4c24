"""Intervals for quantiles, and for means of part of a sample. They heed its units, weights, limits and looks."""

import math
from bisect import bisect_left
from dataclasses import replace

import numpy as np

from ...storage.batch import Floats
from . import quantiles
from .differences import size_of
from .intervals import critical
from .looks import FIRST_LOOK, allowing_for_looks
from .sample import Sample
from .scale import Interval, Pair, Scale, cut


def quantile(sample: Sample, alpha: float, *, share: float) -> Interval:
    """Between two order statistics, which holds for any distribution.

    Where the sample is too small to bound one side, that end is the least or greatest possible value.
    """
    from scipy.special import bdtr

    value, tail = _at(sample, share), allowing_for_looks(sample.stopped, alpha) / 2
    count = _effective_size(sample, value)

    def most_below(chance: float) -> int:
        """With this chance, no more episodes than that lie below the true quantile."""
        return bisect_left(range(count), chance, key=lambda episodes: bdtr(episodes, count, share))

    first, last = most_below(tail), most_below(1 - tail) + 1  # Ranks, from 1.
    low = _at_rank(sample, (first - 0.5) / count) if first >= 1 else sample.limits[0]
    high = _at_rank(sample, (last - 0.5) / count) if last <= count else sample.limits[1]
    return Interval(value, (min(low, value), max(high, value)))


def tail_mean(sample: Sample, alpha: float, *, share: float, highest: bool = False) -> Interval:
    """The mean of the lowest or the `highest` share of episodes.

    For the lowest, it is the greatest of t - E[max(t - X, 0)] / share over all t (Rockafellar and Uryasev, 2000).
    So any t gives a lower bound. One above the quantile lets more episodes tell how long the tail is.
    """
    if highest:
        mirrored = tail_mean(_negated(sample), alpha, share=share)
        return Interval(-mirrored.value, mirrored.ends and (-mirrored.ends[1], -mirrored.ends[0]))
    value = float(quantiles.lower_tail_mean(sample.present, sample.present_weights, share=share))
    edge = quantile(sample, alpha, share=share)
    assert edge.ends is not None

    def ends_given(threshold: float) -> Pair | None:
        ends = replace(sample, values=np.minimum(sample.values, threshold)).mean(alpha).ends
        return ends and (threshold + (ends[0] - threshold) / share, threshold + (ends[1] - threshold) / share)

    at_edge, above_edge = ends_given(edge.value), ends_given(min(edge.ends[1], sample.present.max()))
    if at_edge is None or above_edge is None:
        return Interval(value)
    low = above_edge[0] if math.isfinite(edge.ends[0]) else -math.inf
    high = min(at_edge[1], edge.ends[1])
    return Interval(value, cut(value, min(low, value), max(high, value), sample.limits))


def interquartile_mean(sample: Sample, alpha: float) -> Interval:
    """Its error is that of the winsorized mean, over the share that is kept (Tukey and McLaughlin, 1963).

    The values are winsorized a standard error beyond each quartile, since a gap in them may lie just there.
    """
    count = len(sample.present)
    value = float(quantiles.interquartile_mean(sample.present, sample.present_weights))
    kept = count - 2 * (count // 4)
    edge = max(0.25 - math.sqrt(0.25 * 0.75 / _effective_size(sample, value)), 0)
    ends = _at_rank(sample, edge), _at_rank(sample, 1 - edge)
    winsorized = replace(sample, values=np.clip(sample.values, *ends)).mean(alpha)
    if winsorized.ends is None or kept < 2:
        return Interval(value)
    stretch = count / kept * critical(alpha, kept - 1) / critical(alpha, count - 1)
    low, high = (value + (end - winsorized.value) * stretch for end in winsorized.ends)
    return Interval(value, cut(value, low, high, sample.limits))


def spread(sample: Sample, alpha: float) -> Interval:
    """The standard deviation, from the mean of the squared deviations. Its upper end is on a log scale."""
    squares = replace(sample, values=(sample.values - sample.value) ** 2, scale=Scale(None, (0, math.inf), False))
    variance = squares.mean(alpha)
    value = math.sqrt(variance.value)
    if variance.ends is None or len(sample.present) < FIRST_LOOK:
        return Interval(value)
    low, high = variance.ends
    if sample.present.min() == sample.present.max():  # The share that may differ is as for a rate.
        high *= size_of(sample.present) ** 2
        return Interval(0.0, (0.0, math.sqrt(high)))
    return Interval(value, (math.sqrt(low), value * math.exp((high / variance.value - 1) / 2)))


def _at(sample: Sample, share: float) -> float:
    return float(quantiles.quantile(sample.present, sample.present_weights, share=share))


def _at_rank(sample: Sample, share: float) -> float:
    """The least value that this share of the episodes do not exceed."""
    return float(np.quantile(sample.present, share, weights=sample.present_weights, method="inverted_cdf"))


def _effective_size(sample: Sample, threshold: float) -> int:
    """How many independent episodes would say as much of the share below `threshold`, or of that below the median."""
    count = len(sample.present)
    if sample.is_plain:
        return count
    sizes = []
    for edge in (threshold, _at(sample, 0.5)):
        below: Floats = np.where(np.isnan(sample.values), np.nan, sample.values <= edge)
        share = replace(sample, values=below, scale=Scale()).mean()
        if share.stderr and 0 < share.value < 1:
            sizes.append(share.value * (1 - share.value) / share.stderr**2)
    units = count if sample.units is None else len(np.unique(sample.units[~np.isnan(sample.values)]))
    return max(int(min(count, *sizes) if sizes else units), 1)


def _negated(sample: Sample) -> Sample:
    """A rate's limits become a declared range, since -1 and 0 make no rate."""
    low, high = sample.limits
    is_bounded = sample.scale.declared or sample.is_rate
    return replace(
        sample, values=-sample.values, scale=Scale((-high, -low) if is_bounded else None, (-high, -low), False)
    )
