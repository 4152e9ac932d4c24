"""`require:`: checks on a result that set the exit status."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from ...storage.errors import InputError
from .base import Section, validate
from .gates import (
    PREVIOUS,
    Bound,
    Bounds,
    GainMeter,
    estimate_outcomes,
    gain_outcomes,
    metric_outcomes,
    version_outcomes,
)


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
    at_least: BoundField | None = Field(None, description="The lowest value that passes.")
    at_most: BoundField | None = Field(None, description="The highest value that passes.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {key for key in ("dataset", "metric", "estimate", "estimator", "segments") if getattr(self, key)}
        if given != {"dataset", "metric"} and not (self.estimate and not given & {"dataset", "metric"}):
            raise ValueError("a check names `dataset` and `metric`, or `estimate` and perhaps `estimator`.")
        if self.estimate and isinstance(self.gain_over, Version):
            raise ValueError("a gain over a `version` goes with `dataset`.")
        if self.dataset and self.gain_over == self.dataset:
            raise ValueError("`gain_over` names the dataset itself. For its last version, write {version: previous}.")
        low, high = self.bounds
        if low is None and high is None:
            raise ValueError("a check needs `at_least` or `at_most`.")
        if any(bound and bound.is_percent for bound in (low, high)) and not self.gain_over:
            raise ValueError("a percentage is of what a gain is measured over, so it needs `gain_over`.")
        if low and high and low.is_percent == high.is_percent and low.amount > high.amount:
            raise ValueError("`at_least` is above `at_most`, so this check could never pass.")
        return self

    @property
    def bounds(self) -> tuple[Bound | None, Bound | None]:
        low, high = (None if value is None else parse_bound(value) for value in (self.at_least, self.at_most))
        return low, high

    def check(self, result: Mapping[str, Any], where: str, gains: GainMeter) -> Iterator[dict[str, Any]]:
        """One outcome for each result that it names."""
        bounds, metric = Bounds(*self.bounds), str(self.metric)
        try:
            if isinstance(self.gain_over, Version):
                yield from version_outcomes(result, str(self.dataset), self.gain_over.version, metric, bounds, gains)
            elif self.dataset and self.gain_over:
                yield from gain_outcomes(result, self.dataset, self.gain_over, metric, bounds, gains)
            elif self.dataset:
                yield from metric_outcomes(result, self.dataset, metric, bounds)
            else:
                options = {"estimator": self.estimator, "gain_over": self.gain_over}
                yield from estimate_outcomes(
                    result, str(self.estimate), bounds, each_segment=bool(self.segments), **options
                )
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
