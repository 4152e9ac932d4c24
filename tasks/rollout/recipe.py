"""All that decides a simulated dataset's episodes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...storage.keys import content_key
from ..code import Code
from ..environments.simulator import EnvironmentSpec
from ..policies.acting import ActionTransform
from ..policies.policy import PolicySpec
from .seeding import Words, reset_seeds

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
    """

    environment: EnvironmentSpec
    policy: PolicySpec
    seed: int = 0
    seeds: tuple[int, ...] | None = None
    num_envs: int | None = None
    native: bool = False
    action_transform: ActionTransform | None = None
    callbacks: Code | None = None

    @cached_property
    def key(self) -> str:
        vectorization = ("native", self.num_envs) if self.native else None
        parts = self.environment.key, self.policy.key, self.callbacks and self.callbacks.key
        return content_key(PRODUCER_REVISION, *parts, self.seed, self.seeds, vectorization, self.action_transform)

    def reset_seeds(self, episodes: range) -> Words:
        if self.seeds is not None:
            return np.array(self.seeds[episodes.start : episodes.stop], dtype=np.uint64)
        return reset_seeds(self.seed, np.arange(episodes.start, episodes.stop))
