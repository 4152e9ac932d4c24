"""What a bare network's outputs mean, going by their names, or by the look of their values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array, Bools
from ...storage.errors import InputError
from ..support.tensors import to_numpy
from .distributions import Categorical, Gaussian

_ALONE = ("logits", "probs", "q_values", "actions")
_SYNONYMS = {"probabilities": "probs", "action": "actions", "mu": "mean", "sigma": "std"}
_MASKED = -1e4  # Networks mask an action with -inf, or with a number at least this far down.
_LEAST_OFFSET, _OFFSET_IN_SPREADS = 2.0, 5.0


def refuse_q_values(values: Array, allowed: Bools | None) -> None:
    """Refuse [row, action] values that are about to be sampled as logits, if most rows look like Q-values.

    Q-values share their state's value, which dwarfs their differences. A softmax ignores such an offset, so training
    gives logits none, except that log-probabilities sum to 1.
    """
    counted = np.isfinite(values) & (values > _MASKED) & (True if allowed is None else allowed)
    has_choice = counted.sum(axis=1) > 1
    values, counted = values[has_choice].astype(np.float64), counted[has_choice]
    low, high = np.where(counted, values, np.inf).min(axis=1), np.where(counted, values, -np.inf).max(axis=1)
    offset = np.maximum(low, -high)  # How far all of a row's values lie from 0.
    is_offset = (offset > _LEAST_OFFSET) & (offset > _OFFSET_IN_SPREADS * (high - low))
    with np.errstate(invalid="ignore"):
        totals = [np.logaddexp.reduce(each, axis=1) for each in (values, np.where(counted, values, -np.inf))]
    suspect = is_offset & (np.abs(totals) > 0.05).all(axis=0)
    if suspect.sum() > len(suspect) / 2:
        row = np.argmax(suspect)
        raise InputError(
            f"its output has no name, and looks like Q-values: one row lies between {low[row]:.4g} and "
            f"{high[row]:.4g}. Say `outputs: [q_values]` to take the highest, or `outputs: [logits]` to sample."
        )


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
