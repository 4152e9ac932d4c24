"""Views: what a model sees of an episode's other steps. Rollouts, scoring and batches share this definition."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ...storage.batch import Array, Batch, Bools, Ints, dimension, root_of
from ...storage.errors import InputError, suggest
from ...storage.spaces import Space, nest
from .columns import leaves_below
from .episode_list import Episodes, buffer_columns

MAX_VIEW_STEPS = 4096

# What is known only once a step's action has been taken, in our names and in RLlib's.
_OUTCOMES = frozenset(
    {"action", "actions", "applied_action", "log_prob", "action_probs", "reward", "rewards", "info", "infos"}
    | {"terminated", "truncated"}
)


@dataclass(frozen=True)
class ViewRequirement:
    """Which steps of which column a model is given under one key.

    Args:
        data_col: The column; by default the view's own key.
        timesteps: An offset from the current step, a list of them, or an inclusive range such as
            "-3:0". An int adds no axis; the others add one after the batch axis.
        fill_mode: Outside the episode, "zeros" pads and "tile" repeats the nearest step.
        repeat_mode: "only_first" keeps one row for each sequence of a training batch.
        absolute: Count `timesteps` from the episode's first step.
        time_major: Put the added axis before the batch axis.
    """

    data_col: str | None = None
    timesteps: int | Sequence[int] | str = 0
    fill_mode: Literal["zeros", "tile"] = "zeros"
    repeat_mode: Literal["all", "only_first"] = "all"
    _: KW_ONLY
    absolute: bool = False
    time_major: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("fill_mode", ("zeros", "tile")), ("repeat_mode", ("all", "only_first"))):
            if (given := getattr(self, name)) not in choices:
                raise InputError(f"{name} cannot be {given!r}. {suggest(str(given), choices)}")
        if self.offsets.min() < 0 and self.absolute:
            raise InputError(f"absolute timesteps count from 0, so they cannot be {self.timesteps!r}.")

    @cached_property
    def offsets(self) -> Ints:
        """[K] the timesteps as numbers."""
        given: Any = self.timesteps
        if isinstance(given, str) and (ends := re.fullmatch(r"\s*([-+]?\d+)\s*:\s*([-+]?\d+)\s*", given)):
            given = range(int(ends[1]), int(ends[2]) + 1)
        try:
            listed = given if self.has_axis else [given]
            if 0 < len(listed) <= MAX_VIEW_STEPS:
                return np.array([operator.index(offset) for offset in listed], dtype=np.int64)
        except (TypeError, OverflowError):
            pass
        raise InputError(
            f"timesteps is {self.timesteps!r:.80}, but must be an int, a list of 1 to {MAX_VIEW_STEPS:,} ints, "
            'or an ascending inclusive range such as "-3:0".'
        )

    @property
    def has_axis(self) -> bool:
        return not isinstance(self.timesteps, int | np.integer)

    def steps(self, time: Ints) -> Ints:
        """[B, K] the steps that rows at `time` ask for, which may lie outside their episodes."""
        # Laid out by offset, since NumPy is slow over a short last axis.
        return np.add.outer(self.offsets, 0 * time if self.absolute else time).T

    def arrange(self, nearest: Array, outside: Bools) -> Array:
        """The view, from a [B, K, ...] copy of the steps nearest to those asked for."""
        if self.fill_mode == "zeros":
            for place in range(len(self.offsets)):
                nearest[np.flatnonzero(outside[:, place]), place] = np.zeros((), nearest.dtype)
        if not self.has_axis:
            return nearest[:, 0]
        return nearest.swapaxes(0, 1) if self.time_major else nearest

    def check_causal(self, key: str) -> None:
        """Refuse a view that no policy could be given at the moment it acts."""
        column, latest = self.data_col or key, int(self.offsets.max())
        is_outcome = root_of(column) in _OUTCOMES
        if latest > 0 or (dimension(column) != "step" and not is_outcome):
            fault = (
                f"{column!r} at {latest:+d}, which lies in the future"
                if latest > 0
                else f"{column!r}, which is not a step's"
            )
        elif is_outcome and latest == 0:
            fault = f"the current step's {column!r}, which is known only after acting. The last step's is timesteps=-1"
        elif is_outcome and self.fill_mode == "tile":
            fault = f"{column!r} tiled, which at an episode's first step is the current one. Use fill_mode='zeros'"
        else:
            return
        raise InputError(f"the view {key!r} asks for {fault}.")


Views = Mapping[str, ViewRequirement]


def views_of(model: Any, *, is_training: bool) -> Views | None:
    """A model's views; None if it takes plain observations."""
    method = getattr(model, "get_view_requirements", None)
    views = getattr(model, "views", None) if method is None else method(is_training)
    if views is None or (isinstance(views, Mapping) and all(isinstance(v, ViewRequirement) for v in views.values())):
        return views
    raise InputError(f"views must be a dict of rollbook.ViewRequirement, but they are {views!r:.80}.")


def leaf_names(column: str, known: Iterable[str]) -> list[str]:
    """The arrays that a column name stands for: itself, or the leaves below it."""
    names = list(known)
    if found := leaves_below(names, column):
        return found
    raise InputError(f"there is no column {column!r}. {suggest(column, names)}")


def renest(column: str, leaves: Mapping[str, Any], spaces: Mapping[str, Space]) -> Any:
    """Leaves as the dicts and tuples of their space, or else as dicts that follow their dotted names."""
    if column in leaves:
        return leaves[column]
    if (space := spaces.get(column.removeprefix("applied_"))) is not None:
        return nest(space, column, leaves)
    keys = dict.fromkeys(name[len(column) + 1 :].partition(".")[0] for name in leaves if name.startswith(f"{column}."))
    return {key: renest(f"{column}.{key}", leaves, {}) for key in keys}


def take_views(views: Views, batch: Batch, owner: Ints, time: Ints) -> dict[str, Any]:
    """Each view for the rows at step `time` of episode `owner`. `time` may be the episode's length."""
    result = {}
    for key, view in views.items():
        column = view.data_col or key
        leaves = {name: _take(view, batch, name, owner, time) for name in leaf_names(column, batch.columns)}
        result[key] = renest(column, leaves, batch.spaces)
    return result


def training_views(views: Views, batch: Batch) -> dict[str, Any]:
    """Each view for every step, or with `only_first` for each episode's first."""
    episodes = np.arange(len(batch))
    rows = {"all": (batch.owner, batch.time), "only_first": (episodes, 0 * episodes)}
    return {key: take_views({key: view}, batch, *rows[view.repeat_mode])[key] for key, view in views.items()}


def _take(view: ViewRequirement, batch: Batch, name: str, owner: Ints, time: Ints) -> Array:
    if dimension(name) == "report":
        raise InputError(f"{name} has no row for each step, so there can be no view of it.")
    steps, last = view.steps(time), batch.length.take(owner)[:, None] - 1
    rows = np.maximum(steps, 0)
    outside = np.minimum(rows, last, out=rows) != steps
    rows += batch.first_row.take(owner)[:, None]
    source = rows if dimension(name) == "step" else batch.owner[rows]
    values = batch[name].take(source, axis=0)
    if name in ("terminated", "truncated"):
        values &= rows == batch.last_row[owner, None]
    if f"has.{name}" in batch:
        absent = ~batch.present(name)[source] & (~outside | (view.fill_mode == "tile"))
        if absent.any():
            raise InputError(f"{name} has no value at {batch.locate(rows[absent][0])}, and a view asks for it.")
    if root_of(name) == "obs" and (beyond := steps > last).any():
        episodes = np.broadcast_to(owner[:, None], steps.shape)
        beyond[beyond] = known_final(batch, name, episodes[beyond])
        if beyond.any():
            values[beyond] = batch[f"final_{name}"][episodes[beyond]]
            outside &= ~(beyond & (steps == last + 1))
    return view.arrange(values, outside)


def known_final(batch: Batch, name: str, episodes: Ints) -> Bools:
    """Which of these episodes have a final value of `name`. Only one that terminated can do without."""
    final = f"final_{name}"
    known = batch.present(final)[episodes] if final in batch else np.zeros(len(episodes), dtype=bool)
    if (lacking := episodes[~known & ~batch["terminated"][episodes]]).size:
        raise InputError(
            f"episode {batch.index[lacking[0]]} did not terminate, and the observation after its last step is not "
            "stored. Log it, or filter such episodes out."
        )
    return known


def get_trajectory_view(model: Any, trajectories: Any, is_training: bool = False) -> dict[str, Any]:
    """A model's input, from its `views` or `get_view_requirements(is_training)`.

    Args:
        trajectories: A dataset, a Batch, or a list of episodes or of objects with `buffers` and
            `cursor`. `cursor` counts the steps taken, so `buffers["obs"][cursor]` is the newest
            observation; a stored episode's is its final one.
        is_training: Give a row for every step taken, and not one for each newest observation.
    """
    views = views_of(model, is_training=is_training)
    views = {"obs": ViewRequirement()} if views is None else views
    if not is_training:
        for key, view in views.items():
            view.check_causal(key)
    episodes = Episodes(trajectories)
    if episodes.buffered:
        return {key: _from_buffers(view, view.data_col or key, episodes, is_training) for key, view in views.items()}
    batch = episodes.data
    if is_training:
        return training_views(views, batch)
    return take_views(views, batch, np.arange(len(batch)), batch.length)


def _from_buffers(view: ViewRequirement, column: str, trajectories: Episodes, is_training: bool) -> Any:
    cursors = np.array([trajectory.cursor for trajectory in trajectories], dtype=np.int64)
    counts = cursors if is_training and view.repeat_mode == "all" else np.ones_like(cursors)
    owner = np.repeat(np.arange(len(cursors)), counts)
    time = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner] if is_training else cursors
    steps, leaves = view.steps(time), {}
    # Buffers are often allocated ahead, so what lies past the cursor is never read.
    has_newest = root_of(column) == "obs" or not (is_training or root_of(column) in _OUTCOMES)
    buffers = [buffer_columns(trajectory) for trajectory in trajectories]
    for name in leaf_names(column, buffers[0]):
        if lacking := [place for place, columns in enumerate(buffers) if name not in columns]:
            raise InputError(f"trajectory {lacking[0]} has no {name!r} in its buffers, and the first has.")
        parts = [np.asarray(each[name][: cursor + has_newest]) for each, cursor in zip(buffers, cursors, strict=True)]
        sizes = np.array([len(part) for part in parts])
        if (short := np.flatnonzero(sizes < cursors + (not is_training and view.offsets.max() == 0))).size:
            raise InputError(
                f"trajectory {short[0]} has cursor {cursors[short[0]]}, but only {sizes[short[0]]} rows of {name}."
            )
        filled = [part for part in parts if len(part)] or [np.zeros((1, *parts[0].shape[1:]), parts[0].dtype)]
        nearest = np.clip(steps, 0, sizes[owner, None] - 1)
        values = np.concatenate(filled).take((np.cumsum(sizes) - sizes)[owner, None] + nearest, axis=0, mode="clip")
        leaves[name] = view.arrange(values, (steps < 0) | (steps != nearest))
    return renest(column, leaves, {})
