"""Importance sampling (Precup, Sutton and Singh, 2000), and the checks on its weights.

In one episode, wₜ is the product of the ratios up to step t, W the last weight, and G the discounted return.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from ...statistics.groups import leave_outs
from ...statistics.jackknife import Replicates
from ..checks import (
    CLOSER,
    FEWEST_EFFECTIVE,
    FEWEST_REWARDED,
    MOST_WITHOUT_DATA,
    enough_weighted_units,
    is_bounded,
    or_range,
    too_few,
)
from ..diagnostics import WeightFacts
from ..estimator import Estimator, Facts, Sums, term_sums
from ..inputs import Inputs
from ..weighting import self_normalized

MOST_OUTSIDE = 1e-4

Summary = Mapping[str, Any]  # See `diagnostics.describe_weights`.


def trajectory_terms(inputs: Inputs) -> Sums:
    """W G"""
    return Sums(terms=term_sums(inputs.last_weight * inputs.returns, inputs))


def per_decision_terms(inputs: Inputs) -> Sums:
    """Σ γᵗ wₜ rₜ"""
    return Sums(terms=term_sums(inputs.episode_sums(inputs.discounted_weight * inputs.reward_with_tail), inputs))


def trajectory_sums(inputs: Inputs) -> Sums:
    return Sums(live=inputs.episode_weights.sums(inputs.returns))


def normalized_by_trajectory(sums: Sums, facts: Facts) -> Replicates:
    """Σ W G / Σ W"""
    groups = sums["live"]["groups"]
    weight, weighted_return = leave_outs(groups["sums"][..., 0]).T
    return Replicates.of(weighted_return / weight, np.ones(len(weight) - 1), groups)


def per_decision_sums(inputs: Inputs) -> Sums:
    return Sums(live=inputs.step_weights.sums(inputs.reward_with_tail), ended=inputs.ended_weights.sums())


def normalized_by_step(sums: Sums, facts: Facts) -> Replicates:
    return self_normalized(sums["live"], sums["ended"], facts.spec.gamma)


def check_last_weights(facts: Facts) -> Iterator[str]:
    assert facts.weights is not None
    return _check_weights(facts.weights.last, facts.weights, facts)


def check_faded_weights(facts: Facts) -> Iterator[str]:
    """A per-decision estimate hardly depends on the steps after γᵗ has faded."""
    assert facts.weights is not None
    return _check_weights(facts.weights.faded, facts.weights, facts)


def _check_weights(summary: Summary, weights: WeightFacts, facts: Facts) -> Iterator[str]:
    yield from _support(weights, facts)
    if not math.isfinite(summary["max_weight"]):
        yield "The importance weights overflow. Check the logged probabilities, or use a target closer to the behavior."
    elif summary["effective_sample_size"] == 0:
        yield f"Every importance weight is 0: the target would have acted otherwise in every episode. {CLOSER}"
    else:
        # Each of these makes the next one meaningless.
        doubts = chain(_spread(summary, facts), _mean_weight(summary, weights, facts), _outcomes(summary, facts))
        yield from islice(doubts, 1)
        yield from _clipping(summary)


def _support(weights: WeightFacts, facts: Facts) -> Iterator[str]:
    if is_bounded(weights.gap, facts):
        return
    if (weights.outside or 0) > MOST_OUTSIDE:
        where = " That is so wherever the logged probability is 1." if weights.certain else ""
        yield (
            f"The target takes actions that the behavior never does ({weights.outside:.2g} times an episode), "
            f"so the data says nothing of them.{where} Collect episodes that try them.{or_range(weights.gap)}"
        )
    elif (weights.thin or 0) > MOST_WITHOUT_DATA:
        yield (
            f"The target takes actions that the behavior almost never does ({weights.thin:.2g} times an episode), "
            f"and the data holds hardly any. Collect episodes that try them.{or_range(weights.gap)}"
        )


def _spread(summary: Summary, facts: Facts) -> Iterator[str]:
    effective = summary["effective_sample_size"]
    if round(effective, 1) < FEWEST_EFFECTIVE <= facts.episodes:
        yield (
            f"Too few episodes count once they are weighted: the effective sample size is {effective:.3g} of "
            f"{facts.episodes:,}, and {FEWEST_EFFECTIVE} is needed. {CLOSER}"
        )
    yield from enough_weighted_units(facts)


def _mean_weight(summary: Summary, weights: WeightFacts, facts: Facts) -> Iterator[str]:
    mean = summary["mean_weight"]
    tolerance = 0.01 + 4 * summary["mean_weight_stderr"]
    tolerance += weights.rounding.mean_weight if weights.rounding else 0.0
    bounded_gap = weights.gap if is_bounded(weights.gap, facts) else 0.0
    if mean > 1 + tolerance or mean < 1 - tolerance - bounded_gap:
        yield (
            f"The mean importance weight is {mean:.3g}, where it should be 1: the data misses part of what the "
            f"target does, or the behavior's probabilities are wrong. {CLOSER}"
        )


def _outcomes(summary: Summary, facts: Facts) -> Iterator[str]:
    if facts.spec.range is not None:  # The interval then allows for outcomes that are too rare to be seen.
        return
    if summary["rewarded_episodes"] < FEWEST_REWARDED:
        yield too_few("rewarded episodes", summary["rewarded_episodes"])
    elif facts.all_or_nothing and summary["unrewarded_episodes"] < FEWEST_REWARDED:
        yield too_few("episodes without a reward", summary["unrewarded_episodes"])


def _clipping(summary: Summary) -> Iterator[str]:
    if summary["clipped_share"] > 0.25 / math.sqrt(summary["effective_sample_size"]):
        yield (
            f"Clipping removed {summary['clipped_share']:.1%} of the weight, and the interval does not allow for "
            "that bias. Raise clip, or remove it."
        )


_NEEDS = frozenset({"weights"})
TIS = Estimator("tis", _NEEDS, trajectory_terms, checks=(check_last_weights,), default=True)
PDIS = Estimator("pdis", _NEEDS, per_decision_terms, checks=(check_faded_weights,), default=True)
SNTIS = Estimator(
    "sntis", _NEEDS, trajectory_sums, normalized_by_trajectory, (check_last_weights,), normalized=True, default=True
)
SNPDIS = Estimator(
    "snpdis", _NEEDS, per_decision_sums, normalized_by_step, (check_faded_weights,), normalized=True, default=True
)
