"""Importance sampling (Precup, Sutton and Singh, 2000), and the checks on its weights.

In one episode, wₜ is the product of the ratios up to step t, W the last weight, and G the discounted return.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ...statistics.jackknife import Replicates, leave_outs
from ..checks import CLOSER, FEWEST_EFFECTIVE, FEWEST_REWARDED, MOST_WITHOUT_DATA, too_few
from ..estimator import Estimator, Facts, Sums, term_sums
from ..inputs import Inputs
from ..weighting import self_normalized

MOST_OUTSIDE = 1e-4
MEAN_WEIGHT_SLACK = 0.1

Weights = Mapping[str, Any]  # See `diagnostics.describe_weights`.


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
    weight, weighted_return = (leave_outs(series[:, 0]) for series in sums["live"]["sums"])
    return Replicates.of(weighted_return / weight, facts.counts)


def per_decision_sums(inputs: Inputs) -> Sums:
    return Sums(live=inputs.step_weights.sums(inputs.reward_with_tail), ended=inputs.ended_weights.sums())


def normalized_by_step(sums: Sums, facts: Facts) -> Replicates:
    [estimates] = self_normalized(sums["live"], sums["ended"], facts.spec.gamma)
    return Replicates.of(estimates, facts.counts)


def check_last_weights(facts: Facts) -> Iterator[str]:
    return _check_weights(facts.last_weights, facts)


def check_faded_weights(facts: Facts) -> Iterator[str]:
    """A per-decision estimate hardly depends on the steps after γᵗ has faded."""
    return _check_weights(facts.faded_weights, facts)


def _check_weights(weights: Weights, facts: Facts) -> Iterator[str]:
    yield from _support(weights)
    if not math.isfinite(weights["max_weight"]):
        yield "The importance weights overflow. Check the logged probabilities, or use a target closer to the behavior."
    elif weights["effective_sample_size"] == 0:
        yield f"Every importance weight is 0: the target would have acted otherwise in every episode. {CLOSER}"
    else:
        yield from _spread(weights, facts)
        yield from _clipping(weights)


def _support(weights: Weights) -> Iterator[str]:
    if (weights["outside_support"] or 0) > MOST_OUTSIDE:
        yield (
            f"The target takes actions that the behavior never does ({weights['outside_support']:.2g} times an "
            "episode), so the data says nothing of them. Collect episodes that try them."
        )
    elif (weights["thin_support"] or 0) > MOST_WITHOUT_DATA:
        yield (
            f"The target takes actions that the behavior almost never does ({weights['thin_support']:.2g} times an "
            "episode), and the data holds hardly any. Collect episodes that try them."
        )


def _spread(weights: Weights, facts: Facts) -> Iterator[str]:
    effective, mean, episodes = weights["effective_sample_size"], weights["mean_weight"], facts.episodes
    noise = mean * math.sqrt(max(1 / effective - 1 / episodes, 0))
    if round(effective, 1) < FEWEST_EFFECTIVE <= episodes:
        yield (
            f"A few episodes hold nearly all the weight: the effective sample size is {effective:.3g} of "
            f"{episodes:,}, and {FEWEST_EFFECTIVE} is needed. {CLOSER}"
        )
    elif abs(mean - 1) > min(MEAN_WEIGHT_SLACK, 0.01 + 4 * noise):
        yield (
            f"The mean importance weight is {mean:.3g}, where it should be 1: the data misses part of what the "
            f"target does, or the behavior's probabilities are wrong. {CLOSER}"
        )
    elif weights["rewarded_episodes"] < FEWEST_REWARDED:
        yield too_few("rewarded episodes", weights["rewarded_episodes"])
    elif facts.all_or_nothing and weights["unrewarded_episodes"] < FEWEST_REWARDED:
        yield too_few("episodes without a reward", weights["unrewarded_episodes"])


def _clipping(weights: Weights) -> Iterator[str]:
    if weights["clipped_share"] > 0.25 / math.sqrt(weights["effective_sample_size"]):
        yield (
            f"Clipping removed {weights['clipped_share']:.1%} of the weight, and the interval does not allow for "
            "that bias. Raise clip, or remove it."
        )


_NEEDS = frozenset({"weights"})
TIS = Estimator("tis", _NEEDS, trajectory_terms, checks=(check_last_weights,), default=True)
PDIS = Estimator("pdis", _NEEDS, per_decision_terms, checks=(check_faded_weights,), default=True)
SNTIS = Estimator("sntis", _NEEDS, trajectory_sums, normalized_by_trajectory, (check_last_weights,), default=True)
SNPDIS = Estimator("snpdis", _NEEDS, per_decision_sums, normalized_by_step, (check_faded_weights,), default=True)
