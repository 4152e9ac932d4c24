"""What an estimator is, and the sums that it may keep of each shard."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypedDict

import numpy as np

from ...storage.batch import Floats
from ..statistics.groups import GroupSums, add_groups
from ..statistics.jackknife import Replicates
from ..statistics.moments import Moments
from .diagnostics import WeightFacts
from .episode_stats import EpisodeStats, is_one_step
from .inputs import Inputs
from .spec import EstimateSpec
from .weighting import TimeSums, merge_time_sums


class TermSums(TypedDict):
    """Of one number for each finished episode: its `Inputs.group_sums`, and the fields of its `Moments`."""

    groups: GroupSums
    moments: dict[str, Any]


class Sums(TypedDict, total=False):
    """An estimator keeps any of these. They merge across shards, so that no estimator needs a merge of its own.

    Attributes:
        terms: For a mean over episodes.
        live, ended: For `weighting.self_normalized`.
        others: Any further sums by group, under names of its own.
    """

    terms: TermSums
    live: TimeSums
    ended: TimeSums
    others: dict[str, GroupSums]


def term_sums(terms: Floats, inputs: Inputs) -> TermSums:
    """Of [episode] terms."""
    finished = inputs.batch.finished
    moments = Moments.of(terms[finished], None if inputs.size is None else inputs.size[finished])
    return TermSums(groups=inputs.group_sums(terms), moments=vars(moments))


def moments_of(sums: TermSums) -> Moments:
    fields = sums["moments"]
    return Moments(**{**fields, "total": np.float64(fields["total"])})  # A Python float raises on overflow.


def merge_terms(a: TermSums, b: TermSums, limit: int) -> TermSums:
    moments = moments_of(a).merge(moments_of(b))
    return TermSums(groups=add_groups(a["groups"], b["groups"], limit), moments=vars(moments))


def merge_sums(a: Sums, b: Sums, limit: int) -> Sums:
    """`limit` is the most groups to keep."""
    merged = Sums()
    if "terms" in a:
        merged["terms"] = merge_terms(a["terms"], b["terms"], limit)
    if "live" in a:
        merged["live"] = merge_time_sums(a["live"], b["live"], limit)
    if "ended" in a:
        merged["ended"] = merge_time_sums(a["ended"], b["ended"], limit)
    if "others" in a:
        merged["others"] = {name: add_groups(own, b["others"][name], limit) for name, own in a["others"].items()}
    return merged


@dataclass(frozen=True, eq=False)
class Facts:
    """What a target's episodes show, whichever estimator asks.

    Attributes:
        counts: [group] finished episodes.
        returns: Of the logged discounted returns.
        stats: Of all episodes, even where the rest is of one segment.
        sums: Each estimator's.
        weights: None if there are no importance weights.
        model: The Q-model's report; empty if there is none.
        markov_p: See `markov.p_value`; None if there is no table.
        is_segment: Whether these are only some of the episodes that the model was fitted on.
        missing_share: The share of the log's episodes that were skipped because a reward was missing.
        data_doubts, is_simulated: See `Request`.
    """

    spec: EstimateSpec
    counts: Floats
    returns: Moments
    stats: EpisodeStats
    sums: Mapping[str, Sums]
    weights: WeightFacts | None
    model: Mapping[str, Any]
    markov_p: float | None = None
    is_segment: bool = False
    missing_share: float = 0.0
    data_doubts: tuple[str, ...] = ()
    is_simulated: bool = False

    @property
    def episodes(self) -> int:
        return int(self.counts.sum())

    @property
    def is_one_step(self) -> bool:
        return is_one_step(self.stats, self.spec)

    @property
    def knows_probabilities(self) -> bool:
        """Whether the behavior's were logged or declared, and these estimates are weighted by them."""
        return (self.weights is not None or "kernel" in self.sums) and not self.spec.estimate_behavior

    @property
    def may_be_confounded(self) -> bool:
        """Whether it would matter if the behavior saw something that the log lacks, and nobody has ruled that out."""
        return not (self.is_simulated or "no_confounding" in self.spec.assume)

    @property
    def all_or_nothing(self) -> bool:
        """Whether every return is 0 or one other value. Only then is the variance as great as the range allows."""
        returns = self.returns
        widest = (returns.mean - returns.low) * (returns.high - returns.mean)
        return bool(0 in (returns.low, returns.high) and returns.scatter / returns.count > widest * (1 - 1e-9) > 0)


# Gives the reasons, in plain words, not to believe an estimate. One with no reason against it is trusted.
Check: TypeAlias = Callable[[Facts], Iterable[str]]


def mean_of(sums: TermSums) -> Replicates:
    return Replicates.ratio(sums["groups"])


def mean_of_terms(sums: Sums, facts: Facts) -> Replicates:
    return mean_of(sums["terms"])


@dataclass(frozen=True)
class Estimator:
    """One way to estimate a target's value.

    Attributes:
        needs: Any of "weights", "q" and "kernel": see `Inputs.has`.
        chunk: Sums some episodes.
        finalize: Gives the estimate from the merged sums.
        checks: Its own reasons for doubt. Those that compare estimators are in `cross_checks`.
        normalized: Whether its weights are divided by their mean.
        default: Whether it is given when a job names none.
    """

    name: str
    needs: frozenset[str]
    chunk: Callable[[Inputs], Sums]
    finalize: Callable[[Sums, Facts], Replicates] = mean_of_terms
    checks: tuple[Check, ...] = ()
    normalized: bool = False
    default: bool = False


@dataclass(frozen=True)
class Assessment:
    """An estimate, and the reasons not to believe it."""

    estimator: Estimator
    estimate: Replicates
    reasons: tuple[str, ...] = ()

    @property
    def trusted(self) -> bool:
        return not self.reasons

    def doubted(self, reasons: Iterable[str]) -> "Assessment":
        return replace(self, reasons=(*self.reasons, *reasons))
