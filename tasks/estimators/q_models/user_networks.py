"""A user's torch module as a pair of networks. Importing this loads torch."""

import copy
import threading
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ....storage.batch import Array
from ....storage.errors import InputError, RunError
from ...support.process_state import one_torch_thread
from ...support.tensors import to_numpy, torch_device
from ...usercode.code import Code, user_traceback
from ..spec import QModel
from .pair import Slope

_SEEDING = threading.Lock()  # A module draws its first weights from torch's global generator.
_BLOCK = 2048


class Copies:
    """Two of the module. They stay in evaluation mode, so that a fit depends on its seed alone."""

    def __init__(self, settings: QModel, code: Code, sizes: tuple[int, int], seed: int) -> None:
        self._label, self._sizes, self._limit = code.label, sizes, settings.clip_grad_norm
        self._device = torch_device(settings.device)
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            modules = [copy.deepcopy(code.build(*sizes)) for _ in range(2)]
        if not isinstance(modules[0], nn.Module):
            raise InputError(f"{code.label} must give a torch.nn.Module, but it gave a {type(modules[0]).__name__}.")
        self._pair = nn.ModuleList(modules).float().eval().to(self._device)
        self._trained = [weight for weight in self._pair.parameters() if weight.requires_grad]
        self._optimizer: torch.optim.Optimizer | None = None

    def _tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._device)

    def _outputs(self, inputs: Array, half: slice = slice(None)) -> Tensor:
        task, halves = f"a float32 [batch, {self._sizes[0]}] tensor", self._tensor(inputs)
        try:
            outputs = torch.stack([module(rows) for module, rows in zip(list(self._pair)[half], halves, strict=True)])
        except Exception as error:
            raise RunError(f"{self._label} failed on {task}.\n{user_traceback(error)}") from error
        if outputs.shape[1:] != (inputs.shape[1], self._sizes[1]):
            raise InputError(
                f"{self._label} must turn {task} into [batch, {self._sizes[1]}], but for a batch of "
                f"{inputs.shape[1]} it gave {list(outputs.shape[1:])}."
            )
        return outputs

    def predict(self, inputs: Array, half: slice = slice(None)) -> Array:
        blocks = np.split(inputs, range(_BLOCK, inputs.shape[1], _BLOCK), axis=1)
        with torch.no_grad(), one_torch_thread(torch):
            return np.concatenate([to_numpy(self._outputs(block, half)) for block in blocks], axis=1)

    def learn(self, inputs: Array, slope: Slope, rate: float) -> None:
        self._optimizer = self._optimizer or torch.optim.Adam(self._trained, fused=True)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad()
        with torch.enable_grad(), one_torch_thread(torch):
            outputs = self._outputs(inputs)
            torch.autograd.backward(outputs, self._tensor(slope(to_numpy(outputs))))
            nn.utils.clip_grad_norm_(self._trained, self._limit)
            self._optimizer.step()

    def follow(self, other: Self, share: float) -> None:
        with torch.no_grad():
            for mine, theirs in zip(self._pair.parameters(), other._pair.parameters(), strict=True):
                mine.lerp_(theirs, share)

    def save(self) -> dict[str, Array]:
        return {name: to_numpy(values).copy() for name, values in self._pair.state_dict().items()}

    def load(self, saved: Mapping[str, Array]) -> Self:
        self._pair.load_state_dict({name: torch.tensor(values) for name, values in saved.items()})
        return self
