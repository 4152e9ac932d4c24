"""An estimate's `q_model:` and `behavior:`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from ...tasks.estimators.spec import QModel
from ...tasks.usercode.code import Code
from .base import Count, Reference, Section, listed
from .resolver import Resolver

Positive = Annotated[float, Field(gt=0)]

_COLUMNS = frozenset({"q_column", "v_column"})
_USER_MODEL = frozenset({"factory", "kwargs", "object"})


class UserModel(Section):
    """A scikit-learn-style model of the user's."""

    factory: Reference = Field(None, description="`module:name` of a class or function that returns an unfitted model.")
    kwargs: dict[str, Any] = Field({}, description="The factory's arguments.")
    object: SkipJsonSchema[Any] = None

    def code(self, resolver: Resolver, where: str) -> Code | None:
        if self.factory is not None:
            return resolver.code(self.factory, self.kwargs, where, is_unchecked=True)
        return None if self.object is None else resolver.code(self.object, None, where, is_unchecked=True)


def _expand_user_model(value: Any) -> Any:
    """The long form of `module:name`, a class, or a model from Python. Anything else stays as it is."""
    if isinstance(value, type) or (isinstance(value, str) and ":" in value):
        return {"factory": value}
    return {"object": value} if hasattr(value, "fit") else value


def _check_behavior(value: Any) -> Any:
    value = _expand_user_model(value)
    if isinstance(value, Mapping) and {"factory", "object"} & value.keys():
        return UserModel.model_validate(value)
    if not isinstance(value, UserModel) and value not in ("logged", "estimate"):
        hint = (
            "Fixed shares and `uniform` belong under the log's `source`."
            if value == "uniform" or isinstance(value, Mapping)
            else ""
        )
        raise ValueError(
            f"{value!r} is not logged, estimate, or a classifier as {{factory: module:name}}. {hint}".strip()
        )
    return value


Behavior = Annotated[Literal["logged", "estimate"] | UserModel, BeforeValidator(_check_behavior)]


class QModelSection(UserModel):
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
        if self.model_fields_set & _USER_MODEL:
            if (self.factory is None) == (self.object is None) or self.model_fields_set - _USER_MODEL - {"n_iters"}:
                raise ValueError("your own regressor is a `factory`, with `kwargs` and `n_iters` and no other key.")
        elif self.type in ("tabular", "linear") and (others := self.model_fields_set - {"type"}):
            raise ValueError(f"`{min(others)}` is a setting of type: neural, and this model is {self.type}.")
        if {"module", "hidden_sizes"} <= self.model_fields_set:
            raise ValueError("give `module` or `hidden_sizes`, not both.")
        return self

    def resolve(self, resolver: Resolver, where: str) -> QModel:
        """A network's setting implies a network."""
        module = None
        if self.module is not None:
            is_built = hasattr(self.module, "state_dict") and not isinstance(self.module, type)
            module = resolver.code(self.module, None if is_built else {}, f"{where}.module", is_unchecked=True)
        regressor = self.code(resolver, where)
        implied = "columns" if self.q_column else "regressor" if regressor else "neural"
        settings = {key: value for key, value in self if key not in _USER_MODEL}
        settings |= {"module": module, "regressor": regressor, "hidden_sizes": tuple(self.hidden_sizes)}
        settings["type"] = self.type or (implied if self.model_fields_set else None)
        return QModel(**settings)


def _expand_model(value: Any) -> Any:
    value = _expand_user_model(value)
    return {"type": value} if isinstance(value, str) else value


QModelField = Annotated[QModelSection, BeforeValidator(_expand_model, json_schema_input_type=QModelSection | str)]
