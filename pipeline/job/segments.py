"""`by:`, `unit:` and `range:`, which metrics and estimates share."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ...tasks.batches.segments import PERIODS, By
from .base import Section, listed, one_of


def _ascending(edges: list[float]) -> list[float]:
    if not edges or not all(map(math.isfinite, edges)) or any(a >= b for a, b in pairwise(edges)):
        raise ValueError(f"list the edges of the bins in ascending order, as in [18, 35, 65], but they are {edges}.")
    return edges


def _not_a_count(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError(f"list the edges of the bins, as in [18, 35, 65]. For one edge, write [{value}].")
    return listed(value)


Bins = Annotated[list[float], BeforeValidator(_not_a_count), AfterValidator(_ascending)]


class BySection(Section):
    """A column to split by, a period of time, or bins of a number."""

    column: str | None = Field(None, description="With `time`, by default the log's own time.")
    time: Annotated[str, one_of(PERIODS)] | None = Field(None, description="A period, in UTC.")
    bins: Bins | None = Field(None, description="The edges between bins. Each bin includes its lower edge.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.time and self.bins) or not (self.column or self.time):
            raise ValueError("give a column's name, {time: week}, or {column: NAME, bins: [...]}.")
        return self

    def resolve(self) -> By:
        name = "_".join(filter(None, [self.column, self.time]))
        return By(name, self.column, self.time, tuple(self.bins or ()))


def _expand(value: Any) -> Any:
    return [item if isinstance(item, Mapping | BySection) else {"column": item} for item in listed(value)]


def _distinct(sections: list[BySection]) -> list[BySection]:
    names = [section.resolve().name for section in sections]
    if len(set(names)) < len(names):
        raise ValueError("it names a column twice.")
    return sections


ByField = Annotated[
    list[BySection],
    BeforeValidator(_expand, json_schema_input_type=str | BySection | list[str | BySection]),
    AfterValidator(_distinct),
]


def resolve_by(sections: Sequence[BySection]) -> tuple[By, ...]:
    return tuple(section.resolve() for section in sections)


def _not_true(value: Any) -> Any:
    if value is True or value == "":
        raise ValueError("name a column, or write `false` to count each episode. By default the data decides.")
    return value


UnitField = Annotated[
    str | Literal[False] | None,
    BeforeValidator(_not_true),
    Field(description="A column, such as the user, whose episodes are not independent. `false` declines a found one."),
]


def _low_then_high(ends: tuple[float, float]) -> tuple[float, float]:
    if not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(f"give the least and then the greatest value, both finite, but it is {list(ends)}.")
    return ends


Range = Annotated[tuple[float, float], BeforeValidator(listed), AfterValidator(_low_then_high)]
