"""All that decides a simulated dataset's episodes."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from ...storage.errors import InputError
from ...storage.keys import content_key
from ..environments.spec import EnvironmentSpec
from ..policies.acting import ActionTransform
from ..policies.policy import PolicySpec
from ..support.splitmix import Words
from ..usercode.code import Code
from .seeding import reset_seeds

# Raise this when the same recipe would store different episodes. Every dataset is then made again.
PRODUCER_REVISION = 1


@dataclass(frozen=True)
class Recipe:
    """Episode i is a function of this and i.

    Attributes:
        seeds: Reset seeds given by the user, in place of those derived from `seed`.
        num_envs: How many environments a task steps at once; None to choose. It decides the
            episodes only if `native`, where all of them share one generator.
        callbacks: The user's callbacks class or object.
        policies: Pairs of a pattern of agents' names and their policy. With any, `policy` is not used.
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

    @property
    def native(self) -> bool:
        """Whether one vector environment runs all the episodes of a shard."""
        return self.vectorization == "native"

    @cached_property
    def key(self) -> str:
        vectorization = ("native", self.num_envs) if self.native else None
        policy = [(pattern, spec.key) for pattern, spec in self.policies] or self.policy.key
        parts = self.environment.key, policy, self.callbacks and self.callbacks.key
        return content_key(PRODUCER_REVISION, *parts, self.seed, self.seeds, vectorization, self.action_transform)

    @property
    def all_policies(self) -> list[PolicySpec]:
        return [spec for _, spec in self.policies] or [self.policy]

    def policy_of(self, agent: str) -> PolicySpec:
        """The policy under the agent's own name, or else under the first pattern that fits it."""
        fitting = {pattern: spec for pattern, spec in self.policies if is_named(agent, pattern)}
        if self.policies and not fitting:
            raise InputError(f"agent {agent!r} has no policy. Name it in `policies`, or give the others one `policy`.")
        return fitting.get(agent) or next(iter(fitting.values()), self.policy)

    def reset_seeds(self, episodes: range) -> Words:
        if self.seeds is not None:
            return np.array(self.seeds[episodes.start : episodes.stop], dtype=np.uint64)
        return reset_seeds(self.seed, np.arange(episodes.start, episodes.stop))


def is_named(agent: str, pattern: str) -> bool:
    return agent == pattern or fnmatchcase(agent, pattern)
