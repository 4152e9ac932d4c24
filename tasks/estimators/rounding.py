"""Notices logged probabilities that were rounded to a few decimals, and bounds the bias that this can cause.

Round numbers alone prove nothing, since 0.1 and 0.9 are often exact. They count as rounded if some logged
probability cannot be completed to 1 by the others, as 0.33 cannot with three actions.
"""

from dataclasses import dataclass

import numpy as np

from ...storage.batch import Floats, Ints
from .inputs import Inputs

_GRID = 1000  # Finer rounding is too slight to matter.


def rounding_sums(inputs: Inputs) -> Floats | None:
    """[4, thousandths] over the steps of each logged probability: their count, and Σ W, Σ W G and Σ of DR's correction.

    None unless the actions are discrete, and every probability is a whole number of thousandths.
    """
    is_discrete = inputs.batch.spaces.get("action", {}).get("type") == "Discrete"
    if inputs.behavior_log_prob is None or inputs.is_estimated or not is_discrete:
        return None
    # The first steps nearly always settle it.
    if _thousandths(inputs.behavior_log_prob[:64]) is None or (place := _thousandths(inputs.behavior_log_prob)) is None:
        return None
    correction = np.zeros(len(inputs.batch)) if inputs.values is None else inputs.correction
    series = inputs.last_weight, inputs.last_weight * inputs.returns, correction
    by_step = (np.repeat(inputs.counted * terms, inputs.batch.length) for terms in series)
    return np.array([np.bincount(place, terms, _GRID + 1) for terms in (None, *by_step)], np.float64)


def _thousandths(log_prob: Floats) -> Ints | None:
    scaled = np.exp(log_prob) * _GRID
    whole = np.rint(scaled)
    return whole.astype(np.int64) if (np.abs(scaled - whole) <= 1e-6 * whole).all() else None


@dataclass(frozen=True)
class Rounding:
    """The most that rounding to `decimals` can move the mean weight and each kind of estimate, to first order."""

    decimals: int
    mean_weight: float
    plain: float
    normalized: float
    corrected: float


def find_rounding(sums: Floats | None, actions: int, episodes: float) -> Rounding | None:
    if sums is None:
        return None
    logged = np.flatnonzero(sums[0])
    if _can_add_up(logged, actions):
        return None
    decimals = next(places for places in (1, 2, 3) if not (logged % 10 ** (3 - places)).any())
    half_step = 10 ** (3 - decimals) / 2
    error = half_step / (logged - half_step) / episodes
    _, weight, weighted_return, correction = sums[:, logged]
    value = weighted_return.sum() / weight.sum() if weight.any() else 0.0
    moves = weight, weighted_return, weighted_return - value * weight, correction
    return Rounding(decimals, *(float(error @ np.abs(move)) for move in moves))


def _can_add_up(logged: Ints, actions: int) -> bool:
    """Whether each of these thousandths is part of some distribution over the actions that uses only them."""
    if len(logged) == 1 and _GRID % logged[0] == 0:
        return True  # Uniform, perhaps over more actions than the log shows.
    fewest = np.full(_GRID + 1, np.inf)  # How many of them it takes to make each total.
    fewest[0] = 0
    for total in range(1, _GRID + 1):
        fewest[total] = 1 + fewest[total - logged[logged <= total]].min(initial=np.inf)
    return bool((fewest[_GRID - logged] < actions).all())
