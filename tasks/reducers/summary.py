"""The finalize task: from each shard's per-episode values to a dataset's summary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError, RunError
from ..batches.segments import label, label_order
from ..usercode.code import Code, user_traceback
from . import multi_episode
from .metric import EpisodeValues, Metric, load_function
from .multi_episode import FROM_MOMENTS
from .running_series import Mean, RunningSeries
from .series import check_group_count, groups, is_text, series_name

_SECTIONS = ("metrics", "stderr", "intervals", "counts", "value_counts", "nan_counts", "groups")


class _RunningSummary:
    """One metric over the shards so far."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.counts: Counter[str] = Counter()
        self.series: dict[Any, RunningSeries] = {None: RunningSeries(self.metric)}
        self._kind: object = None

    def add(self, shard: EpisodeValues) -> None:
        name = self.metric.name
        self.counts.update(nan=shard["nan"], rows=shard["rows"], gaps=shard["gaps"])
        if not shard["present"].any():
            return
        kind = "text" if is_text(shard) else f"numbers of shape {shard['values'].shape[1:]}"
        if self._kind not in (None, kind):
            raise InputError(f"{name} is {self._kind} in some episodes, and {kind} in others.")
        self._kind = kind
        for group, places in groups(name, shard):
            if group not in self.series:
                self.series[group] = RunningSeries(self.metric)
            self.series[group].add(shard, places)
        check_group_count(len(self.series) - 1, f"{name}: its `by` column")
        check_group_count(len(self.series[None].texts), name)

    def write(self, summary: dict[str, Any]) -> None:
        metric, texts = self.metric, sorted(self.series[None].texts)
        keys = sorted((key for key in self.series if key is not None), key=label_order if metric.splits else None)
        for group in (None, *keys):
            series, name = self.series[group], series_name(metric.name, group)
            for text in texts:
                share = series.share(text)
                _write(summary, series_name(metric.name, group, text), series.count, share, [("mean", share.value)])
            _write(summary, name, series.count, Mean() if texts else series.mean(), list(self._results(series, name)))
        if metric.by or metric.splits:
            names = [split.name for split in metric.splits]
            by = metric.by or (names if names[1:] else names[0])
            summary["groups"][metric.name] = {"by": by, "values": [label(key) for key in keys]}
        if self.counts["gaps"]:
            summary["value_counts"][metric.name] = self.counts["rows"]
        if self.counts["nan"]:
            summary["nan_counts"][metric.name] = self.counts["nan"]

    def _results(self, series: RunningSeries, name: str) -> Iterator[tuple[str, Any]]:
        for how in self.metric.multi_episode:
            if isinstance(how, Code):
                yield from _by_function(how, series.values(), name).items() if series.count else ()
            elif how == "count":
                yield how, series.count
            elif not series.count:
                yield how, None
            elif not series.texts:
                yield how, _built_in(how, series)


def _built_in(how: str, series: RunningSeries) -> Any:
    if (function := multi_episode.from_values(how)) is None:
        return FROM_MOMENTS[how](series.moments())
    if (sizes := series.sizes()) is None:
        return function(series.values())
    return multi_episode.from_weighted_values(how, series.values(), sizes)


def _by_function(code: Code, values: Array, name: str) -> dict[str, Any]:
    function = load_function(code)
    try:
        results = multi_episode.apply(function, values)
    except (Exception, SystemExit) as error:
        raise RunError(
            f"{code.label}, for {name}, failed. The episodes are stored.\n{user_traceback(error)}"
        ) from error
    return {key: plain(value, f"{code.label}, for {name},") for key, value in results.items()}


def plain(value: Any, where: str) -> Any:
    """What the user's function returned, as lists, dicts, numbers and text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item, where) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, where) for item in value]
    if value is not None and not isinstance(value, int | float | str):
        raise InputError(f"{where} gave {value!r:.80}, and a result holds only numbers, text, lists and dicts.")
    return value


def _write(summary: dict[str, Any], name: str, count: int, mean: Mean, results: list[tuple[str, Any]]) -> None:
    summary["counts"][name] = count
    for key, value in results:
        if f"{name}_{key}" in summary["metrics"]:
            raise InputError(f"two results would be named {name}_{key}. Rename a metric or an aggregator.")
        summary["metrics"][f"{name}_{key}"] = value
        if key == "mean" and (not count or (mean.value is not None and is_mean(value, mean.value))):
            summary["stderr"][f"{name}_mean"] = mean.stderr
            summary["intervals"][f"{name}_mean"] = mean.interval


def is_mean(value: Any, mean: Any) -> bool:
    """Whether what a user's function calls the mean is the one that the interval is for."""
    given = np.asarray(value, dtype=object)
    is_numeric = given.shape == np.shape(mean) and all(isinstance(x, int | float) for x in given.ravel().tolist())
    return is_numeric and bool(np.allclose(given.astype(float), mean, rtol=1e-6, atol=1e-12, equal_nan=True))


def summarize(metrics: Sequence[Metric], shards: Iterable[Mapping[str, EpisodeValues]]) -> dict[str, Any]:
    """The sections of a dataset's result, by metric.

    `metrics`; the `stderr` and 95% `intervals` of the means; `counts` of episodes; `value_counts`
    where only some steps have a value; `nan_counts`; the `groups` of each `by`; `infinite`, the
    metrics that have such a value; and any warning of `clustering`.
    """
    summaries = [_RunningSummary(metric) for metric in metrics]
    summary: dict[str, Any] = {section: {} for section in _SECTIONS}
    with np.errstate(all="ignore"):
        for shard in shards:
            for running in summaries:
                running.add(shard[running.metric.name])
        for running in summaries:
            running.write(summary)
        overall = {running.metric.name: running.series[None].moments() for running in summaries}
        summary["clustering"] = [warning for running in summaries if (warning := running.series[None].clustering())]
    return summary | {"infinite": [name for name, m in overall.items() if not np.isfinite(m.total).all()]}
