"""The checks that every estimator gets, and the limits and words that several families share."""

import math
from collections.abc import Iterator

import numpy as np

from ..statistics.jackknife import Replicates
from .episode_stats import feasible_returns
from .estimator import Facts

FEWEST_EFFECTIVE = 30
FEWEST_REWARDED = 10
FEWEST_GROUPS = 10
MOST_WITHOUT_DATA = 0.01

CLOSER = "Collect more episodes, or episodes from a policy closer to the target."


def too_few(what: str, number: float, needed: int = FEWEST_REWARDED) -> str:
    return (
        f"Too few {what} match what the target would do: in effect {number:.3g}, and {needed} are "
        "needed. Collect more episodes."
    )


def enough_episodes(facts: Facts) -> Iterator[str]:
    episodes, unit = facts.episodes, facts.spec.unit
    if episodes < FEWEST_EFFECTIVE:
        yield f"An interval needs {FEWEST_EFFECTIVE} finished episodes, and the data has {episodes}. Collect more."
    elif unit and episodes**2 / np.square(facts.counts).sum() < FEWEST_GROUPS:
        yield (
            f"The episodes come from too few values of {unit}, or mostly from a few. "
            "An interval needs some tens of them."
        )


def possible_value(estimate: Replicates, facts: Facts) -> Iterator[str]:
    low, high = feasible_returns(facts.stats, facts.spec)
    slack = 1e-3 * abs(estimate.value)
    if not math.isfinite(estimate.value + estimate.stderr):
        yield "No finite estimate with an interval can be computed from these episodes."
    elif not low - slack <= estimate.value <= high + slack:
        yield (
            f"The rewards in the data can only add up to between {low:.4g} and {high:.4g}, so this value is "
            "impossible. A self-normalized estimator, or more episodes, would help."
        )
