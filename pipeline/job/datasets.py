"""`datasets:`: each is simulated from `env` and `policy`, imported from `source`, or a `subset` of another."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ...storage.errors import InputError
from ...tasks.rollout.loops import VECTORIZATIONS
from ...tasks.support.placeholders import placeholders_in
from .base import Count, Reference, listed, one_of
from .environments import EnvironmentField
from .grid import Gridded
from .logs import SourceField
from .policies import PolicyField, PolicySection
from .resolver import Resolver
from .scenarios import ScenarioKeys
from .subsets import SubsetKeys

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe
    from ...tasks.usercode.code import Code

MAX_EPISODES = 2**32
_NATIVE_PADDED_ROWS = 1024

Acceptable = Literal["wrapped_rewards", "wrapped_endings", "hidden_endings", "idle_reward", "no_move"]
Seed = Annotated[int, Field(ge=0, lt=2**64)]


class DatasetSection(Gridded, ScenarioKeys, SubsetKeys):
    env: EnvironmentField | None = None
    policy: PolicyField | None = Field(None, description="With several agents, for all that `policies` leaves out.")
    policies: dict[str, PolicyField] = Field({}, description="Policies by agent. A name may have * and ? in it.")
    episodes: Annotated[Count, Field(le=MAX_EPISODES)] | None = Field(None, description="How many episodes to run.")
    seed: Seed = Field(0, description="With an episode's number, decides its reset seed and action noise.")
    seeds: Annotated[list[Seed], BeforeValidator(listed)] | None = Field(
        None, description="Reset seeds, one an episode."
    )
    max_steps: Count | None = Field(None, description="Truncate episodes here, if the environment has not by then.")
    num_envs: Count | None = Field(None, description="Environments that one task steps at once.")
    episodes_per_shard: Count | None = Field(None, description="By default, sized from a small first shard.")
    vectorization: Annotated[str, one_of(VECTORIZATIONS)] = Field(
        "sync", description="`native` uses the simulator's vector form."
    )
    action_transform: Literal["clip", "rescale", "none"] | None = Field(
        None, description="How Box actions are brought into bounds; `clip` unless a policy file says otherwise."
    )
    fresh_env: bool | None = Field(
        None, description="Make a new environment for each episode; by default only if it has several agents."
    )
    callbacks: Reference = Field(None, description="`module:name` of a callbacks class.")
    reset_options: dict[str, Any] | None = Field(None, description="The `options` that each reset is given.")
    on_error: Literal["raise", "record"] = Field(
        "raise", description="`record` stores an episode whose simulator or policy fails as an error, and goes on."
    )
    check: bool = Field(True, description="Replay a few episodes, to see that they repeat and are not stale.")
    omit: Annotated[list[str], BeforeValidator(listed)] = Field(
        [], description="Columns that are not stored: `obs`, `info`, `policy` or parts of them, such as `obs.front`."
    )
    accept: Annotated[list[Acceptable], BeforeValidator(listed)] = Field(
        [], description="Doubts about wrappers or agents that are part of the task, and so withhold no decision."
    )
    source: SourceField | None = None
    subset: str | None = Field(None, description="Another dataset, of which `where` and `window` choose some episodes.")

    @property
    def count(self) -> int:
        return self.episodes or len(self.seeds or ())

    def with_task_count(self, resolver: Resolver, where: str) -> Self:
        """With the `episodes` that its tasks and tries come to."""
        if (tasks := self.task_list(resolver, where)) is None:
            return self
        if (episodes := len(tasks.rows) * (self.tries or 1)) > MAX_EPISODES:
            raise InputError(f"{where}: its tasks and tries make {episodes:,} episodes, over {MAX_EPISODES:,}.")
        return self.model_copy(update={"episodes": episodes})

    def resolve(self, resolver: Resolver, where: str) -> "Recipe":
        """All that decides the episodes of a simulated dataset."""
        from ...tasks.policies.policy import PolicySpec
        from ...tasks.rollout.recipe import Recipe

        assert self.env is not None
        resolver = resolver.within(where, self.key, self.depends_on, only_live=True)
        rows = self.num_envs or (_NATIVE_PADDED_ROWS if self.vectorization == "native" else None)
        policy = PolicySpec() if self.policy is None else self.policy.resolve(resolver, f"{where}.policy", rows=rows)
        policies = {
            agent: own.resolve(resolver, f"{where}.policies.{agent}", rows=rows) for agent, own in self.policies.items()
        }
        if policies and self.policy is not None:
            policies.setdefault("*", policy)
        recipe = Recipe(
            self.env.resolve(resolver, f"{where}.env", max_steps=self.max_steps, fresh=self.fresh_env),
            policy,
            self.seed,
            None if self.seeds is None else tuple(self.seeds),
            self.num_envs,
            self.vectorization,
            self.action_transform,
            None if self.callbacks is None else resolver.code(self.callbacks, None, f"{where}.callbacks"),
            tuple(policies.items()),
            resolver.uncounted_key(),
            reset_options=self.resolve_options(resolver, f"{where}.reset_options"),
            records_errors=self.on_error == "record",
            omit=tuple(dict.fromkeys(self.omit)),
        )
        return self.with_scenarios(recipe, resolver, where)

    def with_scenarios(self, recipe: "Recipe", resolver: Resolver, where: str) -> "Recipe":
        """Until an episode says otherwise, the environment's placeholders have the first episode's values."""
        if self.tasks is None and not self.vary:
            return recipe
        assert self.env is not None
        recipe = replace(recipe, scenarios=self.scenarios(resolver, where, self.reset_options or {}))
        names = self.scenario_names(resolver)
        if misplaced := sorted(names & placeholders_in([self.reset_options, self.env.id])):
            raise InputError(f'{where}: "{{{misplaced[0]}}}" is filled in only under the environment\'s `kwargs`.')
        used = sorted(names & placeholders_in([self.env.kwargs, *(wrapper.kwargs for wrapper in self.env.wrappers)]))
        if used and self.env.object is not None:
            raise InputError(f'{where}: "{{{used[0]}}}" needs a new environment for each episode, and `env` is one.')
        for number, row in enumerate(recipe.scenarios.tasks.rows if recipe.scenarios.tasks else (), 1):
            if lacking := [name for name in used if name not in row and name not in self.vary]:
                raise InputError(f"{where}.tasks: row {number} has no {lacking[0]!r}, which the environment needs.")
        first = recipe.values_of(0)
        return replace(recipe, environment=replace(recipe.environment, varied={name: first[name] for name in used}))

    def resolve_options(self, resolver: Resolver, where: str) -> "Code | None":
        """What builds the `reset_options`."""
        return resolver.code("builtins:dict", self.reset_options, where) if self.reset_options else None

    @model_validator(mode="before")
    @classmethod
    def _policy_by_agent(cls, data: Any) -> Any:
        """A `policy` whose keys are nothing like a policy's is taken for `policies`."""
        policy = data.get("policy") if isinstance(data, Mapping) and not data.get("policies") else None
        if not (isinstance(policy, Mapping) and policy):
            return data
        if any(get_close_matches(str(key), PolicySection.model_fields, cutoff=0.75) for key in policy):
            return data
        return {**data, "policy": None, "policies": policy}

    @model_validator(mode="after")
    def _subset_alone(self) -> Self:
        if self.subset is None and (self.where or self.window):
            raise ValueError("`where` and `window` go in a dataset of their own, with `subset: NAME` for this one.")
        if self.subset is not None and not (self.where or self.window):
            raise ValueError("a subset needs `where`, `window` or both.")
        if self.subset is not None and (extra := sorted(self.model_fields_set - {"subset", "where", "window"})):
            raise ValueError(f"`subset` chooses stored episodes, so `{extra[0]}` has no meaning beside it.")
        return self

    @model_validator(mode="after")
    def _tries_go_with_tasks(self) -> Self:
        if self.tasks is not None and (self.episodes or self.seeds):
            raise ValueError(f"`tasks` takes `tries` in place of `{'episodes' if self.episodes else 'seeds'}`.")
        if self.tasks is None and (self.tries or self.fixed_tasks):
            raise ValueError(f"`{'tries' if self.tries else 'fixed_tasks'}` goes with `tasks`.")
        return self

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.subset is not None:
            return self
        if self.source is not None:
            if extra := sorted(self.model_fields_set - {"source", "key", "depends_on"}):
                raise ValueError(f"`source` imports a log, so `{extra[0]}` has no meaning beside it.")
            return self
        may_be_zoo_run = self.policy is not None and self.policy.path is not None
        required = {"env": self.env or may_be_zoo_run, "policy": self.policy or self.policies}
        required["episodes"] = self.count > 0 or self.tasks is not None
        if missing := [key for key, value in required.items() if not value]:
            raise ValueError(f"`{missing[0]}` is required, unless `source` names a log.")
        if self.seeds is not None and self.count > len(self.seeds):
            raise ValueError(f"`episodes` is {self.count}, but `seeds` lists only {len(self.seeds)}.")
        if self.seeds is not None and len(set(self.seeds)) < len(self.seeds):
            raise ValueError("`seeds` lists a seed twice, and such episodes would not be independent.")
        if self.fresh_env and self.env and self.env.object is not None:
            raise ValueError("`fresh_env` needs a function that makes environments, and `env` is one instance.")
        if needed := [name for name in self.omit if name.partition(".")[0] not in ("obs", "info", "policy")]:
            raise ValueError(
                f"`omit` takes obs, info, policy or parts of them, such as obs.front, and not {needed[0]!r}."
            )
        wrappers = self.env and self.env.wrappers
        unsupported = {
            "seeds": self.seeds,
            "policies": self.policies,
            "fresh_env": self.fresh_env,
            "callbacks": self.callbacks,
            "env.wrappers": wrappers,
            "env.python": self.env and self.env.python,
            "reset_options": self.reset_options,
            "tasks": self.tasks,
            "vary": self.vary,
            "on_error: record": self.on_error == "record",
        }
        if self.vectorization == "native" and (used := [key for key, value in unsupported.items() if value]):
            raise ValueError(f"`{used[0]}` needs separate environments, so it cannot go with `vectorization: native`.")
        return self
