"""`where:` and `window:`, which choose a subset's episodes."""

import math
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...tasks.subsets import Condition, Subset, Window, seconds_of
from .base import Name, Seconds, Section, listed


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, date):
        return value.isoformat()
    if not isinstance(value, str | int | float) or value != value or value in (math.inf, -math.inf):
        raise ValueError(f"expected text, a number or a time, but found {value!r}.")
    return value


def _values(given: Any) -> Any:
    if not (values := listed(sorted(given) if isinstance(given, set | frozenset) else given)):
        raise ValueError("the list is empty.")
    return values


def _time(value: str) -> str:
    seconds_of(value)
    return value


Value = Annotated[Any, BeforeValidator(_plain, json_schema_input_type=str | float | bool)]
Values = Annotated[list[Value], BeforeValidator(_values, json_schema_input_type=Value | list[Value])]
Time = Annotated[str, BeforeValidator(_plain), AfterValidator(_time)]


class ConditionSection(Section):
    """What a column must hold at an episode's first step. A value or a list alone stands for `is`."""

    among: Values | None = Field(None, alias="is", description="One of these.")
    excluded: Values | None = Field(None, alias="not", description="None of these. An empty cell is none of them.")
    at_least: Value = None
    at_most: Value = Field(None, description="A date includes its whole day.")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give a value, a list of values, or one of `not`, `at_least` and `at_most`.")
        return self

    def resolve(self, name: str) -> Condition:
        among = None if self.among is None else tuple(self.among)
        return Condition(name, among, tuple(self.excluded or ()), self.at_least, self.at_most)


ConditionField = Annotated[
    ConditionSection,
    BeforeValidator(
        lambda value: value if isinstance(value, Mapping | ConditionSection) else {"is": value},
        json_schema_input_type=Values | ConditionSection,
    ),
]


class WindowSection(Section):
    """When episodes must begin. A time with no zone is in UTC."""

    last: Seconds | None = Field(None, description="Such as 28d, before the log's latest time.")
    start: Time | None = Field(None, alias="from")
    stop: Time | None = Field(None, alias="to", description="The first time that is left out.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.last) == bool(self.start or self.stop):
            raise ValueError("give either `last`, or one or both of `from` and `to`.")
        if (window := self.resolve()).start >= window.stop:
            raise ValueError("`from` must be before `to`, which is the first time that is left out.")
        return self

    def resolve(self) -> Window:
        start = -math.inf if self.start is None else seconds_of(self.start)
        return Window(start, math.inf if self.stop is None else seconds_of(self.stop), self.last)


class SubsetKeys(Section):
    where: dict[str, ConditionField] = Field({}, description="For a subset, conditions by column. All must hold.")
    window: WindowSection | None = None

    def resolve_subset(self) -> Subset:
        conditions = tuple(section.resolve(name) for name, section in self.where.items())
        asked = self.model_dump(include={"where", "window"}, exclude_unset=True, by_alias=True)
        return Subset(conditions, None if self.window is None else self.window.resolve(), asked)


class NamedSubset(SubsetKeys):
    """A subset asked for from Python."""

    name: Name | None = None

    @model_validator(mode="after")
    def _chooses(self) -> Self:
        if not (self.where or self.window):
            raise ValueError("a subset needs `where`, `window` or both.")
        return self
