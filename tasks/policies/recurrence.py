"""The state of a recurrent policy, for many episodes at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...storage.batch import Ints
from ...storage.errors import InputError
from ..batches.nested import map_arrays
from ..support.process_state import loaded_torch
from ..support.tensors import is_tensor
from .model import Model


class States:
    """A slot of state for each of `width` episodes. Arrays may have their batch axis anywhere, as an LSTM's do."""

    def __init__(self, model: Model, width: int) -> None:
        self._model = model
        self.axes = map_arrays(_batch_axis, model.initial_state(2), model.initial_state(3))
        self._values = model.initial_state(width)

    def reset(self, slots: Ints) -> None:
        if len(slots):
            self.put(slots, self._model.initial_state(len(slots)))

    def take(self, slots: Ints) -> Any:
        """A copy of some slots' state."""
        return map_arrays(lambda values, axis: values[_rows(axis, slots)], self._values, self.axes)

    def put(self, slots: Ints, state: Any) -> None:
        def store(values: Any, axis: int, new: Any) -> Any:
            new = new if is_tensor(new) else np.asarray(new)
            if tuple(new.shape) != (shape := (*values.shape[:axis], len(slots), *values.shape[axis + 1 :])):
                raise InputError(f"its new state has shape {tuple(new.shape)}, where its initial state has {shape}.")
            # Zeros of a narrow type are a common initial state, and must not round what follows.
            if is_tensor(values):
                torch = loaded_torch()
                new = torch.as_tensor(new, device=values.device)
                values = values.to(torch.promote_types(values.dtype, new.dtype))
                new = new.to(values.dtype)
            else:
                new = new.cpu().numpy() if is_tensor(new) else new
                values = values.astype(np.promote_types(values.dtype, new.dtype), copy=False)
            values[_rows(axis, slots)] = new
            return values

        try:
            self._values = map_arrays(store, self._values, self.axes, state)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"its new state must be nested like its initial state ({error}).") from None


def _rows(axis: int, slots: Ints) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, slots)


def _batch_axis(two: Any, three: Any) -> int:
    axes = [axis for axis, sizes in enumerate(zip(two.shape, three.shape, strict=False)) if sizes[0] != sizes[1]]
    if len(axes) != 1 or (two.shape[axes[0]], three.shape[axes[0]]) != (2, 3):
        raise InputError(
            "each array of initial_state(batch_size) needs one axis of length batch_size, but for 2 and 3 "
            f"the shapes are {tuple(two.shape)} and {tuple(three.shape)}."
        )
    return axes[0]


def in_time_order(lengths: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For each time in turn: which of the episodes of these lengths are still running, and that time for each."""
    running = np.arange(len(lengths))
    for time in range(lengths.max(initial=0)):
        running = running[lengths[running] > time]
        yield running, np.full(len(running), time)
