"""`datasets:`: each is simulated from `env` and `policy`, or imported from `source`."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from .base import Count, Keyed, Reference, listed
from .environments import EnvironmentField
from .logs import SourceField
from .policies import PolicyField

MAX_EPISODES = 2**32

Seed = Annotated[int, Field(ge=0, lt=2**64)]


class DatasetSection(Keyed):
    env: EnvironmentField | None = None
    policy: PolicyField | None = None
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] | None = Field(None, description="How many episodes to run.")
    seed: Seed = Field(0, description="With an episode's number, decides its reset seed and action noise.")
    seeds: Annotated[list[Seed], BeforeValidator(listed)] | None = Field(
        None, description="Reset seeds, one an episode."
    )
    max_steps: Count | None = Field(None, description="Truncate episodes here, if the environment has not by then.")
    num_envs: Count | None = Field(None, description="Environments that one task steps at once.")
    episodes_per_shard: Count | None = Field(None, description="By default, sized from a small first shard.")
    vectorization: Literal["sync", "native"] = Field("sync", description="`native` uses the simulator's vector form.")
    action_transform: Literal["clip", "rescale", "none"] | None = Field(
        None, description="How Box actions are brought into bounds; `clip` unless a policy file says otherwise."
    )
    fresh_env: bool = Field(False, description="Make a new environment for each episode.")
    callbacks: Reference = Field(None, description="`module:name` of a callbacks class.")
    source: SourceField | None = None

    @property
    def count(self) -> int:
        return self.episodes or len(self.seeds or ())

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.source is not None:
            if extra := sorted(self.model_fields_set - {"source", "key", "depends_on"}):
                raise ValueError(f"`source` imports a log, so `{extra[0]}` has no meaning beside it.")
            return self
        if missing := [
            key for key, value in (("env", self.env), ("policy", self.policy), ("episodes", self.count)) if not value
        ]:
            raise ValueError(f"`{missing[0]}` is required, unless `source` names a log.")
        if self.seeds is not None and self.count > len(self.seeds):
            raise ValueError(f"`episodes` is {self.count}, but `seeds` lists only {len(self.seeds)}.")
        if self.seeds is not None and len(set(self.seeds)) < len(self.seeds):
            raise ValueError("`seeds` lists a seed twice, and such episodes would not be independent.")
        wrappers = self.env and self.env.wrappers
        unsupported = {
            "seeds": self.seeds,
            "fresh_env": self.fresh_env,
            "callbacks": self.callbacks,
            "env.wrappers": wrappers,
        }
        if self.vectorization == "native" and (used := [key for key, value in unsupported.items() if value]):
            raise ValueError(f"`{used[0]}` needs separate environments, so it cannot go with `vectorization: native`.")
        return self
