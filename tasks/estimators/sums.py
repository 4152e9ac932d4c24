"""The chunk and merge steps: from one shard's steps to sums that all seven estimators are read from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any, TypedDict

import numpy as np

from ...storage.batch import Batch, Floats, Ints, dimension
from ..reducers.multi_episode import Moments
from .columns import action_index
from .diagnostics import Weights, merge_weights, support_of, weights_of
from .episode_stats import EpisodeStats, merge_stats, stats_of
from .folds import GROUPS
from .spec import EstimateSpec
from .weighting import TimeSums, merge_time_sums, running_sums, steps_that_matter, time_sums

# A tally makes a dozen arrays with a row for each step. At this size they stay in the cache.
_BLOCK_STEPS = 1 << 17
_COLUMNS = ("length", "terminated", "truncated", "action")


@dataclass(frozen=True, eq=False)
class Values:
    """What a Q-model says of a batch. All but `direct` come from a fit that did not see the episode.

    Attributes:
        q, v: [step] Q of the logged action, and its expectation under the target.
        final: [episode] V after the last step where the value goes on from there, and otherwise 0.
        direct: [episode] V of the first step, by the fit on all episodes.
    """

    q: Floats
    v: Floats
    final: Floats
    direct: Floats


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that is known of a batch for one target.

    Attributes:
        log_ratio: [step] log target(a|s) - log behavior(a|s); None if there is none.
        target_probs, behavior_probs: [step, action], where known.
        behavior_final: [episode] the behavior's own counterpart of `Values.final`.
    """

    batch: Batch
    group: Ints
    reward: Floats
    log_ratio: Floats | None = None
    target_probs: Floats | None = None
    behavior_probs: Floats | None = None
    values: Values | None = None
    behavior_final: Floats | None = None

    def blocks(self, size: int) -> Iterator["Evidence"]:
        """Views of whole episodes, about `size` steps at a time."""
        batch, values = self.batch, self.values
        for start, stop in pairwise(
            np.unique([*batch.first_row.searchsorted(range(0, batch.steps, size)), len(batch)])
        ):
            episodes, steps = slice(start, stop), slice(batch.first_row[start], batch.last_row[stop - 1] + 1)
            rows = {"episode": episodes, "step": steps}
            columns = {name: batch[name][rows[dimension(name)]] for name in _COLUMNS if name in batch}
            yield Evidence(
                Batch(columns, spaces=batch.spaces),
                self.group[episodes],
                self.reward[steps],
                _rows(self.log_ratio, steps),
                _rows(self.target_probs, steps),
                _rows(self.behavior_probs, steps),
                values and Values(values.q[steps], values.v[steps], values.final[episodes], values.direct[episodes]),
                _rows(self.behavior_final, episodes),
            )


def _rows(values: Floats | None, rows: slice) -> Floats | None:
    return None if values is None else values[rows]


class Weighted(TypedDict):
    """The sums that need importance weights.

    Attributes:
        live, ended: For `self_normalized`. The series are the reward and, with a model, its error.
        whole: Last weights, with the return and the discount of a bootstrapped tail.
        last, discounted: Each episode's last weight, and its weight once γᵗ has faded.
        support: See `support_of`; None if the target's other probabilities are unknown.
        actions: [2, action] the target's discounted choices of each action, and the logged count.
    """

    live: TimeSums
    ended: TimeSums
    whole: TimeSums
    last: Weights
    discounted: Weights
    support: Floats | None
    actions: Floats | None
    knows_behavior: bool


class Tally(TypedDict):
    """Sums over finished episodes.

    Attributes:
        counts: [group] episodes.
        totals: [group] sums of each per-episode term.
        moments: The fields of each term's `Moments`.
    """

    counts: Floats
    totals: dict[str, Floats]
    moments: dict[str, dict[str, Any]]
    stats: EpisodeStats
    weighted: Weighted | None


def tally(evidence: Evidence, spec: EstimateSpec) -> Tally:
    """Of at least one episode."""
    # A block has sums for each group and time step, which should not outnumber its steps.
    size = max(_BLOCK_STEPS, GROUPS * _counted_steps(evidence.batch, spec.gamma))
    return reduce(merge_tallies, (_tally_block(block, spec) for block in evidence.blocks(size)))


def _counted_steps(batch: Batch, gamma: float, share: float = 1e-18) -> int:
    """How many steps of the longest episode come before γᵗ falls below `share`."""
    return int(min(batch.length.max(initial=1), steps_that_matter(gamma, share)))


def _tally_block(evidence: Evidence, spec: EstimateSpec) -> Tally:
    batch, values, gamma = evidence.batch, evidence.values, spec.gamma
    finished = batch.finished
    discounts = gamma ** np.arange(batch.length.max(initial=0) + 1)
    discount = discounts.take(batch.time)
    paid = np.add.reduceat(discount * evidence.reward, batch.first_row)
    beyond = 0.0 if evidence.behavior_final is None else discounts[batch.length] * evidence.behavior_final
    terms = {"behavior": paid + beyond}
    if values is not None:
        terms |= {"dm": values.direct, "start": values.v[batch.first_row]}
    with np.errstate(over="ignore", invalid="ignore"):  # The verdict reports weights that overflow.
        ratio = evidence.log_ratio
        weighted = None if ratio is None else _weigh(evidence, ratio, spec, discount, paid, terms)
        group = evidence.group[finished]
        return Tally(
            counts=np.bincount(group, minlength=GROUPS).astype(np.float64),
            totals={name: np.bincount(group, x[finished], GROUPS).astype(np.float64) for name, x in terms.items()},
            moments={name: vars(Moments.of(x[finished])) for name, x in terms.items()},
            stats=stats_of(batch, evidence.reward),
            weighted=weighted,
        )


def _weigh(
    evidence: Evidence, log_ratio: Floats, spec: EstimateSpec, discount: Floats, paid: Floats, terms: dict[str, Floats]
) -> Weighted:
    """The weighted sums. Adds the per-episode terms of TIS, PDIS and DR to `terms`."""
    batch, values, gamma, group = evidence.batch, evidence.values, spec.gamma, evidence.group
    first, last, finished, time = batch.first_row, batch.last_row, batch.finished, batch.time
    raw = running_sums(log_ratio, batch)
    if not finished.all():
        raw = np.where(np.repeat(finished, batch.length), raw, -np.inf)
    log_weight = raw if spec.clip is None else np.minimum(raw, np.log(spec.clip))
    series, returns, tail = {"pdis": evidence.reward}, paid, np.zeros(len(batch))
    if values is not None:
        after = np.roll(values.v, -1)
        after[last] = values.final
        # DR is V(s₀) + Σ γᵗ wₜ (rₜ + γ Vₜ₊₁ - Qₜ): the usual sum, with each V moved to the step before it.
        series["dr"] = evidence.reward + gamma * after - values.q
        if spec.bootstrap:
            series["pdis"] = evidence.reward.copy()
            series["pdis"][last] += gamma * values.final
            tail = gamma**batch.length * ~batch["terminated"]
            returns = paid + tail * values.final

    log_discount = time * np.log(gamma) if gamma else np.where(time, -np.inf, 0.0)
    scale = np.exp(log_weight + log_discount)
    terms |= {name: np.add.reduceat(scale * x, first) for name, x in series.items()}
    terms["tis"] = np.exp(log_weight[last]) * returns
    if values is not None:
        terms["dr"] += terms["start"]

    width = _counted_steps(batch, gamma)
    faded = first + np.minimum(batch.length, _counted_steps(batch, gamma, 1e-3)) - 1
    size = np.add.reduceat(discount * np.abs(series["pdis"]), first)[finished]
    support = actions = None
    if (target := evidence.target_probs) is not None:
        reach = np.roll(scale, 1) * gamma
        reach[first] = finished
        support = support_of(target, evidence.behavior_probs, reach)
        actions = np.array([reach @ target, np.bincount(action_index(batch), minlength=target.shape[1])])
    return Weighted(
        live=time_sums(log_weight, list(series.values()), np.repeat(group, batch.length), time, width),
        ended=time_sums(log_weight[last], [], group, batch.length - 1, width),
        whole=time_sums(log_weight[last], [returns, tail], group, np.zeros_like(group), 1),
        last=weights_of(raw[last[finished]], size, spec.clip),
        discounted=weights_of(raw[faded[finished]], size, spec.clip),
        support=support,
        actions=actions,
        knows_behavior=evidence.behavior_probs is not None,
    )


def merge_tallies(a: Tally, b: Tally) -> Tally:
    """The tally of both. What one of them lacks, such as weights, the whole lacks."""
    names = [name for name in a["totals"] if name in b["totals"]]
    with np.errstate(over="ignore", invalid="ignore"):
        return Tally(
            counts=a["counts"] + b["counts"],
            totals={name: a["totals"][name] + b["totals"][name] for name in names},
            moments={name: vars(moments_of(a, name).merge(moments_of(b, name))) for name in names},
            stats=merge_stats(a["stats"], b["stats"]),
            weighted=a["weighted"] and b["weighted"] and _merge_weighted(a["weighted"], b["weighted"]),
        )


def moments_of(sums: Tally, term: str) -> Moments:
    fields = sums["moments"][term]
    return Moments(**{**fields, "total": np.float64(fields["total"])})  # A Python float raises on overflow.


def _merge_weighted(a: Weighted, b: Weighted) -> Weighted:
    def added(x: Floats | None, y: Floats | None) -> Floats | None:
        return None if x is None or y is None else x + y

    return Weighted(
        live=merge_time_sums(a["live"], b["live"]),
        ended=merge_time_sums(a["ended"], b["ended"]),
        whole=merge_time_sums(a["whole"], b["whole"]),
        last=merge_weights(a["last"], b["last"]),
        discounted=merge_weights(a["discounted"], b["discounted"]),
        support=added(a["support"], b["support"]),
        actions=added(a["actions"], b["actions"]),
        knows_behavior=a["knows_behavior"] and b["knows_behavior"],
    )
