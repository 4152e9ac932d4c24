"""Fitted Q evaluation with the user's own regressor, which is fitted afresh for each Bellman backup."""

import inspect
import math
from typing import Any

import numpy as np

from ....storage.batch import Array, Batch, Floats, Ints
from ...support.heartbeat import heartbeat
from ...usercode.code import Code
from ..episode_stats import EpisodeStats, feasible_returns, horizon_of
from ..spec import EstimateSpec, Unsupported
from ..weighting import steps_that_matter
from .sample import Sample
from .transitions import Fit, QFunction, Transitions
from .user_models import Features, blaming, checked, new_model, packed, unpacked

_MOST_BACKUPS = 200
_MOST_ONE_HOT = 64


def observe(data: Transitions, steps: Ints, following: Ints) -> Sample:
    later = {f"next:{name}": rows for name, rows in data.raw_observations(following).items()}
    return {f"now:{name}": rows for name, rows in data.raw_observations(steps).items()} | later


class _Design:
    """The regressor's input: the features, the step's number if there is a time limit, and the action."""

    def __init__(self, code: Code, batch: Batch, actions: int, *, timed: bool) -> None:
        """`actions` is how many there are, or 0 if they are given as numbers."""
        self._code, self._features, self._actions, self._timed = code, Features(batch), actions, timed

    def frame(self, observations: Sample, time: Ints, action: Array) -> Any:
        import pandas as pd

        added: dict[str, Any] = {"step": time} if self._timed else {}
        if not self._actions:
            added |= {f"action_{place}": values for place, values in enumerate(action.T)}
        elif self._actions <= _MOST_ONE_HOT:
            added |= {f"action_{place}": (action == place).astype(np.float32) for place in range(self._actions)}
        else:
            added["action"] = pd.Categorical.from_codes(action, list(range(self._actions)))
        frame = self._features.frame(observations, len(time))
        names = {name: f"rollbook_{name}" if name in frame else name for name in added}
        return pd.concat([frame, pd.DataFrame(added).rename(columns=names)], axis=1)

    def predict(self, model: Any, observations: Sample, time: Ints, actions: Array | None) -> Floats:
        """[row, k] Q of [row, k, feature] actions, or with None of every action."""
        every = (np.full(len(time), place) for place in range(self._actions))
        columns = []
        for action in every if actions is None else actions.swapaxes(0, 1):
            with blaming(self._code, frame := self.frame(observations, time, action)):
                columns.append(checked(self._code, model.predict(frame), (len(time),)))
        return np.stack(columns, axis=1)


def fit_regressor(sample: Sample, batch: Batch, stats: EpisodeStats, spec: EstimateSpec, code: Code) -> Fit:
    """`batch` is any of the dataset's, for its spaces and labels."""
    horizon = horizon_of(stats, spec) or 0
    goes_on = ~sample["ends"] & (sample["time"] + 1 < (horizon or math.inf))
    needed = min(horizon or 3 * stats["longest"], steps_that_matter(spec.gamma, 0.01)) if goes_on.any() else 1
    if spec.bootstrap and stats["cut"]:
        needed = steps_that_matter(spec.gamma, 0.01)
    backups = (spec.q_model and spec.q_model.n_iters) or int(min(needed, _MOST_BACKUPS))
    actions = sample["target"].shape[1] if sample["action"].ndim == 1 else 0
    design = _Design(code, batch, actions, timed=horizon > 1)
    sample = sample | {"goes_on": goes_on}
    is_usable = ~(sample["lost"] & goes_on)
    halves = [{name: rows[is_usable & (sample["half"] == half)] for name, rows in sample.items()} for half in (0, 1)]
    if not all(len(half["time"]) for half in halves):
        raise Unsupported("too few steps have a next observation. Record the final observation of each episode.")

    def td_targets(steps: Sample, model: Any) -> Floats:
        if model is None or not steps["goes_on"].any():
            return steps["reward"]
        q = design.predict(model, _part(steps, "next:"), steps["time"] + 1, None if actions else steps["target"])
        value = np.einsum("ra,ra->r", q, steps["target"]) if actions else q.mean(axis=1)
        return np.asarray(steps["reward"] + spec.gamma * steps["goes_on"] * value.clip(*feasible_returns(stats, spec)))

    frames = [design.frame(_part(half, "now:"), half["time"], half["action"]) for half in halves]
    models: list[Any] = [None, None]
    for _ in range(backups):
        for place, (half, frame) in enumerate(zip(halves, frames, strict=True)):
            targets, models[place] = td_targets(half, models[place]), new_model(code, spec.seed, "predict")
            with blaming(code, frame):
                _fit(models[place], frame, targets, half["size"], spec.seed)
            heartbeat()

    errors = []
    for half, frame, other in zip(halves, frames, models[::-1], strict=True):
        with blaming(code, frame):
            errors.append(td_targets(half, other) - checked(code, other.predict(frame), (len(frame),)))
    loss = float(np.square(np.concatenate(errors)).mean())
    report = {"type": "regressor", "loss": loss, "converged": backups >= needed, "n_iters": backups}
    return Fit(weights={"models": packed(models), "actions": actions, "timed": horizon > 1}, report=report, stats=stats)


def _fit(model: Any, frame: Any, targets: Floats, sizes: Floats, seed: int) -> None:
    """A model that takes no sampling weights gets rows that are drawn in proportion to them."""
    if not np.ptp(sizes):
        model.fit(frame, targets)
    elif "sample_weight" in inspect.signature(model.fit).parameters:
        model.fit(frame, targets, sample_weight=sizes / sizes.mean())
    else:
        rows = np.random.default_rng(seed).choice(len(sizes), 4 * len(sizes), p=sizes / sizes.sum())
        model.fit(frame.iloc[rows], targets[rows])


def _part(steps: Sample, prefix: str) -> Sample:
    return {name.removeprefix(prefix): rows for name, rows in steps.items() if name.startswith(prefix)}


def regressor_function(weights: dict[str, Any], code: Code) -> QFunction:
    """It has only the two halves' models."""
    models = unpacked(code, weights["models"])

    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        design = _Design(code, data.batch, weights["actions"], timed=weights["timed"])
        return design.predict(models[model], data.raw_observations(rows), data.time[rows], actions)

    return q
