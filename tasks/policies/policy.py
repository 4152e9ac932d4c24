"""A policy as a job declares it, and the same policy bound to a task's spaces."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError, RollbookError, RunError
from ...storage.keys import content_key
from ...storage.spaces import Space, bounds, flatten, leaves, show
from ..code import Code, user_traceback
from .distributions import ActionDistribution, Choice, Leaf
from .model import Model
from .outputs import certain, interpret, uniform


@dataclass(frozen=True)
class PolicySpec:
    """What travels to a worker. `code` is None for the `random` policy."""

    code: Code | None = None
    epsilon: float = 0.0
    deterministic: bool = False

    @property
    def key(self) -> str:
        return content_key(self.code and self.code.key, float(self.epsilon), self.deterministic)

    @property
    def label(self) -> str:
        return "policy random" if self.code is None else self.code.label

    def load(self) -> Model | None:
        """The user's callable, built once a process."""
        return None if self.code is None else self.code.shared(Model)


class Policy:
    """Answers observations with distributions. The same object acts in rollouts and is scored."""

    def __init__(
        self, spec: PolicySpec, spaces: Mapping[str, Space], labels: Mapping[str, tuple[str, ...]] | None = None
    ) -> None:
        self.spec, self.spaces, self.labels = spec, spaces, labels or {}
        self.model = spec.load()
        self.action_leaves = leaves(spaces["action"], "action")
        if self.model is None or spec.epsilon:
            for leaf in self.action_leaves.values():
                if not np.isfinite(bounds(leaf)).all():
                    raise InputError(f"{spec.label}: uniform actions need bounds, and {show(leaf)} has none.")

    def distribution(self, inputs: Any, rows: int) -> ActionDistribution:
        """Call the policy on a batch of `rows` observations. Raises the user's own exceptions."""
        if self.model is None:
            parts = {name: uniform(space, rows) for name, space in self.action_leaves.items()}
        else:
            with self.model.turn():
                parts = self._interpret(self.model(inputs), rows, self.model.is_module)
        if self.spec.deterministic:
            parts = {name: certain(leaf.mode(), self.action_leaves[name]) for name, leaf in parts.items()}
        epsilon, only = self.spec.epsilon, parts.get("action")
        if epsilon and isinstance(only, Choice) and self.spaces["action"]["type"] == "Discrete":
            parts, epsilon = {"action": Choice((1 - epsilon) * only.table + epsilon / len(only.table), only.start)}, 0.0
        return ActionDistribution(parts, self.action_leaves, rows, epsilon)

    def failure(self, error: Exception, where: str) -> RollbookError:
        """The error to show for an exception from `distribution`."""
        if isinstance(error, InputError):
            return InputError(f"{self.spec.label}, at {where}: {error}")
        return RunError(f"{self.spec.label} failed at {where}.\n{user_traceback(error)}")

    def _interpret(self, output: Any, rows: int, bare_logits: bool) -> dict[str, Leaf]:
        space = self.spaces["action"]
        try:
            outputs: dict[str, Array] = dict(flatten(space, "action", output))
        except (LookupError, TypeError):
            raise InputError(f"its output must be nested like the action space {show(space)}.") from None
        return {
            name: interpret(outputs[name], leaf, rows, labels=self.labels.get(name), bare_logits=bare_logits)
            for name, leaf in self.action_leaves.items()
        }
