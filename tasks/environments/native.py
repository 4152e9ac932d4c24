"""A native vector environment, which simulates all its slots in one call and resets them itself."""

import inspect
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ...storage.batch import Bools, Floats
from ...storage.errors import InputError, RollbookError
from ...storage.spaces import Space, show
from ..batches.spaces import describe
from .adapters import ADAPTERS
from .arrays import NumpyBoundary
from .innermost import watch
from .interfaces import refuse_foreign
from .simulator import NativeForm
from .spec import EnvironmentSpec

_SEEDS = 2**31 - 2**16  # Each slot's seed is often the next one up, and must fit a C int.


def native_form(spec: EnvironmentSpec) -> NativeForm | None:
    """What an adapter knows of the vector form of an id, without building it."""
    return next((a.native for a in ADAPTERS if spec.registered and a.package == spec.package), None)


def _takes_seed(spec: EnvironmentSpec) -> bool:
    """Whether its factory has a parameter `seed` that the job leaves open."""
    if spec.registered or spec.code.kwargs is None or "seed" in spec.code.kwargs:
        return False
    if any(a.package == spec.package and a.native and a.native.seeded_when_made for a in ADAPTERS):
        return True
    factory = replace(spec.code, kwargs=None).build()
    if isinstance(factory, partial) and "seed" in factory.keywords:
        return False
    try:
        return "seed" in inspect.signature(factory).parameters
    except (TypeError, ValueError):  # It is no function, or a built-in one.
        return False


class NativeSimulator:
    """Gymnasium's native vector environment for an id, or a factory's given `num_envs`. The caller closes it.

    Args:
        seed: The one that `reset` will be given, if it is known. A factory that takes `seed` is then called only once.
    """

    def __init__(self, spec: EnvironmentSpec, width: int, seed: int = 0) -> None:
        if spec.wrappers:
            raise InputError(f"{spec.wrappers[0].label} wraps one environment. Remove `vectorization: native`.")
        self._spec, self._width, self._factory_takes_seed = spec, width, _takes_seed(spec)
        self._build(seed)

    def _build(self, seed: int) -> None:
        spec, options = self._spec, {"num_envs": self._width}
        if spec.registered:
            defaults = form.defaults if (form := native_form(spec)) else {}
            maker = replace(spec.code, target="gymnasium:make_vec", kwargs={**defaults, **(spec.code.kwargs or {})})
            self._inner = maker.build(**options, vectorization_mode="vector_entry_point")
        else:
            self._inner = spec.code.build(**options, **({"seed": seed % _SEEDS} if self._factory_takes_seed else {}))
        self._unused_seed: int | None = seed
        refuse_foreign(self._inner, spec.code.label)
        if not hasattr(self._inner, "single_action_space"):
            raise InputError(f"vectorization: native needs a vector environment, and {spec.code.label} is not one.")
        self._core = getattr(self._inner, "unwrapped", self._inner)
        self._form = next((a.native for a in ADAPTERS if a.native and a.native.matches(self._core)), None)
        if self._form and self._form.seeded_when_made and not self._factory_takes_seed:
            raise InputError(
                f"{spec.code.label} takes its seed only when it is made, so every shard would hold the same episodes. "
                "Have the factory take `num_envs` and `seed` and pass both on, and leave `seed` out of its kwargs."
            )
        self.env = NumpyBoundary(self._inner)
        self._watcher = watch(self._inner)
        slots = [watch(env) for env in getattr(self._core, "envs", ())]  # A SyncVectorEnv has wrappers inside.
        self._slot_watchers = [watcher for watcher in slots if watcher] if all(slots) else []

    @property
    def spaces(self) -> dict[str, Space]:
        env = self._inner
        return {"obs": describe(env.single_observation_space), "action": describe(env.single_action_space)}

    @property
    def has_own_limit(self) -> bool:
        return bool(self._form or getattr(getattr(self._inner, "spec", None), "max_episode_steps", None))

    def autoreset_mode(self) -> AutoresetMode:
        """When it resets a slot. Taking one mode for another would drop or invent a step in each episode."""
        metadata = getattr(self._inner, "metadata", {})
        # Environments with no metadata of their own share one dict, into which some of them write.
        declared = None if metadata is VectorEnv.metadata else metadata.get("autoreset_mode")
        declared = declared or getattr(self._core, "autoreset_mode", None) or (self._form and self._form.autoreset_mode)
        if declared is None:
            raise InputError(
                f"{self._spec.code.label} declares no autoreset_mode, so its episodes cannot be told apart. If the "
                'step after an episode\'s end only resets the slot, give it metadata = {"autoreset_mode": '
                "gymnasium.vector.AutoresetMode.NEXT_STEP}. If the ending step already returns the next episode's "
                "first observation, declare SAME_STEP."
            )
        return AutoresetMode(declared)

    def reset(self, seed: int) -> Any:
        """Start all slots, so that what follows is decided by `seed`."""
        if self._factory_takes_seed and seed != self._unused_seed:
            self.close()
            self._build(seed)
        return self.restart(seed)

    def restart(self, seed: int) -> Any:
        """Start all slots again, without building anything. What follows may also depend on what came before."""
        self._unused_seed = None
        if self._form and self._form.seeded_when_made:
            answer = self.env.reset()
        else:
            answer = self.env.reset(seed=seed % _SEEDS if self._form else seed)
        self.take_raw_rewards()
        return answer

    def step(self, actions: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        if self._form and self._form.step_info:
            info = self._form.step_info(info, np.logical_or(terminated, truncated))
        return obs, reward, terminated, truncated, info

    def take_raw_rewards(self) -> Floats | None:
        """[slot] what the innermost environments have paid since the last call. None if nothing wraps them."""
        if self._slot_watchers:
            return np.array([watcher.take_reward() for watcher in self._slot_watchers])
        if self._watcher is None:
            return None
        return np.broadcast_to(np.asarray(self._watcher.take_reward(), np.float64), self.env.num_envs)

    def ended_early(self, terminated: Bools) -> bool:
        """Whether a wrapper has just terminated an episode that the innermost environment has not."""
        if (
            self._slot_watchers and self.autoreset_mode() != AutoresetMode.SAME_STEP
        ):  # That mode has reset them already.
            return any(not self._slot_watchers[slot].is_over for slot in np.flatnonzero(terminated))
        return self._watcher is not None and bool((terminated & ~np.asarray(self._watcher.ended)).any())

    def differences(self) -> str | None:
        """How it is known to differ from the plain form of the same id."""
        if self._form is not None:
            return self._form.differences
        if not self._spec.registered:
            return None
        try:
            with closing(self._spec.make()) as plain:
                plain_spaces = plain.spaces
        except RollbookError:  # It has no plain form, or none that takes these arguments.
            return None
        for name, space in self.spaces.items():
            if show(space) != show(plain_spaces[name]):
                return (
                    f"the native form is another task than the plain one: its {name} space is {show(space)}, and the "
                    f"plain one's is {show(plain_spaces[name])}. Remove `vectorization: native` to score the plain one."
                )
        return None

    def close(self) -> None:
        if hasattr(self._inner, "close"):
            self._inner.close()
