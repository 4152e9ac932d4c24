"""Importance weights, and their sums for each time step. Weights stay logarithms until they are compared."""

import math
from typing import TypedDict

import numpy as np

from ...storage.batch import Batch, Floats, Ints
from ..statistics.groups import MOST_GROUPS, Grouping, GroupSums, add_groups, fold, leave_outs
from ..statistics.jackknife import Replicates

# Sums for each group and time step are held to `_CELLS` numbers by keeping fewer groups, down to `_FEW_GROUPS`.
# Only past `_MOST_CELLS` are there fewer still.
_CELLS, _FEW_GROUPS, _MOST_CELLS = 1 << 17, 32, 2_000_000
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
    """Σ w, then Σ w x for each of some series x: exp(shift[t]) * groups["sums"][group, series, t]."""

    shift: Floats
    groups: GroupSums


def groups_for(width: int) -> int:
    """The most groups to keep sums over `width` time steps for."""
    room = max(_CELLS // width, min(_FEW_GROUPS, _MOST_CELLS // width), 2)
    return min(1 << room.bit_length() - 1, MOST_GROUPS)


class TimeWeights:
    """Weighted rows, ready to be added up by group and time. Rows at `width` or later are left out."""

    def __init__(self, log_weight: Floats, grouping: Grouping, place: Ints, time: Ints, width: int) -> None:
        """`place` is [row] the place of its group in `grouping`."""
        self._kept = slice(None) if time.max(initial=0) < width else time < width
        log_weight, place, time = log_weight[self._kept], place[self._kept], time[self._kept]
        self._grouping, self._shape = grouping, (len(grouping.keys), width)
        self._shift = np.full(width, 10 * _FLOOR * width)
        np.maximum.at(self._shift, time, log_weight)
        self._weight = np.exp(log_weight - self._shift.take(time))
        self._cell = place * width + time
        self._totals = self._add_up(self._weight)

    def _add_up(self, terms: Floats) -> Floats:
        return np.asarray(np.bincount(self._cell, terms, math.prod(self._shape)), np.float64).reshape(self._shape)

    def sums(self, *series: Floats) -> TimeSums:
        """Of the weights, and of the weights times each [row] series."""
        weighted = (self._add_up(self._weight * x[self._kept]) for x in series)
        return TimeSums(shift=self._shift, groups=self._grouping.holding(np.stack([self._totals, *weighted], axis=1)))


def merge_time_sums(a: TimeSums, b: TimeSums, limit: int = MOST_GROUPS) -> TimeSums:
    width = max(len(a["shift"]), len(b["shift"]))
    shift = np.full(width, -np.inf)
    for own in (a["shift"], b["shift"]):
        shift[: len(own)] = np.maximum(shift[: len(own)], own)
    limit = min(limit, groups_for(width))

    def rescaled(part: TimeSums) -> GroupSums:
        groups, own = part["groups"], len(part["shift"])
        groups = fold(groups, limit) if len(groups["keys"]) > limit else groups
        sums = np.zeros((*groups["sums"].shape[:2], width))
        np.multiply(groups["sums"], np.exp(part["shift"] - shift[:own]), out=sums[..., :own])
        return GroupSums(keys=groups["keys"], folded=groups["folded"], sums=sums)

    return TimeSums(shift=shift, groups=add_groups(rescaled(a), rescaled(b), limit))


def self_normalized(live: TimeSums, ended: TimeSums, gamma: float) -> Replicates:
    """Σₜ γᵗ (Σ wₜ xₜ / Σ wₜ) for the one series x.

    An episode that has ended keeps its last weight in Σ wₜ and adds nothing to Σ wₜ xₜ, as if it
    went on with reward 0 (Thomas and Brunskill, 2016). A step at which every weight is 0 adds 0.

    Args:
        live: Sums over the steps.
        ended: Sums of each episode's last weight, at the time of its last step.
    """
    with np.errstate(divide="ignore"):
        carried = np.logaddexp.accumulate(np.log(ended["groups"]["sums"][:, 0]) + ended["shift"], axis=1)
    carried = np.hstack([np.full((len(carried), 1), -np.inf), carried[:, :-1]])
    shift = np.maximum(live["shift"], carried.max(axis=0))
    weights, weighted = np.moveaxis(live["groups"]["sums"] * np.exp(live["shift"] - shift), 1, 0)
    total = leave_outs(weights + np.exp(carried - shift))
    total[total == 0] = 1.0
    estimates = (leave_outs(weighted) / total) @ gamma ** np.arange(len(shift))
    return Replicates.of(estimates, np.ones(len(weights)), live["groups"])
