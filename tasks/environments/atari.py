"""The Arcade Learning Environment limits a game by frames, and its vector form has defaults meant for training."""

import math
import sys
from typing import Any

from .simulator import Adapter, NativeForm

_DIFFERENCES = (
    "Atari's native form is not quite the plain game. By default it gives stacks of four grey 84 by 84 frames, and "
    "starts each game with up to 30 idle steps and FIRE. Its scores are the game's own only with reward_clipping and "
    "episodic_life off, as they are for an id whose kwargs do not set them."
)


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
