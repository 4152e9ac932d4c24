"""Fitted Q evaluation with a network.

Value moves back one step with each Bellman backup, so a fit needs several times as many as a value has steps.
Where it can, an update makes a few on the last layer alone, by least squares, before Adam trains all layers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....storage.batch import Array, Floats, Ints
from ...support.heartbeat import heartbeat
from ..episode_stats import EpisodeStats
from ..spec import EstimateSpec, QModel
from .components import Components
from .minibatches import Minibatches, Sampler
from .mlp import Perceptrons, new_pair
from .pair import Pair
from .sample import Sample, Scaling
from .transitions import WHOLE, Fit, QFunction

STEPS_PER_UPDATE = 20
_WARM_UP = 0.3  # The share of a fit over which the rate rises. At full rate, the first steps kill most ReLUs.
_FEWEST_UPDATES, _MOST_UPDATES = 100, 2500
_MOST_HELD_BACK = 0.01  # The share of values that only `Sampler.bounds` keeps from growing.
_BACKUPS, _RIDGE, _ROWS_A_WEIGHT = 5, 0.1, 8


@np.errstate(all="ignore")  # A fit that blows up is reported as not converged.
def fit_network(sample: Sample, stats: EpisodeStats, spec: EstimateSpec, settings: QModel, *, of_images: bool) -> Fit:
    components = Components.of(sample["state"], spec.seed) if of_images and settings.module is None else None
    if components is not None:
        sample = sample | {name: components(sample[name]) for name in ("state", "next")}
    sampler = Sampler(sample, stats, spec)
    trainer = _Trainer(sampler, settings, spec.seed)
    updates = settings.n_iters or round(np.clip(5 * trainer.updates_for_one_pass, _FEWEST_UPDATES, _MOST_UPDATES))
    losses = []
    for update in range(updates):
        losses.append(trainer.update(update, updates))
        heartbeat()
        if not losses[-1] >= settings.min_loss_threshold:  # NaN stops it too.
            break

    # A fit that stopped early still rises or falls at each update, by the mean of its errors.
    # Before value has passed back over all its steps once, that mean can also cross 0 by chance.
    errors, held_back = trainer.td_errors(16384)
    is_long_enough = len(losses) >= min(trainer.updates_for_one_pass, _MOST_UPDATES)
    drift, noise = abs(errors.mean()), errors.std() / np.sqrt(errors.size)
    is_settled = drift <= 0.05 / sampler.reach + 3 * noise and held_back <= _MOST_HELD_BACK
    report = {
        "type": "neural",
        "loss": float(np.square(errors).mean() * sampler.scale**2),
        "converged": bool(is_long_enough and is_settled),
        "runs_away": held_back > _MOST_HELD_BACK,
        "n_iters": len(losses),
        "losses": [float(part.mean()) for part in np.array_split(losses, min(len(losses), 50))],
    }
    weights = {
        "scaling": sampler.scaling.to_tree(),
        "components": components and vars(components),
        "sizes": sampler.sizes,
        "pair": trainer.online.save(),
        "scale": sampler.scale,
    }
    return Fit(weights=weights, report=report, stats=stats)


class _Trainer:
    """An online network, and the target network that gives its TD targets. Without Polyak averaging they are one."""

    def __init__(self, sampler: Sampler, settings: QModel, seed: int) -> None:
        self._sampler, self._settings = sampler, settings
        self._rows = STEPS_PER_UPDATE * settings.minibatch_size
        self.online = self._target = new_pair(settings, sampler.sizes, seed)
        self._solvable: Perceptrons | None = None  # The online network, if its last layer can be solved for.
        if settings.polyak_coef < 1:
            self._target = new_pair(settings, sampler.sizes).load(self.online.save())
        elif isinstance(self.online, Perceptrons) and self.online.last_layer[0].size * _ROWS_A_WEIGHT <= self._rows:
            self._solvable = self.online

    @property
    def updates_for_one_pass(self) -> float:
        """How many it takes to carry value back over all the steps that it adds up."""
        backups_an_update = self._settings.polyak_coef if self._solvable is None else _BACKUPS
        return self._sampler.reach / backups_an_update

    def update(self, number: int, total: int) -> float:
        """Make one of `total` updates, and return its loss."""
        decay = min(1.0, 2 * (1 - number / total))  # Falling over the second half, it averages out the noise.
        warm_up = (number + 1) / (_WARM_UP * total)
        data = self._sampler.draw(self._rows)
        if self._solvable is None:
            next_q = self._target.predict(data.next_obs)
        else:
            next_q = _back_up(self._solvable, data, _RIDGE / decay)
        loss = _train(self.online, data, data.td_targets(next_q), self._settings.lr * min(decay, warm_up))
        if self._target is not self.online:
            self._target.follow(self.online, self._settings.polyak_coef)
        return loss * self._sampler.scale**2

    def td_errors(self, rows: int) -> tuple[Array, float]:
        """[half, row] the online network's, on fresh draws, and the share of their next values that are held back."""
        data = self._sampler.draw(rows)
        q = np.einsum("hra,hra->hr", self.online.predict(data.obs), data.taken)
        later = self.online.predict(data.next_obs)
        return np.asarray(data.td_targets(later) - q, np.float64), self._sampler.held_back(data.next_values(later))


def _back_up(networks: Perceptrons, data: Minibatches, ridge: float) -> Array:
    """Fit the last layer to its own TD targets several times over. Returns its outputs for `data.next_obs`."""
    features, next_features = networks.features(data.obs), networks.features(data.next_obs)
    inverse = _damped_inverse(features, data.taken > 0, ridge)
    weights = networks.last_layer
    for _ in range(_BACKUPS):
        td_targets = data.td_targets(next_features @ weights)
        errors = data.taken * (td_targets[..., None] - features @ weights)
        weights += np.einsum("haij,haj->hia", inverse, errors.swapaxes(1, 2) @ features)
    networks.last_layer = weights
    return np.asarray(next_features @ weights)


def _damped_inverse(features: Array, taken: Array, ridge: float) -> Array:
    """[half, output, feature, feature] the inverse Gram matrix of the rows that train each output."""
    halves, _, size = features.shape
    gram = np.empty((halves, taken.shape[2], size, size))
    for half, output in np.ndindex(gram.shape[:2]):
        rows = features[half].compress(taken[half, :, output], axis=0)
        gram[half, output] = rows.T @ rows
    # The ridge shrinks each change and not the weights, so it adds no bias. A rare action's is no stronger.
    damping = ridge * np.einsum("haii->ha", gram) / size + 1e-6
    return np.linalg.inv(gram + damping[..., None, None] * np.eye(size)).astype(np.float32)


def _train(pair: Pair, data: Minibatches, td_targets: Array, rate: float) -> float:
    """Take one update's Adam steps, and return their mean squared error."""
    errors = []

    def slope(taken: Array, td_target: Array, outputs: Array) -> Array:
        errors.append(taken * (outputs - td_target[..., None]))
        return np.asarray(2 / td_target.size * errors[-1])

    columns = (np.split(column, STEPS_PER_UPDATE, axis=1) for column in (data.obs, data.taken, td_targets))
    for obs, taken, td_target in zip(*columns, strict=True):
        pair.learn(obs, partial(slope, taken, td_target), rate)
    return float(np.square(errors).sum() / td_targets.size)


def _network(weights: dict[str, Any], settings: QModel) -> Callable[[Array, Ints, int, Array | None], Array]:
    """As a `QFunction`, but from [row, feature] observations and their times."""
    scaling, pair = Scaling(**weights["scaling"]), new_pair(settings, weights["sizes"]).load(weights["pair"])
    reduced = Components(**weights["components"]) if weights.get("components") else np.asarray

    def q(features: Array, time: Ints, model: int, actions: Array | None) -> Array:
        inputs = scaling.states(reduced(features), time)
        inputs = inputs if actions is None else scaling.with_actions(inputs, actions)
        inputs = inputs.reshape(1, -1, inputs.shape[-1])
        halves = (0, 1) if model == WHOLE else (model,)
        values = np.mean([pair.predict(inputs, slice(half, half + 1)) for half in halves], axis=0, dtype=np.float64)
        return np.asarray(values.reshape(len(time), -1) * weights["scale"])

    return q


def network_function(weights: dict[str, Any], settings: QModel) -> QFunction:
    q = _network(weights, settings)
    return lambda data, rows, model, actions: q(data.features(rows), data.time[rows], model, actions)


def logged_values(weights: dict[str, Any], sample: Sample) -> Floats:
    """[step] Q of each logged action, by the built-in network that was fitted on the other half."""
    q, values, is_listed = _network(weights, QModel()), np.empty(len(sample["half"])), sample["action"].ndim == 1
    for half in (0, 1):
        others = np.flatnonzero(sample["half"] != half)
        for steps in np.array_split(others, len(others) // 8192 + 1):
            action = sample["action"][steps]
            table = q(sample["state"][steps], sample["time"][steps], half, None if is_listed else action[:, None])
            values[steps] = table[np.arange(len(steps)), action if is_listed else 0]
    return values
