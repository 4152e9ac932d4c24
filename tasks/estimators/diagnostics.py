"""Mergeable signs of whether the weights can be believed."""

from typing import Any, TypedDict

import numpy as np

from ...storage.batch import Floats
from .columns import action_index
from .inputs import Inputs
from .weighting import TimeSums, merge_time_sums

LOG10_EDGES = np.arange(-8, 8.25, 0.5)
_RATIO_BINS = 64  # By powers of 2. The last holds the actions that the behavior cannot take.
_NOTABLE_RATIO = 8.0
_FEW_TIMES = 3.0


class Weights(TypedDict):
    """One weight for each episode, in summary.

    Attributes:
        log_sums: [4, 2] log Σ x and log Σ x², for x = the weight; the weight times the size of the
            episode's rewards; the weight if it has no reward; and what clipping takes off the weight.
        histogram: Counts between `LOG10_EDGES`, with open ends, then the count of zeros.
    """

    log_sums: Floats
    log_max: float
    histogram: Floats


def _log_sums(logs: Floats) -> list[float]:
    if (top := logs.max(initial=-np.inf)) == -np.inf:
        return [-np.inf, -np.inf]
    scaled = np.exp(logs - top)
    return [top + np.log(scaled.sum()), 2 * top + np.log(np.square(scaled).sum())]


def weights_of(log_weight: Floats, reward_size: Floats, clip: float | None) -> Weights:
    """Summarize [episode] log-weights. `reward_size` is Σ γᵗ |rₜ|."""
    paid, log_clip = reward_size > 0, np.log(clip or np.inf)
    over = log_weight[log_weight > log_clip]
    kinds = log_weight, log_weight[paid] + np.log(reward_size[paid]), log_weight[~paid]
    log_sums = [_log_sums(logs) for logs in (*kinds, over + np.log(-np.expm1(log_clip - over)))]
    bins = len(LOG10_EDGES) - 1
    place = np.clip((log_weight / np.log(10) - LOG10_EDGES[0]) * 2 + 1e-6, 0, bins - 1).astype(np.int64)
    histogram = np.bincount(np.where(log_weight == -np.inf, bins, place), minlength=bins + 1).astype(np.float64)
    return Weights(log_sums=np.array(log_sums), log_max=float(log_weight.max(initial=-np.inf)), histogram=histogram)


def merge_weights(a: Weights, b: Weights) -> Weights:
    return Weights(
        log_sums=np.logaddexp(a["log_sums"], b["log_sums"]),
        log_max=max(a["log_max"], b["log_max"]),
        histogram=a["histogram"] + b["histogram"],
    )


def describe_weights(weights: Weights) -> dict[str, Any]:
    """The effective number of x is (Σ x)² / Σ x²: how many equal values would be as informative."""
    (first, second), histogram = weights["log_sums"].T, weights["histogram"]
    with np.errstate(invalid="ignore", over="ignore"):
        effective = np.nan_to_num(np.exp(2 * first - second))
        mean, largest = np.exp([first[0] - np.log(max(histogram.sum(), 1)), weights["log_max"]])
        clipped = np.nan_to_num(np.exp(first[3] - first[0]))
    return {
        "effective_sample_size": float(effective[0]),
        "mean_weight": float(mean),
        "max_weight": float(largest),
        "rewarded_episodes": float(effective[1]),
        "unrewarded_episodes": float(effective[2]),
        "clipped_share": float(clipped),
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


def describe_support(sums: Floats, episodes: int) -> tuple[float, float]:
    """The target's choices in an episode of actions that the behavior never takes, and hardly ever takes.

    The second are the actions of highest ratio that, all together, the data would hold under three times.
    """
    choices, expected = np.cumsum(sums[:, ::-1], axis=1)
    return float(choices[0] / episodes), float(choices[expected < _FEW_TIMES][-1] / episodes)


class WeightSums(TypedDict):
    """All that is kept of some episodes' weights.

    Attributes:
        last, faded: Each episode's last weight, and its weight once γᵗ has faded.
        tails: Last weights, with the discount of the value that is added after a truncation.
        support: See `support_of`; None if the target's other probabilities are unknown.
        actions: [2, action] the target's discounted choices of each action, and the logged count.
        knows_behavior: Whether the behavior's probability of every action is known.
    """

    last: Weights
    faded: Weights
    tails: TimeSums
    support: Floats | None
    actions: Floats | None
    knows_behavior: bool


def weight_sums(inputs: Inputs) -> WeightSums:
    batch, log_weight = inputs.batch, inputs.unclipped_log_weight
    faded_row = batch.first_row + np.minimum(batch.length, inputs.counted_steps(1e-3)) - 1
    reward_size = inputs.episode_sums(inputs.discount * np.abs(inputs.reward_with_tail))[batch.finished]
    support = actions = None
    if (target := inputs.target_probs) is not None:
        reach = np.roll(inputs.discounted_weight, 1) * inputs.gamma
        reach[batch.first_row] = batch.finished
        support = support_of(target, inputs.behavior_probs, reach)
        actions = np.array([reach @ target, np.bincount(action_index(batch), minlength=target.shape[1])])
    return WeightSums(
        last=weights_of(log_weight[batch.last_row[batch.finished]], reward_size, inputs.clip),
        faded=weights_of(log_weight[faded_row[batch.finished]], reward_size, inputs.clip),
        tails=inputs.episode_weights.sums(inputs.tail),
        support=support,
        actions=actions,
        knows_behavior=inputs.behavior_probs is not None,
    )


def merge_weight_sums(a: WeightSums, b: WeightSums) -> WeightSums:
    def added(x: Floats | None, y: Floats | None) -> Floats | None:
        return None if x is None or y is None else x + y

    return WeightSums(
        last=merge_weights(a["last"], b["last"]),
        faded=merge_weights(a["faded"], b["faded"]),
        tails=merge_time_sums(a["tails"], b["tails"]),
        support=added(a["support"], b["support"]),
        actions=added(a["actions"], b["actions"]),
        knows_behavior=a["knows_behavior"] and b["knows_behavior"],
    )


def support_gaps(sums: WeightSums, episodes: int) -> dict[str, float | None]:
    """`describe_support` as a result has it, with None for what cannot be checked."""
    if sums["support"] is None or sums["actions"] is None:
        return {"outside_support": None, "thin_support": None}
    outside, thin = describe_support(sums["support"], episodes)
    if sums["knows_behavior"]:
        return {"outside_support": outside, "thin_support": thin}
    # Without the behavior's other probabilities, only actions that the data never holds can be found.
    wanted, logged = sums["actions"]
    return {"outside_support": outside or None, "thin_support": wanted[logged == 0].sum() / episodes or None}


def tail_share(sums: WeightSums) -> float:
    weight, tail = sums["tails"]["sums"].sum(axis=(1, 2))
    return float(tail / weight)
