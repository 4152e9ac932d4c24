"""The reasons not to believe an estimate, in plain words. An estimate with none is trusted."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...storage.batch import Floats
from .episode_stats import EpisodeStats, cut_early, feasible_returns
from .intervals import Replicates
from .spec import EstimateSpec

FEWEST_EFFECTIVE = 30
FEWEST_REWARDED = 10
FEWEST_REWARDED_STEPS = 20  # A table is biased as well as noisy where rewards are few.
FEWEST_GROUPS = 10
MOST_OUTSIDE = 1e-4
MOST_WITHOUT_DATA = 0.01
MEAN_WEIGHT_SLACK = 0.1

# Checks that run on every estimate must almost never fail by chance.
SURE = 0.999

_CLOSER = "Collect more episodes, or episodes from a policy closer to the target."


def about_sample(counts: Floats, spec: EstimateSpec) -> Iterator[str]:
    """Reasons that hold for every estimator."""
    if (episodes := int(counts.sum())) < FEWEST_EFFECTIVE:
        yield f"An interval needs {FEWEST_EFFECTIVE} finished episodes, and the data has {episodes}. Collect more."
    elif spec.unit and episodes**2 / np.square(counts).sum() < FEWEST_GROUPS:
        yield (
            f"The episodes come from too few values of {spec.unit}, or mostly from a few. "
            "An interval needs some tens of them."
        )


def about_weights(found: Mapping[str, Any], episodes: int, *, all_or_nothing: bool) -> Iterator[str]:
    """Reasons against every weighted estimator. `all_or_nothing` says that returns are either 0 or one value."""
    effective, mean = found["effective_sample_size"], found["mean_weight"]
    if (found["outside_support"] or 0) > MOST_OUTSIDE:
        yield (
            f"The target takes actions that the behavior never does ({found['outside_support']:.2g} times an "
            "episode), so the data says nothing of them. Collect episodes that try them."
        )
    elif (found["thin_support"] or 0) > MOST_WITHOUT_DATA:
        yield (
            f"The target takes actions that the behavior almost never does ({found['thin_support']:.2g} times an "
            "episode), and the data holds hardly any. Collect episodes that try them."
        )
    if not math.isfinite(found["max_weight"]):
        yield "The importance weights overflow. Check the logged probabilities, or use a target closer to the behavior."
        return
    if effective == 0:
        yield f"Every importance weight is 0: the target would have acted otherwise in every episode. {_CLOSER}"
        return
    noise = mean * math.sqrt(max(1 / effective - 1 / episodes, 0))
    if round(effective, 1) < FEWEST_EFFECTIVE <= episodes:
        yield (
            f"A few episodes hold nearly all the weight: the effective sample size is {effective:.3g} of "
            f"{episodes:,}, and {FEWEST_EFFECTIVE} is needed. {_CLOSER}"
        )
    elif abs(mean - 1) > min(MEAN_WEIGHT_SLACK, 0.01 + 4 * noise):
        yield (
            f"The mean importance weight is {mean:.3g}, where it should be 1: the data misses part of what the "
            f"target does, or the behavior's probabilities are wrong. {_CLOSER}"
        )
    elif found["rewarded_episodes"] < FEWEST_REWARDED:
        yield _too_few("rewarded episodes", found["rewarded_episodes"])
    elif all_or_nothing and found["unrewarded_episodes"] < FEWEST_REWARDED:
        yield _too_few("episodes without a reward", found["unrewarded_episodes"])
    if found["clipped_share"] > 0.25 / math.sqrt(effective):
        yield (
            f"Clipping removed {found['clipped_share']:.1%} of the weight, and the interval does not allow for "
            "that bias. Raise clip, or remove it."
        )


def _too_few(what: str, number: float, needed: int = FEWEST_REWARDED) -> str:
    return (
        f"Too few {what} match what the target would do: in effect {number:.3g}, and {needed} are "
        "needed. Collect more episodes."
    )


def about_fit(report: Mapping[str, Any]) -> Iterator[str]:
    """Reasons against every estimator that uses the Q-model."""
    if not report["converged"]:
        advice = {"neural": "Raise n_iters, or lower lr if the loss grew.", "linear": "Use q_model: {type: neural}."}
        endless = "The target may never end an episode: lower gamma, or set a horizon."
        yield f"The Q-model has not converged. {advice.get(report['type'], endless)}"


def about_table(
    report: Mapping[str, Any], stats: EpisodeStats, spec: EstimateSpec, episodes: int, *, all_or_nothing: bool
) -> Iterator[str]:
    """Reasons why a table cannot stand on its own, without weights to confirm it."""
    if (visits := report["visits_without_data"]) > MOST_WITHOUT_DATA:
        yield (
            f"The target takes actions in states where the data has never tried them ({visits:.2g} times an "
            "episode), so the table guesses there. Collect more episodes, or more varied ones."
        )
    elif report["effective_steps"] < FEWEST_EFFECTIVE:
        yield f"The value rests on a few logged steps: in effect {report['effective_steps']:.2g}. {_CLOSER}"
    elif report["rewarded_steps"] < FEWEST_REWARDED_STEPS:
        yield _too_few("rewarded steps", report["rewarded_steps"], FEWEST_REWARDED_STEPS)
    elif all_or_nothing and not stats["cut"] and report["unrewarded_ends"] < FEWEST_REWARDED:
        yield _too_few("episodes without a reward", report["unrewarded_ends"])
    if not spec.observed:
        yield (
            "The data has no observations, so the model cannot tell an action's effect from that of the situations "
            "in which it was chosen. Name what the behavior saw with `columns.obs` or, if it saw nothing, set "
            "behavior: estimate."
        )
    if not report["target_follows_state"]:
        yield "The target depends on more than the current observation, which is all that the table knows."
    if not spec.bootstrap and cut_early(stats, spec) > 0.01 * episodes:
        yield (
            "Episodes are truncated at different lengths, and the model knows only a single time limit. "
            "Mark them as terminated if they are over, or use truncation: bootstrap if they go on."
        )


def about_value(estimate: Replicates, stats: EpisodeStats, spec: EstimateSpec) -> Iterator[str]:
    low, high = feasible_returns(stats, spec)
    slack = 1e-3 * abs(estimate.value)
    if not math.isfinite(estimate.value + estimate.stderr):
        yield "No finite estimate with an interval can be computed from these episodes."
    elif not low - slack <= estimate.value <= high + slack:
        yield (
            f"The rewards in the data can only add up to between {low:.4g} and {high:.4g}, so this value is "
            "impossible. A self-normalized estimator, or more episodes, would help."
        )


def contradiction(direct: Replicates, check: Replicates, name: str, tolerance: float) -> Iterator[str]:
    """A model that a trusted weighted estimate shows to be off by more than a share `tolerance`."""
    if direct.plus(check, -1).excludes_zero(SURE, tolerance * abs(check.value)):
        yield (
            f"The model's value, {direct.value:.4g}, contradicts the {check.value:.4g} of {name}, which does not "
            f"depend on the model being right. Use {name}."
        )


def mismatch(plain: Replicates, corrected: Replicates) -> Iterator[str]:
    """With the right probabilities SNPDIS and SNDR estimate one number, however poor the model is."""
    if plain.plus(corrected, -1).excludes_zero(SURE, 0.02 * max(abs(plain.value), abs(corrected.value))):
        yield (
            f"The weights give {plain.value:.4g} alone and {corrected.value:.4g} with the Q-model, which chance does "
            "not explain. Check that the behavior's probabilities are those with which the actions were chosen, "
            "and that any v_column is the target's expectation of Q."
        )


def unconfirmed(*, has_weights: bool) -> str:
    if has_weights:
        return f"Nothing confirms this model: its error shows only against sndr, which is unreliable here. {_CLOSER}"
    return (
        "Nothing confirms this model, and its interval leaves out the model's bias: that shows only against "
        "importance weights, which this estimate lacks. Try the target itself before you rely on the number."
    )
