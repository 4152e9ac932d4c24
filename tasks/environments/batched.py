"""Batched simulators whose vector environments are not quite Gymnasium's: EnvPool and gymnax."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import AutoresetMode

from ...storage.batch import Bools
from ...storage.errors import InputError
from .simulator import Adapter, NativeForm


def _comes_from(package: str, core: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(core).__mro__)


def _gymnax_info(info: Mapping[str, Any], done: Bools) -> dict[str, Any]:
    """gymnax's info is always the step's own, also where the observation is already the next episode's."""
    if "final_observation" not in info:
        raise InputError("this version of gymnax drops each episode's last observation. Install gymnax>=1.1.")
    own = {key: values for key, values in info.items() if key not in ("final_observation", "terminated", "truncated")}
    running = {f"_{key}": ~done for key in own}
    return own | running | ({"final_obs": info["final_observation"], "final_info": own} if done.any() else {})


ENVPOOL = Adapter("envpool", None, native=NativeForm(lambda core: _comes_from("envpool", core), seeded_when_made=True))
GYMNAX = Adapter(
    "gymnax",
    None,
    native=NativeForm(
        lambda core: _comes_from("gymnax", core), autoreset_mode=AutoresetMode.SAME_STEP, step_info=_gymnax_info
    ),
)
