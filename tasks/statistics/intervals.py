"""How far an interval reaches on each side of an estimate, given what each unit contributes to that estimate.

A unit's *influence* is how much it moves the estimate: (x - mean) / n for a plain mean. These functions take the sums
of the influences' squares and cubes, as numbers or as arrays. `alpha` is the chance of a miss on both sides together.
"""

import math
from typing import Any, TypeAlias

import numpy as np

Reach: TypeAlias = tuple[Any, Any]  # Below the estimate, and above it.

# A sample understates its own skew, most of all when it lacks the tail. So the first Cornish-Fisher term is
# multiplied by this, which was chosen by simulation.
SKEW_FACTOR = 3.0
POWER = 0.8
ROUNDING = 1e-12  # Values that differ by less than this share of their size are equal.
TIGHTEST_AT = 800  # The number of episodes at which an anytime interval is least wider than a fixed one.


def critical(alpha: float, freedom: float = math.inf) -> float:
    """The half-width, in standard errors, of a two-sided t interval."""
    from scipy.special import ndtri, stdtrit

    return -float(ndtri(alpha / 2) if math.isinf(freedom) else stdtrit(freedom, alpha / 2))


def _ratio(top: Any, bottom: Any) -> Any:
    """0 where both are."""
    return top / np.where(bottom > 0, bottom, 1.0)


def skewed_reach(squares: Any, cubes: Any, freedom: float, alpha: float) -> Reach:
    """Student's interval, with the end on the side of the long tail moved outward."""
    half_width = critical(alpha, freedom) * np.sqrt(squares)
    lean = SKEW_FACTOR * _ratio(cubes, squares) * (2 * critical(alpha) ** 2 + 1) / 6
    return half_width + np.maximum(-lean, 0), half_width + np.maximum(lean, 0)


def skew_share(sizes: tuple[float, float], variances: tuple[float, float]) -> float:
    """How much of a gain's apparent skew to allow for, from 0 to 1, given its two sides' sizes and their variances.

    Sides of one size and shape have skews that cancel, and what their samples leave of them is noise. The limits
    were chosen by simulation.
    """
    unequal, unlike = (abs(_ratio(a - b, a + b)) for a, b in (sizes, variances))
    return float(np.clip(max(unequal / 0.5, (unlike - 0.4) / 0.3), 0, 1))


def bounded_reach(squares: Any, cubes: Any, freedom: float, alpha: float, unseen: Reach) -> Reach:
    """Gaffke's (2005) bounds, which allow for a tail that the sample lacks.

    Each is a quantile of the Bayesian bootstrap, with one more unit at that end of the declared range. The quantile
    comes from a gamma distribution with the bootstrap's first three moments, so no values need be kept.

    Args:
        unseen: The size of that unit's influence, for each end.
    """
    from scipy.special import ndtr

    tail = float(ndtr(-critical(alpha, freedom)))

    def beyond(phantom: Any, sample_cubes: Any) -> Any:
        variance = squares + phantom**2
        skewness = 2 * _ratio(sample_cubes + phantom**3, variance**1.5)
        return phantom + np.sqrt(variance) * _standard_quantile(tail, skewness)

    return beyond(unseen[0], -cubes), beyond(unseen[1], cubes)


def _standard_quantile(tail: float, skewness: Any) -> Any:
    """What a shifted gamma variable of mean 0, spread 1 and this skewness exceeds with chance `tail`."""
    from scipy.special import gammainccinv, gammaincinv

    shape = 4 / np.maximum(np.square(skewness), 1e-8)
    right, left = gammainccinv(shape, tail) - shape, shape - gammaincinv(shape, tail)
    return np.where(skewness >= 0, right, left) / np.sqrt(shape)


def wilson(rate: Any, count: float, alpha: float) -> tuple[Any, Any]:
    """The ends of Wilson's (1927) interval for a rate."""
    pull = critical(alpha) ** 2 / count
    middle = (rate + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    # At the ends the bounds are exactly 0 and 1, which rounding would miss.
    return np.where(rate == 0, 0, middle - reach), np.where(rate == 1, 1, middle + reach)


def reach_without_spread(size: Any, count: float, alpha: float) -> Any:
    """No spread so far proves little. It counts as a rate with no failure yet, where a failure is off by `size`."""
    return size * wilson(0.0, count, alpha)[1]


def anytime_alpha(alpha: float, episodes: int) -> float:
    """The `alpha` for each look, such that intervals at every size of a growing sample all hold together.

    It is Robbins' (1970) normal-mixture boundary. The mixture must not depend on the data, or on the look.
    """
    from scipy.special import ndtr

    time = 8 * max(episodes, 1) / TIGHTEST_AT
    boundary = math.sqrt((1 + 1 / time) * math.log((1 + time) / alpha**2))
    return max(2 * float(ndtr(-boundary)), 1e-300)


def units_needed(unit_variance: float, difference: float, alpha: float) -> int:
    """How many units would show a difference of this size, with chance `POWER`."""
    z = critical(alpha)
    count = unit_variance * ((z + critical(2 * (1 - POWER))) / difference) ** 2
    return math.ceil(count + z**2 / 2)  # The last term allows for t being wider than z.
