"""A pair of networks, one for each half of the episodes, that train side by side. Importing this loads torch."""

import copy
import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ....storage.batch import Array
from ....storage.errors import InputError, RunError
from ...code import Code, user_traceback
from ...policies.model import torch_device
from ..question import QModel

_SEEDING = threading.Lock()  # A user's module draws its first weights from torch's global generator.
_BLOCK = 512  # Rows at a time, so that a layer's outputs stay in the cache.


class Perceptrons(nn.Module):
    """Two ReLU networks that start at 0. One batched product serves both, since small layers cost mostly overhead."""

    def __init__(self, sizes: list[int], rng: np.random.Generator) -> None:
        super().__init__()
        self.layers: list[tuple[Tensor, Tensor]] = []
        for place, (inputs, outputs) in enumerate(pairwise(sizes)):
            reach = 0.0 if place == len(sizes) - 2 else 1 / math.sqrt(inputs)
            weight, bias = (
                nn.Parameter(torch.tensor(rng.uniform(-reach, reach, (2, rows, outputs)), dtype=torch.float32))
                for rows in (inputs, 1)
            )
            self.register_parameter(f"weight{place}", weight)
            self.register_parameter(f"bias{place}", bias)
            self.layers.append((weight, bias))

    def forward(self, inputs: Tensor, half: slice = slice(None)) -> Tensor:
        for place, (weight, bias) in enumerate(self.layers):
            if half != slice(None):
                weight, bias = weight[half], bias[half]
            inputs = torch.baddbmm(bias, inputs.relu_() if place else inputs, weight)
        return inputs

    @torch.no_grad()
    def features(self, inputs: Array) -> Array:
        """[2, row, feature] what the last layer is given, and a 1 for its bias."""
        last = self.layers[-1][0]
        found = np.ones((2, inputs.shape[1], last.shape[1] + 1), np.float32)
        for start in range(0, inputs.shape[1], _BLOCK):
            values = torch.from_numpy(inputs[:, start : start + _BLOCK]).to(last.device)
            for weight, bias in self.layers[:-1]:
                values = torch.baddbmm(bias, values, weight).relu_()
            found[:, start : start + _BLOCK, :-1] = values.cpu().numpy()
        return found

    def last_layer(self) -> Array:
        """[2, feature, output] a copy of its weights, then its bias."""
        return np.asarray(torch.cat(self.layers[-1], dim=1).detach().cpu().numpy())

    @torch.no_grad()
    def set_last_layer(self, weights: Array) -> None:
        for parameter, values in zip(self.layers[-1], (weights[:, :-1], weights[:, -1:]), strict=True):
            parameter.copy_(torch.from_numpy(values))


class _Copies(nn.Module):
    """Two of a user's module. They stay in evaluation mode, so that a fit depends on its seed alone."""

    def __init__(self, code: Code, inputs: int, outputs: int, seed: int) -> None:
        super().__init__()
        self.code, self.sizes = code, (inputs, outputs)
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            modules = [copy.deepcopy(code.build(inputs, outputs)) for _ in range(2)]
        if not isinstance(modules[0], nn.Module):
            raise InputError(f"{code.label} must give a torch.nn.Module, but it gave a {type(modules[0]).__name__}.")
        self.pair = nn.ModuleList(modules).float().eval()

    def forward(self, inputs: Tensor, half: slice = slice(None)) -> Tensor:
        task = f"a float32 [batch, {self.sizes[0]}] tensor"
        try:
            outputs = torch.stack([module(rows) for module, rows in zip(list(self.pair)[half], inputs, strict=True)])
        except Exception as error:
            raise RunError(f"{self.code.label} failed on {task}.\n{user_traceback(error)}") from error
        if outputs.shape[1:] != (inputs.shape[1], self.sizes[1]):
            raise InputError(
                f"{self.code.label} must turn {task} into [batch, {self.sizes[1]}], but for a batch of "
                f"{inputs.shape[1]} it gave {list(outputs.shape[1:])}."
            )
        return outputs


class Pair:
    """Maps [2, row, input] to [2, row, output], each half by its own network."""

    def __init__(self, settings: QModel, inputs: int, outputs: int, seed: int) -> None:
        self.device, self.sizes = torch_device(settings.device), (inputs, outputs)
        self.module: nn.Module = (
            Perceptrons([inputs, *settings.hidden_sizes, outputs], np.random.default_rng(seed))
            if settings.module is None
            else _Copies(settings.module, inputs, outputs, seed)
        ).to(self.device)

    @staticmethod
    def load(settings: QModel, saved: Mapping[str, Any]) -> "Pair":
        pair = Pair(settings, saved["sizes"][0], saved["sizes"][1], 0)
        pair.module.load_state_dict({name: torch.tensor(values) for name, values in saved["state"].items()})
        return pair

    def save(self) -> dict[str, Any]:
        state = {name: values.cpu().numpy().copy() for name, values in self.module.state_dict().items()}
        return {"sizes": self.sizes, "state": state}

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values).to(self.device)

    def predict(self, inputs: Array, half: slice = slice(None)) -> Array:
        """The outputs for [half, row, input], without gradients."""
        with torch.no_grad(), one_thread():
            blocks = [self.module(block, half) for block in torch.split(self.tensor(inputs), _BLOCK, dim=1)]
        return np.asarray(torch.cat(blocks, dim=1).cpu().numpy())

    def follow(self, other: "Pair", share: float) -> None:
        """Move the weights this share of the way to the other's."""
        with torch.no_grad():
            for mine, theirs in zip(self.module.parameters(), other.module.parameters(), strict=True):
                mine.lerp_(theirs, share)

    def optimizer(self, rate: float) -> torch.optim.Optimizer:
        trained = [weight for weight in self.module.parameters() if weight.requires_grad]
        return torch.optim.Adam(trained, lr=rate, fused=True)


@contextmanager
def one_thread() -> Iterator[None]:
    """Small networks gain nothing from more, and Dask supplies the parallelism."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
