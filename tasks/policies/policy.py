"""A policy as a job declares it, and the same policy bound to a task's spaces."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Array, Bools, Ints
from ...storage.errors import InputError, RollbookError, RunError
from ...storage.keys import content_key
from ...storage.spaces import Space, bounds, flatten, is_text, leaves, show
from ..batches.views import Views, views_of
from ..support.tensors import to_numpy
from ..usercode.code import Code, user_traceback
from .chunks import read_chunk
from .distributions import ActionDistribution, Choice, Leaf
from .frames import as_frame, wants_frame
from .masks import check_maskable
from .meanings import OutputNames
from .model import Model
from .outputs import Form, Reader, TextReader
from .suitability import check_numbering, check_spaces, declared_spaces


@dataclass(frozen=True)
class PolicySpec:
    """What travels to a worker. `code` is None for the `random` policy.

    Attributes:
        action_mask: The column that says which actions are allowed, such as `info.action_mask`.
        device: Where to put a torch module. A policy file's loader is given its own.
        outputs: What a factory's or a live policy's outputs mean, in order. A policy file's loader is told itself.
        chunk: How many actions to take from each call, if a call gives several.
        batch_size: The rows of every call, under `pad_batch`. It changes no episode, so the key leaves it out.
    """

    code: Code | None = None
    epsilon: float = 0.0
    deterministic: bool = False
    action_mask: str | None = None
    device: str | None = None
    outputs: tuple[str, ...] = ()
    chunk: int | None = None
    batch_size: int | None = None

    @property
    def key(self) -> str:
        options: list[Any] = [[self.action_mask, self.device]] if self.action_mask or self.device else []
        options += [{"outputs": self.outputs}] if self.outputs else []
        options += [{"chunk": self.chunk}] if self.chunk else []
        return content_key(self.code and self.code.key, float(self.epsilon), self.deterministic, *options)

    @property
    def label(self) -> str:
        return "policy random" if self.code is None else self.code.label

    def load(self, *, fresh: bool = False) -> Model | None:
        """The user's callable, built once a process. With `fresh`, it is built again and not kept."""
        if self.code is None:
            return None
        try:
            model = _prepare(self.code.fresh().build()) if fresh else self.code.shared(_prepare)
            return model if self.device is None else model.on(self.device)
        except InputError as error:
            if str(error).startswith(self.label):
                raise
            raise InputError(f"{self.label}: {error}") from error


def _prepare(policy: Any) -> Model:
    if any(kind.__module__.startswith("stable_baselines3.") for kind in type(policy).__mro__):
        from .loaders.sb3 import adapt

        policy = adapt(policy)
    return Model(policy)


def _unused(outputs: OutputNames, output: Any) -> dict[Any, Any]:
    """The named outputs that do not decide the action."""
    if isinstance(output, Mapping):
        is_named = OutputNames(list(output)).meaning is not None
        named = dict(zip(OutputNames(list(output)).names if is_named else outputs.names, output.values(), strict=False))
    else:
        named = dict(zip(outputs.names, output, strict=False)) if len(outputs.names) > 1 else {}
    used = ("mean", "std", "log_std") if outputs.meaning == "gaussian" else (outputs.meaning or outputs.names[0],)
    return {name: values for name, values in named.items() if name not in used}


def _column(values: Any, rows: int) -> Array:
    with suppress(ValueError, TypeError):
        column = np.array(to_numpy(values))
        if column.shape[:1] == (rows,) and column.dtype.kind in "biufUT":
            return column.astype(np.dtypes.StringDType()) if column.dtype.kind == "U" else column
    return np.full(rows, None)


class Policy:
    """Answers observations with distributions. The same object acts in rollouts and is scored.

    Args:
        labels: A stored dataset's label tables; None in a rollout.
        model: The loaded policy, if it is not to be the one that the process shares.

    Attributes:
        chunk: If it is set, ask for actions with `plan`, and take each step's with `follow`.
    """

    def __init__(
        self,
        spec: PolicySpec,
        spaces: Mapping[str, Space],
        labels: Mapping[str, tuple[str, ...]] | None = None,
        *,
        model: Model | None = None,
    ) -> None:
        self.spec, self.spaces, self.labels = spec, spaces, labels or {}
        self.model = model or spec.load()
        if self.model is not None and "obs" in spaces:
            try:
                self.model = self.model.for_observations(spaces["obs"])
            except InputError as error:
                raise InputError(f"{spec.label}: {error}") from None
        function = None if self.model is None else self.model.function
        self.action_leaves = leaves(spaces["action"], "action")
        self.views = self._views(function)
        self.chunk: int | None = spec.chunk or getattr(function, "trained_chunk", None)
        self.takes_seeds = self.model is not None and self.model.takes_seeds
        self._wants_frame = wants_frame(function) and self.views is None
        self._outputs = OutputNames(spec.outputs) if spec.outputs else None
        self._extras: Mapping[Any, Any] = {}
        bare_logits = self.model is not None and self.model.bare_logits and not spec.outputs
        self.has_q_values = "q_values" in spec.outputs or getattr(function, "greedy", False) is True
        greedy = spec.deterministic or self.has_q_values
        self._readers = {
            name: TextReader(leaf)
            if is_text(leaf)
            else Reader(leaf, labels=self.labels.get(name), bare_logits=bare_logits, greedy=greedy, live=labels is None)
            for name, leaf in self.action_leaves.items()
        }

    @property
    def forms(self) -> list[Form]:
        """What the parts of its latest output were read as."""
        return list(dict.fromkeys(reader.form for reader in self._readers.values()))

    @property
    def why_not_scorable(self) -> str | None:
        """Why the chance that it would take a stored action cannot be known."""
        if self.takes_seeds:
            return "it takes `seeds` and samples by itself, so the probabilities of its actions are unknown"
        if self.chunk:
            return "it acts in chunks, so its action at a step does not follow from that step's observation"
        return None

    def _views(self, function: Any) -> Views | None:
        try:
            views = views_of(function, is_training=False)
            for key, view in (views or {}).items():
                view.check_causal(key)
        except InputError as error:
            raise InputError(f"{self.spec.label}: {error}") from None
        return views

    def check(self) -> None:
        """Refuse spaces that this policy or its options do not suit."""
        spec, function = self.spec, None if self.model is None else self.model.function
        # What a policy with views calls its observation space may describe the views.
        given = self.spaces if self.views is None else {"action": self.spaces["action"]}
        if getattr(function, "ignores_start", False) is True:
            check_numbering(spec.label, self.spaces["action"])
        check_spaces(spec.label, declared_spaces(function), given)
        if self.model is None or spec.epsilon:
            for leaf in self.action_leaves.values():
                if is_text(leaf) or not np.isfinite(bounds(leaf)).all():
                    raise InputError(f"{spec.label}: uniform actions need bounds, and {show(leaf)} has none.")
        if spec.action_mask:
            check_maskable(spec.label, self.spaces["action"], spec.epsilon)
        if getattr(function, "needs_mask", False) is True and not spec.action_mask:
            raise InputError(
                f"{spec.label} was trained with action masks. Name them, as in `action_mask: info.action_mask`."
            )

    def distribution(self, inputs: Any, rows: int, allowed: Bools | None = None) -> ActionDistribution:
        """Call the policy on a batch of `rows` observations or views. Raises the user's own exceptions."""
        return self.step(inputs, rows, allowed, None)[0]

    def step(
        self, inputs: Any, rows: int, allowed: Bools | None, state: Any, seeds: Ints | None = None
    ) -> tuple[ActionDistribution, Any]:
        """As `distribution`, with a recurrent policy's state going in and coming out."""
        if self.model is None:
            parts = {name: reader.uniform(rows, allowed) for name, reader in self._readers.items()}
            return self._with_epsilon(parts, rows, allowed), state
        with self.model.turn():
            outputs, state = self._call(self.model, inputs, state, seeds)
            return self.follow(outputs, rows, allowed), state

    def plan(self, inputs: Any, rows: int, state: Any, seeds: Ints | None) -> tuple[dict[str, Array], Any]:
        """[rows, chunk, ...] actions for each leaf of the action space, and the next state."""
        assert self.model is not None
        assert self.chunk is not None
        with self.model.turn():
            outputs, state = self._call(self.model, inputs, state, seeds)
            spaces = self.action_leaves
            return {name: read_chunk(outputs[name], spaces[name], rows, self.chunk) for name in spaces}, state

    def follow(self, outputs: Mapping[str, Any], rows: int, allowed: Bools | None) -> ActionDistribution:
        """The distribution that one step's output for each leaf stands for."""
        parts = {name: reader.read(outputs[name], rows, allowed) for name, reader in self._readers.items()}
        return self._with_epsilon(parts, rows, allowed)

    def _with_epsilon(self, parts: dict[str, Leaf], rows: int, allowed: Bools | None) -> ActionDistribution:
        epsilon, only = self.spec.epsilon, parts.get("action")
        if epsilon and isinstance(only, Choice) and self.spaces["action"]["type"] == "Discrete":
            table = (1 - epsilon) * only.table + epsilon * self._readers["action"].even(rows, allowed)
            parts, epsilon = {"action": Choice(table, only.start, only.named)}, 0.0
        return ActionDistribution(parts, self.action_leaves, rows, epsilon)

    def failure(self, error: Exception, where: str) -> RollbookError:
        """The error to show for an exception from `distribution`."""
        if isinstance(error, InputError):
            return InputError(f"{self.spec.label}, at {where}: {error}")
        return RunError(f"{self.spec.label} failed at {where}.\n{user_traceback(error)}")

    def extra_columns(self, rows: int) -> dict[str, Array]:
        """What its latest output held beside the action, such as counts of tokens. None marks the unstorable."""
        return {f"policy.{name}": _column(values, rows) for name, values in self._extras.items()}

    def _without_extras(self, output: Any) -> tuple[Any, Mapping[Any, Any]]:
        if self._outputs is not None:
            return self._outputs.read(output), _unused(self._outputs, output)
        if not isinstance(output, Mapping):
            return output, {}
        space = self.spaces["action"]
        if space["type"] == "Dict" and output.keys() >= space["spaces"].keys():
            return output, {name: values for name, values in output.items() if name not in space["spaces"]}
        if "action" in output:
            return output["action"], {name: values for name, values in output.items() if name != "action"}
        return output, {}

    def _call(self, model: Model, inputs: Any, state: Any, seeds: Ints | None) -> tuple[dict[str, Any], Any]:
        """The model's output for each leaf of the action space, and its next state."""
        space = self.spaces["action"]
        if self._wants_frame:
            inputs = as_frame(inputs, self.spaces["obs"], self.labels)
        output, state = model.step(inputs, state, seeds) if model.is_recurrent else (model(inputs, seeds), None)
        output, self._extras = self._without_extras(output)
        try:
            if "action" not in self._readers and not isinstance(output, Mapping | tuple | list):
                raise TypeError  # An array's rows are not its parts.
            return dict(flatten(space, "action", output)), state
        except (LookupError, TypeError):
            raise InputError(f"its output must be nested like the action space {show(space)}.") from None
