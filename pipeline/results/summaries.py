"""A dataset's metrics. Names such as `PERFORMANCE/return[US]_mean` are made here, and never taken apart."""

from collections.abc import Mapping
from typing import Any

from ...storage.doubts import Doubt
from ...tasks.reducers.series import group_name, series_name
from .record import Ends, Record
from .units import FoundUnit

_SIZES = ("episodes", "steps", "unfinished", "version", "tags")
_OPTIONAL = ("acting", "found_unit", "headline", "custom_metrics")


class ProxyWorth(Record):
    """What a cheaper dataset did for a mean.

    Attributes:
        matched: The costly episodes that have both a value and a proxy.
        used: False if it would not have helped. The mean is then the plain one.
        worth: How many more costly episodes would have narrowed the interval as much.
        bias, bias_interval: How far the proxies lie above the costly values, on average.
    """

    dataset: str
    key: str
    matched: int
    correlation: float
    used: bool
    worth: int
    bias: float | None
    bias_interval: Ends


class Series(Record):
    """One metric over all episodes, over one segment of them, or as the share that have one label.

    Attributes:
        segment: The label for each column of the metric's `by`.
        count: The episodes that have a value.
        results, intervals: By aggregator. Only some have an interval.
        stderr: Of the mean.
        steps: How many steps had a value, where some had none.
        nans: How many NaN values were met.
        missing: How many episodes of the whole metric failed, were cut off or gave NaN, and so have no value.
    """

    metric: str
    segment: dict[str, str] = {}
    label: str | None = None
    count: int = 0
    results: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    stderr: Any = None
    steps: int | None = None
    nans: int = 0
    missing: int = 0
    proxy: ProxyWorth | None = None

    @property
    def name(self) -> str:
        return series_name(self.metric, group_name(self.segment), self.label)

    @property
    def is_whole(self) -> bool:
        return not self.segment and self.label is None

    @property
    def mean(self) -> Any:
        return self.results.get("mean")

    @property
    def interval(self) -> Any:
        return self.intervals.get("mean")

    def key(self, aggregator: str) -> str:
        return f"{self.name}_{aggregator}"


class Summary(Record):
    """One version of a dataset, as a run found it.

    Attributes:
        series: By name.
        others: Further values among the metrics, which belong to no series.
        groups: For each metric that has a `by`, its columns.
        added: What a callback's `on_train_result` added beside the metrics.
        episode_values: See `tasks.reducers.stored.locator`.
    """

    episodes: int
    steps: int
    unfinished: int
    version: int
    tags: dict[str, str]
    series: dict[str, Series] = {}
    others: dict[str, Any] = {}
    groups: dict[str, str | list[str]] = {}
    doubts: list[Doubt] = []
    acting: str | None = None
    found_unit: FoundUnit | None = None
    headline: dict[str, Any] | None = None
    custom_metrics: dict[str, Any] | None = None
    added: dict[str, Any] | None = None
    episode_values: dict[str, Any] | None = None

    @property
    def keyed(self) -> dict[str, tuple[Series, str]]:
        """The series and the aggregator that each key of the metrics stands for."""
        return {series.key(how): (series, how) for series in self.series.values() for how in series.results}

    @property
    def metrics(self) -> dict[str, Any]:
        return {key: series.results[how] for key, (series, how) in self.keyed.items()} | self.others

    @property
    def intervals(self) -> dict[str, Any]:
        return {series.key(how): ends for series in self.series.values() for how, ends in series.intervals.items()}

    @property
    def definitions(self) -> Mapping[str, Any]:
        """What each metric is computed from, and how."""
        definitions: Mapping[str, Any] = (self.episode_values or {}).get("metrics", {})
        return definitions

    @property
    def proxies(self) -> Mapping[str, Any]:
        """By metric, its `ProxySource`."""
        proxies: Mapping[str, Any] = (self.episode_values or {}).get("proxies", {})
        return proxies

    @property
    def missing(self) -> int:
        """The most outcomes that any of its metrics lacks."""
        return max((series.missing for series in self.series.values()), default=0)

    def better(self, series: str) -> str | None:
        """The direction that its metric declares. A label's share has none."""
        own = self.series.get(series)
        return self.definitions.get(own.metric, {}).get("better") if own and own.label is None else None

    def to_json(self) -> dict[str, Any]:
        series = self.series.values()
        data = {name: getattr(self, name) for name in _SIZES} | {
            "metrics": self.metrics,
            "stderr": {each.key("mean"): each.stderr for each in series if "mean" in each.intervals},
            "intervals": self.intervals,
            "counts": {each.name: each.count for each in series},
        }
        where_any = {
            "value_counts": {each.name: each.steps for each in series if each.steps is not None},
            "nan_counts": {each.name: each.nans for each in series if each.nans},
            "missing_counts": {each.metric: each.missing for each in series if each.missing},
            "proxies": {each.name: each.proxy for each in series if each.proxy},
            "groups": {metric: {"by": by, "values": self._group_names(metric)} for metric, by in self.groups.items()},
        }
        data |= {name: values for name, values in where_any.items() if values}
        data |= {"warnings": [doubt.text for doubt in self.doubts], "doubts": self.doubts}
        data |= {name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None}
        data |= {} if self.added is None else self.added | {"added": list(self.added)}
        if self.episode_values is not None:
            parts = [[each.metric, each.segment, each.label, list(each.results)] for each in series]
            data["episode_values"] = self.episode_values | {"series": parts}
        return data

    def _group_names(self, metric: str) -> list[str | None]:
        own = (each for each in self.series.values() if each.metric == metric and each.segment and each.label is None)
        return [group_name(each.segment) for each in own]

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Summary":
        located, others, series = dict(data["episode_values"]), dict(data["metrics"]), {}
        for metric, segment, label, aggregators in located.pop("series"):
            name = series_name(metric, group_name(segment), label)
            keys = {how: f"{name}_{how}" for how in aggregators}
            series[name] = Series(
                metric=metric,
                segment=segment,
                label=label,
                count=data["counts"][name],
                results={how: others.pop(key) for how, key in keys.items()},
                intervals={how: data["intervals"][key] for how, key in keys.items() if key in data["intervals"]},
                stderr=data["stderr"].get(keys.get("mean")),
                steps=data.get("value_counts", {}).get(name),
                nans=data.get("nan_counts", {}).get(name, 0),
                missing=data.get("missing_counts", {}).get(metric, 0),
                proxy=data.get("proxies", {}).get(name),
            )
        return Summary(
            **{name: data[name] for name in (*_SIZES, *_OPTIONAL, "doubts") if name in data},
            series=series,
            others=others,
            groups={metric: own["by"] for metric, own in data.get("groups", {}).items()},
            added={key: data[key] for key in data["added"]} if "added" in data else None,
            episode_values=located,
        )
