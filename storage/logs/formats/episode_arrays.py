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


def episode_table(episode: Mapping[str, Any], name: object, *, first_step: int = 0, reward: str | None = None) -> Table:
    """Raises ValueError for an array of the wrong length.

    Observations may have one more row than there are steps, which is the final observation. So may
    infos, whose first row is then from the reset. A single value holds for the whole episode, and a
    single flag for its last step. The masks and report counts of a stored episode are understood.
    """
    found = dict(_flatten("", episode))
    rewards = [reward] if reward else USUAL["reward"].split()
    if (key := next((key for usual in rewards for key in found if fold(key) == fold(usual)), None)) is None:
        raise ValueError(f"it has no rewards among its keys: {', '.join(found)}")
    if np.ndim(found[key]) == 0 or not (steps := len(found[key])):
        raise ValueError(f"{key!r} must hold one value for each step, and at least one")
    last = pa.array(np.zeros(steps, np.int64), mask=np.arange(steps) < steps - 1)
    every = np.zeros(steps, np.int64)
    columns = {"episode": pa.repeat(name, steps), "step": pa.array(first_step + np.arange(steps))}
    for key, value in found.items():
        root = root_of(key)
        if root in ("has", "count", "length") or value is None:
            continue
        has = found.get(f"has.{key}")
        if root == "report":
            columns[key] = grouped(as_cells(value), found[f"count.{key}"])
        elif fold(key) in _FLAGS and np.ndim(value) == 0:
            columns[key] = pa.array(bool(value) & (np.arange(steps) == steps - 1))
        elif (dimension(key) == "episode" and fold(key) not in _FLAGS) or np.isscalar(value):
            single = as_cells(np.asarray(value, np.uint64 if key == "seed" else None)[None])
            stored = {"seed": "reset_seed", "id": "episode.id", "episode": "episode.id", "episode_id": "episode.id"}
            default = key if dimension(key) == "episode" else f"episode.{key}"
            if has is None or has:
                columns[stored.get(key, default)] = single.take(last if root == "final_obs" else every)
        else:
            for leaf, cells in leaf_columns(key, as_cells(value)):
                root, dot, rest = leaf.partition(".")
                if cells.type == pa.null():
                    continue
                if len(cells) == steps + 1 and fold(root) in USUAL["obs"].split():
                    columns[leaf], columns[f"final_obs{dot}{rest}"] = cells[:steps], unsliced(cells[steps:]).take(last)
                elif len(cells) == steps + 1 and root in ("info", "infos") and rest:
                    columns[leaf] = cells[1:]
                    columns[f"reset_info.{rest}"] = cells.take(pa.array(every, mask=np.full(steps, first_step > 0)))
                elif len(cells) == steps:
                    columns[leaf] = cells if has is None else blank(cells, ~np.asarray(has))
                else:
                    raise ValueError(f"{leaf!r} has {len(cells)} rows, but there are {steps} rewards")
    for key in found.keys() & {f"has.final_{name}" for name in ("obs", *(k for k in columns if k.startswith("obs.")))}:
        if not found[key]:
            columns.pop(key.removeprefix("has."), None)
    return pa.table(columns)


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
