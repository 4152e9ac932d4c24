"""`metrics:`."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from ...storage.names import belongs
from ...tasks.batches.units import Unit
from ...tasks.reducers import multi_episode as multi
from ...tasks.reducers import single_episode as single
from ...tasks.reducers.metric import Metric
from ...tasks.statistics.passes import Pass
from ...tasks.usercode.code import Code
from .base import Keyed, Section, Share, Strings, listed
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


class ProxySection(Section):
    dataset: str | dict[str, str] = Field(description="The larger, cheaper dataset. Or one for each costly dataset.")
    key: str = Field("seed", description="The column by which episodes are matched.")


def _expand_proxy(value: Any) -> Any:
    return {"dataset": value} if isinstance(value, str) else value


ProxyField = Annotated[ProxySection, BeforeValidator(_expand_proxy, json_schema_input_type=ProxySection | str)]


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
    proxy: ProxyField | None = Field(None, description="The same metric on cheaper episodes, which narrows its mean.")

    def full_name(self, name: str) -> str:
        return f"{self.scope.upper()}/{name}"

    @property
    def proxies(self) -> Mapping[str, str]:
        """For each costly dataset or sweep, the cheap one."""
        cheap = self.proxy.dataset if self.proxy else {}
        return cheap if isinstance(cheap, dict) else {name: cheap for name in self.datasets or () if name != cheap}

    @property
    def owners(self) -> list[str] | None:
        """The datasets that get it, or None for all."""
        return self.datasets and [*self.datasets, *self.proxies, *self.proxies.values()]

    def proxy_for(self, dataset: str, known: Container[str]) -> str | None:
        """Between two sweeps, each member goes with the one that has the same captures."""
        for costly, cheap in self.proxies.items():
            if belongs(dataset, costly):
                return cheap if cheap in known else cheap + dataset.removeprefix(costly)
        return None

    @model_validator(mode="after")
    def _proxy_fits(self) -> Self:
        if self.proxy and not self.proxies:
            raise ValueError("`proxy` needs `datasets`, which names the costly dataset that it helps.")
        if self.proxy and (self.per or "mean" not in self.multi_episode):
            raise ValueError("`proxy` adjusts a `mean` over episodes, so `multi_episode` needs one, and no `per`.")
        return self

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
        multi.checked([each for each in aggregators if not (_is_reference(each) or Pass.named(each))])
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
            self.full_name(name),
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
