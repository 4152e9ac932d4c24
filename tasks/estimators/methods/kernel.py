"""A deterministic target on one continuous action, in one-step episodes (Kallus and Zhou, 2018).

Logged actions near the target's stand in for it, weighted by a kernel over the behavior's density. The kernel is of the
fourth order, so that the curvature of the reward adds no bias.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ....storage.batch import Floats
from ...statistics.jackknife import Replicates
from ..checks import FEWEST_EFFECTIVE, FEWEST_REWARDED
from ..estimator import Estimator, Facts, Sums
from ..inputs import Inputs

# The columns of the sums, after the two of `Inputs.group_sums`.
_WEIGHT, _REWARD, _NARROW_WEIGHT, _NARROW_REWARD, _OFFSET, _SQUARE, _PAID, _PAID_SQUARE = range(2, 10)
_BY_CHANCE = 0.001
_KERNEL_SQUARE = 27 / (32 * math.sqrt(math.pi))  # Its integral.


def bandwidth_of(log_densities: Iterable[Floats]) -> float:
    """Silverman's rule. The spread is that of a normal behavior with the same mean log-density.

    The spread of all logged actions would be too great where the behavior's mean depends on the observation.
    """
    count, total = 0, 0.0
    for logs in log_densities:
        count, total = count + len(logs), total + float(logs.sum())
    spread = math.exp(-total / max(count, 1)) / math.sqrt(2 * math.pi * math.e)
    return 1.06 * spread * float(max(count, 1) ** -0.2)


def _kernel(distance: Floats) -> Floats:
    return np.asarray((3 - distance**2) / 2 * np.exp(-(distance**2) / 2) / math.sqrt(2 * math.pi))


def kernel_sums(inputs: Inputs) -> Sums:
    assert inputs.distance is not None
    assert inputs.behavior_log_prob is not None
    distance, reward = inputs.distance, inputs.reward
    scale = np.exp(-inputs.behavior_log_prob) / inputs.bandwidth
    weight, narrow = scale * _kernel(distance), 2 * scale * _kernel(2 * distance)
    paid = weight * (reward != 0)
    terms = weight, weight * reward, narrow, narrow * reward, weight * distance
    return Sums(
        others={"kernel": inputs.group_sums(*terms, inputs.counted * weight**2, paid, inputs.counted * paid**2)}
    )


def smoothed_value(sums: Sums, facts: Facts) -> Replicates:
    """Half the bandwidth has a sixteenth of the bias, so a gap beyond the noise between the two shows that bias."""
    groups = sums["others"]["kernel"]
    estimate = Replicates.ratio(groups, _REWARD, _WEIGHT)
    gap = estimate.minus(Replicates.ratio(groups, _NARROW_REWARD, _NARROW_WEIGHT))
    return estimate.widened(math.sqrt(max(gap.value**2 - gap.stderr**2, 0.0)))


def heaviest_kernel_share(facts: Facts) -> float:
    """About the share of the estimate that an episode carries when its action is the target's own."""
    totals = facts.sums["kernel"]["others"]["kernel"]["sums"].sum(axis=0)
    return float(_kernel(np.zeros(1))[0] / _KERNEL_SQUARE * totals[_SQUARE] / totals[_WEIGHT] ** 2)


def check_kernel(facts: Facts) -> Iterator[str]:
    groups = facts.sums["kernel"]["others"]["kernel"]
    totals = groups["sums"].sum(axis=0)
    effective, rewarded = np.nan_to_num(totals[[_WEIGHT, _PAID]] ** 2 / totals[[_SQUARE, _PAID_SQUARE]])
    mean, offset = Replicates.ratio(groups, _WEIGHT), Replicates.ratio(groups, _OFFSET)
    shortfall = Replicates(mean.value - 1, mean.groups)
    if effective < FEWEST_EFFECTIVE:
        yield (
            f"Few logged actions lie near the target's: in effect {effective:.3g}, and {FEWEST_EFFECTIVE} are needed. "
            "Collect episodes that try such actions."
        )
    elif shortfall.excludes_zero(_BY_CHANCE, 0.01) or offset.excludes_zero(_BY_CHANCE, 0.01):
        yield (
            f"The logged actions do not surround the target's: the mean kernel weight is {mean.value:.3g}, where it "
            "should be 1, or they lie to one side. The target acts at or beyond the edge of what was tried, "
            "or the logged densities are wrong."
        )
    elif rewarded < FEWEST_REWARDED:
        yield f"Too few logged actions near the target's have a reward: in effect {rewarded:.3g}. Collect more."


KERNEL = Estimator("kernel", frozenset({"kernel"}), kernel_sums, smoothed_value, (check_kernel,), default=True)
