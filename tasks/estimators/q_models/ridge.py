"""The mean reward of one-step episodes by ridge regression, with as much detail as the other half bears out.

Q(x, a) = level + offset[a] + x · (slopes + own_slopes[a]). Each of the last three has a penalty of its own. An infinite
penalty leaves its term out, so the simplest candidate is one number, which is no model at all.
"""

import math
from itertools import product
from typing import Any

import numpy as np

from ....storage.batch import Array, Floats, Ints
from ..episode_stats import EpisodeStats
from ..spec import EstimateSpec
from .sample import Sample, Scaling
from .transitions import Fit, QFunction, Transitions

MOST_FEATURES = 512
_MOST_PRODUCTS = 1 << 22  # Actions times features squared.
_PENALTIES = (math.inf, 3000.0, 300.0, 30.0, 3.0, 0.01)  # In rows. Of equal errors the first wins.


def takes_features(features: int, actions: int) -> bool:
    """With more than this allows, only each action's mean is fitted."""
    return 0 < features <= MOST_FEATURES and actions * features**2 <= _MOST_PRODUCTS


def fit_ridge(sample: Sample, stats: EpisodeStats, spec: EstimateSpec) -> Fit:
    is_listed = sample["action"].ndim == 1
    actions = sample["target"].shape[1] if is_listed else 1
    scaling, has_features = Scaling.of(sample, stats, spec), takes_features(sample["state"].shape[1], actions)
    inputs = _inputs(scaling, sample["state"] if has_features else None, None if is_listed else sample["action"])
    level = float(sample["reward"].mean())  # Taken out first, so that no square loses the spread of large rewards.
    products = _products(sample, inputs, sample["reward"] - level, actions)

    def error(weights: Floats) -> float:
        residual = np.concatenate([weights, -np.ones((2, actions, 1))], axis=-1)
        return float(np.einsum("hai,haij,haj->", residual, products[::-1], residual))

    slopes = [_shared_slopes(products, penalty) for penalty in _PENALTIES]
    shared = min((_with_offsets(products, *choice) for choice in product(slopes, _PENALTIES)), key=error)
    weights = min((_with_own_slopes(products, shared, penalty) for penalty in _PENALTIES), key=error)
    kind = "ridge" if weights[..., 1:].any() else "means" if np.ptp(weights[..., 0], axis=1).any() else "constant"
    loss = max(error(weights), 0.0) / len(sample["reward"])
    weights[..., 0] += level
    fitted = {"scaling": scaling.to_tree(), "has_features": has_features, "weights": [*weights, weights.mean(axis=0)]}
    return Fit(weights={"ridge": fitted}, report={"type": kind, "loss": loss, "converged": True}, stats=stats)


def _inputs(scaling: Scaling, features: Array | None, actions: Array | None) -> list[Array]:
    """[row, ...] blocks of standardized inputs. An action that is a number comes with its square."""
    blocks = [] if features is None else [(features - scaling.state[0]) / scaling.state[1]]
    if actions is not None:
        scaled = (actions - scaling.action[0]) / scaling.action[1]
        blocks += [scaled, scaled**2]
    return blocks


def _products(sample: Sample, inputs: list[Array], reward: Floats, actions: int) -> Floats:
    """[half, action, column, column] Σ size z zᵀ, where a row z is 1, its inputs and its reward."""
    cell = sample["half"] * actions + (sample["action"] if sample["action"].ndim == 1 else 0)
    root_size, width = np.sqrt(sample["size"] / sample["size"].mean()), 2 + sum(block.shape[1] for block in inputs)
    products = np.zeros((2 * actions, width, width))
    members = np.split(np.argsort(cell, kind="stable"), np.cumsum(np.bincount(cell))[:-1])
    for place, rows in enumerate(members):
        z = np.column_stack([np.ones(len(rows)), *(block[rows] for block in inputs), reward[rows]])
        z *= root_size[rows, None]
        products[place] = z.T @ z
    return products.reshape(2, actions, width, width)


def _solve(squares: Floats, sums: Floats, penalty: float) -> Floats:
    if math.isinf(penalty):
        return np.zeros_like(sums)
    return np.asarray(np.linalg.solve(squares + penalty * np.eye(sums.shape[-1]), sums[..., None])[..., 0], np.float64)


def _shared_slopes(products: Floats, penalty: float) -> Floats:
    """[half, input] from how rows differ among those of one action."""
    sums, counts = products[..., 0, 1:], np.maximum(products[..., 0, :1], 1e-300)
    within = products[..., 1:, 1:].sum(axis=1) - (sums / counts).mT @ sums
    return _solve(within[:, :-1, :-1], within[:, :-1, -1], penalty)


def _with_offsets(products: Floats, slopes: Floats, penalty: float) -> Floats:
    """[half, action, 1 + input] the slopes, after each action's mean of what they leave, shrunk to that of all."""
    counts = products[..., 0, 0]
    left = products[..., 0, -1] - np.einsum("hai,hi->ha", products[..., 0, 1:-1], slopes)
    level = left.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    intercepts = level + (left - counts * level) / (counts + penalty)
    return np.concatenate([intercepts[..., None], np.repeat(slopes[:, None], counts.shape[1], axis=1)], axis=-1)


def _with_own_slopes(products: Floats, weights: Floats, penalty: float) -> Floats:
    squares = products[..., :-1, :-1]
    if squares.shape[-1] == 1:
        return weights
    return weights + _solve(squares, products[..., :-1, -1] - np.einsum("haij,haj->hai", squares, weights), penalty)


def ridge_function(fitted: dict[str, Any]) -> QFunction:
    scaling = Scaling(**fitted["scaling"])

    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        features, weights = data.features(rows) if fitted["has_features"] else None, fitted["weights"][model]
        choices = [None] if actions is None else actions.swapaxes(0, 1)
        inputs = (np.column_stack([np.ones(len(rows)), *_inputs(scaling, features, action)]) for action in choices)
        return np.hstack([each @ weights.T for each in inputs])

    return q
