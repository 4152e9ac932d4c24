"""`require:`: checks on a result that set the exit status."""

import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from ...storage.errors import InputError
from .base import Section
from .gates import Bound, Bounds, estimate_outcomes, metric_outcomes


def _bound(value: Any) -> Bound:
    if isinstance(value, Bound):
        return value
    text = str(value).strip()
    try:
        amount = float(text.removesuffix("%"))
    except ValueError:
        amount = math.nan
    if not math.isfinite(amount):
        raise ValueError(f"it must be a finite number, or for a gain a percentage such as -2%, but it is {value!r}.")
    return Bound(amount, text.endswith("%"))


BoundField = Annotated[
    float | str,
    BeforeValidator(lambda value: str(_bound(value)) if _bound(value).is_percent else _bound(value).amount),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string", "pattern": "%$"}]}),
]


class Requirement(Section):
    dataset: str | None = Field(None, description="With agents or checkpoints, each of them must pass.")
    metric: str | None = Field(None, description="A key of the dataset's metrics, such as PERFORMANCE/return_mean.")
    estimate: str | None = Field(None, description="An estimate, one target as name/target, or one of its segments.")
    estimator: str | None = Field(
        None,
        description="By default the recommended one. It must be trusted, with its whole interval within the bounds.",
    )
    gain_over: str | None = Field(None, description="Judge the gain over the estimate's baseline, or over `behavior`.")
    segments: Literal["all"] | None = Field(None, description="Ask it of each of the estimate's segments.")
    at_least: BoundField | None = Field(None, description="The lowest value that passes.")
    at_most: BoundField | None = Field(None, description="The highest value that passes.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {key for key in ("dataset", "metric", "estimate", "estimator", "segments") if getattr(self, key)}
        if given != {"dataset", "metric"} and not (self.estimate and not given & {"dataset", "metric"}):
            raise ValueError("a check names `dataset` and `metric`, or `estimate` and perhaps `estimator`.")
        if self.dataset and self.gain_over:
            raise ValueError("`gain_over` goes with `estimate`.")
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
        low, high = (None if value is None else _bound(value) for value in (self.at_least, self.at_most))
        return low, high

    def check(self, result: Mapping[str, Any], where: str) -> Iterator[dict[str, Any]]:
        """One outcome for each result that it names."""
        bounds = Bounds(*self.bounds)
        try:
            if self.dataset:
                yield from metric_outcomes(result, self.dataset, str(self.metric), bounds)
            else:
                options = {"estimator": self.estimator, "gain_over": self.gain_over}
                yield from estimate_outcomes(
                    result, str(self.estimate), bounds, each_segment=bool(self.segments), **options
                )
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
