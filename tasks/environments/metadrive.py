"""What MetaDrive needs to run in a task, to repeat its episodes, and to be recorded truthfully."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ...storage.batch import Batch, root_of
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, RollbookError, suggest
from ...storage.extras import require
from ..usercode.code import Code
from .simulator import Adapter, Simulator

_ACTION_COLUMNS = ("action", "applied_action", "action_probs", "log_prob")
_UNKNOWN_OPTION = re.compile(r"\{'(\w+)'.*does not exist in existing config.*Existing keys: (.*)")


@dataclass(frozen=True)
class MetaDrive(Simulator):
    """Its reset seed is a scenario's number."""

    @property
    def scenarios(self) -> range:
        return range(self.core.start_index, self.core.start_index + self.core.num_scenarios)

    @property
    def driver(self) -> str | None:
        """The name of the `agent_policy`, if that ignores the actions passed in."""
        from metadrive.policy.env_input_policy import EnvInputPolicy

        policy = self.core.config["agent_policy"]
        return None if issubclass(policy, EnvInputPolicy) else str(policy.__name__)

    @property
    def doubts(self) -> list[Doubt]:
        if self.core.config.get("curriculum_level", 1) == 1:
            return super().doubts
        text = (
            "with a curriculum, MetaDrive swaps each scenario for one of its current level, and each shard starts at "
            "the easiest. Set curriculum_level to 1 to cover all scenarios evenly."
        )
        return [*super().doubts, Doubt("curriculum", text, Spoils.DECISIONS)]

    def check(self, *, policy: str | None, seeds: Sequence[int]) -> None:
        if not self.scenarios:
            raise InputError(f"MetaDrive's num_scenarios is {self.core.num_scenarios}. Say how many there are.")
        if self.driver and policy:
            raise InputError(
                f"{policy} would have no effect, since the environment's agent_policy, {self.driver}, does the "
                "driving. Remove agent_policy to evaluate your policy, or write `policy: random` to evaluate "
                f"{self.driver}. An agent_policy that does use the action must extend EnvInputPolicy."
            )
        if outside := [seed for seed in seeds if seed not in self.scenarios]:
            raise InputError(
                f"`seeds` lists {outside[0]}, but MetaDrive's seeds are scenario numbers, and this environment "
                f"has {self.scenarios[0]} to {self.scenarios[-1]}."
            )

    @property
    def draws_frames(self) -> bool:
        return True

    def frame(self) -> Any:
        return self.core.render(mode="topdown", window=False)

    def reset_seed(self, episode: int, seed: int) -> int:
        return self.scenarios[episode % len(self.scenarios)]

    def amend(self, batch: Batch) -> Batch:
        """Put the driver's actions in place of the ignored ones. A replayed car has none."""
        if self.driver is None:
            return batch
        kept = {name: rows for name, rows in batch.columns.items() if root_of(name) not in _ACTION_COLUMNS}
        chosen = batch.columns.get("info.action")
        shape = tuple(batch.spaces["action"].get("shape", ()))
        if chosen is not None and chosen.shape[1:] == shape and batch.present("info.action").all():
            kept["action"] = chosen.astype(np.float32)
            if (abs(kept["action"]) > 1).any():
                kept["applied_action"] = kept["action"].clip(-1, 1)
        return replace(batch, columns=kept)


def _is_metadrive(core: Any) -> bool:
    module = sys.modules.get("metadrive.envs.base_env")
    return module is not None and isinstance(core, module.BaseEnv)


def class_references(kwargs: Mapping[str, Any] | None) -> dict[str, str]:
    """The options that take a class, where a job gives `module:name` instead."""
    if not isinstance(config := (kwargs or {}).get("config"), dict):
        return {}
    return {key: config[key] for key in ("agent_policy", "agent_observation") if isinstance(config.get(key), str)}


def _without_driver(kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    """MetaDrive's own drivers are policies, though its config names them."""
    if not isinstance(config := kwargs.get("config"), Mapping):
        return kwargs
    return {**kwargs, "config": {key: value for key, value in config.items() if key != "agent_policy"} or None}


@contextmanager
def starting(code: Code) -> Iterator[Code]:
    """Surrounds the building of what may be a MetaDrive environment, and gives the code to build."""
    _prepare_process()
    from metadrive.engine.engine_utils import close_engine, engine_initialized

    was_running = engine_initialized()
    if code.kwargs is not None and (references := class_references(code.kwargs)):
        classes = {key: replace(code, target=name, kwargs=None).build() for key, name in references.items()}
        code = replace(code, kwargs={**code.kwargs, "config": code.kwargs["config"] | classes})
    try:
        yield code
    except BaseException as error:
        if not was_running:
            close_engine()  # Left open, it would break every later environment in the process.
        if isinstance(error, RollbookError) and was_running and "after engine initialization" in str(error):
            raise InputError(
                f"{code.label}: MetaDrive allows one environment in a process, and another is open. Close it first."
            ) from None
        if unknown := _UNKNOWN_OPTION.search(str(error.__cause__)):
            option, known = unknown[1], re.findall(r"'(\w+)'", unknown[2])
            raise InputError(f"{code.label}: MetaDrive has no option {option!r}. {suggest(option, known)}") from None
        raise


def adapt(simulator: Simulator) -> Simulator:
    """The simulator as a `MetaDrive`, if that is what it wraps."""
    if not _is_metadrive(core := simulator.core):
        return simulator
    if core.is_multi_agent:
        raise InputError(
            f"{type(core).__name__} has several agents but not PettingZoo's parallel API, which Rollbook needs."
        )
    _prepare_process()
    core.config["force_destroy"] = True  # Recycled vehicles carry state from one episode into the next.
    if simulator.env is not core:  # Gymnasium's wrappers always pass `options`, which it does not take.
        core.reset = lambda seed=None, options=None: type(core).reset(core, seed=seed)
    return replace(MetaDrive(**vars(simulator)), alone=True)


@cache
def _prepare_process() -> None:
    # Loaded after Panda3D, this binds to Panda3D's FreeType and crashes in the next environment that uses a font.
    require("pygame.freetype", "metadrive", "this environment")
    engine = require("metadrive.engine.base_engine", "metadrive", "this environment").BaseEngine
    from direct.task import Task

    Task.signal = None  # Panda3D sets a signal handler on each step, which only the main thread may do.
    pull_assets = engine.try_pull_asset

    def pull_assets_to_render(self: Any) -> None:
        if self.global_config["_render_mode"] != "none":
            pull_assets()

    engine.try_pull_asset = pull_assets_to_render
    # It would repeat its start-up banner for every shard.
    logging.getLogger("MetaDrive").addFilter(lambda record: record.levelno != logging.INFO)


ADAPTER = Adapter(
    "metadrive",
    "metadrive",
    one_engine=True,
    references=lambda kwargs: {f"config.{key}": name for key, name in class_references(kwargs).items()},
    task_kwargs=_without_driver,
    building=starting,
    time_limit=lambda core: core.config["horizon"] if _is_metadrive(core) else None,
    adapt=adapt,
)
