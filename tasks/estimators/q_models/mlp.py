"""A pair of networks, one for each half of the episodes, that train side by side."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np

from ....storage.batch import Array
from ...support.tensors import to_numpy, torch_device
from ..spec import QModel
from .pair import Pair, Slope

_BLOCK = 512  # Rows at a time, so that a layer's outputs stay in the cache.
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def new_pair(settings: QModel, sizes: tuple[int, int], seed: int = 0) -> Pair:
    """`sizes` are the numbers of inputs and outputs."""
    if settings.module is None:
        return Perceptrons(settings, sizes, seed)
    from .user_networks import Copies

    return Copies(settings, settings.module, sizes, seed)


class Perceptrons:
    """Two ReLU networks that start at 0, as NumPy arrays on the CPU and as torch tensors on any other device.

    At this size, autograd and an optimizer cost twice as much as the arithmetic, and importing torch more than a fit.
    """

    def __init__(self, settings: QModel, sizes: tuple[int, int], seed: int) -> None:
        self._xp: Any = np
        self._device, self._limit, self._steps = settings.device, settings.clip_grad_norm, 0
        if settings.device != "cpu":
            import torch

            self._xp, self._device = torch, torch_device(settings.device)
        rng = np.random.default_rng(seed)
        shapes = [
            (2, inputs + 1, outputs) for inputs, outputs in pairwise([sizes[0], *settings.hidden_sizes, sizes[1]])
        ]
        first = [*(rng.uniform(-1, 1, shape) / math.sqrt(shape[1] - 1) for shape in shapes[:-1]), np.zeros(shapes[-1])]
        # All weights lie in one vector, so that Adam takes few calls. A layer's last row is its bias.
        self._weights = self._held(np.concatenate([layer.ravel() for layer in first]))
        self._gradient, self._mean, self._square = (self._xp.zeros_like(self._weights) for _ in range(3))
        spans = list(zip(pairwise(np.cumsum([0, *map(math.prod, shapes)]).tolist()), shapes, strict=True))
        self._layers, self._gradients = (
            [vector[slice(*ends)].reshape(shape) for ends, shape in spans] for vector in (self._weights, self._gradient)
        )

    def _held(self, values: Any) -> Any:
        return self._xp.asarray(values, dtype=self._xp.float32, device=self._device)

    def _activations(self, inputs: Array, half: slice = slice(None)) -> list[Any]:
        """What each layer is given, and then the outputs."""
        found = [self._held(inputs)]
        for layer in self._layers:
            found.append(values := found[-1] @ layer[half, :-1])
            values += layer[half, -1:]
            if layer is not self._layers[-1]:
                self._xp.maximum(values, self._xp.zeros_like(layer[0, 0]), out=values)
        return found

    def predict(self, inputs: Array, half: slice = slice(None)) -> Array:
        blocks = np.split(inputs, range(_BLOCK, inputs.shape[1], _BLOCK), axis=1)
        return np.concatenate([to_numpy(self._activations(block, half)[-1]) for block in blocks], axis=1)

    def features(self, inputs: Array) -> Array:
        """[2, row, feature] what the last layer is given, and a 1 for its bias."""
        found = np.ones((2, inputs.shape[1], self._layers[-1].shape[1]), np.float32)
        for start in range(0, inputs.shape[1], _BLOCK):
            found[:, start : start + _BLOCK, :-1] = to_numpy(self._activations(inputs[:, start : start + _BLOCK])[-2])
        return found

    @property
    def last_layer(self) -> Array:
        """[2, feature, output] a copy."""
        return to_numpy(self._layers[-1]).copy()

    @last_layer.setter
    def last_layer(self, weights: Array) -> None:
        self._layers[-1][...] = self._held(weights)

    def learn(self, inputs: Array, slope: Slope, rate: float) -> None:
        *given, outputs = self._activations(inputs)
        back, ones = self._held(slope(to_numpy(outputs))), self._held(np.ones((1, inputs.shape[1])))
        for place in reversed(range(len(given))):
            self._gradients[place][:, :-1], self._gradients[place][:, -1:] = given[place].mT @ back, ones @ back
            if place:
                back = back @ self._layers[place][:, :-1].mT
                back *= given[place] > 0
        self._adam(rate)

    def _adam(self, rate: float) -> None:
        """Kingma and Ba (2015), on the clipped gradient."""
        gradient, self._steps = self._gradient, self._steps + 1
        if (norm := math.sqrt(gradient @ gradient)) > self._limit:
            gradient *= self._limit / norm
        self._mean += (1 - _BETAS[0]) * (gradient - self._mean)
        self._square += (1 - _BETAS[1]) * (gradient * gradient - self._square)
        first, second = (1 - beta**self._steps for beta in _BETAS)
        self._weights -= rate / first * self._mean / (self._xp.sqrt(self._square / second) + _EPSILON)

    def follow(self, other: Self, share: float) -> None:
        self._weights += share * (other._weights - self._weights)

    def save(self) -> dict[str, Array]:
        return {f"layer{place}": to_numpy(layer).copy() for place, layer in enumerate(self._layers)}

    def load(self, saved: Mapping[str, Array]) -> Self:
        for place, layer in enumerate(self._layers):
            layer[...] = self._held(saved[f"layer{place}"].copy())
        return self
