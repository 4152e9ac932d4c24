"""An environment as a job declares it, from which a worker makes instances."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from ...storage.errors import InputError, RunError
from ...storage.keys import content_key
from ..support.placeholders import fill
from ..usercode.code import Code
from .adapters import ADAPTERS, adapters_in_use
from .autoreset import Autoreset
from .innermost import layers_of, watch
from .interfaces import check_single
from .other_python import OtherPythonEnv
from .registries import make_by_id
from .reporters import MetricRegistry
from .simulator import DEFAULT_MAX_STEPS, Simulator

_STANDARD_WRAPPERS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_ONE_INSTANCE = (
    "The same code has built an environment in this process before, so the simulator may allow only one at a time. "
    "Then set `num_envs: 1` on the dataset, and have the environment's close() release the simulator. If it can "
    "start only once in a process, build it yourself and pass that instance to rollbook.rollout."
)


@dataclass(frozen=True)
class EnvironmentSpec:
    """What travels to a worker.

    Attributes:
        wrappers: Each is called with the environment, innermost first.
        fresh: Whether each episode gets a new instance; None for only if it has several agents.
        registered: Whether `code` is `gymnasium.make`.
        packages: The installed packages that its code is known to import.
        has_own_python: Whether `code` builds an `OtherPythonEnv`.
        varied: The values for the placeholders in its kwargs. With any, an instance serves one episode.
        autoresets_seen: Holds what a trial of its vector form found, once there has been one.
    """

    code: Code
    wrappers: tuple[Code, ...] = ()
    max_steps: int | None = None
    fresh: bool | None = None
    registered: bool = False
    packages: frozenset[str] = frozenset()
    has_own_python: bool = False
    varied: Mapping[str, Any] = field(default_factory=dict)
    autoresets_seen: list[Autoreset] = field(default_factory=list, init=False, compare=False, repr=False)
    _built_in: set[int] = field(default_factory=set, compare=False, repr=False)  # The ids of processes.

    @property
    def key(self) -> str:
        return content_key(self.code.key, [wrapper.key for wrapper in self.wrappers], self.max_steps, self.fresh)

    @property
    def borrowed(self) -> bool:
        return self.code.kwargs is None

    @property
    def package(self) -> str | None:
        """The top-level module that its id or factory comes from. None for a live object, or another Python's."""
        if self.has_own_python:
            return None
        source = (self.code.kwargs or {})["id"] if self.registered else self.code.target
        reference = getattr(source, "entry_point", source)
        return reference.partition(":")[0].partition(".")[0] if isinstance(reference, str) else None

    @property
    def one_engine(self) -> bool:
        """Whether it is known, without building it, that a process can hold only one."""
        return any(adapter.one_engine and adapter.package in self.packages for adapter in ADAPTERS)

    def given(self, values: Mapping[str, Any]) -> "EnvironmentSpec":
        """For an episode with these values."""
        return replace(self, varied={name: values.get(name) for name in self.varied}) if self.varied else self

    def renew(self, simulators: list[Simulator], place: int, values: Mapping[str, Any]) -> None:
        """Replace an instance with a new one, for an episode with these values."""
        old = simulators[place]
        before = _outline(old) if self.varied and not old.borrowed else None
        old.close()
        simulators[place] = replace(old, borrowed=True)  # If the next cannot be built, nobody closes this again.
        simulators[place] = self.given(values).make()
        if before is not None and before != _outline(simulators[place]):
            raise InputError(
                f"{' or '.join(self.varied)} changes the environment's spaces or time limit, which all episodes of a "
                "dataset share. Put it under `grid`, which makes a dataset for each value."
            )

    @contextmanager
    def opened(self, **overrides: Any) -> Iterator[list[Simulator]]:
        """A list that starts with one instance. All that it holds at the end are closed."""
        with ExitStack() as exits:
            for adapter in adapters_in_use(self.packages):
                exits.enter_context(adapter.running())
            simulators = [self.make(**overrides)]
            try:
                yield simulators
            except Exception:
                while simulators:
                    with suppress(Exception):  # It would hide the failure that broke it.
                        simulators.pop().close()
                raise
            finally:
                for simulator in simulators:
                    exits.callback(simulator.close)

    def make(self, **overrides: Any) -> Simulator:
        """A new instance, which the caller must close. `overrides` replace the job's kwargs."""
        reporters = MetricRegistry()
        with reporters.running(), ExitStack() as exits:
            code = self._filled(self.code)
            for adapter in adapters_in_use(self.packages):
                code = exits.enter_context(adapter.building(code))
            env = self._build(code, overrides)
            for wrapper in self.wrappers:
                env = self._filled(wrapper).build(env)
            check_single(env, (self.wrappers or [self.code])[-1].label)
            simulator = self._limited(env, reporters)
            for adapter in ADAPTERS:
                simulator = adapter.adapt(simulator)
            return simulator

    def _filled(self, code: Code) -> Code:
        return replace(code, kwargs=fill(code.kwargs, self.varied)) if self.varied and code.kwargs else code

    def _build(self, code: Code, overrides: dict[str, Any]) -> Any:
        try:
            env = make_by_id(code, overrides) if self.registered else code.build(**overrides)
        except RunError as error:
            if os.getpid() not in self._built_in:
                raise
            raise InputError(f"{error}\n{_ONE_INSTANCE}") from error
        self._built_in.add(os.getpid())
        return env

    def _limited(self, env: Any, reporters: MetricRegistry) -> Simulator:
        # The rollout counts steps for all environments at once, so these cost time and add nothing.
        taken_over = []
        while type(env) in _STANDARD_WRAPPERS:
            taken_over += _time_limits([env])
            env = env.env
        layers = layers_of(env)
        own = min([*taken_over, *_time_limits(layers), *_horizons(getattr(env, "unwrapped", env))], default=None)
        limit = min(filter(None, [self.max_steps, *taken_over]), default=None if own else DEFAULT_MAX_STEPS)
        simulator = Simulator(env, self.max_steps, own, limit, self.borrowed, self.borrowed, reporters, watch(env))
        return replace(simulator, runs_elsewhere=True) if self.has_own_python else simulator


def _outline(simulator: Simulator) -> object:
    """What the instances of one dataset must have in common."""
    return simulator.longest_episode, None if simulator.has_agents else simulator.spaces


def _time_limits(layers: Sequence[Any]) -> list[int]:
    return [layer._max_episode_steps for layer in layers if isinstance(layer, TimeLimit)]


def _horizons(core: Any) -> list[int]:
    """The limits that the innermost environment keeps by itself."""
    limits = [adapter.time_limit(core) for adapter in ADAPTERS]
    limits += [core.time_limit] if isinstance(core, OtherPythonEnv) else []
    return [limit for limit in limits if isinstance(limit, int) and limit > 0]
