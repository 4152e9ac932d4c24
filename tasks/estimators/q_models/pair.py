"""What a pair of networks, one for each half of the episodes, can do."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, Self, TypeAlias

from ....storage.batch import Array

# From a batch's outputs to the loss's derivative by each of them.
Slope: TypeAlias = Callable[[Array], Array]


class Pair(Protocol):
    """Maps [2, row, input] to [2, row, output], each half by its own network. NumPy arrays go in and out."""

    def predict(self, inputs: Array, half: slice = slice(None)) -> Array:
        """The outputs for [half, row, input]."""

    def learn(self, inputs: Array, slope: Slope, rate: float) -> None:
        """Take one Adam step."""

    def follow(self, other: Any, share: float) -> None:
        """Move the weights this share of the way to those of another like it."""

    def save(self) -> dict[str, Array]:
        """A copy of the weights."""

    def load(self, saved: Mapping[str, Array]) -> Self: ...
