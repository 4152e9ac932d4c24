"""An environment as a job declares it, and one instance ready to be stepped."""

from dataclasses import dataclass
from typing import Any

import gymnasium

from ...storage.errors import InputError
from ...storage.keys import content_key
from ...storage.spaces import Space
from ..code import Code
from .spaces import describe

DEFAULT_MAX_STEPS = 10_000


@dataclass(frozen=True)
class Simulator:
    """One environment.

    Attributes:
        limit: The step at which the rollout must truncate it; None if the environment does that itself.
        has_own_limit: False if `limit` is only the default for an environment that might never end.
        alone: Whether no second instance may exist in the process.
        borrowed: Whether it is the user's own instance, which is theirs to close.
    """

    env: Any
    limit: int | None
    has_own_limit: bool = True
    alone: bool = False
    borrowed: bool = False

    @property
    def core(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def spaces(self) -> dict[str, Space]:
        return {"obs": describe(self.env.observation_space), "action": describe(self.env.action_space)}

    def reset_seed(self, episode: int, seed: int) -> int:
        """What `reset` is given for an episode, unless the job lists `seeds`."""
        return seed

    def close(self) -> None:
        if not self.borrowed and hasattr(self.env, "close"):
            self.env.close()


@dataclass(frozen=True)
class EnvironmentSpec:
    """What travels to a worker.

    Attributes:
        wrappers: Each is called with the environment, innermost first.
        fresh: Whether each episode gets a new instance.
        registered: Whether `code` is `gymnasium.make`.
    """

    code: Code
    wrappers: tuple[Code, ...] = ()
    max_steps: int | None = None
    fresh: bool = False
    registered: bool = False

    @property
    def key(self) -> str:
        return content_key(self.code.key, [wrapper.key for wrapper in self.wrappers], self.max_steps, self.fresh)

    def make(self, **overrides: Any) -> Simulator:
        """A new instance, which the caller must close. `overrides` replace the job's kwargs."""
        env = self.code.build(**({"disable_env_checker": True} if self.registered else {}), **overrides)
        for wrapper in self.wrappers:
            env = wrapper.build(env)
        needed = ("reset", "step", "observation_space", "action_space")
        if missing := [name for name in needed if not hasattr(env, name)]:
            raise InputError(f"{self.code.label} gave a {type(env).__name__}, which has no {missing[0]}.")
        limits = [] if self.max_steps is None else [self.max_steps]
        # The rollout counts steps for all environments at once, so these cost time and add nothing.
        checks = (gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)
        while type(env) in (gymnasium.wrappers.TimeLimit, *checks):
            if type(env) not in checks:
                limits.append(env._max_episode_steps)
            env = env.env
        limited = bool(limits) or _has_time_limit(env)
        limit = min(limits, default=None) if limited else DEFAULT_MAX_STEPS
        return Simulator(env, limit, has_own_limit=limited, borrowed=self.code.kwargs is None)


def _has_time_limit(env: Any) -> bool:
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, gymnasium.wrappers.TimeLimit):
        env = env.env
    return isinstance(env, gymnasium.wrappers.TimeLimit)
