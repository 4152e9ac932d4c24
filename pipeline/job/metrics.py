"""`metrics:`."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from ...storage.errors import suggest
from ...tasks.reducers import multi_episode as multi
from ...tasks.reducers import single_episode as single
from ...tasks.reducers.metric import DEFAULT_SUMMARY, Metric
from .base import Section, Share, Strings

Scope = Annotated[
    Literal["performance", "debug", "safety", "statistic"], BeforeValidator(lambda scope: str(scope).lower())
]


class MetricSection(Section):
    of: str = Field(description="A stored column, such as info.velocity.")
    single_episode: str = Field("mean", description="From one episode's values to one value.")
    multi_episode: Strings = Field(list(DEFAULT_SUMMARY), description="From those to the summary.")
    scope: Scope = "performance"
    gamma: Share = Field(0.99, description="The discount of `discounted_sum`.")
    datasets: Strings | None = Field(None, description="The datasets to compute it for; all by default.")

    @field_validator("single_episode")
    @classmethod
    def _known_single(cls, name: str) -> str:
        if single.built_in(name) is None:
            raise ValueError(f"unknown aggregator {name!r}. {suggest(name, single.NAMES, most=24)}")
        return name

    @field_validator("multi_episode")
    @classmethod
    def _known_multi(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in multi.FROM_MOMENTS and multi.from_values(name) is None:
                raise ValueError(f"unknown aggregator {name!r}. {suggest(name, multi.NAMES, most=24)}")
        return names

    def resolve(self, name: str) -> Metric:
        return Metric(
            f"{self.scope.upper()}/{name}", self.of, self.single_episode, tuple(self.multi_episode), self.gamma
        )
