"""All that decides a simulated dataset's episodes."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np

from ...storage.errors import InputError
from ...storage.keys import content_key
from ..environments.adapters import ADAPTERS
from ..environments.native import native_form
from ..environments.spec import EnvironmentSpec
from ..policies.acting import ActionTransform
from ..policies.policy import PolicySpec
from ..support.splitmix import Words
from ..usercode.code import Code
from .omission import is_omitted
from .scenarios import Scenarios, Values
from .seeding import reset_seeds

# Raise this when the same recipe would store different episodes. Every dataset is then made again.
PRODUCER_REVISION = 1

# What these packages do follows from their version and their arguments, which a key holds.
_KNOWN_PACKAGES = {"rollbook", "gymnasium", "stable_baselines3", "sb3_contrib", *(each.package for each in ADAPTERS)}


@dataclass(frozen=True)
class Recipe:
    """Episode i is a function of this and i.

    Attributes:
        seeds: Reset seeds given by the user, in place of those derived from `seed`.
        num_envs: How many environments a task steps at once; None to choose. It decides the
            episodes only if `native`, where all of them share one generator.
        callbacks: The user's callbacks class or object.
        policies: Pairs of a pattern of agents' names and their policy. With any, `policy` is not used.
        user_key: The job's `key`, unless the key of a live object already counts it.
        reset_options: Builds the `options` for each reset.
        records_errors: Whether an episode whose simulator fails is stored as such. Otherwise the run fails.
        omit: The columns that are not stored.
        scenarios: Each episode's task, and the values drawn for it.
    """

    environment: EnvironmentSpec
    policy: PolicySpec
    seed: int = 0
    seeds: tuple[int, ...] | None = None
    num_envs: int | None = None
    vectorization: str = "sync"
    action_transform: ActionTransform | None = None
    callbacks: Code | None = None
    policies: tuple[tuple[str, PolicySpec], ...] = ()
    user_key: str | None = None
    reset_options: Code | None = None
    records_errors: bool = False
    omit: tuple[str, ...] = ()
    scenarios: Scenarios = field(default_factory=Scenarios)

    @property
    def native(self) -> bool:
        """Whether one vector environment runs all the episodes of a shard."""
        return self.vectorization == "native"

    @cached_property
    def key(self) -> str:
        vectorization: list[object] | None = ["native", self.num_envs] if self.native else None
        if vectorization and (form := native_form(self.environment)):
            vectorization.append(form.defaults)
        policy = [(pattern, spec.key) for pattern, spec in self.policies] or self.policy.key
        parts = self.environment.key, policy, self.callbacks and self.callbacks.key
        options = self.seed, self.seeds, vectorization, self.action_transform
        # These count only where they are set, so that a job without them keeps the key that it has always had.
        rare = {
            "key": self.user_key,
            "reset_options": self.reset_options and self.reset_options.key,
            "records_errors": self.records_errors,
            "omit": sorted(self.omit),
            "scenarios": self.scenarios and self.scenarios.key,
        }
        given = [{name: value} for name, value in rare.items() if value]
        return content_key(PRODUCER_REVISION, *parts, *options, *given)

    @property
    def all_policies(self) -> list[PolicySpec]:
        return [spec for _, spec in self.policies] or [self.policy]

    @property
    def runs_own_code(self) -> bool:
        """Whether it runs code of the user's, which may read things that no key can see."""
        return self.has_own_environment or any(map(is_own_code, self.codes))

    @property
    def has_own_environment(self) -> bool:
        return self.environment.package not in _KNOWN_PACKAGES

    @property
    def packages(self) -> set[str]:
        """The top-level modules that its code is known to come from or to import."""
        named = {self.environment.package, *map(_package_of, self.codes)}
        imported = {package for code in self.codes for package in (*code.packages, *code.optional_packages)}
        return {package for package in named if package} | imported | self.environment.packages

    @property
    def has_live_objects(self) -> bool:
        return not all(isinstance(code.target, str) for code in self.codes)

    @property
    def codes(self) -> list[Code]:
        policies = (policy.code for policy in self.all_policies)
        codes = (self.environment.code, *self.environment.wrappers, self.callbacks, *policies)
        return [code for code in codes if code is not None]

    def policy_of(self, agent: str) -> PolicySpec:
        """The policy under the agent's own name, or else under the first pattern that fits it."""
        fitting = {pattern: spec for pattern, spec in self.policies if is_named(agent, pattern)}
        if self.policies and not fitting:
            raise InputError(f"agent {agent!r} has no policy. Name it in `policies`, or give the others one `policy`.")
        return fitting.get(agent) or next(iter(fitting.values()), self.policy)

    def opponents_key(self, agent: str) -> str | None:
        """A hash of the files that other policies read, and the agent's own does not. None if there are none."""
        own = self.policy_of(agent).code
        files = {file.path: file.digest for _, spec in self.policies if spec.code for file in spec.code.files}
        shared = {file.path for file in own.files} if own else set()
        digests = sorted(digest for path, digest in files.items() if path not in shared)
        return content_key(digests) if digests else None

    @cached_property
    def options(self) -> Mapping[str, Any] | None:
        """The `reset_options`, with their paths as this process finds them."""
        return None if self.reset_options is None else dict(self.reset_options.build())

    def omits(self, column: str) -> bool:
        return is_omitted(column, self.omit)

    def values(self, episodes: range) -> list[Values]:
        """Each one's task and drawn values."""
        if not self.scenarios:
            return [{}] * len(episodes)
        return self.scenarios.values(np.array(episodes), self.reset_seeds(episodes))

    def values_of(self, episode: int) -> Values:
        return self.values(range(episode, episode + 1))[0]

    def options_for(self, values: Values) -> Mapping[str, Any] | None:
        return with_values(self.options, values)

    def reset(self, env: Any, seed: int, values: Values) -> Any:
        return reset_with(env, seed, self.options_for(values))

    def reset_seeds(self, episodes: range) -> Words:
        if self.seeds is not None:
            return np.array(self.seeds[episodes.start : episodes.stop], dtype=np.uint64)
        return reset_seeds(self.seed, np.arange(episodes.start, episodes.stop))


def with_values(options: Mapping[str, Any] | None, values: Values) -> Mapping[str, Any] | None:
    """The options of one episode's reset."""
    return {**(options or {}), **values} if values else options


def reset_with(env: Any, seed: int, options: Mapping[str, Any] | None) -> Any:
    """Some environments take no `options`, and some change those that they are given."""
    return env.reset(seed=seed) if options is None else env.reset(seed=seed, options=copy.deepcopy(options))


def is_own_code(code: Code) -> bool:
    """Whether it could change with its key unchanged: the user's modules, a live object, or an unknown package."""
    return bool(code.modules) or _package_of(code) not in _KNOWN_PACKAGES


def _package_of(code: Code) -> str | None:
    return code.target.partition(":")[0].partition(".")[0] if isinstance(code.target, str) else None


def is_named(agent: str, pattern: str) -> bool:
    return agent == pattern or fnmatchcase(agent, pattern)
