"""The mean of episodes that are not a plain sample: ones that share a unit, or that stand for several."""

import numpy as np

from ...storage.batch import Floats, Ints
from .groups import Grouping, GroupSums
from .jackknife import Pair, Replicates


def unit_sums(values: Floats, units: Ints, sizes: Floats | None = None) -> GroupSums:
    """[group, 3] the episodes, how many they stand for, and the total of their [episode] values."""
    ones = np.ones(len(values))
    sizes = ones if sizes is None else sizes
    return Grouping(units).sums(ones, sizes, sizes * values)


@np.errstate(invalid="ignore", divide="ignore")  # One unit alone has no interval.
def mean_by_unit(values: Floats, units: Ints, sizes: Floats | None, limits: Pair | None) -> Replicates:
    """Values that are all 0 or 1 are a rate, whose `limits` are known."""
    groups = unit_sums(values, units, sizes)
    mean = Replicates.ratio(groups)
    if limits is None and np.isin(values, (0, 1)).all():
        limits = 0.0, 1.0
    if limits is None:
        return mean
    largest = 1.0 if sizes is None else float(sizes.max())
    return mean.within(limits, largest / (groups["sums"][:, 1].sum() + largest))
