"""What the episodes say about their task: how long it lasts, and what it can pay."""

import math
from typing import TypedDict

import numpy as np

from ...storage.batch import Batch, Floats
from .spec import EstimateSpec


class EpisodeStats(TypedDict):
    """Mergeable facts about some episodes.

    Attributes:
        shortest: The least length of a finished episode, or infinity.
        cut_at: The greatest length of a truncated episode, or 0.
        cut, cut_there: How many episodes are truncated, in all and at that length.
        lows, highs: The extreme rewards of steps that go on, and of steps that terminate.
    """

    longest: int
    shortest: float
    cut_at: int
    cut: int
    cut_there: int
    lows: Floats
    highs: Floats


def stats_of(batch: Batch, reward: Floats) -> EpisodeStats:
    cut = batch.length[batch["truncated"] & ~batch["terminated"]]
    ends = batch.last_row[batch["terminated"]]
    kinds = np.delete(reward, ends), reward[ends]
    return EpisodeStats(
        longest=int(batch.length.max(initial=0)),
        shortest=float(batch.length[batch.finished].astype(float).min(initial=np.inf)),
        cut_at=int(cut.max(initial=0)),
        cut=len(cut),
        cut_there=int((cut == cut.max(initial=0)).sum()),
        lows=np.array([rewards.min(initial=np.inf) for rewards in kinds]),
        highs=np.array([rewards.max(initial=-np.inf) for rewards in kinds]),
    )


def merge_stats(a: EpisodeStats, b: EpisodeStats) -> EpisodeStats:
    cut_at = max(a["cut_at"], b["cut_at"])
    return EpisodeStats(
        longest=max(a["longest"], b["longest"]),
        shortest=min(a["shortest"], b["shortest"]),
        cut_at=cut_at,
        cut=a["cut"] + b["cut"],
        cut_there=sum(part["cut_there"] for part in (a, b) if part["cut_at"] == cut_at),
        lows=np.minimum(a["lows"], b["lows"]),
        highs=np.maximum(a["highs"], b["highs"]),
    )


def is_one_step(stats: EpisodeStats, spec: EstimateSpec) -> bool:
    return stats["longest"] == 1 and not (spec.bootstrap and stats["cut"])


def ends_by_clock(stats: EpisodeStats, spec: EstimateSpec) -> bool:
    """Whether episodes that count as terminated all have one length, which is then a time limit.

    A log with no flags gives such episodes. A model that took their ends for terminations would learn a chance
    of ending at every step.
    """
    length = stats["longest"]
    has_other_limit = spec.bootstrap or stats["cut"] > 0 or spec.horizon not in (None, length)
    return stats["shortest"] == length > 1 and not has_other_limit


def horizon_of(stats: EpisodeStats, spec: EstimateSpec) -> int | None:
    """The number of steps after which the value stops; None if only termination ends it."""
    if spec.bootstrap:
        return None
    if stats["cut_at"] == stats["longest"] > 0 or ends_by_clock(stats, spec):
        return stats["longest"]
    return spec.horizon if spec.horizon and spec.horizon >= stats["longest"] else None


def cut_early(stats: EpisodeStats, spec: EstimateSpec) -> int:
    """How many episodes are truncated by something other than one time limit."""
    return stats["cut"] - stats["cut_there"] * (horizon_of(stats, spec) == stats["cut_at"])


def discounted_steps(gamma: float, steps: float) -> float:
    """Σ γᵗ over t < `steps`, which may be infinite."""
    return steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)


def feasible_returns(stats: EpisodeStats, spec: EstimateSpec, most_steps: float = math.inf) -> tuple[float, float]:
    """The least and greatest discounted return that the rewards seen could add up to, from any step."""
    gamma, horizon = spec.gamma, min(horizon_of(stats, spec) or math.inf, most_steps)

    def greatest(going: float, ending: float) -> float:
        if going == -math.inf:
            return ending
        last = max(ending, going) if stats["cut"] or horizon < math.inf or ending == -math.inf else ending
        # Each further step adds a term of the same sign, so the extreme is the shortest or the longest episode.
        longest = (going * discounted_steps(gamma, horizon - 1) if going else 0.0) + last * gamma ** (horizon - 1)
        return max(last, longest, 0.0 if going == 0 else -math.inf)

    return -greatest(*(-stats["lows"]).tolist()), greatest(*stats["highs"].tolist())
