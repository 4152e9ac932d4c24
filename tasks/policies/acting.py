"""A policy at work in a rollout: many episodes at once, each in its own slot."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from ...storage.batch import Array, Bools, Floats, Ints
from ...storage.errors import InputError, RunError
from ...storage.spaces import bounds, is_continuous, nest, shape_of
from ..support.heartbeat import heartbeat
from .chunks import Chunks
from .distributions import ActionDistribution
from .history import History
from .masks import live_mask
from .policy import Policy
from .recurrence import States
from .suitability import in_unit_range
from .summary import acting_summary

ActionTransform: TypeAlias = Literal["clip", "rescale", "none"]

MAX_STORED_PROBS = 64
_SEED_LIMIT = 2**31  # Every library's generator takes a seed below this.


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


# From some episodes to columns with a row for each.
Ask: TypeAlias = Callable[[TimeStep], dict[str, Array]]


class Actor:
    """Chooses actions for up to `width` episodes. Call `act`, step, then call `observe`.

    Args:
        can_wait: Whether the loop can run episodes in waves.

    Attributes:
        in_waves: Whether the policy keeps state of its own. The loop must then start all of a wave's episodes
            together, and start no other until they have all ended.
        calls, first_kept_call: How often it has asked the policy, and the first time whose answer was not thrown away.
    """

    def __init__(self, policy: Policy, width: int, transform: ActionTransform | None, *, can_wait: bool = True) -> None:
        model = policy.model
        self._transform = transform or getattr(model and model.function, "trained_transform", "clip")
        boxes = {name: bounds(leaf) for name, leaf in policy.action_leaves.items() if is_continuous(leaf)}
        if self._transform == "rescale" and not (boxes and all(np.isfinite(box).all() for box in boxes.values())):
            raise InputError("action_transform: rescale needs a Box action space with finite bounds.")
        self._width, self._is_continuous = width, bool(boxes)
        self._boxes = {} if self._transform == "none" else boxes
        if self._transform == "rescale":
            spaces = {**policy.spaces, "action": in_unit_range(policy.spaces["action"])}
            policy = Policy(policy.spec, spaces, model=model)
        policy.check()
        self._policy = policy
        self.in_waves = can_wait and model is not None and model.keeps_state
        if model is not None and model.most_rows and (width > model.most_rows or not can_wait):
            raise InputError(
                f"{policy.spec.label} follows one episode of one agent at a time. With one agent, say `num_envs: 1`."
            )
        self.calls = self.first_kept_call = 0
        self._extras: dict[str, Array] = {}  # With no rows: what the latest chunk came with.
        self._asked, self._finds_fault = np.zeros(0, np.int64), True
        self._chunks = Chunks(policy.chunk, width) if policy.chunk else None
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
        return self._applied(self._choose(now))

    def act_where_possible(
        self, now: TimeStep
    ) -> tuple[tuple[TimeStep, Any, dict[str, Array]] | None, dict[int, RunError]]:
        """As `act`, for the rows on which the policy does not fail: those, their answer, and the others' errors.

        If the batch fails, each row is asked alone. That is not for a policy that keeps state of its own.
        """
        state, self._finds_fault = self._states and self._states.take(now.slots), False
        try:
            return (now, *self.act(now)), {}
        except RunError:
            self.first_kept_call = self.calls + 1
            if self._states is not None:  # Some blocks of a padded batch may have been answered.
                self._states.put(now.slots, state)
        answers, errors = {}, {}
        for row in range(len(now.slots)):
            try:
                answers[row] = self._choose(now.take(np.array([row])))
            except RunError as error:
                errors[row] = error
            heartbeat()
        if not answers:
            return None, errors
        return (now.take(np.array(list(answers))), *self._applied(_joined(list(answers.values())))), errors

    def asked_slots(self) -> Ints:
        """[row] of the latest call, each one's slot. It is -1 for a row that only fills the batch."""
        rows = np.arange(len(self._asked))
        own = rows[self._asked == rows] if self.in_waves else np.unique(self._asked, return_index=True)[1]
        return np.where(np.isin(rows, own), self._asked, -1)

    def _applied(self, columns: dict[str, Array]) -> tuple[Any, dict[str, Array]]:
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

    def forget(self) -> None:
        """Leave no state in a policy that keeps its own."""
        if (model := self._policy.model) is not None and model.keeps_state:
            try:
                model.reset()
            except Exception as error:
                raise self._policy.failure(error, "its reset()") from error

    def _choose(self, now: TimeStep) -> dict[str, Array]:
        if self.in_waves and not now.time.any():
            self.forget()
        if self._history is not None or self._states is not None:
            self._blaming(self._remember, now)
        if self._chunks is None:
            return self._in_batches(self._answer, now)
        extras = {}
        if len(due := self._chunks.due(now.time)):
            planned = self._in_batches(self._plan, now.take(due))
            self._chunks.put(now.slots[due], {name: planned.pop(name) for name in self._policy.action_leaves})
            extras = {name: _spread(values, due, len(now.slots)) for name, values in planned.items()}
            self._extras = {name: values[:0] for name, values in extras.items()}
        blank = {name: _spread(values, due[:0], len(now.slots)) for name, values in self._extras.items()}
        return self._blaming(self._follow, now) | blank | extras

    def _in_batches(self, ask: Ask, now: TimeStep) -> dict[str, Array]:
        """Ask in the batches that the policy needs. A row that only fills a batch repeats a running episode."""
        size, rows = self._policy.spec.batch_size, np.arange(len(now.slots))
        if self.in_waves:  # The policy knows an episode by its row, so each slot has one.
            row_of_slot = np.zeros(max(self._width, size or 0), np.int64)
            row_of_slot[now.slots] = rows
            return {name: values[now.slots] for name, values in self._blaming(ask, now.take(row_of_slot)).items()}
        if size is None:
            return self._blaming(ask, now)
        blocks = [self._blaming(ask, now.take(np.resize(rows[start:], size))) for start in rows[::size]]
        return {name: values[: len(rows)] for name, values in _joined(blocks).items()}

    def _remember(self, now: TimeStep) -> dict[str, Array]:
        if self._states is not None:
            self._states.reset(now.slots[now.time == 0])
        if self._history is not None:
            self._history.record_infos(now.slots, now.time, now.infos)
            self._history.record(now.slots, now.time, now.obs)
        return {}

    def _answer(self, now: TimeStep) -> dict[str, Array]:
        inputs, state, seeds = self._arguments(now)
        distribution, state = self._policy.step(inputs, len(now.slots), self._allowed(now), state, seeds)
        if self._states is not None:
            self._states.put(now.slots, state)
        return self._sample(distribution, now) | self._policy.extra_columns(len(now.slots))

    def _plan(self, now: TimeStep) -> dict[str, Array]:
        inputs, state, seeds = self._arguments(now)
        actions, state = self._policy.plan(inputs, len(now.slots), state, seeds)
        if self._states is not None:
            self._states.put(now.slots, state)
        return actions | self._policy.extra_columns(len(now.slots))

    def _follow(self, now: TimeStep) -> dict[str, Array]:
        assert self._chunks is not None
        actions = self._chunks.take(now.slots, now.time)
        return self._sample(self._policy.follow(actions, len(now.slots), self._allowed(now)), now)

    def _arguments(self, now: TimeStep) -> tuple[Any, Any, Ints | None]:
        """The observations or views, a recurrent policy's state, and the seeds of one that samples by itself."""
        self.calls, self._asked = self.calls + 1, now.slots
        if self._history is None:
            inputs = nest(self._policy.spaces["obs"], "obs", now.obs)
        else:
            inputs = self._history.inputs(now.slots, now.time)
        state = self._states and self._states.take(now.slots)
        return inputs, state, self._seeds(now) if self._policy.takes_seeds else None

    def _seeds(self, now: TimeStep) -> Ints:
        """From the number that follows the noise for the action and for `epsilon`, so it is independent of both."""
        used = sum(math.prod(shape_of(leaf)) for leaf in self._policy.action_leaves.values()) + 1
        return (now.noise(used + 1)[:, used] * _SEED_LIMIT).astype(np.int64)

    def _allowed(self, now: TimeStep) -> Bools | None:
        mask = self._policy.spec.action_mask
        return live_mask(mask, self._policy.spaces["action"], now.obs, now.infos) if mask else None

    def _sample(self, distribution: ActionDistribution, now: TimeStep) -> dict[str, Array]:
        actions = distribution.sample(now.noise(distribution.noise_size))
        columns = dict(actions)
        if self._policy.takes_seeds:  # Its action looks certain, and was one of many that it might have drawn.
            return columns
        if (log_prob := distribution.log_prob(actions)) is not None:
            columns["log_prob"] = log_prob
        if (probs := distribution.probs) is not None and probs.shape[1] <= MAX_STORED_PROBS:
            columns["action_probs"] = probs.astype(np.float32, order="C")
        return columns

    def _blaming(self, ask: Ask, now: TimeStep) -> dict[str, Array]:
        try:
            return ask(now)
        except Exception as error:
            raise self._policy.failure(error, self._at_fault(ask, now, error)) from error

    def _at_fault(self, ask: Ask, now: TimeStep, error: Exception) -> str:
        """Find the episode by asking about each one alone. A policy that keeps state cannot be asked again."""
        if not self._finds_fault:
            return now.locate(0)
        for row in range(0 if self.in_waves else len(now.slots)):
            try:
                ask(now.take(np.full(self._policy.spec.batch_size or 1, row)))
            except Exception as alone:
                if type(alone) is type(error):
                    return now.locate(row)
        return f"a batch of {len(now.slots)} that begins with {now.locate(0)}"


def _joined(blocks: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    names = (name for name in blocks[0] if all(name in block for block in blocks))
    return {name: np.concatenate([block[name] for block in blocks]) for name in names}


def _spread(values: Array, rows: Ints, size: int) -> Array:
    """`values` in these rows of `size`, and zeros in the others."""
    column = np.zeros((size, *values.shape[1:]), values.dtype)
    column[rows] = values
    return column


def rescale(action: Array, low: Floats, high: Floats) -> Floats:
    """From [-1, 1] to [low, high]."""
    return np.asarray(low + (action + 1.0) * (high - low) / 2)
