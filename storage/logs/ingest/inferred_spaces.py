"""The spaces of a log that declares none, and how those of its shards join."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...batch import Array
from ...errors import InputError
from ...spaces import Space, bounds, box, discrete, is_continuous, leaves, map_leaves
from ..source import MAX_CHOICES


def infer_space(
    root: str, columns: Mapping[str, Array], labels: Mapping[str, Sequence[str]], names: Sequence[str]
) -> Space:
    """The space of the columns `root` or `root.<key>`. `names` are the log's own for a lone column's elements."""
    if root not in columns:
        parts = {
            name.removeprefix(f"{root}."): _leaf(v, labels.get(name), choice=root == "action")
            for name, v in columns.items()
        }
        return {"type": "Dict", "spaces": parts}
    space = _leaf(columns[root], labels.get(root), choice=True)
    return {**space, "names": list(names)} if len(names) == np.prod(columns[root].shape[1:]) else space


def _leaf(values: Array, labels: Sequence[str] | None, *, choice: bool) -> Space:
    if values.dtype.kind == "T":
        return {"type": "Text", "dtype": "T"}
    if values.ndim == 1 and labels is not None:
        return discrete(len(labels))
    if values.ndim == 1 and choice and values.dtype.kind in "iu":
        return _choices(min(int(values.min()), 0), int(values.max()), values.dtype)
    return box(values.shape[1:], values.dtype)


def _choices(low: int, high: int, dtype: Any) -> Space:
    return discrete(high - low + 1, low, dtype) if high - low < 2 * MAX_CHOICES else box((), dtype)


def several_choices(actions: Array) -> Space | None:
    """The space of [step, column] whole numbers, each column being a choice. None if they are too large for that."""
    return _multi_discrete(np.minimum(actions.min(axis=0), 0), actions.max(axis=0))


def _multi_discrete(low: Array, high: Array) -> Space | None:
    if (high - low >= MAX_CHOICES).any():
        return None
    sizes, start = (high - low + 1).astype(np.int64).tolist(), low.astype(np.int64).tolist()
    return {"type": "MultiDiscrete", "nvec": sizes, "start": start, "shape": [len(sizes)], "dtype": "int64"}


def declared_action_space(
    declared: Mapping[str, Any], columns: Mapping[str, Array], labels: Mapping[str, Sequence[str]]
) -> Space | None:
    """The space that a job's `action_space` gives, if it gives one."""
    if not declared:
        return None
    action = columns.get("action")
    if action is None and np.size(declared.get("low", ())) == np.size(declared.get("high", ())) == 1:
        ends = {"low": declared["low"][0], "high": declared["high"][0]}
        whole = infer_space("action", columns, labels, [])
        return map_leaves(whole, "action", lambda _, leaf: {**leaf, **ends} if is_continuous(leaf) else leaf)
    if action is not None and "low" in declared and "action" not in labels:
        if {np.size(declared["low"]), np.size(declared["high"])} <= {1, action[:1].size}:
            return box(action.shape[1:], np.result_type(action, np.float32), declared["low"], declared["high"])
    elif action is not None and action.ndim == 1 and "low" not in declared:
        if "action" in labels and "labels" not in declared:
            raise InputError("the actions are labels, so `action_space` must list them: {labels: [...]}.")
        return (
            discrete(len(declared["labels"]))
            if "labels" in declared
            else discrete(declared["n"], declared.get("start", 0))
        )
    found = "made of several parts" if action is None else f"{action.dtype} of shape {action.shape[1:]}"
    raise InputError(f"the action space {dict(declared)} does not fit the log's actions, which are {found}.")


def join_spaces(spaces: Sequence[Space], name: str, labels: Mapping[str, Sequence[str]]) -> Space:
    """The space that holds those of all shards. `labels` are the whole dataset's."""
    by_shard = [leaves(space, name) for space in spaces]
    return map_leaves(spaces[0], name, lambda leaf, _: _joined([shard[leaf] for shard in by_shard], labels.get(leaf)))


def _joined(spaces: Sequence[Space], labels: Sequence[str] | None) -> Space:
    first = spaces[0]
    if first["type"] == "Discrete" and labels is not None:
        return {**first, "n": len(labels)}
    if any(space["type"] == "MultiDiscrete" for space in spaces) and any(space != first for space in spaces):
        lows, highs = zip(*map(bounds, spaces), strict=True)
        return _multi_discrete(np.min(lows, axis=0), np.max(highs, axis=0)) or box(tuple(first["shape"]), np.int64)
    if all(space == first for space in spaces) or any(space["type"] != "Discrete" for space in spaces):
        return next((space for space in spaces if space["type"] != "Discrete"), first)
    low, high = min(space["start"] for space in spaces), max(space["start"] + space["n"] - 1 for space in spaces)
    return {**_choices(low, high, first["dtype"]), **({"names": first["names"]} if "names" in first else {})}
