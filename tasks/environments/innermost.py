"""Sees what the innermost environment pays and when it ends, whatever its wrappers make of that."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from ...storage.batch import Array
from ...storage.doubts import Doubt, Spoils
from ..support.tensors import to_numpy

REWARDS, ENDINGS, HIDDEN_ENDINGS = "wrapped rewards", "wrapped endings", "hidden endings"
CHANGED_REWARDS = Doubt(
    REWARDS,
    "a wrapper changes the environment's rewards, so `return` is not the environment's own score. That score is "
    "PERFORMANCE/raw_return. Wrappers that clip, scale or normalize rewards are for training: leave them out. "
    "If the changed rewards are the task, say `accept: [wrapped_rewards]`.",
    Spoils.DECISIONS,
)
EARLY_ENDINGS = Doubt(
    ENDINGS,
    "a wrapper ends episodes that the environment has not ended, as one that stops at a lost life does. Returns then "
    "cover only part of a game. Leave that wrapper out, or set terminal_on_life_loss to false. If its endings are "
    "the task, say `accept: [wrapped_endings]`.",
    Spoils.DECISIONS,
)
LATE_ENDINGS = Doubt(
    HIDDEN_ENDINGS,
    "a wrapper goes on with episodes that the environment has terminated, as one that resets by itself does. Returns "
    "then include rewards from after the end. Leave that wrapper out. If going on is the task, say "
    "`accept: [hidden_endings]`.",
    Spoils.DECISIONS,
)


class StepWatcher:
    """Takes the place of the innermost environment's `step`, for a single or a vector environment.

    Attributes:
        ended: Whether the latest inner step ended the episode.
        terminated: Whether it did so by terminating it.
    """

    def __init__(self, env: Any) -> None:
        self._core, self._step = env.unwrapped, env.unwrapped.step
        self._is_vector = isinstance(self._core, gymnasium.vector.VectorEnv)
        self._was_patched = "step" in vars(self._core)
        self._time_limits = [layer for layer in layers_of(env) if isinstance(layer, TimeLimit)]
        self._reward: Any = 0.0
        self.ended: Any = False
        self.terminated: Any = False
        self._core.step = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        answer = self._step(*args, **kwargs)
        try:
            _, reward, terminated, truncated, _ = answer
            if self._is_vector:
                self._reward = self._reward + to_numpy(reward).astype(np.float64)
                self.terminated = np.array(to_numpy(terminated), bool)
                self.ended = np.logical_or(self.terminated, to_numpy(truncated))
            else:
                self._reward += _number(reward)
                self.terminated, self.ended = bool(terminated), bool(terminated or truncated)
        except (TypeError, ValueError, RuntimeError):  # A wrapper is there to mend it, as for several objectives.
            self._reward, self.terminated, self.ended = np.nan, False, True
        return answer

    def take_reward(self) -> Any:
        """The sum of the inner rewards since the last call, as a wrapper may take several steps for one."""
        reward, self._reward = self._reward, 0.0
        return reward

    @property
    def is_over(self) -> bool:
        """Whether the environment itself, or a time limit, has ended the episode."""
        timed_out = any((limit._elapsed_steps or 0) >= limit._max_episode_steps for limit in self._time_limits)
        return bool(self.ended) or timed_out

    def remove(self) -> None:
        if self._was_patched:
            self._core.step = self._step
        else:
            vars(self._core).pop("step", None)


def _number(reward: Any) -> float:
    return float(reward.item() if isinstance(reward, np.ndarray) else reward)


def layers_of(env: Any) -> list[Any]:
    """Gymnasium's wrappers from the outside in, and then what they wrap."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        layers.append(layers[-1].env)
    return layers


def watch(env: Any) -> StepWatcher | None:
    """None if nothing wraps the environment."""
    if len(layers_of(env)) == 1:
        return None
    return env.unwrapped.step if isinstance(env.unwrapped.step, StepWatcher) else StepWatcher(env)


def same_rewards(rewards: Array, raw_rewards: Array) -> bool:
    """Up to a rounding to float32. A raw reward of NaN is one that could not be seen."""
    return bool((np.isclose(rewards, raw_rewards, rtol=1e-6, atol=1e-9) | np.isnan(raw_rewards)).all())


def wrapper_doubts(*, changed_rewards: bool, ended_early: bool, ended_late: bool) -> list[Doubt]:
    seen = ((CHANGED_REWARDS, changed_rewards), (EARLY_ENDINGS, ended_early), (LATE_ENDINGS, ended_late))
    return [doubt for doubt, is_seen in seen if is_seen]
