"""A user's callable, made safe to call with NumPy arrays from any thread."""

import copy
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...storage.errors import InputError


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to each leaf of nested dicts and tuples."""
    if isinstance(value, dict):
        return {key: map_arrays(function, item) for key, item in value.items()}
    return tuple(map_arrays(function, item) for item in value) if isinstance(value, tuple) else function(value)


class Model:
    """One loaded policy. Calls take turns, since many models keep state from call to call."""

    def __init__(self, function: Any) -> None:
        if not callable(function):
            raise InputError(f"a policy must be callable, and this one is a {type(function).__name__}.")
        torch = sys.modules.get("torch")
        self.is_module = torch is not None and isinstance(function, torch.nn.Module)
        if self.is_module and any(part.training for part in function.modules()):
            function = copy.deepcopy(function).eval()  # Dropout off, and the user's own module untouched.
        self.function = function
        self._lock = threading.RLock()
        self._weight = (
            next((p for p in function.parameters() if p.is_floating_point()), None) if self.is_module else None
        )

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold this from a call until its output has been copied."""
        with self._lock:
            if (torch := sys.modules.get("torch")) is None:
                yield
                return
            if torch.get_num_threads() != 1:  # Dask supplies the parallelism.
                torch.set_num_threads(1)
            with torch.no_grad():
                yield

    def __call__(self, obs: Any) -> Any:
        """Call it on a copy of `obs`, so that it cannot change what is stored."""
        return self.function(map_arrays(self._tensor if self.is_module else np.array, obs))

    def _tensor(self, values: Any) -> Any:
        tensor = sys.modules["torch"].from_numpy(np.array(values))
        if self._weight is None:
            return tensor
        return tensor.to(self._weight.device, self._weight.dtype if tensor.is_floating_point() else None)
