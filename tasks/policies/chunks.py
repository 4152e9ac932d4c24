"""Action chunks: several steps' actions from one call of a policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...storage.batch import Array, Ints
from ...storage.errors import InputError
from ...storage.spaces import Space, shape_of
from ..support.tensors import to_numpy


def read_chunk(output: Any, leaf: Space, rows: int, chunk: int) -> Array:
    """[rows, chunk, ...] a copy of the actions that will be taken, from what a policy gave for one leaf."""
    needed = f"({', '.join(map(str, (rows, 'horizon', *shape_of(leaf))))})"
    try:
        values = to_numpy(output)
    except ValueError:  # Parts of different shapes.
        values = np.array(None)
    if values.ndim == 0:
        raise InputError(f"with `chunk` it must return an array of actions {needed}, not a {type(output).__name__}.")
    if values.ndim < 2 + len(shape_of(leaf)) or len(values) != rows:
        raise InputError(
            f"with `chunk` its actions need the shape {needed}, but they have {values.shape}. "
            "If it returns one action a call, remove `chunk`."
        )
    if (horizon := values.shape[1]) < chunk:
        raise InputError(
            f"`chunk` is {chunk}, but its output of shape {values.shape} holds only {horizon} "
            f"{'action' if horizon == 1 else 'actions'} for each row. Say `chunk: {horizon}`, or less."
        )
    return values[:, :chunk].copy()


class Chunks:
    """The latest chunk of each of `width` slots. An episode's chunks begin at the multiples of `length`."""

    def __init__(self, length: int, width: int) -> None:
        self._length, self._width = length, width
        self._actions: dict[str, Array] = {}

    def due(self, time: Ints) -> Ints:
        """The rows that need a new chunk."""
        return np.flatnonzero(time % self._length == 0)

    def put(self, slots: Ints, actions: Mapping[str, Array]) -> None:
        for name, values in actions.items():
            kept = self._actions.get(name)
            if kept is None:
                kept = np.zeros((self._width, *values.shape[1:]), values.dtype)
            # Longer text, or fractions after whole numbers, must not be cut to fit the first chunk's type.
            kept = self._actions[name] = kept.astype(np.promote_types(kept.dtype, values.dtype), copy=False)
            kept[slots] = values

    def take(self, slots: Ints, time: Ints) -> dict[str, Array]:
        return {name: kept[slots, time % self._length] for name, kept in self._actions.items()}
