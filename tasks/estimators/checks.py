"""The checks that every estimator gets, and the limits and words that several families share."""

import math
from collections.abc import Iterator

import numpy as np

from ..batches.units import Unit
from ..statistics.jackknife import Replicates
from .episode_stats import feasible_returns
from .estimator import Check, Facts

FEWEST_EFFECTIVE = 30
FEWEST_REWARDED = 10
FEWEST_UNITS, FEWEST_WEIGHTED_UNITS = 10, 6
MOST_WITHOUT_DATA = 0.01
MOST_BOUNDED = 0.1  # The share of episodes that a declared range may stand in for.

CLOSER = "Collect more episodes, or episodes from a policy closer to the target."
_OR_RANGE = "Or declare the `range` of returns, to get bounds."


def is_bounded(share: float, facts: Facts) -> bool:
    """Whether a declared range can stand in for this share of the episodes, of which the data says nothing."""
    return facts.spec.range is not None and share <= MOST_BOUNDED


def or_range(share: float) -> str:
    return f" {_OR_RANGE}" if share <= MOST_BOUNDED else ""


def too_few(what: str, number: float, needed: int = FEWEST_REWARDED) -> str:
    return (
        f"Too few {what} match what the target would do: in effect {number:.3g}, and {needed} are "
        f"needed. Collect more episodes. {_OR_RANGE}"
    )


def _enough_episodes(facts: Facts) -> Iterator[str]:
    episodes = facts.episodes
    if episodes < FEWEST_EFFECTIVE:
        yield f"An interval needs {FEWEST_EFFECTIVE} finished episodes, and the data has {episodes}. Collect more."
    elif facts.spec.unit and (units := episodes**2 / np.square(facts.counts).sum()) < FEWEST_UNITS:
        yield _too_few_units(facts.spec.unit, "The episodes", units, FEWEST_UNITS)


def enough_weighted_units(facts: Facts) -> Iterator[str]:
    """Where whole units were given one action, the target's action may have had few of them."""
    unit, weights = facts.spec.unit, facts.weights
    if unit and weights and weights.units < FEWEST_WEIGHTED_UNITS <= np.count_nonzero(facts.counts):
        yield _too_few_units(unit, "The episodes that match the target", weights.units, FEWEST_WEIGHTED_UNITS)


def _too_few_units(unit: Unit, subject: str, found: float, needed: int) -> str:
    what = "runs of one action" if unit.reason == "runs" else f"values of {unit.column}"
    way_out = "" if unit.reason == "declared" else " If the episodes are in fact independent, set `unit: false`."
    found = math.floor(10 * found) / 10  # 9.99 must not read as enough.
    return f"{subject} come from too few {what}: in effect {found:g}, and {needed} are needed.{way_out}"


def _sound_import(facts: Facts) -> Iterator[str]:
    return iter(facts.data_doubts)


def no_hidden_confounder(facts: Facts) -> Iterator[str]:
    if facts.may_be_confounded and not facts.knows_probabilities:
        yield (
            "No known probabilities weight this estimate, so it is right only if the behavior acted on nothing that "
            "the log lacks. No data can show that. If you know it to be so, declare `assume: [no_confounding]`."
        )


def _no_missing_rewards(facts: Facts) -> Iterator[str]:
    """Whether a reward is recorded often depends on what it is, so even a few missing ones can outweigh the noise."""
    share = facts.missing_share
    if share > 0.1 / math.sqrt(facts.episodes) and not is_bounded(share, facts):
        yield (
            f"{share:.1%} of the log's episodes were skipped because a reward is missing, and the rest may differ "
            f"from them. If an empty cell means no reward, import with `missing: {{reward: 0}}`.{or_range(share)}"
        )


COMMON_CHECKS: tuple[Check, ...] = (_sound_import, _enough_episodes, _no_missing_rewards)


def possible_value(estimate: Replicates, facts: Facts) -> Iterator[str]:
    low, high = facts.spec.range or feasible_returns(facts.stats, facts.spec)
    tolerance = 1e-3 * abs(estimate.value) + max(estimate.slack)
    if not math.isfinite(estimate.value + estimate.stderr):
        yield "No finite estimate with an interval can be computed from these episodes."
    elif not low - tolerance <= estimate.value <= high + tolerance:
        source = "The declared range is" if facts.spec.range else "The rewards in the data can only add up to"
        yield (
            f"{source} between {low:.4g} and {high:.4g}, so this value is "
            "impossible. A self-normalized estimator, or more episodes, would help."
        )
