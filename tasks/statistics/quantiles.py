"""Quantiles, and means between them, of [episode, ...] values.

With [episode] weights, each is what it would be if every episode stood there in proportion to its weight, and the
lightest stood there once. So equal weights change nothing.
"""

import math

import numpy as np

from ...storage.batch import Array, Floats


def quantile(values: Floats, weights: Floats | None, *, share: float) -> Array:
    """As `numpy.quantile`: linear between neighbors."""
    if weights is None:
        return np.asarray(np.quantile(values, share, axis=0))
    rank = share * (_count(values, weights) - 1)
    return _mean_between(values, weights, rank, rank + 1)


def interquartile_mean(values: Floats, weights: Floats | None) -> Array:
    """Without a quarter at each end, rounded down to whole episodes. This is the trimmed mean that rliable uses."""
    count = _count(values, weights)
    return _mean_between(values, weights, count // 4, count - count // 4)


def lower_tail_mean(values: Floats, weights: Floats | None, *, share: float) -> Array:
    """The mean of the lowest `share` of episodes, rounded up to a whole number of them."""
    count = _count(values, weights)
    return _mean_between(values, weights, 0, min(max(math.ceil(round(share * count, 9)), 1), count))


def upper_tail_mean(values: Floats, weights: Floats | None, *, share: float) -> Array:
    return -lower_tail_mean(-values, weights, share=share)


def _count(values: Floats, weights: Floats | None) -> float:
    return len(values) if weights is None else round(float(_copies(weights).sum()), 9)


def _copies(weights: Floats) -> Floats:
    """A search's lightest episodes weigh next to nothing, and ranks among so many copies would be lost to rounding."""
    return np.asarray(weights / max(weights[weights > 0].min(), 1e-12 * weights.sum()))


def _mean_between(values: Floats, weights: Floats | None, start: float, stop: float) -> Array:
    """Of the values from one rank to another, in ascending order."""
    if weights is None:
        return np.asarray(np.sort(values, axis=0)[int(start) : int(stop)].mean(axis=0))
    order = np.argsort(values, axis=0)
    within = np.diff(np.clip(np.cumsum(_copies(weights)[order], axis=0), start, stop), axis=0, prepend=start)
    ordered = np.where(within > 0, np.take_along_axis(values, order, axis=0), 0)
    return np.asarray((ordered * within).sum(axis=0) / within.sum(axis=0))
