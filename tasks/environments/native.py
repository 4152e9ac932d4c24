"""A native vector environment, which simulates all its slots in one call and resets them itself."""

import inspect
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ...storage.batch import Array, Bools, Floats, Ints
from ...storage.errors import InputError, RollbookError
from ...storage.spaces import Space, show
from ..batches.spaces import describe
from .adapters import ADAPTERS
from .arrays import NumpyBoundary
from .autoreset import TRIAL_SLOTS, Autoreset, observation_rows, try_autoreset
from .innermost import watch
from .interfaces import refuse_foreign
from .simulator import DEFAULT_MAX_STEPS, NativeForm
from .spec import EnvironmentSpec

_SEEDS = 2**31 - 2**16  # Each slot's seed is often the next one up, and must fit a C int.
_LEAST_TRIAL_STEPS = 1000
_MANY_STARTS, _OTHER_SEEDS = 4, (1000, 2000, 3000)  # Enough that random starts do not agree by chance.
_UNDECLARED: dict[Autoreset, str] = {
    "same step": "it seems to reset a slot within the ending step, since its info holds a final observation",
    "unclear": "a trial did not show that the step after an episode's end only resets the slot",
}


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
        self._must_not_end = False  # With no known mode, it can run only episodes that `max_steps` ends.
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
    def action_space(self) -> Any:
        """Gymnasium's, for one slot."""
        return self._inner.single_action_space

    @property
    def has_own_limit(self) -> bool:
        return bool(self._form or getattr(getattr(self._inner, "spec", None), "max_episode_steps", None))

    @property
    def has_alike_slots(self) -> bool:
        """Whether all slots are known to hold the same task, and to draw each start anew."""
        return self._form is not None or type(self._core).__module__.startswith("gymnasium.envs.")

    def autoreset_mode(self) -> AutoresetMode:
        """When it resets a slot. Taking one mode for another would drop or invent a step in each episode.

        Ask before the first reset, since one that does not say is tried out and then built again.
        """
        metadata = getattr(self._inner, "metadata", {})
        # Environments with no metadata of their own share one dict, into which some of them write.
        declared = None if metadata is VectorEnv.metadata else metadata.get("autoreset_mode")
        declared = declared or getattr(self._core, "autoreset_mode", None) or (self._form and self._form.autoreset_mode)
        if declared is not None:
            return AutoresetMode(declared)
        if not (findings := self._spec.autoresets_seen):
            findings.append(self._try_autoreset())
        if findings[0] in _UNDECLARED:
            raise self._undeclared(_UNDECLARED[findings[0]])
        self._must_not_end = findings[0] == "never ends"
        return AutoresetMode.NEXT_STEP

    def _try_autoreset(self) -> Autoreset:
        """On an instance of its own. This one is closed meanwhile, as a simulator may allow only one."""
        seed, longest = self._unused_seed or 0, max(self._spec.max_steps or DEFAULT_MAX_STEPS, _LEAST_TRIAL_STEPS)
        self.close()
        try:
            with closing(NativeSimulator(self._spec, TRIAL_SLOTS)) as other:
                finding = try_autoreset(other, max_steps=2 * longest + 2)
        except Exception as error:
            raise self._undeclared(f"a trial with random actions failed with {error!r}") from error
        self._build(seed)
        return finding

    def _undeclared(self, reason: str) -> InputError:
        return InputError(
            f"{self._spec.code.label} declares no autoreset_mode, and {reason}. If the step after an episode's end "
            'only resets the slot, give it metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}. '
            "If the ending step already returns the next episode's first observation, declare SAME_STEP. If it "
            "resets a slot only when told to, declare DISABLED."
        )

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

    def step(self, actions: Any, live: Ints | slice = slice(None)) -> Any:
        """`live` are the slots whose steps are kept."""
        obs, reward, terminated, truncated, info = self.env.step(actions)
        reward, terminated, truncated = map(self._one_a_slot, (reward, terminated, truncated))
        if self._must_not_end and np.logical_or(terminated, truncated)[live].any():
            raise self._undeclared("a trial could not show it, since no episode ended under random actions")
        if self._form and self._form.step_info:
            info = self._form.step_info(info, np.logical_or(terminated, truncated))
        return obs, reward, terminated, truncated, info

    def _one_a_slot(self, values: Any) -> Array:
        """Simulators in torch often give a column, which would broadcast against a row."""
        if np.size(values) != self.env.num_envs:
            raise InputError(
                f"{self._spec.code.label}: step must give one reward and one of each flag for each of its "
                f"{self.env.num_envs} slots, and it gave the shape {np.shape(values)}."
            )
        return np.reshape(values, self.env.num_envs)

    def take_raw_rewards(self) -> Floats | None:
        """[slot] what the innermost environments have paid since the last call. None if nothing wraps them."""
        if self._slot_watchers:
            return np.array([watcher.take_reward() for watcher in self._slot_watchers])
        if self._watcher is None:
            return None
        return np.broadcast_to(np.ravel(self._watcher.take_reward()).astype(np.float64), self.env.num_envs)

    def ended_early(self, terminated: Bools) -> bool:
        """Whether a wrapper has just terminated an episode that the innermost environment has not."""
        if (
            self._slot_watchers and self.autoreset_mode() != AutoresetMode.SAME_STEP
        ):  # That mode has reset them already.
            return any(not self._slot_watchers[slot].is_over for slot in np.flatnonzero(terminated))
        return self._watcher is not None and bool((terminated & ~np.ravel(self._watcher.ended)).any())

    def ignores_seed(self) -> bool:
        """Whether its slots have many different starts, and the very same ones from any seed. This resets it."""
        if self._factory_takes_seed or self.env.num_envs < _MANY_STARTS:
            return False
        first = observation_rows(self.spaces["obs"], self.restart(0)[0], TRIAL_SLOTS)
        others = (observation_rows(self.spaces["obs"], self.restart(seed)[0], TRIAL_SLOTS) for seed in _OTHER_SEEDS)
        return len({row.tobytes() for row in first}) >= _MANY_STARTS and all(
            np.array_equal(first, each) for each in others
        )

    def terminated_inside(self) -> Bools:
        """[slot] whether the innermost environment's latest step terminated its episode."""
        if self._slot_watchers:
            return np.array([watcher.terminated for watcher in self._slot_watchers])
        return np.ravel(self._watcher is not None and self._watcher.terminated)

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
