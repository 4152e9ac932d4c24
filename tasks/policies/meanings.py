"""What a bare network's outputs mean, going by their names."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError
from ..support.tensors import to_numpy
from .distributions import Categorical, Gaussian

_ALONE = ("logits", "probs", "q_values", "actions")
_SYNONYMS = {"probabilities": "probs", "action": "actions", "mu": "mean", "sigma": "std"}


class OutputNames:
    """The names of a network's outputs, in order.

    Attributes:
        meaning: "gaussian", or the one name that decides the action. None if no name does.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [_SYNONYMS.get(name, name) for name in names]
        is_gaussian = "mean" in self.names and bool({"std", "log_std"} & {*self.names})
        self.meaning = "gaussian" if is_gaussian else next((name for name in _ALONE if name in self.names), None)

    def require_meaning(self) -> None:
        if self.meaning is None:
            raise InputError(
                f"it is unclear what its outputs {self.names} mean. List them in order under `outputs:`, with one "
                f"of {', '.join(_ALONE)}, or with mean and either std or log_std."
            )

    def require_count(self, count: int) -> None:
        if len(self.names) > count:
            raise InputError(f"`outputs` names {len(self.names)} outputs, but it has only {count}.")

    def used(self, outputs: Sequence[Any]) -> list[Array]:
        """The outputs that decide the action, each with a batch axis."""
        named = dict(zip(self.names, outputs, strict=False))
        if self.meaning != "gaussian":
            return [to_numpy(named[self.meaning or self.names[0]])]
        std = to_numpy(named["std"]) if "std" in named else np.exp(to_numpy(named["log_std"]).astype(np.float64))
        return list(np.broadcast_arrays(to_numpy(named["mean"]), std))

    def answer(self, used: Sequence[Array]) -> Any:
        """What a policy would return, from the outputs that `used` gave."""
        if self.meaning == "gaussian":
            return Gaussian(*used)
        if self.meaning in (None, "actions"):
            return used[0]
        return Categorical(probs=used[0]) if self.meaning == "probs" else Categorical(logits=used[0])

    def read(self, output: Any) -> Any:
        """As `answer`, from what a callable returned: one array, or a tuple or dict of them."""
        if isinstance(output, Mapping):
            by_name = {_SYNONYMS.get(name, name): values for name, values in output.items()}
            is_named = by_name.keys() >= set(self.names)
            outputs = [by_name[name] for name in self.names] if is_named else list(output.values())
        elif isinstance(output, tuple) or (isinstance(output, list) and len(self.names) > 1):
            outputs = list(output)
        else:
            outputs = [output]
        self.require_count(len(outputs))
        used = self.used(outputs)
        if used[0].ndim == 0:
            raise InputError(f"`outputs` names arrays, but it returned a {type(output).__name__}. Remove `outputs`.")
        return self.answer(used)
