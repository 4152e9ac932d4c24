"""`require:`: checks on a result that set the exit status."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from ...storage.errors import InputError, suggest
from ...storage.names import members
from .base import Section


class Requirement(Section):
    dataset: str | None = Field(None, description="With agents or checkpoints, each of them must pass.")
    metric: str | None = Field(None, description="A key of the dataset's metrics, such as PERFORMANCE/return_mean.")
    estimate: str | None = Field(None, description="The name of one of the job's estimates.")
    estimator: str | None = Field(None, description="It must be trusted, with its whole interval within the bounds.")
    at_least: float | None = Field(None, allow_inf_nan=False, description="The lowest value that passes.")
    at_most: float | None = Field(None, allow_inf_nan=False, description="The highest value that passes.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {key for key in ("dataset", "metric", "estimate", "estimator") if getattr(self, key)}
        if given not in ({"dataset", "metric"}, {"estimate", "estimator"}):
            raise ValueError("a check names `dataset` and `metric`, or `estimate` and `estimator`.")
        if self.at_least is None and self.at_most is None:
            raise ValueError("a check needs `at_least` or `at_most`.")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("`at_least` is above `at_most`, so this check could never pass.")
        return self

    def check(self, result: Mapping[str, Any], where: str) -> Iterator[dict[str, Any]]:
        """One outcome for each result that it names."""
        bounds = [
            f"{words} {x:g}" for words, x in (("at least", self.at_least), ("at most", self.at_most)) if x is not None
        ]
        results, owner = (result["datasets"], self.dataset) if self.dataset else (result["estimates"], self.estimate)
        if not (names := members(results, str(owner))) and result["waiting"]:
            yield {"check": f"{owner} has a result", "passed": False, "found": "its files may still be being written"}
        elif not names:
            raise InputError(f"{where}: there is no result for {owner!r}. {suggest(str(owner), results)}")
        for name in names:
            values, key = (results[name]["metrics"], self.metric) if self.dataset else (results[name], self.estimator)
            if key not in values:
                raise InputError(f"{where}: {name} has no {key!r}. {suggest(str(key), values)}")
            passed, found = self._metric(values[key]) if self.dataset else self._estimate(values[key])
            yield {"check": f"{name}: {key} is {' and '.join(bounds)}", "passed": passed, "found": found}

    def _metric(self, value: Any) -> tuple[bool, str]:
        if not isinstance(value, int | float):
            return False, "it is not a single number"
        return self._holds(value, value), f"it is {value:.6g}"

    def _estimate(self, estimate: Mapping[str, Any]) -> tuple[bool, str]:
        if estimate["verdict"] != "trusted":
            return False, "the estimate is unreliable"
        low, high = estimate["interval"] or (None, None)
        if low is None or high is None:
            return False, "the estimate has no interval"
        return self._holds(low, high), f"its interval is {low:.6g} to {high:.6g}"

    def _holds(self, low: float, high: float) -> bool:
        return (self.at_least is None or low >= self.at_least) and (self.at_most is None or high <= self.at_most)
