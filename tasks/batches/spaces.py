"""Between Gymnasium's spaces and values, and their stored form."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from ...storage import spaces
from ...storage.batch import Array
from ...storage.errors import InputError
from ...storage.spaces import Space, is_text

_TEXT: dict[str, Any] = {"type": "Text", "dtype": "T"}  # NumPy's code for strings of any length.


def as_text(values: Any) -> Array:
    """Strings as an array. Raises ValueError for anything else, which NumPy would otherwise spell out."""
    texts = np.array(values, dtype=object)
    if odd := [value for value in texts.ravel() if not isinstance(value, str)]:
        raise ValueError(f"{odd[0]!r:.80} is not a str")
    return texts.astype(np.dtypes.StringDType())


def describe(space: Any) -> Space:
    """A Gymnasium space as JSON."""
    if isinstance(space, gym.Dict | gym.Tuple):
        if isinstance(space, gym.Tuple):
            return {"type": "Tuple", "spaces": [describe(part) for part in space.spaces]}
        if odd := [key for key in space.spaces if not isinstance(key, str)]:
            raise InputError(f"the keys of a Dict space must be strings, and {odd[0]!r} is not.")
        nested = {"type": "Dict", "spaces": {key: describe(part) for key, part in space.spaces.items()}}
        if len(spaces.leaves(nested, "")) < sum(
            len(spaces.leaves(part, "")) for _, part in spaces.children(nested) or ()
        ):
            raise InputError(f"two parts of {space} have the same dotted path. Rename one.")
        return nested
    return _describe_leaf(space)


def _describe_leaf(space: Any) -> Space:
    if isinstance(space, gym.Box):
        return spaces.box(space.shape, space.dtype, space.low, space.high)
    if isinstance(space, gym.Discrete):
        return spaces.discrete(int(space.n), int(space.start), space.dtype)
    if isinstance(space, gym.MultiDiscrete | gym.MultiBinary):
        leaf = {
            "type": "MultiBinary",
            "shape": [int(size) for size in space.shape],
            "dtype": np.dtype(space.dtype).name,
        }
        if isinstance(space, gym.MultiDiscrete):
            leaf |= {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return leaf
    if isinstance(space, gym.Text):
        limits = {"min_length": space.min_length, "max_length": space.max_length, "charset": space.characters}
        return _TEXT | limits
    if isinstance(space, gym.Space) and space.dtype is not None and space.dtype.kind == "U" and not space.shape:
        return dict(_TEXT)  # Such as MiniGrid's MissionSpace.
    raise InputError(
        f"Rollbook cannot store a {type(space).__name__} space. It takes Box, Discrete, MultiDiscrete, Text, "
        "MultiBinary, Dict and Tuple; a wrapper can convert to one of them."
    )


def rebuild(space: Space) -> Any:
    """The Gymnasium space that `describe` was given."""
    if (parts := spaces.children(space)) is not None:
        built = [(key, rebuild(part)) for key, part in parts]
        return gym.Dict(built) if space["type"] == "Dict" else gym.Tuple([part for _, part in built])
    if space["type"] == "Box":
        low, high = spaces.bounds(space)
        return gym.Box(low.astype(space["dtype"]), high.astype(space["dtype"]), dtype=space["dtype"])
    if space["type"] == "Discrete":
        return gym.Discrete(space["n"], start=space["start"])
    if is_text(space):
        charset = space.get("charset", string.printable)
        return gym.Text(space.get("max_length", 1 << 16), min_length=space.get("min_length", 0), charset=charset)
    if space["type"] == "MultiDiscrete":
        return gym.MultiDiscrete(space["nvec"], dtype=space["dtype"], start=space["start"])
    return gym.MultiBinary(space["shape"])


def stack(space: Space, name: str, values: Sequence[Any]) -> dict[str, Array]:
    """Copy one value from each environment into columns. Raises if one does not fit the space."""
    if (parts := spaces.children(space)) is None:
        return {name: cast(space, name, as_text(values) if is_text(space) else np.array(values))}
    return {
        path: column
        for key, part in parts
        for path, column in stack(part, f"{name}.{key}", [value[key] for value in values]).items()
    }


def cast(leaf: Space, name: str, values: Array) -> Array:
    """Give a batch of values the space's dtype, refusing to change a whole number or a shape."""
    shape = spaces.shape_of(leaf)
    if values.shape[1:] != shape:
        raise ValueError(f"{name} has shape {values.shape[1:]}, but its space is {spaces.show(leaf)}")
    if is_text(leaf):
        return values if values.dtype.kind == "T" else as_text(values)
    if values.dtype == leaf["dtype"]:
        return values
    converted = values.astype(leaf["dtype"])
    if not spaces.is_continuous(leaf) and (converted != values).any():
        raise ValueError(f"{name} holds {values[converted != values][0]}, but its space is {spaces.show(leaf)}")
    return converted


def unstack(batch: Any) -> Sequence[Any]:
    """One value for each environment, from arrays nested in dicts and tuples."""
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in zip(*map(unstack, batch.values()), strict=True)]
    if isinstance(batch, tuple):
        return list(zip(*map(unstack, batch), strict=True))
    return list(batch)
