"""Mergeable signs of whether the weights can be believed."""

from typing import Any, TypedDict

import numpy as np

from ...storage.batch import Floats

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
