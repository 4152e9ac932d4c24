"""An environment as a job declares it, and one instance ready to be stepped."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ...storage.batch import Batch
from ...storage.errors import InputError
from ...storage.keys import content_key
from ...storage.spaces import Space
from ..batches.spaces import describe
from ..usercode.code import Code
from .highway import traffic_restored
from .registries import make_by_id
from .reporters import MetricRegistry

DEFAULT_MAX_STEPS = 10_000


@dataclass(frozen=True)
class Simulator:
    """One environment.

    Attributes:
        max_steps: The job's limit on an episode's steps.
        own_limit: The environment's, if it is known to have one.
        limit: The step at which the rollout must truncate it; None if the environment does that itself.
        alone: Whether no second instance may exist in the process.
        borrowed: Whether it is the user's own instance, which is theirs to close.
    """

    env: Any
    max_steps: int | None = None
    own_limit: int | None = None
    limit: int | None = None
    alone: bool = False
    borrowed: bool = False
    reporters: MetricRegistry = field(default_factory=MetricRegistry)

    @property
    def core(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def has_own_limit(self) -> bool:
        """False if `limit` is only the default for an environment that might never end."""
        return bool(self.max_steps or self.own_limit)

    @property
    def has_agents(self) -> bool:
        """Whether it follows PettingZoo's parallel API, where spaces are functions of an agent."""
        return callable(self.env.action_space)

    @property
    def spaces(self) -> dict[str, Space]:
        return {"obs": describe(self.env.observation_space), "action": describe(self.env.action_space)}

    def agent_spaces(self, agent: Any) -> dict[str, Space]:
        return {"obs": describe(self.env.observation_space(agent)), "action": describe(self.env.action_space(agent))}

    @property
    def warnings(self) -> Mapping[str, str]:
        """What the user should hear about its episodes, by topic."""
        if not (self.max_steps and self.own_limit and self.max_steps > self.own_limit):
            return {}
        return {
            "max_steps": f"max_steps is {self.max_steps:,}, but the environment ends episodes after "
            f"{self.own_limit:,} steps, so it has no effect. Raise the environment's own limit in its kwargs, "
            "which for a Gymnasium id is max_episode_steps."
        }

    def check(self, *, policy: str | None, seeds: Sequence[int]) -> None:
        """Refuse a job that it cannot honor. `policy` is a label, or None for uniform actions."""

    def reset_seed(self, episode: int, seed: int) -> int:
        """What `reset` is given for an episode, unless the job lists `seeds`."""
        return seed

    def amend(self, batch: Batch) -> Batch:
        """Correct what a rollout recorded, where this simulator did not do as it was told."""
        return batch

    def close(self) -> None:
        if not self.borrowed and hasattr(self.env, "close"):
            self.env.close()


@dataclass(frozen=True)
class EnvironmentSpec:
    """What travels to a worker.

    Attributes:
        wrappers: Each is called with the environment, innermost first.
        fresh: Whether each episode gets a new instance; None for only if it has several agents.
        registered: Whether `code` is `gymnasium.make`.
        packages: The installed packages that its code is known to import.
    """

    code: Code
    wrappers: tuple[Code, ...] = ()
    max_steps: int | None = None
    fresh: bool | None = None
    registered: bool = False
    packages: frozenset[str] = frozenset()

    @property
    def key(self) -> str:
        return content_key(self.code.key, [wrapper.key for wrapper in self.wrappers], self.max_steps, self.fresh)

    @property
    def borrowed(self) -> bool:
        return self.code.kwargs is None

    @property
    def one_engine(self) -> bool:
        """Whether it is known, without building it, that a process can hold only one."""
        return "metadrive" in self.packages

    @contextmanager
    def opened(self, **overrides: Any) -> Iterator[list[Simulator]]:
        """A list that starts with one instance. All that it holds at the end are closed."""
        with ExitStack() as exits:
            if self._may_use("highway_env"):
                exits.enter_context(traffic_restored())
            simulators = [self.make(**overrides)]
            try:
                yield simulators
            finally:
                for simulator in simulators:
                    exits.callback(simulator.close)

    def make(self, **overrides: Any) -> Simulator:
        """A new instance, which the caller must close. `overrides` replace the job's kwargs."""
        from . import metadrive

        reporters = MetricRegistry()
        with reporters.running(), ExitStack() as exits:
            code = self.code
            if self._may_use("metadrive"):
                code = exits.enter_context(metadrive.starting(code))
            env = make_by_id(code, overrides) if self.registered else code.build(**overrides)
            for wrapper in self.wrappers:
                env = wrapper.build(env)
            self._check_interface(env)
            return metadrive.adapt(self._limited(env, reporters))

    def _may_use(self, package: str) -> bool:
        return package in self.packages or package in sys.modules

    def _check_interface(self, env: Any) -> None:
        label, kind = (self.wrappers or [self.code])[-1].label, type(env).__name__
        needed = ("reset", "step", "observation_space", "action_space")
        if missing := [name for name in needed if not hasattr(env, name)]:
            raise InputError(f"{label} gave a {kind}, which has no {missing[0]}.")
        if hasattr(env, "agent_iter"):
            raise InputError(
                f"{label} gave a {kind}, whose agents take turns. Rollbook runs PettingZoo's parallel API: "
                "name the module's parallel_env, or add the wrapper pettingzoo.utils:aec_to_parallel."
            )
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise InputError(f"{label} gave a vector environment. Give a single one, or set vectorization: native.")

    def _limited(self, env: Any, reporters: MetricRegistry) -> Simulator:
        # The rollout counts steps for all environments at once, so these cost time and add nothing.
        taken_over = []
        while type(env) in (TimeLimit, OrderEnforcing, PassiveEnvChecker):
            taken_over += _time_limits([env])
            env = env.env
        layers = [env]
        while isinstance(layers[-1], gymnasium.Wrapper):
            layers.append(layers[-1].env)
        own = min([*taken_over, *_time_limits(layers), *_horizons(getattr(env, "unwrapped", env))], default=None)
        limit = min(filter(None, [self.max_steps, *taken_over]), default=None if own else DEFAULT_MAX_STEPS)
        return Simulator(
            env, self.max_steps, own, limit, alone=self.borrowed, borrowed=self.borrowed, reporters=reporters
        )


def _time_limits(layers: Sequence[Any]) -> list[int]:
    return [layer._max_episode_steps for layer in layers if isinstance(layer, TimeLimit)]


def _horizons(core: Any) -> list[int]:
    """The limit that a MetaDrive or PettingZoo environment keeps by itself."""
    from .metadrive import is_metadrive

    horizon = core.config["horizon"] if is_metadrive(core) else getattr(core, "max_cycles", None)
    return [horizon] if isinstance(horizon, int) and horizon > 0 else []
