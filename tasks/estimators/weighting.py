"""Importance weights, and their sums for each time step. Weights stay logarithms until they are compared."""

import math
from typing import TypedDict

import numpy as np

from ...storage.batch import Batch, Floats, Ints
from ..statistics.jackknife import fold_groups, leave_outs
from .folds import GROUPS

# Sums for each group and time step are held to this many numbers, by keeping fewer groups.
_MOST_CELLS = 2_000_000
# The weakest log-ratio that is told apart from a ratio of 0.
_FLOOR = -1e15


def running_sums(values: Floats, batch: Batch) -> Floats:
    """[step] Σ values up to and including each step of its episode. A sum that meets -inf stays there."""
    if len(batch) == batch.steps:
        return values
    first, impossible = batch.first_row, values < _FLOOR
    steps = np.where(impossible, 0.0, values)
    starts = steps[first]
    steps[first] = 0.0
    # Each episode first undoes the one before, so that rounding does not grow along the batch.
    steps[first[1:]] = -np.add.reduceat(steps, first)[:-1]
    sums = np.cumsum(steps)
    sums += np.repeat(starts - sums[first], batch.length)
    if impossible.any():
        seen = np.cumsum(impossible)
        sums[seen > np.repeat(seen[first] - impossible[first], batch.length)] = -np.inf
    return sums


def steps_that_matter(gamma: float, share: float) -> float:
    """The number of steps after which γᵗ is below `share`."""
    return math.inf if gamma == 1 else 1 if gamma == 0 else math.ceil(math.log(share) / math.log(gamma))


class TimeSums(TypedDict):
    """Σ w, then Σ w x for each of some series x: exp(shift[t]) * sums[series, group, t]."""

    shift: Floats
    sums: Floats


def _groups_for(width: int) -> int:
    return next((groups for groups in (GROUPS, 10) if groups * width <= _MOST_CELLS), 2)


class TimeWeights:
    """Weighted rows, ready to be added up by group and time. Rows at `width` or later are left out."""

    def __init__(self, log_weight: Floats, group: Ints, time: Ints, width: int) -> None:
        self._kept = slice(None) if time.max(initial=0) < width else time < width
        log_weight, group, time = log_weight[self._kept], group[self._kept], time[self._kept]
        groups = _groups_for(width)
        self._shape = groups, width
        self._shift = np.full(width, 10 * _FLOOR * width)
        np.maximum.at(self._shift, time, log_weight)
        self._weight = np.exp(log_weight - self._shift.take(time))
        self._cell = (group if groups == GROUPS else group % groups) * width + time
        self._totals = self._add_up(self._weight)

    def _add_up(self, terms: Floats) -> Floats:
        return np.asarray(np.bincount(self._cell, terms, math.prod(self._shape)), np.float64).reshape(self._shape)

    def sums(self, *series: Floats) -> TimeSums:
        """Of the weights, and of the weights times each [row] series."""
        weighted = (self._add_up(self._weight * x[self._kept]) for x in series)
        return TimeSums(shift=self._shift, sums=np.array([self._totals, *weighted], dtype=np.float64))


def merge_time_sums(a: TimeSums, b: TimeSums) -> TimeSums:
    if len(a["shift"]) < len(b["shift"]):
        a, b = b, a
    shared, (series, groups, width) = len(b["shift"]), a["sums"].shape
    shift, sums = a["shift"].copy(), np.zeros((series, groups, width))
    shift[:shared] = np.maximum(shift[:shared], b["shift"])
    sums += a["sums"] * np.exp(a["shift"] - shift)
    sums[..., :shared] += fold_groups(b["sums"], groups, axis=1) * np.exp(b["shift"] - shift[:shared])
    return TimeSums(shift=shift, sums=sums)


def self_normalized(live: TimeSums, ended: TimeSums, gamma: float) -> Floats:
    """Σₜ γᵗ (Σ wₜ xₜ / Σ wₜ) for each series x, on all groups and without each: [series, 1 + group].

    An episode that has ended keeps its last weight in Σ wₜ and adds nothing to Σ wₜ xₜ, as if it
    went on with reward 0 (Thomas and Brunskill, 2016). A step at which every weight is 0 adds 0.

    Args:
        live: Sums over the steps.
        ended: Sums of each episode's last weight, at the time of its last step.
    """
    with np.errstate(divide="ignore"):
        carried = np.logaddexp.accumulate(np.log(ended["sums"][0]) + ended["shift"], axis=1)
    carried = np.hstack([np.full((len(carried), 1), -np.inf), carried[:, :-1]])
    shift = np.maximum(live["shift"], carried.max(axis=0))
    weights, *series = live["sums"] * np.exp(live["shift"] - shift)
    total = leave_outs(weights + np.exp(carried - shift))
    total[total == 0] = 1.0
    return np.array([(leave_outs(sums) / total) @ gamma ** np.arange(len(shift)) for sums in series])
