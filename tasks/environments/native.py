"""A native vector environment, which simulates all its slots in one call and resets them itself."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ...storage.batch import Bools, Floats
from ...storage.errors import InputError, RollbookError
from ...storage.spaces import Space, show
from ..batches.spaces import describe
from .adapters import ADAPTERS
from .innermost import watch
from .simulator import NativeForm
from .spec import EnvironmentSpec


def native_form(spec: EnvironmentSpec) -> NativeForm | None:
    """What an adapter knows of the vector form of an id, without building it."""
    return next((a.native for a in ADAPTERS if spec.registered and a.package == spec.package), None)


class NativeSimulator:
    """Gymnasium's native vector environment for an id, or a factory's given `num_envs`. The caller closes it."""

    def __init__(self, spec: EnvironmentSpec, width: int) -> None:
        self._spec = spec
        if spec.registered:
            defaults = form.defaults if (form := native_form(spec)) else {}
            maker = replace(spec.code, target="gymnasium:make_vec", kwargs={**defaults, **(spec.code.kwargs or {})})
            self.env = maker.build(num_envs=width, vectorization_mode="vector_entry_point")
        else:
            self.env = spec.code.build(num_envs=width)
        if not hasattr(self.env, "single_action_space"):
            raise InputError(f"vectorization: native needs a vector environment, and {spec.code.label} is not one.")
        self._core = getattr(self.env, "unwrapped", self.env)
        self._form = next((a.native for a in ADAPTERS if a.native and a.native.matches(self._core)), None)
        self._watcher = watch(self.env)
        slots = [watch(env) for env in getattr(self._core, "envs", ())]  # A SyncVectorEnv has wrappers inside.
        self._slot_watchers = [watcher for watcher in slots if watcher] if all(slots) else []

    @property
    def spaces(self) -> dict[str, Space]:
        return {"obs": describe(self.env.single_observation_space), "action": describe(self.env.single_action_space)}

    @property
    def has_own_limit(self) -> bool:
        return bool(self._form or getattr(getattr(self.env, "spec", None), "max_episode_steps", None))

    def autoreset_mode(self) -> AutoresetMode:
        """When it resets a slot. Taking one mode for another would drop or invent a step in each episode."""
        metadata = getattr(self.env, "metadata", {})
        # Environments with no metadata of their own share one dict, into which some of them write.
        declared = None if metadata is VectorEnv.metadata else metadata.get("autoreset_mode")
        declared = declared or getattr(self._core, "autoreset_mode", None)
        if declared is None:
            raise InputError(
                f"{self._spec.code.label} declares no autoreset_mode, so its episodes cannot be told apart. If the "
                'step after an episode\'s end only resets the slot, give it metadata = {"autoreset_mode": '
                "gymnasium.vector.AutoresetMode.NEXT_STEP}. If the ending step already returns the next episode's "
                "first observation, declare SAME_STEP."
            )
        return AutoresetMode(declared)

    def reset(self, seed: int) -> Any:
        answer = self.env.reset(seed=seed % self._form.largest_seed if self._form else seed)
        self.take_raw_rewards()
        return answer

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
        self.env.close()
