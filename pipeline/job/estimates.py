"""`estimates:`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from ...storage.errors import suggest
from ...tasks.estimators.methods.table import ESTIMATORS
from ...tasks.estimators.spec import EstimateSpec, Plugin, QModel, Target
from .base import Count, Keyed, Name, Reference, Section, Share, listed, name_or_reference
from .connectors import ConnectorsField
from .policies import PolicySection, expand_policy
from .resolver import Resolver

Positive = Annotated[float, Field(gt=0)]

_COLUMNS = frozenset({"q_column", "v_column"})


class ColumnTarget(Section):
    prob_column: str = Field(description="The target's probability of each logged action, or of every action.")


def _check_target(value: Any) -> Any:
    """Chooses the kind here, so that a mistake is explained for that kind alone."""
    if isinstance(value, Mapping) and any("column" in str(key) or str(key).startswith("prob") for key in value):
        return ColumnTarget.model_validate(value)
    return value if isinstance(value, ColumnTarget) else PolicySection.model_validate(expand_policy(value))


TargetField = Annotated[
    PolicySection | ColumnTarget,
    BeforeValidator(_check_target, json_schema_input_type=PolicySection | ColumnTarget | str),
]


class QModelSection(Section):
    type: Literal["tabular", "linear", "neural"] | None = Field(None, description="By default, from the spaces.")
    q_column: str | None = Field(None, description="Your own Q of each logged action, in place of a fit.")
    v_column: str | None = Field(None, description="The target's expectation of that Q at each step.")
    n_iters: Count | None = Field(None, description="Updates of the target network, each of 20 Adam steps.")
    lr: Positive = Field(QModel.lr, description="Adam's rate at its peak, in the middle of the fit.")
    minibatch_size: Count = QModel.minibatch_size
    polyak_coef: float = Field(QModel.polyak_coef, gt=0, le=1, description="How far each update moves the target.")
    clip_grad_norm: Positive = QModel.clip_grad_norm
    min_loss_threshold: float = Field(QModel.min_loss_threshold, ge=0, description="Stop once the loss is below it.")
    hidden_sizes: Annotated[list[Count], BeforeValidator(listed)] = list(QModel.hidden_sizes)
    module: Reference = Field(None, description="`module:name` of a function (inputs, outputs) -> torch.nn.Module.")
    device: str = Field(QModel.device, description="Where the network runs, such as cuda.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.model_fields_set & _COLUMNS and self.model_fields_set != _COLUMNS:
            raise ValueError("`q_column` and `v_column` go together, and with no other key.")
        if self.type in ("tabular", "linear") and (others := self.model_fields_set - {"type"}):
            raise ValueError(f"`{min(others)}` is a setting of type: neural, and this model is {self.type}.")
        if {"module", "hidden_sizes"} <= self.model_fields_set:
            raise ValueError("give `module` or `hidden_sizes`, not both.")
        return self

    def resolve(self, resolver: Resolver, where: str) -> QModel:
        """A network's setting implies a network."""
        module = None
        if self.module is not None:
            is_built = hasattr(self.module, "state_dict") and not isinstance(self.module, type)
            module = resolver.code(self.module, None if is_built else {}, f"{where}.module")
        kind = "columns" if self.q_column else self.type or ("neural" if self.model_fields_set else None)
        return QModel(**{**dict(self), "type": kind, "module": module, "hidden_sizes": tuple(self.hidden_sizes)})


def _expand_model(value: Any) -> Any:
    return {"type": value} if isinstance(value, str) else value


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
    gamma: Share = 0.99
    estimators: Annotated[list[Estimator], BeforeValidator(listed), Field(min_length=1)] | None = Field(
        None, description="By default, all that the data allows. `module:name` is a function of yours."
    )
    truncation: Literal["stop", "bootstrap"] = Field("stop", description="Whether the value goes on past a time limit.")
    horizon: Count | None = Field(None, description="The task's time limit, if no logged episode reaches it.")
    confidence: float = Field(0.95, gt=0, lt=1)
    q_model: Annotated[QModelSection, BeforeValidator(_expand_model, json_schema_input_type=QModelSection | str)] = (
        Field(default_factory=lambda: QModelSection.model_validate({}))
    )
    behavior: Literal["logged", "estimate"] = Field("logged", description="Where its probabilities come from.")
    unit: str | None = Field(None, description="A column, such as the user, whose episodes are not independent.")
    clip: float | None = Field(None, ge=1, allow_inf_nan=False, description="The largest weight. It adds bias.")
    reward: str = Field("reward", description="The column to add up, such as a safety cost.")
    connectors: ConnectorsField = Field([], description="Pieces that change the episodes first.")
    seed: int = Field(0, ge=0, lt=2**30, description="Seeds the fitted models.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.target is None) == (self.targets is None):
            raise ValueError("an estimate needs `target`, or else `targets` with several by name.")
        if len(self.estimator_names or ()) < len(self._distinct_estimators()):
            raise ValueError("two of the `estimators` are functions of one name, and results are named after them.")
        if self.q_model.q_column and len(self.targets or ()) > 1:
            raise ValueError("Q and V columns belong to one target, so each target needs an estimate of its own.")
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
            gamma=self.gamma,
            bootstrap=self.truncation == "bootstrap",
            horizon=self.horizon,
            reward=self.reward,
            unit=self.unit,
            clip=self.clip,
            estimate_behavior=self.behavior == "estimate",
            q_model=self.q_model.resolve(resolver, f"{where}.q_model"),
            seed=self.seed,
            plugins=tuple(Plugin(_name_of(each), resolver.code(each, None, f"{where}.estimators")) for each in own),
        )

    def resolve_targets(self, resolver: Resolver, where: str) -> dict[str, Target]:
        """By member name, which is "" for a lone `target`."""

        def resolve(section: Any, key: str) -> Target:
            if isinstance(section, ColumnTarget):
                return Target(prob_column=section.prob_column)
            return Target(section.resolve(resolver, f"{where}.{key}"))

        if self.targets is None:
            return {"": resolve(self.target, "target")}
        return {name: resolve(section, f"targets.{name}") for name, section in self.targets.items()}
