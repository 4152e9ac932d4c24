"""Runs a stored episode's seed and actions again, and finds where the environment answers differently."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Ints
from ...storage.errors import InputError, RollbookError, RunError
from ...storage.spaces import Space, leaves, nest, shape_of, show
from ..batches.spaces import stack, unstack
from ..environments.simulator import Simulator
from ..usercode.code import user_traceback
from .omission import NO_PARTS, stored_spaces
from .recipe import reset_with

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
    simulator: Simulator,
    episode: Batch,
    *,
    tolerance: float = 0.0,
    relative: float = 0.0,
    steps: int | None = None,
    on_state: Callable[[], None] = lambda: None,
    reset_options: Mapping[str, Any] | None = None,
    omit: Sequence[str] = (),
) -> Mismatch | None:
    """Replay a batch of one episode, up to its end or its first difference.

    Args:
        tolerance: How far a number may be from the stored one.
        relative: How much further it may be, as a share of the stored one.
        steps: Stop after this many. If given, the simulator must have the time limit that the dataset had.
        on_state: Called after the reset, and after each step.
        reset_options, omit: Those that the dataset was made with.
    """
    check_same_spaces(stored_spaces(simulator.spaces, omit), episode.spaces)
    step = 0
    try:
        with simulator.reporters.running():
            for step, row, values in _answers(simulator, episode, steps, on_state, reset_options):
                for name, value in values.items():
                    if (mismatch := compare(step, name, episode[name][row], value, tolerance, relative)) is not None:
                        return mismatch
    except RollbookError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"the environment failed at {episode.locate(step)}.\n{user_traceback(error)}") from error
    return None


def check_same_spaces(own: Mapping[str, Space], stored: Mapping[str, Space]) -> None:
    for name, space in own.items():
        if show(space) != show(stored[name]):
            raise InputError(
                f"the environment's {name} space is {show(space)}, but the dataset's is {show(stored[name])}."
            )


def _answers(
    simulator: Simulator,
    episode: Batch,
    steps: int | None,
    on_state: Callable[[], None],
    options: Mapping[str, Any] | None,
) -> Iterator[tuple[int, int, Mapping[str, Any]]]:
    """Each step, a stored row, and what the environment now gives for that row's columns."""
    env, space = simulator.env, episode.spaces.get("obs", NO_PARTS)
    obs, _ = reset_with(env, int(episode["seed"][0]), options)
    on_state()
    for step, action in enumerate(unstack(applied_actions(episode))):
        yield step, step, stack(space, "obs", [obs])
        if step == steps:
            return
        obs, reward, terminated, truncated, _ = env.step(action)
        on_state()
        yield step, step, {"reward": reward}
        if step + 1 < episode.steps and (terminated or truncated):
            yield step, 0, {"length": step + 1}
    yield step, 0, stack(space, "final_obs", [obs]) | {"terminated": terminated}
    if steps is not None and not terminated and episode.steps != simulator.limit:
        yield step, 0, {"truncated": truncated}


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
