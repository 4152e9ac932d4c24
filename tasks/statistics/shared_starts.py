"""The luck that a sweep's members have in common, since the episodes of each begin from the same seeds.

A seed that is kind on one task, or to one training run, may be kind to all. Then their spread shows none of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Array, Floats
from .intervals import critical
from .scale import Interval

_BEYOND_CHANCE = 2.5  # Standard errors.


@dataclass(frozen=True)
class Term:
    """One dataset's part in a sum of means.

    Attributes:
        starts: [episode] their seeds.
        influences: [episode] their squares add up to the variance of this part.
        group: Shared by the terms whose joint luck an interval holds already.
    """

    starts: Array
    influences: Floats
    group: int


def allowing_for_starts(found: Interval, terms: Sequence[Term], alpha: float) -> Interval:
    """The interval of the terms' sum, widened if seeds move several groups alike, and by more than chance."""
    if found.ends is None or len({term.group for term in terms}) < 2:
        return found
    seeds, influences = [term.starts for term in terms], [term.influences for term in terms]
    groups = [np.full(len(term.starts), term.group) for term in terms]
    distinct, seed = np.unique(np.concatenate(seeds), return_inverse=True)
    cells, cell = np.unique(np.concatenate(groups) * len(distinct) + seed, return_inverse=True)
    own, seed = np.bincount(cell, np.concatenate(influences)), cells % len(distinct)
    squares = np.bincount(seed, own**2)
    variance = float((np.bincount(seed, own) ** 2 - squares).sum())
    by_chance = math.sqrt(2 * max(float(squares @ squares - (own**4).sum()), 0.0))
    if len(distinct) < 2 or by_chance == 0 or variance <= _BEYOND_CHANCE * by_chance:
        return found
    value, (low, high), more = found.value, found.ends, critical(alpha, len(distinct) - 1) * math.sqrt(variance)
    ends = value - math.hypot(value - low, more), value + math.hypot(high - value, more)
    return Interval(value, ends, math.sqrt(found.stderr**2 + variance))
