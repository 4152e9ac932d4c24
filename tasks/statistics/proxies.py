"""A mean that is adjusted by a proxy: a number that goes with each episode's value, and whose own mean is known.

The estimate is where the line through the pairs meets the proxy's mean. So a biased proxy biases nothing.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...storage.batch import Floats, Ints
from .groups import Grouping, leave_outs
from .intervals import ROUNDING, critical, skew_share, wilson
from .jackknife import Replicates
from .scale import Interval, Pair, cut

FEWEST_UNITS = 10
_LEAST_T = 2.0  # A slope that is less sure than this would add more noise than it takes away.
_UNSEEN = 2.0  # How many episodes are allowed for that the line would miss by a standard deviation.
_FALSE_ALARM = 0.01


@dataclass(frozen=True, eq=False)
class Proxy:
    """Of one sample.

    Attributes:
        values: [episode] NaN where it is not known.
        mean, stderr: Over all that the episodes were drawn from.
        is_pooled: Whether that mean is of all the samples being compared, whose gains its error then cancels from.
    """

    values: Floats
    mean: float
    stderr: float
    is_pooled: bool = False


@dataclass(frozen=True, eq=False)
class Adjusted:
    """A mean, and two errors that leaving out units cannot see.

    Attributes:
        carried: That of the proxy's own mean, with the slope's sign.
        unseen: For episodes far from the line, which the sample may lack.
    """

    mean: Replicates
    carried: float = 0.0
    unseen: float = 0.0

    def interval(self, limits: Pair, alpha: float, *, is_rate: bool, is_declared: bool) -> Interval:
        """A rate gets Wilson's, for as many trials as would give its error.

        A rate's proxy is often right in every trial by luck, so it allows for twice as many misses.
        """
        value, count = float(np.clip(self.mean.value, *limits)), self.mean.size
        mean = replace(self.mean, value=value).widened(math.hypot(self.carried, self.unseen * math.sqrt(1 + is_rate)))
        if is_rate and not is_declared:
            inside = np.clip(value, 0.5 / count, 1 - 0.5 / count)
            low, high = wilson(value, max(inside * (1 - inside) / mean.stderr**2, count), alpha)
            return Interval(value, (float(low), float(high)), mean.stderr)
        ends = (mean.within(limits, 1 / (count + 1)) if is_declared else mean).interval(alpha)
        return Interval(value, ends and cut(value, *ends, limits), mean.stderr)

    def minus(self, other: "Adjusted", *, is_pooled: bool, paired: bool) -> Replicates:
        carried = self.carried - other.carried if is_pooled else math.hypot(self.carried, other.carried)
        gap = self.mean.minus(other.mean).widened(math.hypot(carried, self.unseen, other.unseen))
        share = skew_share((self.mean.size, other.mean.size), (self.mean.stderr**2, other.mean.stderr**2))
        return replace(gap, unseen=None, skew_share=1.0 if paired else share)


def correlation(values: Floats, proxies: Floats) -> float:
    """0 where either has no spread."""
    x, y = proxies - proxies.mean(), values - values.mean()
    is_flat = any(np.ptp(each) <= ROUNDING * np.abs(each).max() for each in (values, proxies))
    return 0.0 if is_flat else float(x @ y / math.sqrt((x @ x) * (y @ y)))


def adjusted(values: Floats, proxy: Proxy, units: Ints) -> Adjusted | None:
    """None if the proxy would not help. All are of the episodes that have a value."""
    x, y = np.nan_to_num(proxy.values - proxy.mean), values - values.mean()
    groups = Grouping(units).sums(np.ones(len(x)), x, y, x * x, x * y)
    if (size := len(groups["keys"])) < FEWEST_UNITS:
        return None
    shared = correlation(values, x) ** 2
    count, sum_x, sum_y, squares, products = leave_outs(groups["sums"]).T
    scatter = squares - sum_x**2 / count
    if shared * (size - 2) < _LEAST_T**2 * (1 - shared) or scatter.min() < 0.01 * scatter[0]:  # Or one unit decides.
        return None
    slopes = (products - sum_x * sum_y / count) / scatter
    mean = Replicates.of((sum_y - slopes * sum_x) / count, groups["sums"][:, 0], groups)
    unseen = math.sqrt(_UNSEEN * y.var(ddof=1)) / size
    return Adjusted(replace(mean, value=mean.value + float(values.mean())), float(slopes[0]) * proxy.stderr, unseen)


def looks_picked(chosen: Floats, keys: Ints, population: Floats) -> bool:
    """Whether [episode] proxies are unlike a random draw from all of them. Those with one key were drawn once."""
    from scipy.stats import ks_2samp

    ordered = np.sort(population)

    def ranks(values: Floats) -> Floats:
        return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2 / len(ordered)

    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    stderr = ranks(ordered).std() * np.linalg.norm(counts) / len(chosen)
    is_shifted = abs(ranks(chosen).mean() - 0.5) > critical(_FALSE_ALARM / 2) * stderr + ROUNDING
    return bool(is_shifted or ks_2samp(chosen[firsts], ordered, method="asymp").pvalue < _FALSE_ALARM / 2)
