"""Observation and action spaces as JSON, and nested values as one array a leaf.

A space is one of:

    {"type": "Box", "shape": [...], "dtype": ..., "low": ..., "high": ...}
    {"type": "Discrete", "n": ..., "start": ..., "dtype": ...}
    {"type": "MultiDiscrete", "nvec": [...], "start": [...], "shape": [...], "dtype": ...}
    {"type": "MultiBinary", "shape": [...], "dtype": ...}
    {"type": "Text", "dtype": "T"}, with min_length, max_length and charset if they are known
    {"type": "Dict", "spaces": {name: space}}
    {"type": "Tuple", "spaces": [space]}

A Box's bound is one number or a flat list, with null for no bound.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Space: TypeAlias = Mapping[str, Any]


def box(shape: tuple[int, ...], dtype: Any, low: ArrayLike = -np.inf, high: ArrayLike = np.inf) -> Space:
    """Describe an array of numbers."""

    def bound(limit: ArrayLike) -> object:
        flat = np.ravel(limit)
        if flat.size and (flat == flat[0]).all():
            return flat[0].item() if np.isfinite(flat[0]) else None
        return [value if np.isfinite(value) else None for value in flat.tolist()]

    sizes = [int(size) for size in shape]
    return {"type": "Box", "shape": sizes, "dtype": np.dtype(dtype).name, "low": bound(low), "high": bound(high)}


def discrete(n: int, start: int = 0, dtype: Any = np.int64) -> Space:
    """Describe a choice among `start`, ..., `start + n - 1`."""
    return {"type": "Discrete", "n": int(n), "start": int(start), "dtype": np.dtype(dtype).name}


def shape_of(leaf: Space) -> tuple[int, ...]:
    """The shape of one value of a space that is not nested."""
    return tuple(leaf.get("shape", ()))


def bounds(leaf: Space) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least and greatest value of each element, inclusive, in the leaf's shape."""
    if leaf["type"] == "Discrete":  # Asked for at every step of a rollout.
        return np.array(leaf["start"], np.float64), np.array(leaf["start"] + leaf["n"] - 1, np.float64)
    if leaf["type"] == "Box":
        low, high = leaf["low"], leaf["high"]
    elif leaf["type"] == "MultiBinary":
        low, high = 0, 1
    else:
        low, high = leaf["start"], np.add(leaf["start"], leaf["nvec"]) - 1

    def spread(limit: Any, none: float) -> NDArray[np.float64]:
        values = np.array(limit, dtype=np.float64)  # null becomes NaN
        return np.resize(np.where(np.isnan(values), none, values), shape_of(leaf))

    return spread(low, -np.inf), spread(high, np.inf)


def is_continuous(leaf: Space) -> bool:
    """Whether values have a density rather than a probability."""
    return np.dtype(leaf["dtype"]).kind == "f"


def is_text(leaf: Space) -> bool:
    """Whether values are strings, which have no bounds."""
    return bool(leaf["type"] == "Text")


def children(space: Space) -> list[tuple[Any, Space]] | None:
    """The (key, space) pairs of a Dict or Tuple; None for a leaf."""
    if space["type"] == "Dict":
        return list(space["spaces"].items())
    return list(enumerate(space["spaces"])) if space["type"] == "Tuple" else None


def leaves(space: Space, name: str) -> dict[str, Space]:
    """Each leaf under its column name, such as `obs.lidar`."""
    if (parts := children(space)) is None:
        return {name: space}
    return {path: leaf for key, part in parts for path, leaf in leaves(part, f"{name}.{key}").items()}


def map_leaves(space: Space, name: str, change: Callable[[str, Space], Space]) -> Space:
    """The space with `change(column name, leaf)` in place of each leaf."""
    if (parts := children(space)) is None:
        return change(name, space)
    inner = {key: map_leaves(part, f"{name}.{key}", change) for key, part in parts}
    return {**space, "spaces": inner if space["type"] == "Dict" else list(inner.values())}


def flatten(space: Space, name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Split a nested value into (column name, leaf value) pairs."""
    if (parts := children(space)) is None:
        yield name, value
    else:
        for key, part in parts:
            yield from flatten(part, f"{name}.{key}", value[key])


def nest(space: Space, name: str, columns: Mapping[str, Any]) -> Any:
    """Rebuild the dicts and tuples that `flatten` took apart."""
    if (parts := children(space)) is None:
        return columns[name]
    values = {key: nest(part, f"{name}.{key}", columns) for key, part in parts}
    return values if space["type"] == "Dict" else tuple(values.values())


def show(space: Space) -> str:
    """A short form for messages, such as `Box((4,), float32)`."""
    if (parts := children(space)) is not None:
        return f"{space['type']}({', '.join(f'{key}: {show(part)}' for key, part in parts)})"
    if space["type"] == "Discrete":
        start = f", start={space['start']}" if space["start"] else ""
        return f"Discrete({space['n']}{start})"
    if space["type"] == "MultiDiscrete":
        return f"MultiDiscrete({space['nvec']})"
    if is_text(space):
        return "Text"
    return f"{space['type']}({shape_of(space)}, {space['dtype']})"
