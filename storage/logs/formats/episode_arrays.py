"""One episode, given as a mapping of arrays, as rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ...batch import dimension, root_of
from ..arrow.convert import blank, from_numpy, from_python, grouped, leaf_columns, unsliced
from ..ingest.roles import USUAL, fold
from ..source import Cells, Table

_FLAGS = {name for role in ("terminated", "truncated", "done") for name in USUAL[role].split()}
_BOOKKEEPING = ("has", "count", "length")
_STORED_AS = {"seed": "reset_seed", "id": "episode.id", "episode": "episode.id", "episode_id": "episode.id"}


def episode_table(
    episode: Mapping[str, Any],
    name: object,
    *,
    first_step: int = 0,
    reward: str | None = None,
    needs_reward: bool = True,
) -> Table:
    """Raises ValueError for an array of the wrong length.

    Observations may have one more row than there are steps, which is the final observation. So may
    infos, whose first row is then from the reset. A single value holds for the whole episode, and a
    single flag for its last step. The masks and report counts of a stored episode are understood.
    """
    values = dict(_flatten("", episode))
    steps = _count_steps(values, reward, needs_reward)
    builder = _Columns(values, steps, first_step)
    columns = {"episode": pa.repeat(name, steps), "step": pa.array(first_step + np.arange(steps))}
    for key, value in values.items():
        if value is not None and root_of(key) not in _BOOKKEEPING:
            columns.update(builder.columns_of(key, value))
    for column in [column for column in columns if root_of(column) == "final_obs"]:
        if not values.get(f"has.{column}", True):
            del columns[column]
    return pa.table(columns)


def _count_steps(values: Mapping[str, Any], reward: str | None, needs_reward: bool) -> int:
    """An episode has as many steps as rewards, or else as actions."""
    names = [reward] if reward else USUAL["reward"].split()
    key = next((key for name in names for key in values if fold(key) == fold(name)), None)
    if key is None and not needs_reward:
        key = next((key for name in USUAL["action"].split() for key in values if root_of(fold(key)) == name), None)
    if key is None:
        raise ValueError(f"it has no rewards among its keys: {', '.join(values)}")
    if np.ndim(values[key]) == 0 or len(values[key]) == 0:
        raise ValueError(f"{key!r} must hold one value for each step, and at least one")
    return len(values[key])


class _Columns:
    """Turns each of an episode's values into columns with a row for each step."""

    def __init__(self, values: Mapping[str, Any], steps: int, first_step: int) -> None:
        self._values, self._steps, self._first_step = values, steps, first_step
        self._is_last = np.arange(steps) == steps - 1

    def columns_of(self, key: str, value: Any) -> Iterator[tuple[str, Cells]]:
        is_flag = fold(key) in _FLAGS
        if root_of(key) == "report":
            yield key, grouped(as_cells(value), self._values[f"count.{key}"])
        elif is_flag and np.ndim(value) == 0:
            yield key, pa.array(bool(value) & self._is_last)
        elif (dimension(key) == "episode" and not is_flag) or np.isscalar(value):
            yield from self._single_value(key, value)
        else:
            for leaf, cells in leaf_columns(key, as_cells(value)):
                if cells.type != pa.null():
                    yield from self._sequence(leaf, cells, self._values.get(f"has.{key}"))

    def _single_value(self, key: str, value: Any) -> Iterator[tuple[str, Cells]]:
        has = self._values.get(f"has.{key}")
        if has is not None and not has:
            return
        cell = as_cells(np.asarray(value, np.uint64 if key == "seed" else None)[None])
        name = _STORED_AS.get(key) or (key if dimension(key) == "episode" else f"episode.{key}")
        yield name, self._repeated(cell, self._is_last if root_of(key) == "final_obs" else True)

    def _sequence(self, name: str, cells: Cells, has: Any) -> Iterator[tuple[str, Cells]]:
        root, dot, rest = name.partition(".")
        has_one_more = len(cells) == self._steps + 1
        if has_one_more and fold(root) in USUAL["obs"].split():
            yield name, cells[:-1]
            yield f"final_obs{dot}{rest}", self._repeated(unsliced(cells[-1:]), self._is_last)
        elif has_one_more and root in ("info", "infos") and rest:
            yield name, cells[1:]
            yield f"reset_info.{rest}", self._repeated(cells, self._first_step == 0)
        elif len(cells) == self._steps:
            yield name, cells if has is None else blank(cells, ~np.asarray(has))
        else:
            raise ValueError(f"{name!r} has {len(cells)} rows, but there are {self._steps} rewards")

    def _repeated(self, cells: Cells, where: Any) -> Cells:
        """The first cell at the steps `where` is true, and nothing at the others."""
        is_empty = np.logical_not(np.broadcast_to(where, self._steps))
        return cells.take(pa.array(np.zeros(self._steps, np.int64), mask=is_empty))


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    is_tuple_space = isinstance(value, tuple) and any(isinstance(part, np.ndarray | dict | tuple) for part in value)
    if isinstance(value, Mapping) or is_tuple_space:
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flatten(f"{name}.{key}" if name else str(key), part)
    else:
        yield name, value


def as_cells(value: Any) -> Cells:
    """An array, or a list of numbers, text, arrays or mappings, as a column."""
    if not isinstance(value, list | tuple):
        value = np.asarray(value)
        if value.dtype != object:
            return from_numpy(np.atleast_1d(value))
    values = list(value)
    if values and isinstance(values[0], Mapping):
        keys = {key: None for item in values for key in item or ()}
        parts = {str(key): as_cells([(item or {}).get(key) for item in values]) for key in keys}
        return pa.StructArray.from_arrays(list(parts.values()), list(parts)) if parts else pa.nulls(len(values))
    if all(isinstance(item, np.ndarray | np.generic) for item in values) and len({v.shape for v in values}) == 1:
        return from_numpy(np.stack(values))
    plain = (item.tolist() if isinstance(item, np.ndarray | np.generic) else item for item in values)
    return from_python([item.decode() if isinstance(item, bytes) else item for item in plain])
