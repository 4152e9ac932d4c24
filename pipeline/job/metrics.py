"""`metrics:`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from ...tasks.batches.units import Unit
from ...tasks.reducers import multi_episode as multi
from ...tasks.reducers import single_episode as single
from ...tasks.reducers.metric import Metric
from ...tasks.usercode.code import Code
from .base import Keyed, Share, Strings, listed
from .resolver import Resolver
from .segments import Bins, ByField, Range, UnitField, resolve_by

Scope = Annotated[
    Literal["performance", "debug", "safety", "statistic"],
    BeforeValidator(lambda scope: str(getattr(scope, "name", scope)).lower()),
]
# A built-in's name or `module:name` in a file; from Python, also the function itself.
Aggregator = Annotated[Any, WithJsonSchema({"type": "string"})]


def _several(value: Any) -> Any:
    return list(multi.checked(value)) if isinstance(value, Mapping) else listed(value)


def _is_reference(aggregator: Any) -> bool:
    return isinstance(aggregator, str) and ":" in aggregator


class MetricSection(Keyed):
    of: Strings = Field(min_length=1, description="A stored column, such as info.velocity; for a function, several.")
    single_episode: Aggregator = Field("mean", description="From one episode's values to one value.")
    multi_episode: Annotated[list[Aggregator], BeforeValidator(_several, json_schema_input_type=str | list[str])] = (
        Field(list(multi.DEFAULT), description="From those to the summary.")
    )
    scope: Scope = "performance"
    by: ByField = Field([], description="Also summarize for each value of these columns, as an episode last has them.")
    bins: Bins | None = Field(None, description="The edges between bins, for a `by` of one column of numbers.")
    per: str | None = Field(None, description="For a ratio: the column whose total divides that of the values.")
    unit: UnitField = None
    range: Range | None = Field(None, description="The least and greatest value that one episode can have.")
    better: Literal["higher", "lower"] | None = Field(
        None, description="Its direction, for `cvar`, races, comparisons and tables."
    )
    gamma: Share = Field(single.DEFAULT_GAMMA, description="The discount of `discounted_sum`.")
    datasets: Strings | None = Field(None, description="The datasets to compute it for; all by default.")

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_ratio(cls, given: Any) -> Any:
        is_ratio = isinstance(given, Mapping) and given.get("per")
        return {"single_episode": "sum", "multi_episode": ["mean"], **given} if is_ratio else given

    @field_validator("single_episode")
    @classmethod
    def _known_single(cls, aggregator: Any) -> Any:
        return aggregator if _is_reference(aggregator) else single.checked(aggregator)

    @field_validator("multi_episode")
    @classmethod
    def _known_multi(cls, aggregators: list[Any]) -> list[Any]:
        multi.checked([aggregator for aggregator in aggregators if not _is_reference(aggregator)])
        return [one for place, one in enumerate(aggregators) if one not in aggregators[:place]]

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if len(self.of) > 1 and not (callable(self.single_episode) or _is_reference(self.single_episode)):
            raise ValueError("`of` lists several columns, so `single_episode` must be your function, as module:name.")
        if self.bins and (len(self.by) != 1 or self.by[0].time or self.by[0].bins):
            raise ValueError("`bins` goes with a `by` of one column. Among several, write {column: NAME, bins: [...]}.")
        if "gamma" in self.model_fields_set and self.single_episode != "discounted_sum":
            raise ValueError("`gamma` has an effect only with `single_episode: discounted_sum`.")
        if self.per and (self.range or any(how not in ("mean", "count") for how in self.multi_episode)):
            raise ValueError("with `per`, only all episodes together have a value: its `mean`. It has no `range`.")
        if self.scope == "safety" and self.better is None and any(map(multi.is_tail_mean, self.multi_episode)):
            raise ValueError("`cvar` is the mean of the worse tail, so say which that is: `better: lower` or `higher`.")
        return self

    def resolve(self, name: str, resolver: Resolver) -> Metric:
        where = f"metrics.{name}"
        resolver = resolver.within(where, self.key, self.depends_on)

        def aggregator(given: Any, key: str) -> str | Code:
            is_function = callable(given) or _is_reference(given)
            return resolver.code(given, None, f"{where}.{key}", is_unchecked=True) if is_function else str(given)

        return Metric(
            f"{self.scope.upper()}/{name}",
            tuple(self.of),
            aggregator(self.single_episode, "single_episode"),
            tuple(aggregator(given, f"multi_episode.{k}") for k, given in enumerate(self.multi_episode)),
            self.gamma,
            splits=tuple(replace(split, bins=tuple(self.bins or split.bins)) for split in resolve_by(self.by)),
            per=self.per,
            unit=Unit(self.unit) if isinstance(self.unit, str) else self.unit,
            range=self.range,
            better=self.better,
        )
