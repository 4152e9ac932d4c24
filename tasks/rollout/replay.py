"""Runs a stored episode's seed and actions again, and finds where the environment answers differently."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Ints
from ...storage.errors import InputError, RunError
from ...storage.spaces import Space, leaves, nest, shape_of, show
from ..support.heartbeat import heartbeat
from .scenarios import Values
from .stepper import Answer, LocalStepper, Request

# How far a number may be from a stored one before a check calls it different.
ABSOLUTE, RELATIVE = 1e-9, 1e-6


@dataclass(frozen=True)
class Mismatch:
    """The first value that differs. `column` names the element too, as in `obs[2]`."""

    step: int
    column: str
    stored: Any
    replayed: Any

    def __str__(self) -> str:
        stored, replayed = (f"{v:.7g}" if isinstance(v, float) else v for v in (self.stored, self.replayed))
        return f"step {self.step}, {self.column} was {stored} and is now {replayed}"


def replay_episode(
    stepper: LocalStepper,
    episode: Batch,
    values: Values,
    *,
    tolerance: float = 0.0,
    relative: float = 0.0,
    steps: int | None = None,
    on_answer: Callable[[Answer], None] = lambda answer: None,
) -> Mismatch | None:
    """Replay a batch of one episode, up to its end or its first difference.

    Args:
        values: Its task and drawn values.
        tolerance: How far a number may be from the stored one.
        relative: How much further it may be, as a share of the stored one.
        steps: Stop after this many.
        on_answer: Called after the reset, and after each step.
    """
    for made, answer in enumerate(answers(stepper, episode, values, steps)):
        on_answer(answer)
        for step, row, name, value in _to_compare(episode, made, answer):
            if name in episode and (mismatch := compare(step, name, episode[name][row], value, tolerance, relative)):
                return mismatch
    return None


def answers(stepper: LocalStepper, episode: Batch, values: Values, steps: int | None = None) -> Iterator[Answer]:
    """What a stepper of one slot gives for an episode's reset, and then for each of its first `steps` actions."""
    slots = np.zeros(1, np.int64)
    reset = Request(slots[:0], seeds={0: int(episode["seed"][0])}, values={0: values})
    rows = range(episode.steps)[:steps]
    requests = (Request(slots, applied_actions(episode, slice(row, row + 1))) for row in rows)
    for made, request in enumerate(chain([reset], requests)):
        answer = stepper.ask(request)
        for fault in answer.faults.values():
            if fault.kind == "refused":
                raise InputError(fault.text) from fault.error
            where = episode.locate(max(made - 1, 0))
            raise RunError(f"the environment failed at {where}.\n{fault.text}") from fault.error
        heartbeat()
        yield answer


def _to_compare(episode: Batch, made: int, answer: Answer) -> Iterator[tuple[int, int, str, Any]]:
    """After `made` steps: the step to name, a stored row and column, and what the environment now gives for it."""
    steps, last = answer.steps, made - 1
    if steps is not None:
        yield last, last, "reward", steps.rewards["reward"]
        if made == episode.steps:
            yield from ((last, 0, f"final_{name}", obs) for name, obs in steps.seen.obs.items())
            yield last, 0, "terminated", steps.terminated
            if episode["truncated"][0] and not steps.terminated[0]:
                yield last, 0, "truncated", steps.truncated
            return
        if steps.terminated[0] or steps.truncated[0]:
            yield last, 0, "length", made
    seen = answer.starts if steps is None else steps.seen
    assert seen is not None
    yield from ((made, made, name, obs) for name, obs in seen.obs.items())


def check_same_spaces(own: Mapping[str, Space], stored: Mapping[str, Space]) -> None:
    for name, space in own.items():
        if show(space) != show(stored[name]):
            raise InputError(
                f"the environment's {name} space is {show(space)}, but the dataset's is {show(stored[name])}."
            )


def applied_actions(episode: Batch, rows: Ints | slice = slice(None)) -> Any:
    """What the environment was given. One that drives itself stored no actions, and takes any."""
    space, given = episode.spaces["action"], {}
    for name, leaf in leaves(space, "action").items():
        stored = [episode[column] for column in (f"applied_{name}", name) if column in episode]
        values = stored[0] if stored else np.zeros((episode.steps, *shape_of(leaf)), leaf["dtype"])
        given[name] = values[rows].copy()
    return nest(space, "action", given)


def compare(step: int, name: str, stored: Array, value: Any, tolerance: float, relative: float) -> Mismatch | None:
    stored = np.asarray(stored, "T" if isinstance(stored, str) else None)
    replayed = np.asarray(value, dtype=stored.dtype).reshape(stored.shape)
    if stored.dtype.kind == "f":
        if replayed.tobytes() == stored.tobytes():  # As is usual. `isclose` takes longer than many a simulator's step.
            return None
        same = np.isclose(replayed, stored, rtol=relative, atol=tolerance, equal_nan=True)
    else:
        same = replayed == stored
    if np.all(same):
        return None
    place = np.unravel_index(np.argmin(same), stored.shape)
    element = f"[{', '.join(map(str, place))}]" if place else ""
    return Mismatch(step, name + element, stored.item(place), replayed.item(place))
