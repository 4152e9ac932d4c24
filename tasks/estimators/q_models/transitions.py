"""A batch as the transitions that a model learns from, and what every kind of fit returns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypedDict

import numpy as np

from ....storage.batch import Array, Batch, Bools, Floats, Ints
from ....storage.spaces import Space, leaves
from ...connectors.observations import flat_observations
from ...support.splitmix import Words, scramble
from ..columns import action_index
from ..episode_stats import EpisodeStats
from ..folds import half_of
from ..scores import Scores

# Models 0 and 1 are fitted on the two halves of the episodes. This one stands for all.
WHOLE = 2


class Fit(TypedDict):
    """A fitted model, in the form that a store keeps.

    Attributes:
        report: What the result shows of it; at least `type`, `loss` and `converged`.
    """

    weights: dict[str, Any]
    report: dict[str, Any]
    stats: EpisodeStats


@dataclass(frozen=True, eq=False)
class Transitions:
    """Rows are the batch's steps, followed by each episode's final observation.

    Attributes:
        unit: [episode] the hashed key of its independent unit.
        one_action: Treat every action as the same one (see `Target`).
    """

    batch: Batch
    unit: Ints
    reward: Floats
    scores: Scores
    one_action: bool = False

    @cached_property
    def half(self) -> Ints:
        """[row] 0 or 1, for cross-fitting."""
        half = half_of(self.unit)
        return np.concatenate([np.repeat(half, self.batch.length), half])

    @cached_property
    def time(self) -> Ints:
        """[row]"""
        return np.concatenate([self.batch.time, self.batch.length])

    @cached_property
    def next(self) -> Ints:
        """[step] the row that follows."""
        rows = np.arange(1, self.batch.steps + 1)
        rows[self.batch.last_row] = self.batch.steps + np.arange(len(self.batch))
        return rows

    @cached_property
    def ends(self) -> Bools:
        """[step] whether it terminates. A truncated step does not: the task would have gone on."""
        return self._at_last_step(self.batch["terminated"])

    @cached_property
    def lost(self) -> Bools:
        """[step] whether the task goes on to a state that is not recorded."""
        batch, target = self.batch, self.scores["probs"] if self.listed else self.draws[self._action_names[0]]
        known = np.full(len(batch), target is not None and len(target) > batch.steps)
        for name in (f"final_{name}" for name in self._observation_names):
            known &= name in batch and batch.present(name)
        return self._at_last_step(~known & ~batch["terminated"])

    @property
    def listed(self) -> bool:
        """Whether the target's actions are listed with probabilities, rather than drawn."""
        return self.scores["probs"] is not None

    @property
    def probs(self) -> Floats:
        """[row, action], if `listed`. The final rows may be missing."""
        return np.asarray(self.scores["probs"])

    @property
    def draws(self) -> Mapping[str, Array]:
        return self.scores["draws"] or {}

    @cached_property
    def action(self) -> Ints:
        """[step] the logged action's column of `probs`."""
        return np.zeros(self.batch.steps, np.int64) if self.one_action else action_index(self.batch)

    @cached_property
    def states(self) -> Words:
        """[row] a hash of the observation, which names a state of a table."""
        states = np.zeros(len(self.time), np.uint64)
        for values in self._observations.values():
            flat = values.reshape(len(values), -1)
            # Equal numbers get equal bits, whatever their type and the sign of a zero.
            words = (flat.astype(np.float64) + 0.0).view(np.uint64) if flat.dtype.kind == "f" else flat
            for column in words.T:
                states = scramble(states ^ column.astype(np.uint64))
        return states

    def features(self, rows: Ints) -> Array:
        """[row, feature] float32 observations, one-hot where they are discrete."""
        if not self._observations:
            return np.zeros((len(rows), 0), np.float32)
        return _flatten(self.batch, "obs", {name: values[rows] for name, values in self._observations.items()})

    def raw_observations(self, rows: Ints) -> dict[str, Array]:
        """[row, ...] each part as it is stored, and under `has.<name>` whether it has a value."""
        found = {name: values[rows] for name, values in self._observations.items()}
        for name in self._observation_names:
            present, final = self.batch.present(name), f"final_{name}"
            at_end = self.batch.present(final) if final in self.batch else present[self.batch.last_row]
            found[f"has.{name}"] = np.concatenate([present, at_end])[rows]
        return found

    def action_features(self, steps: Ints) -> Array:
        """[step, feature] the logged actions."""
        return _flatten(self.batch, "action", {name: self.batch[name][steps] for name in self._action_names})

    def draw_features(self, rows: Ints) -> Array:
        """[row, draw, feature] the target's drawn actions."""
        chosen = {name: values[rows] for name, values in self.draws.items()}
        shape = chosen[self._action_names[0]].shape[:2]
        flat = {name: values.reshape(math.prod(shape), *values.shape[2:]) for name, values in chosen.items()}
        features = _flatten(self.batch, "action", flat)
        return features.reshape(*shape, features.shape[1])

    @cached_property
    def _action_names(self) -> list[str]:
        return list(leaves(self.batch.spaces["action"], "action"))

    @cached_property
    def _observation_names(self) -> list[str]:
        return list(observation_leaves(self.batch))

    @cached_property
    def _observations(self) -> dict[str, Array]:
        batch = self.batch
        return {
            name: np.concatenate([batch[name], batch.columns.get(f"final_{name}", batch[name][batch.last_row])])
            for name in self._observation_names
        }

    def _at_last_step(self, flags: Bools) -> Bools:
        steps = np.zeros(self.batch.steps, dtype=bool)
        steps[self.batch.last_row] = flags
        return steps


# Given rows, which model, and [row, k, feature] actions or None for all of them: their Q, as [row, k].
QFunction: TypeAlias = Callable[[Transitions, Ints, int, Array | None], Array]


def observation_leaves(batch: Batch) -> dict[str, Space]:
    return leaves(batch.spaces["obs"], "obs") if "obs" in batch.spaces else {}


def _flatten(batch: Batch, root: str, columns: Mapping[str, Array]) -> Array:
    """Some rows of `obs` or `action` as features, by way of a batch that holds them as its observations."""
    names = {name: "obs" + name.removeprefix(root) for name in columns}
    rows = len(next(iter(columns.values())))
    held = {"length": np.ones(rows, np.int64), **{names[name]: values for name, values in columns.items()}}
    labels = {names[name]: table for name, table in batch.labels.items() if name in names}
    return flat_observations(Batch(held, labels, {"obs": batch.spaces[root]}))
