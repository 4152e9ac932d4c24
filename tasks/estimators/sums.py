"""The chunk and merge steps for one target: every estimator's sums, and what their checks will need."""

from collections.abc import Sequence
from functools import reduce
from typing import TypedDict

import numpy as np

from ..statistics.groups import GroupSums, add_groups
from .diagnostics import WeightSums, merge_weight_sums, weight_sums
from .episode_stats import EpisodeStats, merge_stats, stats_of
from .estimator import Estimator, Sums, TermSums, merge_sums, merge_terms, term_sums
from .inputs import Inputs
from .markov import markov_sums
from .weighting import groups_for

# The estimators make a dozen arrays with a row for each step. At this size they stay in the cache.
_BLOCK_STEPS = 1 << 18


class TargetSums(TypedDict):
    """Sums over finished episodes.

    Attributes:
        behavior: Of the logged discounted returns.
        estimators: Those of each estimator whose needs are met.
        weights: None if there are no importance weights.
        markov: None if the Q-model is no table, or need not be tested.
    """

    most_groups: int
    behavior: TermSums
    estimators: dict[str, Sums]
    stats: EpisodeStats
    weights: WeightSums | None
    markov: GroupSums | None


def sum_target(inputs: Inputs, estimators: Sequence[Estimator], *, tests_table: bool = True) -> TargetSums:
    """Of at least one episode."""
    usable = [estimator for estimator in estimators if estimator.needs <= inputs.has]
    # A block has sums for each group and time step, which should not outnumber its steps.
    width = inputs.counted_steps()
    size = max(_BLOCK_STEPS, groups_for(width) * width)
    return reduce(merge_target_sums, (_sum_block(block, usable, tests_table) for block in inputs.blocks(size)))


@np.errstate(over="ignore", invalid="ignore")  # The verdict reports weights that overflow.
def _sum_block(inputs: Inputs, estimators: Sequence[Estimator], tests_table: bool) -> TargetSums:
    returns = inputs.logged_return
    if inputs.behavior_final is not None:
        returns = returns + inputs.gamma**inputs.batch.length * inputs.behavior_final
    table = inputs.values.table if inputs.values and tests_table else None
    return TargetSums(
        most_groups=inputs.most_groups,
        behavior=term_sums(returns, inputs),
        estimators={estimator.name: estimator.chunk(inputs) for estimator in estimators},
        stats=stats_of(inputs.batch, inputs.reward),
        weights=weight_sums(inputs) if "weights" in inputs.has else None,
        markov=None if table is None else markov_sums(inputs, table),
    )


@np.errstate(over="ignore", invalid="ignore")
def merge_target_sums(a: TargetSums, b: TargetSums) -> TargetSums:
    """The sums of both. What one of them lacks, such as weights, the whole lacks."""
    limit, shared = a["most_groups"], [name for name in a["estimators"] if name in b["estimators"]]
    return TargetSums(
        most_groups=limit,
        behavior=merge_terms(a["behavior"], b["behavior"], limit),
        estimators={name: merge_sums(a["estimators"][name], b["estimators"][name], limit) for name in shared},
        stats=merge_stats(a["stats"], b["stats"]),
        weights=merge_weight_sums(a["weights"], b["weights"], limit) if a["weights"] and b["weights"] else None,
        markov=add_groups(a["markov"], b["markov"]) if a["markov"] and b["markov"] else None,
    )
