"""Fitted Q evaluation with a network.

Value moves back one step with each Bellman backup, so a fit needs several times as many as a value has steps.
Where it can, an update makes a few on the last layer alone, by least squares, before Adam trains all layers.
"""

from functools import partial
from typing import Any

import numpy as np

from ....storage.batch import Array, Ints
from ...support.heartbeat import heartbeat
from ..episode_stats import EpisodeStats
from ..spec import EstimateSpec, QModel
from .minibatches import Minibatches, Sampler
from .mlp import Pair, Perceptrons, new_pair
from .sample import Sample, Scaling
from .transitions import WHOLE, Fit, QFunction, Transitions

STEPS_PER_UPDATE = 20
_WARM_UP = 0.3  # The share of a fit over which the rate rises. At full rate, the first steps kill most ReLUs.
_FEWEST_UPDATES, _MOST_UPDATES = 100, 2500
_BACKUPS, _RIDGE, _ROWS_A_WEIGHT = 5, 0.1, 8


@np.errstate(all="ignore")  # A fit that blows up is reported as not converged.
def fit_network(sample: Sample, stats: EpisodeStats, spec: EstimateSpec, settings: QModel) -> Fit:
    sampler, rows = Sampler(sample, stats, spec), STEPS_PER_UPDATE * settings.minibatch_size
    online = new_pair(settings, sampler.sizes, spec.seed)
    target_network = online if settings.polyak_coef == 1 else new_pair(settings, sampler.sizes).load(online.save())
    own = online if target_network is online and isinstance(online, Perceptrons) else None
    solved = own if own is not None and own.last_layer[0].size * _ROWS_A_WEIGHT <= rows else None
    one_pass = sampler.reach / (settings.polyak_coef if solved is None else _BACKUPS)
    updates, losses = settings.n_iters or round(np.clip(5 * one_pass, _FEWEST_UPDATES, _MOST_UPDATES)), []
    for update in range(updates):
        pace = min(1.0, 2 * (1 - update / updates))  # Falling over the second half, it averages out the noise.
        rate = settings.lr * min(pace, (update + 1) / (_WARM_UP * updates))
        minibatches = sampler.draw(rows)
        later = (
            target_network.predict(minibatches.next_obs)
            if solved is None
            else _back_up(solved, minibatches, _RIDGE / pace)
        )
        losses.append(_train(online, minibatches, minibatches.td_targets(later), rate) * sampler.scale**2)
        if target_network is not online:
            target_network.follow(online, settings.polyak_coef)
        heartbeat()
        if not losses[-1] >= settings.min_loss_threshold:  # NaN stops it too.
            break

    # A fit that stopped early still rises or falls at each update, by the mean of its errors.
    # Before value has passed back over all its steps once, that mean can also cross 0 by chance.
    is_long_enough = len(losses) >= min(one_pass, _MOST_UPDATES)
    minibatches = sampler.draw(16384)
    fitted = np.einsum("hra,hra->hr", online.predict(minibatches.obs), minibatches.taken)
    error = (minibatches.td_targets(online.predict(minibatches.next_obs)) - fitted).astype(np.float64)
    drift, noise = abs(error.mean()), error.std() / np.sqrt(error.size)
    report = {
        "type": "neural",
        "loss": float(np.square(error).mean() * sampler.scale**2),
        "converged": bool(is_long_enough and drift <= 0.05 / sampler.reach + 3 * noise),
        "n_iters": len(losses),
        "losses": [float(part.mean()) for part in np.array_split(losses, min(len(losses), 50))],
    }
    saved = {
        "scaling": sampler.scaling.to_tree(),
        "sizes": sampler.sizes,
        "pair": online.save(),
        "scale": sampler.scale,
    }
    return Fit(weights=saved, report=report, shifts=None, stats=stats)


def _back_up(networks: Perceptrons, minibatches: Minibatches, ridge: float) -> Array:
    """Fit the last layer to its own td_targets several times over. Returns its outputs for `minibatches.next_obs`."""
    obs, next_obs, weights = (
        networks.features(minibatches.obs),
        networks.features(minibatches.next_obs),
        networks.last_layer,
    )
    rows = (
        (features.compress(mask, axis=0) for mask in masks.T)
        for features, masks in zip(obs, minibatches.taken > 0, strict=True)
    )
    gram = np.array([[x.T @ x for x in by_output] for by_output in rows], np.float64)
    # The ridge shrinks each change and not the weights, so it adds no bias. A rare action's is no stronger.
    damping = ridge * np.einsum("haii->ha", gram) / obs.shape[2] + 1e-6
    inverse = np.linalg.inv(gram + damping[..., None, None] * np.eye(obs.shape[2])).astype(np.float32)
    for _ in range(_BACKUPS):
        errors = minibatches.taken * (minibatches.td_targets(next_obs @ weights)[..., None] - obs @ weights)
        weights += np.einsum("haij,haj->hia", inverse, errors.swapaxes(1, 2) @ obs)
    networks.last_layer = weights
    return np.asarray(next_obs @ weights)


def _train(pair: Pair, minibatches: Minibatches, td_targets: Array, rate: float) -> float:
    """Take one update's Adam steps, and return their mean squared error."""
    errors = []

    def slope(taken: Array, td_target: Array, outputs: Array) -> Array:
        errors.append(taken * (outputs - td_target[..., None]))
        return np.asarray(2 / td_target.size * errors[-1])

    minibatches = (
        np.split(column, STEPS_PER_UPDATE, axis=1) for column in (minibatches.obs, minibatches.taken, td_targets)
    )
    for inputs, taken, td_target in zip(*minibatches, strict=True):
        pair.learn(inputs, partial(slope, taken, td_target), rate)
    return float(np.square(errors).sum() / td_targets.size)


def network_function(weights: dict[str, Any], settings: QModel) -> QFunction:
    scaling, pair = Scaling(**weights["scaling"]), new_pair(settings, weights["sizes"]).load(weights["pair"])

    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        inputs = scaling.states(data.features(rows), data.time[rows])
        inputs = inputs if actions is None else scaling.with_actions(inputs, actions)
        inputs = inputs.reshape(1, -1, inputs.shape[-1])
        halves = (0, 1) if model == WHOLE else (model,)
        values = np.mean([pair.predict(inputs, slice(half, half + 1)) for half in halves], axis=0, dtype=np.float64)
        return np.asarray(values.reshape(len(rows), -1) * weights["scale"])

    return q
