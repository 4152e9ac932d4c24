"""Pieces that give the batch its last form: padded sequences, and tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Batch, Ints, ragged_rows
from ...storage.errors import InputError
from ..batches.episode_list import Episodes
from ..batches.nested import map_arrays
from ..batches.views import ViewRequirement, take_views, views_of
from ..policies.model import Model
from ..policies.recurrence import States, in_time_order
from ..support.tensors import is_tensor, to_numpy, torch_device
from .columns import VIEWS


@dataclass
class PadSequences:
    """Turns the batch's [step, ...] rows into [sequence, time, ...], padded with zeros at the end.

    Adds `mask`, true on real steps, and `sequence_length`. For an `rl_module` with `initial_state`
    it adds `state_in`, [sequence, ...]: the state that the module has reached when each sequence begins.

    Args:
        length: Episodes are split into sequences of this many steps. By default each is one sequence.
    """

    length: int | None = None

    def __post_init__(self) -> None:
        if self.length is not None and self.length < 1:
            raise InputError(f"a sequence's length must be at least 1, but it is {self.length}.")

    def __call__(
        self, *, episodes: Episodes, batch: dict[str, Any], shared_data: dict[str, Any], rl_module: Any = None
    ) -> dict[str, Any]:
        data = episodes.data
        length = self.length or int(data.length.max(initial=1))
        counts = -(-data.length // length)
        owner, start = np.repeat(np.arange(len(data)), counts), ragged_rows(0 * counts, counts) * length
        sizes = np.minimum(data.length[owner] - start, length)
        mask = np.arange(length) < sizes[:, None]
        result: dict[str, Any] = {}
        for key, value in batch.items():
            view = shared_data.get(VIEWS, {}).get(key, ViewRequirement())
            if view.repeat_mode == "only_first":
                result |= take_views({key: view}, data, owner, start)
                continue

            def pad(rows: Any, key: str = key, axis: int = int(view.time_major and view.has_axis)) -> Any:
                rows = to_numpy(rows)
                if rows.shape[axis : axis + 1] != (data.steps,):
                    raise InputError(f"{key!r} has shape {rows.shape}, but needs a row for each of {data.steps} steps.")
                padded = np.zeros((*rows.shape[:axis], *mask.shape, *rows.shape[axis + 1 :]), rows.dtype)
                padded[(*[slice(None)] * axis, mask)] = rows
                return padded

            result[key] = map_arrays(pad, value)
        if hasattr(rl_module, "initial_state") and len(data):
            result["state_in"] = _states_at(Model(rl_module), data, counts, length)
        return result | {"mask": mask, "sequence_length": sizes}


def _states_at(model: Model, data: Batch, counts: Ints, length: int) -> Any:
    """Run the model over the episodes, and keep its state at the start of each of their `counts` sequences."""
    views, first = views_of(model.function, is_training=False), np.cumsum(counts) - counts
    kept, running = States(model, int(counts.sum())), States(model, len(data))
    for episodes, time in in_time_order((counts - 1) * length):
        inputs = take_views(views or {"obs": ViewRequirement()}, data, episodes, time)
        with model.turn():
            _, state = model.step(inputs if views else inputs["obs"], running.take(episodes))
            running.put(episodes, state)
            if (time[0] + 1) % length == 0:
                kept.put(first[episodes] + (time + 1) // length, state)
    state = kept.take(np.arange(counts.sum()))
    return map_arrays(lambda values, axis: np.moveaxis(to_numpy(values), axis, 0), state, kept.axes)


@dataclass
class ToTensors:
    """Turns the batch's arrays of numbers into torch tensors on `device`. Floats become `dtype`, unless it is None."""

    device: Any = "cpu"
    dtype: Any = "float32"

    def __call__(self, *, batch: dict[str, Any]) -> Any:
        import torch

        device = torch_device(self.device)
        dtype = getattr(torch, self.dtype) if isinstance(self.dtype, str) else self.dtype

        def convert(values: Any) -> Any:
            if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
                values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
            return values.to(device, dtype if values.is_floating_point() else None) if is_tensor(values) else values

        return map_arrays(convert, batch)
