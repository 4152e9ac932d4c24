"""The one boundary between a batched simulator's torch or JAX arrays and Rollbook's NumPy ones."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..support.process_state import loaded_torch
from ..support.tensors import is_tensor, to_numpy


def _is_jax(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def _map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(function, item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_map_leaves(function, item) for item in value)
    return function(value)


def _first_leaf(value: Any) -> Any:
    while isinstance(value, Mapping | tuple | list) and value:
        value = next(iter(value.values() if isinstance(value, Mapping) else value))
    return value


def _as_numpy(value: Any) -> Any:
    if is_tensor(value) or _is_jax(value):
        return to_numpy(value)
    if isinstance(value, np.ndarray) and value.dtype == object:  # Gymnasium's form of `final_obs`.
        return np.frompyfunc(partial(_map_leaves, _as_numpy), 1, 1)(value)
    return value


class NumpyBoundary:
    """A vector environment that takes and gives NumPy arrays, whatever the one inside it speaks.

    Its first observation shows what that is, and on which device. One that speaks NumPy pays nothing.
    """

    def __init__(self, env: Any) -> None:
        self._env, self.num_envs = env, env.num_envs
        self._to_own: Callable[[Any], Any] | None = None
        self._untried_reset: dict[str, Any] | None = None
        self._takes_numpy = False

    def reset(self, **arguments: Any) -> Any:
        answer = self._env.reset(**arguments)
        first = _first_leaf(answer)
        if is_tensor(first):
            self._to_own = partial(loaded_torch().tensor, device=first.device)
        elif _is_jax(first):
            self._to_own = sys.modules["jax"].numpy.asarray
        self._untried_reset = arguments
        return answer if self._to_own is None else _map_leaves(_as_numpy, answer)

    def reset_slots(self, mask: Any) -> Any:
        answer = self._env.reset(options={"reset_mask": self._given(mask)})
        return answer if self._to_own is None else _map_leaves(_as_numpy, answer)

    def step(self, actions: Any) -> Any:
        if self._to_own is None:
            return self._env.step(actions)
        arguments, self._untried_reset = self._untried_reset, None
        try:
            answer = self._env.step(self._given(actions))
        except (TypeError, AttributeError):
            if arguments is None or self._takes_numpy:
                raise
            # Some give tensors and yet take NumPy arrays, as one that calls torch.from_numpy does.
            self._takes_numpy = True
            self._env.reset(**arguments)
            answer = self._env.step(actions)
        return _map_leaves(_as_numpy, answer)

    def _given(self, values: Any) -> Any:
        return values if self._to_own is None or self._takes_numpy else _map_leaves(self._to_own, values)
