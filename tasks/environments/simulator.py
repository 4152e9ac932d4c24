"""One environment ready to be stepped, and what a family of simulators may change about that."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from gymnasium.vector import AutoresetMode

from ...storage.batch import Batch, Bools
from ...storage.doubts import Doubt, Spoils
from ...storage.notes import Notes, noted
from ...storage.spaces import Space
from ..batches.spaces import describe
from ..usercode.code import Code
from .innermost import StepWatcher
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
        watcher: Sees the innermost environment's steps, if it has wrappers.
        runs_elsewhere: Whether its core only stands for an environment in another Python.
    """

    env: Any
    max_steps: int | None = None
    own_limit: int | None = None
    limit: int | None = None
    alone: bool = False
    borrowed: bool = False
    reporters: MetricRegistry = field(default_factory=MetricRegistry)
    watcher: StepWatcher | None = None
    runs_elsewhere: bool = False

    @property
    def core(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def has_own_limit(self) -> bool:
        """False if `limit` is only the default for an environment that might never end."""
        return bool(self.max_steps or self.own_limit)

    @property
    def longest_episode(self) -> int | None:
        """The lower of the job's limit and the environment's."""
        return min(filter(None, [self.max_steps, self.own_limit]), default=None)

    @property
    def has_agents(self) -> bool:
        """Whether it follows one of PettingZoo's APIs, where spaces are functions of an agent."""
        return callable(self.env.action_space)

    @property
    def takes_turns(self) -> bool:
        """Whether its agents move one at a time, as in PettingZoo's AEC API."""
        return hasattr(self.env, "agent_iter")

    def first_to_act(self, answer: Any) -> dict[Any, tuple[Any, Mapping[str, Any]]]:
        """The agents that act first, each with its observation and info. `answer` is what `reset` just returned."""
        if self.takes_turns:
            obs, *_, info = self.env.last()
            return {self.env.agent_selection: (obs, info or {})}
        obs, infos = answer
        return {agent: (obs[agent], infos.get(agent) or {}) for agent in self.env.agents}

    @property
    def spaces(self) -> dict[str, Space]:
        return {"obs": describe(self.env.observation_space), "action": describe(self.env.action_space)}

    def agent_spaces(self, agent: Any) -> dict[str, Space]:
        return {"obs": describe(self.env.observation_space(agent)), "action": describe(self.env.action_space(agent))}

    @property
    def doubts(self) -> list[Doubt]:
        """About any episodes that it gives."""
        if not (self.max_steps and self.own_limit and self.max_steps > self.own_limit):
            return []
        text = (
            f"max_steps is {self.max_steps:,}, but the environment ends episodes after {self.own_limit:,} steps, so it "
            "has no effect. Raise the environment's own limit in its kwargs, which for a Gymnasium id is "
            "max_episode_steps."
        )
        return [Doubt("max_steps", text, Spoils.NOTHING)]

    @property
    def notes(self) -> Notes:
        """To store with any episodes that it gives."""
        limits: Notes = {"limits": {"max_steps": self.longest_episode}} if self.longest_episode else {}
        return noted(self.doubts) | limits

    def check(self, *, policy: str | None, seeds: Sequence[int]) -> None:
        """Refuse a job that it cannot honor. `policy` is a label, or None for uniform actions."""

    def reset_seed(self, episode: int, seed: int) -> int:
        """What `reset` is given for an episode, unless the job lists `seeds`."""
        return seed

    def amend(self, batch: Batch) -> Batch:
        """Correct what a rollout recorded, where this simulator did not do as it was told."""
        return batch

    @property
    def draws_frames(self) -> bool:
        """Whether `frame` works as it was built."""
        return getattr(self.env, "render_mode", None) == "rgb_array"

    def frame(self) -> Any:
        """[height, width, 3] a picture of its present state."""
        return self.env.render()

    def close(self) -> None:
        if self.watcher is not None:
            self.watcher.remove()
        if not self.borrowed and hasattr(self.env, "close"):
            self.env.close()


@dataclass(frozen=True)
class NativeForm:
    """What one package's vector environments need. They keep a time limit by themselves.

    Attributes:
        matches: Whether an innermost vector environment is one of them.
        defaults: Arguments that make an id score as its plain form does.
        differences: How it still differs from the plain form.
        seeded_when_made: Whether it takes its seed from its factory, and none from `reset`.
        autoreset_mode: When it resets a slot, if it does not say so itself.
        step_info: A step's info in Gymnasium's form, from its own and from which slots have ended.
    """

    matches: Callable[[Any], bool]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    differences: str | None = None
    seeded_when_made: bool = False
    autoreset_mode: AutoresetMode | None = None
    step_info: Callable[[Mapping[str, Any], Bools], Mapping[str, Any]] | None = None


@dataclass(frozen=True)
class Adapter:
    """What one package's simulators need beyond Gymnasium's interface.

    Attributes:
        package, extra: Its top-level module, and the extra that installs it, if there is one.
        one_engine: Whether a process can hold only one instance, which must not be touched from other threads.
        references: From a factory's kwargs, the options that name a class as `module:name`.
        task_kwargs: A factory's kwargs without those that choose a policy and not a task.
        running: Surrounds the whole life of a task's instances.
        building: Surrounds the building of what may be one of its environments, and gives the code to build.
        time_limit: The limit that an innermost environment keeps by itself, if it is one of this package's.
        adapt: A simulator as a subclass that knows this package, if it wraps one of its environments.
    """

    package: str
    extra: str | None
    one_engine: bool = False
    references: Callable[[Mapping[str, Any]], Mapping[str, str]] = lambda kwargs: {}
    task_kwargs: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda kwargs: kwargs
    running: Callable[[], AbstractContextManager[object]] = nullcontext
    building: Callable[[Code], AbstractContextManager[Code]] = nullcontext
    time_limit: Callable[[Any], object] = lambda core: None
    adapt: Callable[[Simulator], Simulator] = lambda simulator: simulator
    native: NativeForm | None = None
