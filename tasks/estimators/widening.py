"""Widens intervals for flaws whose size is known: rounded probabilities and, given a range, what the data lacks."""

from ..statistics.jackknife import Replicates
from .checks import is_bounded
from .estimator import Estimator, Facts
from .methods.direct_method import is_table, stands_alone
from .methods.kernel import heaviest_kernel_share


def allow_for_bias(estimate: Replicates, estimator: Estimator, facts: Facts) -> Replicates:
    return estimate.loosened(_rounding_bias(estimator, facts) + _gap_bias(estimator, facts))


def _rounding_bias(estimator: Estimator, facts: Facts) -> float:
    rounding = facts.weights.rounding if facts.weights else None
    if rounding is None or "weights" not in estimator.needs:
        return 0.0
    if "q" in estimator.needs:
        return rounding.corrected
    return rounding.normalized if estimator.normalized else rounding.plain


def _gap_bias(estimator: Estimator, facts: Facts) -> float:
    """Episodes that the data says nothing of may have any return within the range."""
    if facts.spec.range is None:
        return 0.0
    low, high = facts.spec.range
    shares = [facts.missing_share]
    if facts.weights and "weights" in estimator.needs:
        shares.append(facts.weights.gap)
    elif is_table(facts) and "q" in estimator.needs:
        shares.append(facts.model["visits_without_data"])
    # An estimator with neither a model nor a normalizer counts such episodes as 0, which may lie outside the range.
    counts_zero = not (estimator.normalized or "q" in estimator.needs)
    span = max(high, 0) - min(low, 0) if counts_zero else high - low
    return span * sum(share for share in shares if is_bounded(share, facts))


def allow_for_unseen_tail(estimate: Replicates, estimator: Estimator | None, facts: Facts) -> Replicates:
    """Given a range, allow for one more episode at either end of it, as heavy as the heaviest that was seen.

    An `estimator` of None is the mean of the logged returns.
    """
    if facts.spec.range is None:
        return estimate
    if estimator is None:
        share = 1 / facts.episodes
    elif "kernel" in facts.sums:
        share = heaviest_kernel_share(facts)
    elif is_table(facts) and (facts.weights is None or (estimator.name == "dm" and stands_alone(facts))):
        share = facts.model["heaviest_step"]
    else:
        share = facts.weights.heaviest if facts.weights else 1 / facts.episodes
    return estimate.within(facts.spec.range, share)
