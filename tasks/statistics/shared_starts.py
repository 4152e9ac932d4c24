"""The luck that a sweep's members have in common, since the episodes of each begin from the same seeds.

A seed that is kind on one task may be kind on all. Then the tasks' spread, and that of the runs, show none of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .intervals import critical
from .sample import Sample
from .scale import Interval

_BEYOND_CHANCE = 2.5  # Standard errors.


@dataclass(frozen=True)
class Term:
    """`factor` times a run's mean. The terms of one `group` are those whose joint luck an interval holds already."""

    run: Sample
    factor: float
    group: int


def allowing_for_starts(found: Interval, terms: Sequence[Term], alpha: float) -> Interval:
    """The interval of the terms' sum, widened if seeds move several groups alike, and by more than chance."""
    terms = [term for term in terms if term.run.starts is not None and len(term.run.present) > 1]
    if found.ends is None or len({term.group for term in terms}) < 2:
        return found
    seeds, shares, groups = [], [], []
    for term in terms:
        assert term.run.starts is not None
        values = term.run.present
        seeds.append(term.run.starts[~np.isnan(term.run.values)])
        shares.append(term.factor * (values - values.mean()) / math.sqrt(len(values) * (len(values) - 1)))
        groups.append(np.full(len(values), term.group))
    distinct, seed = np.unique(np.concatenate(seeds), return_inverse=True)
    cells, cell = np.unique(np.concatenate(groups) * len(distinct) + seed, return_inverse=True)
    own, seed = np.bincount(cell, np.concatenate(shares)), cells % len(distinct)
    squares = np.bincount(seed, own**2)
    variance = float((np.bincount(seed, own) ** 2 - squares).sum())
    by_chance = math.sqrt(2 * max(float(squares @ squares - (own**4).sum()), 0.0))
    if len(distinct) < 2 or by_chance == 0 or variance <= _BEYOND_CHANCE * by_chance:
        return found
    value, (low, high), more = found.value, found.ends, critical(alpha, len(distinct) - 1) * math.sqrt(variance)
    ends = value - math.hypot(value - low, more), value + math.hypot(high - value, more)
    return Interval(value, ends, math.sqrt(found.stderr**2 + variance))
