"""`require:`: the gates, which set the exit status."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from .base import Section, validate

BEHAVIOR, PREVIOUS = "behavior", "previous"


@dataclass(frozen=True)
class Bound:
    """A number, or a percentage of the absolute value of what a gain is measured over."""

    amount: float
    is_percent: bool = False

    def given(self, reference: float) -> float:
        return self.amount / 100 * abs(reference) if self.is_percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount:g}%" if self.is_percent else f"{self.amount:g}"


@dataclass(frozen=True)
class Bounds:
    at_least: Bound | None
    at_most: Bound | None

    def hold(self, low: float, high: float, reference: float = 0.0) -> bool:
        """Whether all from `low` to `high` is within them."""
        is_above = self.at_least is None or low >= self.at_least.given(reference)
        return is_above and (self.at_most is None or high <= self.at_most.given(reference))

    def __str__(self) -> str:
        named = (("at least", self.at_least), ("at most", self.at_most))
        return " and ".join(f"{words} {bound}" for words, bound in named if bound is not None)


def split_name(name: str) -> tuple[str, str | None]:
    """A gate's `launch/model[country=US]` as `launch/model` and `country=US`."""
    match = re.fullmatch(r"([^\[]*)\[(.*)\]", name, re.DOTALL)
    return (match[1], match[2]) if match else (name, None)


def parse_bound(value: Any) -> Bound:
    if isinstance(value, Bound):
        return value
    text = str(value).strip()
    try:
        amount = float(text.removesuffix("%"))
    except ValueError:
        amount = math.nan
    if not math.isfinite(amount):
        raise ValueError(f"it must be a finite number, or a percentage such as 2%, but it is {value!r}.")
    return Bound(amount, text.endswith("%"))


BoundField = Annotated[
    float | str,
    BeforeValidator(
        lambda value: str(parse_bound(value)) if parse_bound(value).is_percent else parse_bound(value).amount
    ),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string", "pattern": "%$"}]}),
]


def _version(value: Any) -> Any:
    if value != PREVIOUS and not (type(value) is int and value > 0):
        raise ValueError(f"it must be `previous` or a version's number, but it is {value!r}.")
    return value


class Version(Section):
    version: Annotated[int | Literal["previous"], BeforeValidator(_version)]


def _reference(value: Any) -> Any:
    return validate(Version, value) if isinstance(value, Mapping) else value


class Requirement(Section):
    dataset: str | None = Field(None, description="With agents or checkpoints, each of them must pass.")
    metric: str | None = Field(None, description="As `compare` takes it, or a key such as PERFORMANCE/return_min.")
    estimate: str | None = Field(None, description="An estimate, one target as name/target, or one of its segments.")
    estimator: str | None = Field(
        None,
        description="By default the recommended one. It must be trusted, with its whole interval within the bounds.",
    )
    gain_over: Annotated[str | Version, BeforeValidator(_reference)] | None = Field(
        None,
        description="Judge the gain over another dataset or {version: previous}; "
        "for an estimate, over its baseline or `behavior`.",
    )
    segments: Literal["all"] | None = Field(None, description="Ask it of each of the estimate's segments.")
    overall: bool = Field(
        False, description="For a sweep over tasks, judge the mean over all tasks and not each member."
    )
    judge: Literal["interval", "value"] = Field(
        "interval", description="The whole interval must be within the bounds, or with `value` the number alone."
    )
    assume: list[Literal["like_cases"]] = Field(
        [], description="For a gain between two logs: whatever differs between their cases is due to the policies."
    )
    at_least: BoundField | None = Field(None, description="The lowest value that passes.")
    at_most: BoundField | None = Field(None, description="The highest value that passes.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {key for key in ("dataset", "metric", "estimate", "estimator", "segments") if getattr(self, key)}
        if given != {"dataset", "metric"} and not (self.estimate and not given & {"dataset", "metric"}):
            raise ValueError("a gate names `dataset` and `metric`, or `estimate` and perhaps `estimator`.")
        if self.estimate and isinstance(self.gain_over, Version):
            raise ValueError("a gain over a `version` goes with `dataset`.")
        if self.overall and (self.estimate or isinstance(self.gain_over, Version)):
            raise ValueError("`overall` goes with `dataset`, and its `gain_over` names another sweep.")
        if self.assume and (self.overall or not (self.dataset and self.gain_over)):
            raise ValueError("`assume` goes with `dataset` and `gain_over`, and without `overall`.")
        if self.dataset and self.gain_over == self.dataset:
            raise ValueError("`gain_over` names the dataset itself. For its last version, write {version: previous}.")
        low, high = self.bounds.at_least, self.bounds.at_most
        if low is None and high is None:
            raise ValueError("a gate needs `at_least` or `at_most`.")
        if any(bound and bound.is_percent for bound in (low, high)) and not self.gain_over:
            raise ValueError("a percentage is of what a gain is measured over, so it needs `gain_over`.")
        if low and high and low.is_percent == high.is_percent and low.amount > high.amount:
            raise ValueError("`at_least` is above `at_most`, so this gate could never pass.")
        return self

    @property
    def bounds(self) -> Bounds:
        return Bounds(*(None if value is None else parse_bound(value) for value in (self.at_least, self.at_most)))
