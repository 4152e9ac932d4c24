"""Tells whether the episodes of one user, or the like, are too alike to count as independent."""

import math

import numpy as np

from ...storage.batch import Floats

_FEWEST_UNITS = 20  # A column with fewer values is a category, and no id.
_NOTABLE_RATIO = 1.15  # An interval this much too narrow holds 91% of the time.


def clustering_warning(ratio: float, counts: Floats, unit: str) -> str | None:
    """A warning if `ratio`, the standard error by unit over that by episode, is too great for chance.

    Args:
        counts: [group] episodes, with the episodes of each unit in one group.
        unit: The column's name.
    """
    if np.count_nonzero(counts) < _FEWEST_UNITS:
        return None
    effective_units = counts.sum() ** 2 / np.square(counts).sum()
    if not ratio > max(_NOTABLE_RATIO, 1 + 3 / math.sqrt(2 * effective_units)):
        return None
    return (
        f"Episodes with the same {unit} are alike, so they are not independent, and the intervals are about "
        f"{ratio:.2g} times too narrow. Set `unit: {unit}`."
    )
