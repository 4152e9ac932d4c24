"""The Arcade Learning Environment limits a game by frames, and its vector form has defaults meant for training."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from ...storage.doubts import Doubt, Spoils
from .simulator import Adapter, NativeForm

_DIFFERENCES = (
    "Atari's native form is not quite the plain game. By default it gives stacks of four grey 84 by 84 frames, and "
    "starts each game with up to 30 idle steps and FIRE. Its scores are the game's own only with reward_clipping and "
    "episodic_life off, as they are for an id whose kwargs do not set them."
)
_LIVE_MODELS = ("<PPO>", "<A2C>", "<DQN>", "<QRDQN>", "<RecurrentPPO>")  # As a recipe lists them.
_FRAME_SKIP = Doubt(
    "frame skip",
    "`preset: atari` acts every 4 frames, but the model may have been trained to act every 16: on this id, "
    "Stable-Baselines3's make_atari_env skips frames twice. Say how it was trained under the environment's `kwargs`: "
    "`frameskip: 4` if make_atari_env had the id's own setting, or `frameskip: 1` if it was given that.",
    Spoils.DECISIONS,
)


def preset_doubts(recipe: Mapping[str, Any]) -> list[Doubt]:
    """A Stable-Baselines3 model does not record how many frames its steps took, and nothing in its spaces shows it."""
    env, policy = recipe.get("env"), recipe.get("policy")
    if not (isinstance(env, Mapping) and isinstance(policy, Mapping) and env.get("preset") == "atari"):
        return []
    is_sb3 = str(policy.get("path")).lower().endswith(".zip") or policy.get("object") in _LIVE_MODELS
    is_known = "frameskip" in env.get("kwargs", {}) or "NoFrameskip" in env["id"]
    return [_FRAME_SKIP] if is_sb3 and not is_known else []


def _is_a(value: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def _time_limit(core: Any) -> int | None:
    if not _is_a(core, "ale_py.env", "AtariEnv"):
        return None
    fewest_frames = min(core._frameskip) if isinstance(core._frameskip, tuple) else core._frameskip
    return math.ceil(int(core.ale.getInt("max_num_frames_per_episode")) / int(fewest_frames))


ADAPTER = Adapter(
    "ale_py",
    "atari",
    time_limit=_time_limit,
    native=NativeForm(
        matches=lambda core: _is_a(core, "ale_py.vector_env", "AtariVectorEnv"),
        defaults={"reward_clipping": False},
        differences=_DIFFERENCES,
    ),
)
