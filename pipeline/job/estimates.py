"""`estimates:`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from ...storage.errors import suggest
from ...tasks.batches.units import Unit
from ...tasks.estimators.methods.table import ESTIMATORS
from ...tasks.estimators.spec import EstimateSpec, Plugin, Target
from .base import Count, Keyed, Name, Section, Share, Strings, listed, name_or_reference
from .connectors import ConnectorsField
from .models import Behavior, QModelField, QModelSection
from .policies import PolicySection, expand_policy
from .resolver import Resolver
from .segments import ByField, Range, UnitField, resolve_by


class ColumnTarget(Section):
    """A target that needs no code."""

    prob_column: str | None = Field(
        None, description="The target's probability of each logged action, or of every action."
    )
    action: bool | int | float | str | None = Field(None, description="The one action that it always takes.")
    action_column: str | None = Field(None, description="The action that it would have taken at each step.")

    @field_validator("action", mode="before")
    @classmethod
    def _one_value(cls, action: Any) -> Any:
        if isinstance(action, Mapping | list | tuple):
            raise ValueError("it must be one label or number. For an action of several parts, write a policy.")
        return action

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give one of `prob_column`, `action` and `action_column`.")
        return self


def _check_target(value: Any) -> Any:
    """Chooses the kind here, so that a mistake is explained for that kind alone."""
    keys = map(str, value) if isinstance(value, Mapping) else ()
    if any("column" in key or key.startswith("prob") or key in ("action", "actions") for key in keys):
        return ColumnTarget.model_validate(value)
    return value if isinstance(value, ColumnTarget) else PolicySection.model_validate(expand_policy(value))


TargetField = Annotated[
    PolicySection | ColumnTarget,
    BeforeValidator(_check_target, json_schema_input_type=PolicySection | ColumnTarget | str),
]


def _name_of(estimator: Any) -> str:
    """What results call a built-in estimator, a `module:name` or a function."""
    if isinstance(estimator, str):
        return estimator.rpartition(":")[2].rpartition(".")[2]
    return str(getattr(getattr(estimator, "func", estimator), "__name__", type(estimator).__name__))


def _is_built_in(estimator: Any) -> bool:
    return isinstance(estimator, str) and ":" not in estimator


def _check_estimator(estimator: Any) -> Any:
    if _is_built_in(estimator) or not (callable(estimator) or isinstance(estimator, str)):
        if estimator not in list(ESTIMATORS):
            raise ValueError(f"{estimator!r} is not valid here. {suggest(str(estimator), ESTIMATORS)}")
    elif (name := _name_of(estimator)) in ESTIMATORS or not name.isidentifier():
        raise ValueError(f"a result is named after its function, and {name!r} cannot name yours. Give it another name.")
    return estimator


# A built-in's name, or `module:name`; from Python, also the function itself.
Estimator = Annotated[Any, AfterValidator(_check_estimator), WithJsonSchema(name_or_reference(ESTIMATORS))]


class EstimateSection(Keyed):
    dataset: str = Field(description="The dataset whose episodes are used.")
    target: TargetField | None = Field(None, description="The policy to value.")
    targets: dict[Name, TargetField] | None = Field(None, min_length=1, description="Several policies to rank.")
    gamma: Share | None = Field(None, description="The discount: by default 0.99, or 1 for a log with an `outcome`.")
    estimators: Annotated[list[Estimator], BeforeValidator(listed), Field(min_length=1)] | None = Field(
        None, description="By default, all that the data allows. `module:name` is a function of yours."
    )
    truncation: Literal["stop", "bootstrap"] = Field("stop", description="Whether the value goes on past a time limit.")
    horizon: Count | None = Field(None, description="The task's time limit, if no logged episode reaches it.")
    confidence: float = Field(0.95, gt=0, lt=1)
    q_model: QModelField = Field(default_factory=lambda: QModelSection.model_validate({}))
    behavior: Behavior = Field("logged", description="Where its probabilities come from.")
    baseline: str | None = Field(None, description="The one of `targets` that the others' gains are measured over.")
    by: ByField = Field([], description="Also estimate for each value of these columns, as an episode first has them.")
    assume: Annotated[list[Literal["markov", "no_confounding"]], BeforeValidator(listed)] = Field(
        [],
        description="What you know and no data can show. `markov`: the observation is the whole state. "
        "`no_confounding`: the behavior acted on nothing that the log lacks.",
    )
    range: Range | None = Field(None, description="The least and greatest return that one episode can have.")
    intervals: Literal["fixed", "anytime"] = Field(
        "fixed", description="`anytime` intervals hold at every size of a growing log together."
    )
    check: bool = Field(True, description="Before reusing an estimate, see that your targets still act as they did.")
    unit: UnitField = None
    clip: float | None = Field(None, ge=1, allow_inf_nan=False, description="The largest weight. It adds bias.")
    reward: Strings = Field(["reward"], min_length=1, description="The column to add up. Any after it are guardrails.")
    connectors: ConnectorsField = Field([], description="Pieces that change the episodes first.")
    seed: int = Field(0, ge=0, lt=2**30, description="Seeds the fitted models.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.target is None) == (self.targets is None):
            raise ValueError("an estimate needs `target`, or else `targets` with several by name.")
        if len(self.estimator_names or ()) < len(self._distinct_estimators()):
            raise ValueError("two of the `estimators` are functions of one name, and results are named after them.")
        if self.q_model.q_column and (len(self.targets or ()) > 1 or len(self.reward) > 1):
            raise ValueError(
                "Q and V columns belong to one target and one reward, so each needs an estimate of its own."
            )
        if self.baseline is not None and self.baseline not in (self.targets or ()):
            raise ValueError(f"`baseline` must name one of `targets`. {suggest(self.baseline, self.targets or ())}")
        if len(set(self.reward)) < len(self.reward):
            raise ValueError("`reward` lists a column twice.")
        if len(self.reward) > 1 and any(split.column == "reward" for split in self.by):
            raise ValueError("with several rewards, results are named [reward=...], so `by` cannot use that name too.")
        if self.truncation == "bootstrap" and (self.q_model.q_column or self.horizon):
            raise ValueError("truncation: bootstrap has no `horizon`, and needs a fitted Q-model rather than columns.")
        return self

    def _distinct_estimators(self) -> list[Any]:
        given = self.estimators or []
        return [estimator for place, estimator in enumerate(given) if estimator not in given[:place]]

    @property
    def estimator_names(self) -> list[str] | None:
        return list(dict.fromkeys(map(_name_of, self.estimators or ()))) or None

    def resolve(self, resolver: Resolver, where: str) -> EstimateSpec:
        own = [estimator for estimator in self._distinct_estimators() if not _is_built_in(estimator)]
        return EstimateSpec(
            gamma=0.99 if self.gamma is None else self.gamma,
            bootstrap=self.truncation == "bootstrap",
            horizon=self.horizon,
            reward=self.reward[0],
            guardrails={column: column for column in self.reward[1:]},
            by=resolve_by(self.by),
            range=self.range,
            assume=tuple(self.assume),
            unit=Unit(self.unit) if self.unit else None,
            clip=self.clip,
            estimate_behavior=self.behavior != "logged",
            classifier=None if isinstance(self.behavior, str) else self.behavior.code(resolver, f"{where}.behavior"),
            q_model=self.q_model.resolve(resolver, f"{where}.q_model"),
            seed=self.seed,
            plugins=tuple(
                Plugin(_name_of(each), resolver.code(each, None, f"{where}.estimators", is_unchecked=True))
                for each in own
            ),
        )

    def resolve_targets(self, resolver: Resolver, where: str) -> dict[str, Target]:
        """By member name, which is "" for a lone `target`."""

        def resolve(section: Any, key: str) -> Target:
            if isinstance(section, ColumnTarget):
                return Target(None, section.prob_column, section.action, section.action_column)
            return Target(section.resolve(resolver, f"{where}.{key}"))

        if self.targets is None:
            return {"": resolve(self.target, "target")}
        return {name: resolve(section, f"targets.{name}") for name, section in self.targets.items()}
