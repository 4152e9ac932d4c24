"""A user's callable, made safe to call with NumPy arrays from any thread."""

import copy
import functools
import inspect
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...storage.batch import Ints
from ...storage.errors import InputError
from ...storage.spaces import Space
from ..batches.nested import map_arrays
from ..support.process_state import loaded_torch, one_torch_thread
from ..support.tensors import is_tensor, to_numpy, torch_device


class Model:
    """One loaded policy. Calls take turns, since many models keep state from call to call.

    Attributes:
        bare_logits: Whether its plain [batch, n] output on a Discrete space means logits.
        keeps_state: Whether it remembers its episodes by itself, until its `reset()` is called.
        takes_seeds: Whether it samples by itself, from the `seeds` that its call takes.
        most_rows: The most episodes that it can follow at once, if there is a limit.
    """

    def __init__(self, function: Any, *, method: str | None = None) -> None:
        if not callable(function if method is None else getattr(function, method)):
            raise InputError(f"a policy must be callable, and this one is a {type(function).__name__}.")
        torch = loaded_torch()
        self.is_module = torch is not None and isinstance(function, torch.nn.Module)
        if self.is_module and method is None:
            _check_forward(function, torch)
        if self.is_module and any(part.training for part in function.modules()):
            function = copy.deepcopy(function)  # Dropout off, and the user's own module untouched.
            with suppress(NotImplementedError):  # An exported program stays as it was exported.
                function.eval()
        self.function, self._call = function, function if method is None else getattr(function, method)
        self.bare_logits = self.is_module or getattr(function, "bare_logits", False) is True
        self.is_recurrent = hasattr(function, "initial_state")
        self.keeps_state = not self.is_recurrent and _needs_no_argument(getattr(function, "reset", None))
        self.takes_seeds = _takes_seeds(_forward(function) if self.is_module and method is None else self._call)
        self.most_rows: int | None = getattr(function, "most_rows", None)
        self._lock, self._copies = threading.RLock(), dict[str, Model]()
        tensors = itertools.chain(function.parameters(), function.buffers()) if self.is_module else ()
        self._weight = next((tensor for tensor in tensors if tensor.is_floating_point()), None)

    @property
    def rounds_coarsely(self) -> bool:
        """Whether it may keep fewer digits than float32, as half precision and a GPU's convolutions do."""
        is_half = self._weight is not None and self._weight.element_size() < 4
        return is_half or ((torch := loaded_torch()) is not None and torch.cuda.is_initialized())

    def reset(self) -> None:
        """Have a model that keeps state forget it."""
        with self.turn():
            self.function.reset()

    def for_observations(self, space: Space) -> "Model":
        """This model, or the form of it that its loader offers for such observations."""
        fit = getattr(self.function, "for_observations", None)
        if fit is None or (function := fit(space)) is self.function:
            return self
        fitted = Model(function)
        fitted._lock = self._lock  # They share one network.
        return fitted

    def on(self, device: str) -> "Model":
        """This model on a device. It is copied there once."""
        if not self.is_module and device == "cpu":
            return self
        if not self.is_module:
            raise InputError(f"`device` needs a torch.nn.Module, and this policy is a {type(self.function).__name__}.")
        with self._lock:
            if device not in self._copies:
                self._copies[device] = Model(copy.deepcopy(self.function).to(torch_device(device)))
            return self._copies[device]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold this from a call until its output has been copied."""
        with self._lock:
            if (torch := loaded_torch()) is None:
                yield
                return
            with one_torch_thread(torch), torch.no_grad():
                yield

    def __call__(self, obs: Any, seeds: Ints | None = None) -> Any:
        """Call it on a copy of `obs`, so that it cannot change what is stored."""
        return self._call(self._given(obs), **self._keywords(seeds))

    def step(self, obs: Any, state: Any, seeds: Ints | None = None) -> tuple[Any, Any]:
        """A recurrent model's output and next state."""
        answer = self._call(self._given(obs), state, **self._keywords(seeds))
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise InputError(f"it has initial_state, so it must return (output, state), not a {type(answer).__name__}.")
        return answer[0], answer[1]

    def initial_state(self, rows: int) -> Any:
        """A copy of a recurrent model's state for `rows` new episodes."""
        with self.turn():
            return map_arrays(self._state, self.function.initial_state(rows))

    def _keywords(self, seeds: Ints | None) -> dict[str, Any]:
        return {} if seeds is None else {"seeds": self._given(seeds)}

    def _given(self, obs: Any) -> Any:
        if type(obs) is np.ndarray:
            return self._tensor(obs) if self.is_module else obs.copy()
        if hasattr(obs, "columns"):  # A DataFrame, made for this call.
            return obs
        return map_arrays(self._tensor if self.is_module else np.array, obs)

    def _state(self, values: Any) -> Any:
        if self.is_module:
            return self._tensor(to_numpy(values))
        return values.clone() if is_tensor(values) else np.array(values)

    def _tensor(self, values: Any) -> Any:
        if np.asarray(values).dtype.kind == "T":  # No tensor holds text.
            return values.tolist()
        tensor = loaded_torch().from_numpy(np.array(values, order="C"))
        if self._weight is None:
            return tensor
        return tensor.to(self._weight.device, self._weight.dtype if tensor.is_floating_point() else None)


def _forward(module: Any) -> Any:
    """torch.compile wraps a module in one whose `forward` takes any arguments."""
    return getattr(module, "_orig_mod", module).forward


def _check_forward(module: Any, torch: Any) -> None:
    kind = type(module)
    has_own_call = kind.__call__ is not torch.nn.Module.__call__
    if has_own_call or getattr(_forward(module), "__func__", None) is not torch.nn.Module.forward:
        return
    parts = dict(module.named_children())
    if "actor_mean" in parts and hasattr(module, "actor_logstd"):
        body = "rb.Gaussian(self.actor_mean(obs), self.actor_logstd.exp())"
    elif "actor" in parts:
        body = "self.actor(self.network(obs))" if "network" in parts else "self.actor(obs)"
    else:
        body = "..."
    raise InputError(
        f"{kind.__name__} has no `forward`, which must give logits, a distribution or actions for a batch of "
        f"observations. Add this line to the class, with any scaling of `obs` that training does, such as / 255:\n"
        f"    def forward(self, obs): return {body}"
    )


def _takes_seeds(function: Any) -> bool:
    """It must name them: `**kwargs` is not enough, and a `partial` that has bound them has its own."""
    try:
        parameter = inspect.signature(function).parameters.get("seeds")
    except (TypeError, ValueError):
        return False
    is_bound = isinstance(function, functools.partial) and "seeds" in function.keywords
    return parameter is not None and not is_bound


def _needs_no_argument(method: Any) -> bool:
    try:
        inspect.signature(method).bind()
    except (TypeError, ValueError):
        return False
    return True
