"""Action masks from an environment that follows sb3-contrib's convention."""

from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from ...storage.errors import InputError


class ActionMaskInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Puts what the environment's `action_masks()` returns in `info["action_mask"]`, after each reset and step."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        if not env.has_wrapper_attr("action_masks"):
            raise InputError(f"ActionMaskInfo needs an action_masks() method, and {env} has none.")
        self._masks = env.get_wrapper_attr("action_masks")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, self._with_mask(info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        # Nothing follows a termination, and an environment need not have a mask for it.
        return obs, reward, terminated, truncated, info if terminated else self._with_mask(info)

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        return {**info, "action_mask": np.array(self._masks(), dtype=bool)}
