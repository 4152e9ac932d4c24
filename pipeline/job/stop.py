"""`stop:`: rules that simulate some datasets only until the answer is clear."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from .base import Count, Section, Strings, validate
from .datasets import MAX_EPISODES
from .requirements import Bound, BoundField, parse_bound

BEST = "best"


class HalfWidth(Section):
    half_width: BoundField

    @field_validator("half_width")
    @classmethod
    def _is_positive(cls, value: float | str) -> float | str:
        if parse_bound(value).amount <= 0:
            raise ValueError(f"it must be above 0, but it is {value}.")
        return value


def _goal(value: Any) -> Any:
    if value == BEST or isinstance(value, HalfWidth):
        return value
    if not isinstance(value, dict):
        raise ValueError(f"it must be `best` or a precision such as {{half_width: 0.02}}, but it is {value!r}.")
    return validate(HalfWidth, value)


_HALF_WIDTH_SCHEMA = {
    "type": "object",
    "properties": {
        "half_width": {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"type": "string", "pattern": "%$"}]}
    },
    "required": ["half_width"],
    "additionalProperties": False,
}
Goal = Annotated[Any, BeforeValidator(_goal), WithJsonSchema({"anyOf": [{"const": BEST}, _HALF_WIDTH_SCHEMA]})]


class StopSection(Section):
    datasets: Strings = Field(min_length=1, description="Simulated datasets or sweeps. Their `episodes` is the most.")
    metric: str = Field("return", description="The metric whose mean decides. Its scope may be left out.")
    until: Goal = Field(description="`best`, or {half_width: ...} for an interval of that reach, such as 0.02 or 20%.")
    margin: BoundField | None = Field(None, description="A difference too small to matter: a number, or such as 2%.")
    better: Literal["higher", "lower"] | None = Field(None, description="By default the metric's own, or else higher.")
    confidence: float = Field(0.95, ge=0.5, le=0.9999)
    intervals: Literal["fixed", "anytime"] = Field(
        "fixed", description="`anytime` from the start, not only once `episodes` changes."
    )
    confirm: Annotated[Count, Field(ge=2, le=MAX_EPISODES)] | None = Field(
        None, description="Run the winner for this many episodes on fresh seeds."
    )
    seek: bool = Field(False, description="Draw `vary`'s values towards the episodes in which a rate is 1.")

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        racing = sorted(self.model_fields_set & {"margin", "better", "intervals", "confirm"})
        if racing and self.until != BEST:
            raise ValueError(f"`{racing[0]}` goes with `until: best`.")
        if self.seek and self.until == BEST:
            raise ValueError("`seek` measures a rate, so it goes with `until: {half_width: 20%}` or the like.")
        if self.margin_bound is not None and self.margin_bound.amount <= 0:
            raise ValueError(f"`margin` must be above 0, but it is {self.margin_bound}.")
        return self

    @property
    def half_width(self) -> float | str | None:
        return self.until.half_width if isinstance(self.until, HalfWidth) else None

    @property
    def margin_bound(self) -> Bound | None:
        return None if self.margin is None else parse_bound(self.margin)


def confirmation_name(rule: str) -> str:
    """The dataset that holds the winner's episodes on fresh seeds."""
    return f"{rule}.confirm"
