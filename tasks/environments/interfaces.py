"""Tells an environment with another library's interface from one that can run, and says how to convert it."""

import inspect
from typing import Any

import gymnasium

from ...storage.errors import InputError

_SHIMMY = "Install shimmy, and end your factory with:"


def refuse_foreign(env: Any, label: str) -> None:
    """Refuse the interfaces that look much like Gymnasium's."""
    gave = f"{label} gave a {type(env).__name__}"
    if any(kind.__module__.startswith("stable_baselines3.common.vec_env") for kind in type(env).__mro__):
        raise InputError(
            f"{gave}, which is a Stable-Baselines3 VecEnv. Give the single environment inside it, as in "
            "`env: {id: CartPole-v1, wrappers: [...]}`, and Rollbook runs many at once. What VecNormalize and "
            "VecFrameStack did belongs to the policy: "
            "`policy: {path: model.zip, normalize: vecnormalize.pkl, frame_stack: 4}`."
        )
    if hasattr(env, "observation_spec") and hasattr(env, "action_spec") and not hasattr(env, "action_space"):
        raise InputError(
            f"{gave}, which has dm_env's interface. For dm_control, install shimmy[dm-control] and add "
            "`wrappers: [shimmy:DmControlCompatibilityV0]` to `env`. Any other needs a gymnasium.Env around it, "
            "whose reset(seed=...) seeds it."
        )
    if type(getattr(env, "action_space", None)).__module__.startswith("gym."):
        if hasattr(env, "num_envs"):  # As Brax's VectorGymWrapper is.
            raise InputError(
                f"{gave}, a vector environment of the older Gym. Put a gymnasium.vector.VectorEnv around it, whose "
                "reset(seed=...) seeds it, and set vectorization: native."
            )
        raise InputError(
            f"{gave}, which is written for the older Gym. {_SHIMMY} `return shimmy.GymV26CompatibilityV0(env=env)`. "
            "If its step returns four values and not five, use GymV21CompatibilityV0."
        )


def check_single(env: Any, label: str) -> None:
    """Refuse all but one environment with Gymnasium's interface or one of PettingZoo's."""
    refuse_foreign(env, label)
    needed = ("reset", "step", "observation_space", "action_space")
    if missing := [name for name in needed if not hasattr(env, name)]:
        raise InputError(f"{label} gave a {type(env).__name__}, which has no {missing[0]}.")
    if isinstance(env, gymnasium.vector.VectorEnv) or getattr(getattr(env, "unwrapped", env), "is_vector_env", False):
        raise InputError(f"{label} gave a vector environment. Give a single one, or set vectorization: native.")
    if not _takes_seed(env.reset):
        raise InputError(
            f"{label} gave a {type(env).__name__}, whose reset takes no seed, as in the older Gym. Write "
            "`def reset(self, *, seed=None, options=None)`, seed its generator there, and return (obs, info). "
            "Its step must return (obs, reward, terminated, truncated, info). For a gym.Env, shimmy does all that."
        )


def _takes_seed(reset: Any) -> bool:
    try:
        inspect.signature(reset, follow_wrapped=False).bind_partial(seed=0)
    except TypeError:
        return False
    except ValueError:  # A compiled method has no signature to read.
        pass
    return True
