"""Wrappers that make a task harder by a known amount, to find where a policy breaks.

Their noise is a function of the seed that `reset` is given, and they never draw from the environment's own generator.
So an episode repeats, and it has the same start and the same draws at every level of noise.
"""

import zlib
from collections import deque
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, SupportsFloat, TypeAlias

import gymnasium
import numpy as np
from gymnasium import spaces

from ...storage.batch import Floats
from ...storage.errors import InputError, suggest
from .innermost import layers_of

_Step: TypeAlias = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


class _Perturbation(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        name = type(self).__name__
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{name} wraps a Gymnasium environment with one agent, not a {type(env).__name__}.")
        super().__init__(env)
        alike = sum(type(layer) is type(self) for layer in layers_of(env))
        self._stream = [zlib.crc32(name.encode()), alike]  # So that no two wrappers draw the same numbers.
        self._generator = np.random.default_rng()

    def reset(self, *, seed: int | None = None, **options: Any) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=self._stream))
        return self.env.reset(seed=seed, **options)

    def _checked_std(self, std: Any, space: spaces.Box) -> Floats:
        try:
            values = np.broadcast_to(np.asarray(std, np.float64), space.shape)
        except (ValueError, TypeError):
            raise InputError(
                f"{type(self).__name__}: std is {std!r}, but must be a number or a list of the shape {space.shape}."
            ) from None
        if not (np.isfinite(values) & (values >= 0)).all():
            raise InputError(f"{type(self).__name__}: std is {std!r}, but must be finite and 0 or more.")
        return values

    def _with_noise(self, values: Any, std: Floats, space: spaces.Box) -> Any:
        noisy = values + std * self._generator.standard_normal(space.shape)
        if space.dtype is not None and space.dtype.kind != "f":
            noisy = np.clip(np.rint(noisy), space.low, space.high)
        return np.asarray(noisy, space.dtype)


class ObservationNoise(_Perturbation):
    """Adds Gaussian noise to each observation. Whole numbers, such as pixels, are rounded and kept within bounds.

    Args:
        std: The standard deviation, in the observation's own units: one number, or one for each element.
            For a Dict space it is a mapping, and the keys that it leaves out get no noise.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], std: Any) -> None:
        super().__init__(env)
        self._parts = self._noisy_parts(std, self.observation_space)

    def _noisy_parts(self, std: Any, space: Any) -> Any:
        """A Box and its std, or for a Dict space a dict of such."""
        if isinstance(space, spaces.Box):
            return self._checked_std(std, space), space
        if not isinstance(space, spaces.Dict):
            raise InputError(f"ObservationNoise needs a Box space, or a Dict of them, and not {space}.")
        if not isinstance(std, Mapping):
            example = f"{{{next(iter(space.spaces))}: {std}}}"
            raise InputError(f"ObservationNoise: the observation has parts, so name those to change: std: {example}.")
        if unknown := [key for key in std if key not in space.spaces]:
            raise InputError(f"ObservationNoise: there is no part {unknown[0]!r}. {suggest(unknown[0], space.spaces)}")
        return {key: self._noisy_parts(std[key], part) for key, part in space.spaces.items() if key in std}

    def reset(self, *, seed: int | None = None, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = super().reset(seed=seed, **options)
        return self._observe(obs, self._parts), info

    def step(self, action: Any) -> _Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._observe(obs, self._parts), reward, terminated, truncated, info

    def _observe(self, obs: Any, parts: Any) -> Any:
        if isinstance(parts, dict):
            return {**obs, **{key: self._observe(obs[key], part) for key, part in parts.items()}}
        return self._with_noise(obs, *parts)


class ActionNoise(_Perturbation):
    """Changes each action on its way into the environment. The dataset stores the action that the policy chose.

    Args:
        std: For a Box space, the standard deviation of Gaussian noise: one number, or one for each element.
            The noise never takes an action further outside the bounds than it was.
        probability: For a Discrete space, the chance that a uniform action takes the chosen one's place.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], std: Any = None, probability: float | None = None) -> None:
        super().__init__(env)
        space = self.action_space
        if isinstance(space, spaces.Box) and std is not None and probability is None:
            self._std = self._checked_std(std, space)
        elif isinstance(space, spaces.Discrete) and probability is not None and std is None:
            if not (isinstance(probability, int | float) and 0 <= probability <= 1):
                raise InputError(f"ActionNoise: probability is {probability!r}, but must be from 0 to 1.")
            self._probability = probability
        else:
            raise InputError(
                f"ActionNoise takes `std` for a Box space and `probability` for a Discrete one. This one is {space}."
            )

    def step(self, action: Any) -> _Step:
        space: Any = self.action_space
        if isinstance(space, spaces.Box):
            # Under `action_transform: none` an action may lie outside already, and a std of 0 must leave it there.
            low, high = np.minimum(space.low, action), np.maximum(space.high, action)
            return self.env.step(np.clip(self._with_noise(action, self._std, space), low, high).astype(space.dtype))
        chance, uniform = self._generator.random(), space.start + self._generator.integers(space.n)
        return self.env.step(uniform if chance < self._probability else action)


class ActionDelay(_Perturbation):
    """Gives the environment each action some steps late. The dataset stores an action at the step that chose it.

    Args:
        steps: How many steps late.
        initial: What the environment is given until the first action arrives. By default it is the action nearest to 0.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], steps: int, initial: Any = None) -> None:
        super().__init__(env)
        if not isinstance(steps, int | np.integer) or steps < 0:
            raise InputError(f"ActionDelay: steps is {steps!r}, but must be a whole number, 0 or more.")
        self._steps, self._waiting = steps, deque[Any]()
        self._initial = _initial_action(self.action_space, initial)

    def reset(self, *, seed: int | None = None, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._waiting.clear()
        return super().reset(seed=seed, **options)

    def step(self, action: Any) -> _Step:
        self._waiting.append(deepcopy(action))
        has_arrived = len(self._waiting) > self._steps
        return self.env.step(self._waiting.popleft() if has_arrived else deepcopy(self._initial))


def _initial_action(space: Any, given: Any) -> Any:
    if isinstance(space, spaces.Dict):
        given = {} if given is None else given
        if not (isinstance(given, Mapping) and given.keys() <= space.spaces.keys()):
            raise InputError(f"ActionDelay: `initial` is {given!r}, but must name parts among {list(space.spaces)}.")
        return {key: _initial_action(part, given.get(key)) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        given = [None] * len(space) if given is None else given
        if not (isinstance(given, list | tuple) and len(given) == len(space)):
            raise InputError(f"ActionDelay: `initial` is {given!r}, but must list {len(space)} parts.")
        return tuple(map(_initial_action, space.spaces, given))
    if given is None:
        given = np.clip(0, space.low, space.high) if isinstance(space, spaces.Box) else 0
    try:
        action = np.broadcast_to(given, space.shape).astype(space.dtype)[()]
    except (ValueError, TypeError):
        action = None
    if action is None or not space.contains(action) or (action.dtype.kind != "f" and np.any(action != given)):
        raise InputError(f"ActionDelay: the first action {given!r} is not in {space}. Give one that is, as `initial`.")
    return action
