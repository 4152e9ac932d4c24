"""`policy:` and `target:`."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from ...storage.errors import suggest
from ...tasks.policies.policy import PolicySpec
from ..references import REFERENCE, Resolver
from .base import Reference, Section, Share


class PolicySection(Section):
    factory: Reference = Field(None, description="`module:name` of a function or class that returns the policy.")
    kwargs: dict[str, Any] = Field({}, description="The factory's arguments.")
    object: SkipJsonSchema[Any] = None
    epsilon: Share = Field(0.0, description="The chance of a uniform action in place of the policy's.")
    deterministic: bool = Field(False, description="Take the most likely action.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.factory is None) == (self.object is None):
            raise ValueError("a policy needs `factory`, or is the word random.")
        return self

    def resolve(self, resolver: Resolver, where: str) -> PolicySpec:
        code = None
        if self.object is not None:
            code = resolver.code(self.object, None, where)
        elif self.factory != "random":
            code = resolver.code(self.factory, self.kwargs, where)
        return PolicySpec(code, self.epsilon, self.deterministic)


def expand_policy(value: Any) -> Any:
    """The long form of `random`, `module:name`, a class, or a live policy."""
    if isinstance(value, Mapping | PolicySection):
        return value
    if inspect.isclass(value) or (isinstance(value, str) and (value == "random" or REFERENCE.fullmatch(value))):
        return {"factory": value}
    if isinstance(value, str | Path):
        raise ValueError(f"{str(value)!r} is neither module:name nor a known policy. {suggest(str(value), ['random'])}")
    return {"object": value}


PolicyField = Annotated[PolicySection, BeforeValidator(expand_policy, json_schema_input_type=PolicySection | str)]
