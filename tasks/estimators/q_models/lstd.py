"""Least-squares temporal differences (Lagoudakis and Parr, 2003) on random Fourier features."""

from typing import Any

import numpy as np

from ....storage.batch import Array, Ints
from ...support.heartbeat import heartbeat
from ..episode_stats import EpisodeStats
from ..scores import DRAWS
from ..spec import EstimateSpec, Unsupported
from .sample import Sample, Scaling, usable
from .transitions import Fit, QFunction, Transitions

_FEATURES, _MOST_WEIGHTS, _RIDGE, _BLOCK = 256, 2048, 1e-5, 4096


def _features(inputs: Array, basis: Array) -> Array:
    """[..., feature] cosines, with an intercept first. The last row of `basis` holds their phases."""
    features = np.cos(inputs @ basis[:-1] + basis[-1])
    features *= np.float32(np.sqrt(2 / basis.shape[1]))
    features[..., 0] = 1
    return np.asarray(features)


def fit_linear(sample: Sample, stats: EpisodeStats, spec: EstimateSpec) -> Fit:
    scaling = Scaling.of(sample, stats, spec)
    sample = usable(sample, scaling)
    listed = sample["action"].ndim == 1
    actions = sample["target"].shape[1] if listed else 1
    if (size := min(_FEATURES * (1 if listed else 2), _MOST_WEIGHTS // actions)) < 4:
        raise Unsupported(f"a linear model takes up to {_MOST_WEIGHTS // 4} actions. Use q_model: {{type: neural}}.")
    rng, width = np.random.default_rng(spec.seed), scaling.state.shape[1] + 1 + scaling.action.shape[1]
    spread = max(float(np.square(scaling.states(sample["state"], sample["time"])).sum(axis=1).mean()), 1.0)
    waves = rng.normal(size=(width, size)) * min(1.0, 2 / np.sqrt(spread + scaling.action.shape[1]))
    basis = np.vstack([waves, rng.uniform(0, 2 * np.pi, size)]).astype(np.float32)

    def rows_of(steps: Ints) -> tuple[Array, Array]:
        """The features of each step, and the discounted features of what follows, [step, action x feature]."""
        time = sample["time"][steps]
        obs, next_obs = scaling.states(sample["state"][steps], time), scaling.states(sample["next"][steps], time + 1)
        target = sample["target"][steps]
        if listed:
            following = (target[:, :, None] * _features(next_obs, basis)[:, None]).reshape(len(steps), -1)
        else:
            obs = scaling.with_actions(obs, sample["action"][steps, None])[:, 0]
            following = _features(scaling.with_actions(next_obs, target[:, :: DRAWS // 2]), basis).mean(axis=1)
        discount = spec.gamma * scaling.continues(sample["ends"][steps], time)
        return _features(obs, basis).astype(np.float64), following * discount[:, None]

    # For each half: Σ φ (φ - γ φ')ᵀ and Σ φ r, where φ is 0 outside the logged action's block.
    system, paid = np.zeros((2, actions, size, actions * size)), np.zeros((2, actions, size))
    cell = sample["half"] * actions + (sample["action"] if listed else 0)
    sizes = sample["size"] / sample["size"].mean()
    blocks = [
        (half, action, steps[start : start + _BLOCK])
        for half, action in np.ndindex(2, actions)
        for steps in [np.flatnonzero(cell == half * actions + action)]
        for start in range(0, len(steps), _BLOCK)
    ]
    for half, action, steps in blocks:
        obs, following = rows_of(steps)
        following[:, action * size : (action + 1) * size] -= obs
        weighted = obs.T * sizes[steps]
        system[half, action] -= weighted @ following
        paid[half, action] += weighted @ sample["reward"][steps]
        heartbeat()
    rows = [(~sample["half"]).sum(), sample["half"].sum(), len(cell)]
    systems, sides = (np.concatenate([x, x.sum(axis=0, keepdims=True)]) for x in (system, paid))
    theta = np.array(
        [
            np.linalg.solve(a.reshape(actions * size, -1) / n + _RIDGE * np.eye(actions * size), b.ravel() / n)
            for a, b, n in zip(systems, sides, rows, strict=True)
        ]
    ).reshape(3, actions, size)

    squares, counted = 0.0, 0
    for half, action, steps in blocks:  # Each half is judged by the other's fit, on some of its steps.
        obs, following = rows_of(steps[::8])
        error = sample["reward"][steps[::8]] + following @ theta[1 - half].ravel() - obs @ theta[1 - half, action]
        squares, counted = squares + error @ error, counted + len(error)
    report = {"type": "linear", "loss": float(squares / counted), "converged": bool(np.isfinite(theta).all())}
    weights = {"scaling": scaling.to_tree(), "basis": basis, "theta": theta}
    return Fit(weights=weights, report=report, stats=stats)


def linear_function(weights: dict[str, Any]) -> QFunction:
    scaling = Scaling(**weights["scaling"])

    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        inputs = scaling.states(data.features(rows), data.time[rows])
        inputs = inputs if actions is None else scaling.with_actions(inputs, actions)
        values = _features(inputs.reshape(-1, inputs.shape[-1]), weights["basis"]) @ weights["theta"][model].T
        return np.asarray(values.reshape(len(rows), -1))

    return q
