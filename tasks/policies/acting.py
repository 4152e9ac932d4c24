"""A policy at work in a rollout: many episodes at once, each in its own slot."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ...storage.batch import Array, Floats, Ints
from ...storage.errors import InputError, RollbookError
from ...storage.spaces import bounds, is_continuous, nest
from .distributions import ActionDistribution
from .history import History
from .masks import live_mask
from .policy import Policy
from .recurrence import States
from .suitability import in_unit_range
from .summary import acting_summary

ActionTransform: TypeAlias = Literal["clip", "rescale", "none"]

MAX_STORED_PROBS = 64


@dataclass(frozen=True)
class TimeStep:
    """The episodes that must act now, one a row.

    Attributes:
        slots: Each one's slot, below the actor's width. An episode keeps its slot to its end.
        time: Steps taken so far; 0 means that the slot holds a new episode.
        obs: Observation columns.
        infos: The info that came with each observation; empty for native vector environments.
        noise: Gives [rows, size] uniform numbers that depend on episode and step alone.
        locate: Names a row's episode and seed for a message.
    """

    slots: Ints
    time: Ints
    obs: Mapping[str, Array]
    infos: Sequence[Mapping[str, Any]]
    noise: Callable[[int], Floats]
    locate: Callable[[int], str]

    def take(self, rows: Ints) -> "TimeStep":
        """Some of the rows, which may repeat."""
        return TimeStep(
            self.slots[rows],
            self.time[rows],
            {name: values[rows] for name, values in self.obs.items()},
            [self.infos[row] for row in rows.tolist()] if self.infos else (),
            lambda size: self.noise(size)[rows],
            lambda row: self.locate(rows[row]),
        )


class Actor:
    """Chooses actions for up to `width` episodes. Call `act`, step, then call `observe`.

    Args:
        can_wait: Whether the loop can run episodes in waves.

    Attributes:
        in_waves: Whether the policy keeps state of its own. The loop must then start all of a wave's episodes
            together, and start no other until they have all ended.
    """

    def __init__(self, policy: Policy, width: int, transform: ActionTransform | None, *, can_wait: bool = True) -> None:
        self._transform = transform or "clip"
        boxes = {name: bounds(leaf) for name, leaf in policy.action_leaves.items() if is_continuous(leaf)}
        if self._transform == "rescale" and not (boxes and all(np.isfinite(box).all() for box in boxes.values())):
            raise InputError("action_transform: rescale needs a Box action space with finite bounds.")
        self._width, self._is_continuous = width, bool(boxes)
        self._boxes = {} if self._transform == "none" else boxes
        if self._transform == "rescale":
            policy = Policy(policy.spec, {**policy.spaces, "action": in_unit_range(policy.spaces["action"])})
        policy.check()
        self._policy, model = policy, policy.model
        self.in_waves = can_wait and model is not None and model.keeps_state
        try:
            self._history = None if policy.views is None else History(policy.views, policy.spaces, width)
            self._states = States(model, width) if model is not None and model.is_recurrent else None
        except Exception as error:
            raise policy.failure(error, "the start") from error

    @property
    def summary(self) -> str:
        """How it has chosen its actions."""
        transform = self._transform if self._is_continuous else None
        return acting_summary(self._policy, transform, in_waves=self.in_waves)

    def act(self, now: TimeStep) -> tuple[Any, dict[str, Array]]:
        """The batch of actions to give the environment, nested like its space, and the columns to store."""
        columns = self._choose_in_wave(now) if self.in_waves else self._choose(now)
        applied = {}
        for name in self._policy.action_leaves:
            action = columns[name]
            if name in self._boxes:
                low, high = self._boxes[name]
                scaled = rescale(action, low, high) if self._transform == "rescale" else action
                action = columns[f"applied_{name}"] = scaled.clip(low, high).astype(action.dtype)
            applied[name] = action.copy()  # Some environments change their action in place.
        return nest(self._policy.spaces["action"], "action", applied), columns

    def observe(self, now: TimeStep, columns: Mapping[str, Array]) -> None:
        """Take note of the step just made: the columns from `act`, and `reward`."""
        if self._history is not None:
            self._history.record(now.slots, now.time, columns)

    def _choose(self, now: TimeStep) -> dict[str, Array]:
        distribution = self._distribution(now)
        actions = distribution.sample(now.noise(distribution.noise_size))
        columns = dict(actions)
        if (log_prob := distribution.log_prob(actions)) is not None:
            columns["log_prob"] = log_prob
        if (probs := distribution.probs) is not None and probs.shape[1] <= MAX_STORED_PROBS:
            columns["action_probs"] = probs.astype(np.float32, order="C")
        return columns

    def _choose_in_wave(self, now: TimeStep) -> dict[str, Array]:
        """The policy knows an episode by its row, so each slot has one. An idle slot repeats a running episode."""
        row_of_slot = np.zeros(self._width, np.int64)
        row_of_slot[now.slots] = np.arange(len(now.slots))
        return {name: values[now.slots] for name, values in self._choose(now.take(row_of_slot)).items()}

    def _distribution(self, now: TimeStep) -> ActionDistribution:
        try:
            if self.in_waves and self._policy.model is not None and not now.time.any():
                self._policy.model.reset()
            if self._states is not None:
                self._states.reset(now.slots[now.time == 0])
            distribution, state = self._call(now)
            if self._states is not None:
                self._states.put(now.slots, state)
        except Exception as error:
            raise self._blame(now, error) from error
        return distribution

    def _call(self, now: TimeStep) -> tuple[ActionDistribution, Any]:
        """The policy's answer and next state. Calling it again for the same time step changes nothing."""
        policy = self._policy
        if self._history is None:
            inputs = nest(policy.spaces["obs"], "obs", now.obs)
        else:
            self._history.record_infos(now.slots, now.time, now.infos)
            self._history.record(now.slots, now.time, now.obs)
            inputs = self._history.inputs(now.slots, now.time)
        mask = policy.spec.action_mask
        allowed = live_mask(mask, policy.spaces["action"]["n"], now.obs, now.infos) if mask else None
        return policy.step(inputs, len(now.slots), allowed, self._states and self._states.take(now.slots))

    def _blame(self, now: TimeStep, error: Exception) -> RollbookError:
        """Find the episode at fault by asking about each one alone. One that keeps state cannot be asked again."""
        for row in range(0 if self.in_waves else len(now.slots)):
            try:
                self._call(now.take(np.array([row])))
            except Exception as alone:
                if type(alone) is type(error):
                    return self._policy.failure(error, now.locate(row))
        return self._policy.failure(error, f"a batch of {len(now.slots)} that begins with {now.locate(0)}")


def rescale(action: Array, low: Floats, high: Floats) -> Floats:
    """From [-1, 1] to [low, high]."""
    return np.asarray(low + (action + 1.0) * (high - low) / 2)
