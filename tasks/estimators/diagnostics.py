"""Mergeable signs of whether the weights can be believed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from ...storage.batch import Bools, Floats, Ints
from ..statistics.groups import GroupSums, add_groups
from ..statistics.jackknife import Replicates
from .columns import action_index, has_density
from .confounding import confounding_sums
from .inputs import Inputs
from .rounding import Rounding, find_rounding, rounding_sums
from .weighting import TimeSums, merge_time_sums

LOG10_EDGES = np.arange(-8, 8.25, 0.5)
_RATIO_BINS = 64  # By powers of 2. The last holds the actions that the behavior cannot take.
_NOTABLE_RATIO = 8.0
_FEW_TIMES = 3.0
_CERTAIN = 1e-6  # How near to 1 a probability must be to count as 1.


class Weights(TypedDict):
    """One weight for each episode, in summary.

    Attributes:
        log_sums: [4, 2] log Σ x and log Σ x², for x = the weight; the weight if the episode has a reward;
            the weight if it has none; and what clipping takes off the weight. Each is times the episode's size.
        log_max, log_heaviest: Of the weight, and of the clipped weight times the size.
        histogram: Counts between `LOG10_EDGES`, with open ends, then the count of zeros.
        groups: `Inputs.group_sums` of the weight.
    """

    log_sums: Floats
    log_max: float
    log_heaviest: float
    histogram: Floats
    groups: GroupSums


def _log_sums(logs: Floats) -> list[float]:
    if (top := logs.max(initial=-np.inf)) == -np.inf:
        return [-np.inf, -np.inf]
    scaled = np.exp(logs - top)
    return [top + np.log(scaled.sum()), 2 * top + np.log(np.square(scaled).sum())]


def weights_of(inputs: Inputs, rows: Ints, is_paid: Bools) -> Weights:
    """Summarize the unclipped weights at one step of each episode. `is_paid` is [episode]."""
    finished, every = inputs.batch.finished, inputs.unclipped_log_weight[rows]
    log_weight, is_paid = every[finished], is_paid[finished]
    log_size, log_clip = np.log(inputs.counted[finished]), np.log(inputs.clip or np.inf)
    sized, is_over = log_weight + log_size, log_weight > log_clip
    clipped_off = sized[is_over] + np.log(-np.expm1(log_clip - log_weight[is_over]))
    bins = len(LOG10_EDGES) - 1
    place = np.clip((log_weight / np.log(10) - LOG10_EDGES[0]) * 2 + 1e-6, 0, bins - 1).astype(np.int64)
    return Weights(
        log_sums=np.array([_log_sums(logs) for logs in (sized, sized[is_paid], sized[~is_paid], clipped_off)]),
        log_max=float(log_weight.max(initial=-np.inf)),
        log_heaviest=float((np.minimum(log_weight, log_clip) + log_size).max(initial=-np.inf)),
        histogram=np.bincount(np.where(log_weight == -np.inf, bins, place), minlength=bins + 1).astype(np.float64),
        groups=inputs.group_sums(np.exp(every)),
    )


def merge_weights(a: Weights, b: Weights, limit: int) -> Weights:
    return Weights(
        log_sums=np.logaddexp(a["log_sums"], b["log_sums"]),
        log_max=max(a["log_max"], b["log_max"]),
        log_heaviest=max(a["log_heaviest"], b["log_heaviest"]),
        histogram=a["histogram"] + b["histogram"],
        groups=add_groups(a["groups"], b["groups"], limit),
    )


def describe_weights(weights: Weights) -> dict[str, Any]:
    """The effective number of x is (Σ x)² / Σ x²: how many equal values would be as informative."""
    (first, second), histogram = weights["log_sums"].T, weights["histogram"]
    effective, mean = np.nan_to_num(np.exp(2 * first - second)), Replicates.ratio(weights["groups"])
    return {
        "effective_sample_size": float(effective[0]),
        "mean_weight": mean.value,
        "mean_weight_stderr": mean.stderr,
        "max_weight": float(np.exp(weights["log_max"])),
        "rewarded_episodes": float(effective[1]),
        "unrewarded_episodes": float(effective[2]),
        "clipped_share": float(np.nan_to_num(np.exp(first[3] - first[0]))),
        "weight_histogram": {
            "log10_edges": LOG10_EDGES.tolist(),
            "counts": histogram[:-1].astype(int).tolist(),
            "zero": int(histogram[-1]),
        },
    }


def support_of(target: Floats, behavior: Floats | None, reach: Floats) -> Floats:
    """[2, bin] the target's discounted choices, and the behavior's expected ones, by their ratio.

    Args:
        target, behavior: [step, action] probabilities. What the target's rows lack of 1 is on
            actions that the data has no name for.
        reach: [step] γᵗ wₜ₋₁, how much the target would visit the step.
    """
    sums = np.zeros((2, _RATIO_BINS))
    unnamed = 1 - target @ np.ones(target.shape[1])
    sums[0, -1] = (reach * unnamed)[unnamed > 1e-4].sum()
    if behavior is not None:
        step, action = np.divmod(np.flatnonzero(target > _NOTABLE_RATIO * behavior), target.shape[1])
        ours, theirs = target[step, action], behavior[step, action]
        with np.errstate(divide="ignore"):
            place = np.minimum(np.log2(ours / theirs), _RATIO_BINS - 1).astype(np.int64)
        sums += [np.bincount(place, mass, _RATIO_BINS) for mass in (ours * reach[step], theirs)]
    return sums


def describe_support(sums: Floats, episodes: float) -> tuple[float, float]:
    """The target's choices in an episode of actions that the behavior never takes, and hardly ever takes.

    The second are the actions of highest ratio that, all together, the data would hold under three times.
    """
    choices, expected = np.cumsum(sums[:, ::-1], axis=1)
    return float(choices[0] / episodes), float(choices[expected < _FEW_TIMES][-1] / episodes)


class WeightSums(TypedDict):
    """All that is kept of some episodes' weights.

    Attributes:
        last, faded: Each episode's last weight, and its weight once γᵗ has faded.
        tails: Last weights, with the discount of the value that is added after a truncation; None if none is.
        support: See `support_of`; None if the target's other probabilities are unknown.
        actions: [3, action] the target's discounted choices of each action, the logged count, and the count that
            the target would expect in the logged situations.
        certain: See `_choices_against_certainty`.
        knows_behavior: Whether the behavior's probability of every action is known.
        rounding: See `rounding.rounding_sums`.
        confounding: See `confounding.confounding_sums`.
    """

    last: Weights
    faded: Weights
    tails: TimeSums | None
    support: Floats | None
    actions: Floats | None
    certain: float
    knows_behavior: bool
    rounding: Floats | None
    confounding: Floats | None


def weight_sums(inputs: Inputs) -> WeightSums:
    batch = inputs.batch
    faded_row = batch.first_row + np.minimum(batch.length, inputs.counted_steps(1e-3)) - 1
    is_paid = inputs.episode_sums(inputs.discount * np.abs(inputs.reward_with_tail)) > 0
    last = weights_of(inputs, batch.last_row, is_paid)
    support = actions = None
    if (target := inputs.target_probs) is not None:
        reach = _reach(inputs)
        support = support_of(target, inputs.behavior_probs, reach)
        counted = inputs.counted[batch.owner]
        logged = np.bincount(action_index(batch), counted, target.shape[1])
        actions = np.array([reach @ target, logged, counted @ target])
    return WeightSums(
        last=last,
        faded=last if np.array_equal(faded_row, batch.last_row) else weights_of(inputs, faded_row, is_paid),
        tails=inputs.episode_weights.sums(inputs.tail) if inputs.bootstrap else None,
        support=support,
        actions=actions,
        certain=_choices_against_certainty(inputs),
        knows_behavior=inputs.behavior_probs is not None,
        rounding=rounding_sums(inputs),
        confounding=confounding_sums(inputs),
    )


def _choices_against_certainty(inputs: Inputs) -> float:
    """The target's discounted choices of another action, at steps where the logged one had a probability of 1."""
    logged, batch = inputs.behavior_log_prob, inputs.batch
    if logged is None or inputs.log_ratio is None or inputs.is_estimated:
        return 0.0
    if "action" not in batch.spaces or has_density(batch) or not (is_certain := logged > -_CERTAIN).any():
        return 0.0
    otherwise = -np.expm1(inputs.log_ratio[is_certain] + logged[is_certain])
    return float((_reach(inputs)[is_certain] * otherwise)[otherwise > 1e-4].sum())


def _reach(inputs: Inputs) -> Floats:
    """[step] how much the target would visit it. A declared range bounds whole returns, so then no step fades."""
    weight = np.exp(inputs.log_weight) if inputs.has_range else inputs.discounted_weight * inputs.gamma
    reach = np.roll(weight, 1)
    reach[inputs.batch.first_row] = inputs.batch.finished
    return reach if inputs.size is None else reach * inputs.size[inputs.batch.owner]


def merge_weight_sums(a: WeightSums, b: WeightSums, limit: int) -> WeightSums:
    return WeightSums(
        last=merge_weights(a["last"], b["last"], limit),
        faded=merge_weights(a["faded"], b["faded"], limit),
        tails=merge_time_sums(a["tails"], b["tails"], limit) if a["tails"] and b["tails"] else None,
        support=_added(a["support"], b["support"]),
        actions=_added(a["actions"], b["actions"]),
        certain=a["certain"] + b["certain"],
        knows_behavior=a["knows_behavior"] and b["knows_behavior"],
        rounding=_added(a["rounding"], b["rounding"]),
        confounding=_added(a["confounding"], b["confounding"]),
    )


def _added(a: Floats | None, b: Floats | None) -> Floats | None:
    return None if a is None or b is None else a + b


@dataclass(frozen=True)
class WeightFacts:
    """What the weights show.

    Attributes:
        last, faded: `describe_weights` of each episode's last weight, and of its weight once γᵗ has faded.
        outside, thin: See `describe_support`; None where that cannot be checked.
        certain: The part of those choices that is made where the logged probability is 1.
        units: The effective number of units that hold the weight.
        heaviest: The greatest share of an estimate that one episode carries.
        tail_share: How much of the discounted future lies past the episodes' ends, where the model fills it in.
        rounding: None unless the logged probabilities are rounded.
    """

    last: Mapping[str, Any]
    faded: Mapping[str, Any]
    outside: float | None
    thin: float | None
    certain: float
    units: float
    heaviest: float
    tail_share: float
    rounding: Rounding | None

    @property
    def gap(self) -> float:
        """How often, in an episode, the target takes an action of which the data holds next to nothing."""
        return max(self.outside or 0.0, self.thin or 0.0)

    @staticmethod
    def of(sums: WeightSums, actions: int) -> "WeightFacts":
        """`actions` is the size of a Discrete space."""
        episodes = sums["last"]["groups"]["sums"][:, 1].sum()
        tail_share, by_unit = 0.0, sums["faded"]["groups"]["sums"][:, 2]
        if sums["tails"] is not None:
            weight, tail = sums["tails"]["groups"]["sums"].sum(axis=(0, 2))
            tail_share = float(tail / weight)
        return WeightFacts(
            describe_weights(sums["last"]),
            describe_weights(sums["faded"]),
            *_support_gaps(sums, episodes),
            certain=float(sums["certain"] / episodes),
            units=float(np.nan_to_num(by_unit.sum() ** 2 / (by_unit @ by_unit))),
            heaviest=float(max(np.exp(sums["faded"]["log_heaviest"]), 1) / episodes),
            tail_share=tail_share,
            rounding=find_rounding(sums["rounding"], actions, episodes),
        )


def _support_gaps(sums: WeightSums, episodes: float) -> tuple[float | None, float | None]:
    certain = float(sums["certain"] / episodes)
    if sums["support"] is None or sums["actions"] is None:
        return certain or None, None
    outside, thin = describe_support(sums["support"], episodes)
    if sums["knows_behavior"]:
        return outside, thin
    # Without the behavior's other probabilities, a gap shows only where it was certain, or never took an action.
    wanted, logged, _ = sums["actions"]
    return max(outside, certain) or None, float(outside + wanted[logged == 0].sum() / episodes) or None
