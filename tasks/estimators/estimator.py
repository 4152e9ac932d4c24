"""What an estimator is, and the sums that it may keep of each shard."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypedDict

import numpy as np

from ...storage.batch import Floats
from ..statistics.jackknife import Replicates
from ..statistics.moments import Moments
from .episode_stats import EpisodeStats
from .folds import GROUPS
from .inputs import Inputs
from .spec import EstimateSpec
from .weighting import TimeSums, merge_time_sums


class TermSums(TypedDict):
    """Of one number for each finished episode: [group] `counts` and `totals`, and the fields of its `Moments`."""

    counts: Floats
    totals: Floats
    moments: dict[str, Any]


class Sums(TypedDict, total=False):
    """An estimator keeps any of these. They merge across shards, so that no estimator needs a merge of its own.

    Attributes:
        terms: For a mean over episodes.
        start: For the mean of V(s₀), where an estimator adds that.
        live, ended: For `weighting.self_normalized`.
    """

    terms: TermSums
    start: TermSums
    live: TimeSums
    ended: TimeSums


def term_sums(terms: Floats, inputs: Inputs) -> TermSums:
    """Of [episode] terms."""
    finished = inputs.batch.finished
    terms, group = terms[finished], inputs.group[finished]
    counts, totals = (np.bincount(group, x, GROUPS).astype(np.float64) for x in (None, terms))
    return TermSums(counts=counts, totals=totals, moments=vars(Moments.of(terms)))


def moments_of(sums: TermSums) -> Moments:
    fields = sums["moments"]
    return Moments(**{**fields, "total": np.float64(fields["total"])})  # A Python float raises on overflow.


def merge_terms(a: TermSums, b: TermSums) -> TermSums:
    moments = moments_of(a).merge(moments_of(b))
    return TermSums(counts=a["counts"] + b["counts"], totals=a["totals"] + b["totals"], moments=vars(moments))


def merge_sums(a: Sums, b: Sums) -> Sums:
    merged = Sums()
    if "terms" in a:
        merged["terms"] = merge_terms(a["terms"], b["terms"])
    if "start" in a:
        merged["start"] = merge_terms(a["start"], b["start"])
    if "live" in a:
        merged["live"] = merge_time_sums(a["live"], b["live"])
    if "ended" in a:
        merged["ended"] = merge_time_sums(a["ended"], b["ended"])
    return merged


@dataclass(frozen=True, eq=False)
class Facts:
    """What all of a target's episodes show, whichever estimator asks.

    Attributes:
        counts: [group] finished episodes.
        returns: Of the logged discounted returns.
        last_weights, faded_weights: Descriptions of each episode's last weight, and of its weight once γᵗ has faded.
        model: The Q-model's report.
        model_shifts: See `Fit.shifts`.
        tail_share: How much of the discounted future lies past the episodes' ends, where the model fills it in.
    """

    spec: EstimateSpec
    counts: Floats
    returns: Moments
    stats: EpisodeStats
    last_weights: Mapping[str, Any]
    faded_weights: Mapping[str, Any]
    model: Mapping[str, Any]
    model_shifts: Floats | None
    tail_share: float

    @property
    def episodes(self) -> int:
        return int(self.counts.sum())

    @property
    def all_or_nothing(self) -> bool:
        """Whether every return is 0 or one other value. Only then is the variance as great as the range allows."""
        returns = self.returns
        widest = (returns.mean - returns.low) * (returns.high - returns.mean)
        return bool(0 in (returns.low, returns.high) and returns.scatter / returns.count > widest * (1 - 1e-9) > 0)


# Gives the reasons, in plain words, not to believe an estimate. One with no reason against it is trusted.
Check: TypeAlias = Callable[[Facts], Iterable[str]]


def mean_of(sums: TermSums) -> Replicates:
    return Replicates.mean(sums["totals"], sums["counts"])


def mean_of_terms(sums: Sums, facts: Facts) -> Replicates:
    return mean_of(sums["terms"])


@dataclass(frozen=True)
class Estimator:
    """One way to estimate a target's value.

    Attributes:
        needs: Any of "weights" and "q".
        chunk: Sums some episodes.
        finalize: Gives the estimate from the merged sums.
        checks: Its own reasons for doubt. Those that compare estimators are in `cross_checks`.
        default: Whether it is given when a job names none.
    """

    name: str
    needs: frozenset[str]
    chunk: Callable[[Inputs], Sums]
    finalize: Callable[[Sums, Facts], Replicates] = mean_of_terms
    checks: tuple[Check, ...] = ()
    default: bool = False


@dataclass(frozen=True)
class Finding:
    """An estimate, and the reasons not to believe it."""

    estimator: Estimator
    estimate: Replicates
    reasons: tuple[str, ...] = ()

    @property
    def trusted(self) -> bool:
        return not self.reasons

    def doubted(self, reasons: Iterable[str]) -> "Finding":
        return replace(self, reasons=(*self.reasons, *reasons))
