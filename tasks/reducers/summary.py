"""The finalize task: from each shard's per-episode values to a dataset's summary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError, RunError
from ..statistics.moments import Moments
from ..usercode.code import Code, user_traceback
from . import multi_episode
from .metric import LENGTH, EpisodeValues, Metric, load_function
from .multi_episode import FROM_MOMENTS
from .series import check_group_count, groups, is_text, label, series_name

_BLOCK_ELEMENTS = 8192
_SECTIONS = ("metrics", "stderr", "intervals", "counts", "value_counts", "nan_counts", "groups")


class _Series:
    """Merges moments over blocks of a fixed size, so shard boundaries change not even the rounding.

    Memory is bounded unless an aggregator needs every value.
    """

    def __init__(self, *, keep: bool) -> None:
        self.texts: Counter[str] = Counter()
        self._moments = Moments()
        self._pending: Array | None = None
        self._kept: list[Array] | None = [] if keep else None

    def add(self, values: Array) -> None:
        if self._kept is not None:
            self._kept.append(values)
        if values.dtype.kind == "T":
            self.texts.update(values.tolist())
            return
        values = values if self._pending is None else np.concatenate([self._pending, values])
        block = max(_BLOCK_ELEMENTS // max(values[0].size, 1), 1)
        ready = len(values) // block * block
        for start in range(0, ready, block):
            self._moments = self._moments.merge(Moments.of(values[start : start + block]))
        self._pending = values[ready:].copy()

    def moments(self) -> Moments:
        return self._moments if self._pending is None else self._moments.merge(Moments.of(self._pending))

    def values(self) -> Array:
        assert self._kept is not None
        return np.concatenate(self._kept)


class _RunningSummary:
    """One metric over the shards so far."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.counts: Counter[str] = Counter()
        self._keep = any(how not in FROM_MOMENTS for how in metric.multi_episode)
        self.series: dict[Any, _Series] = {None: _Series(keep=self._keep)}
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
                self.series[group] = _Series(keep=self._keep)
            self.series[group].add(shard["values"][places])
        check_group_count(len(self.series) - 1, f"{name}: its `by` column")
        check_group_count(len(self.series[None].texts), name)

    def write(self, summary: dict[str, Any]) -> None:
        metric, texts = self.metric, sorted(self.series[None].texts)
        keys = sorted(key for key in self.series if key is not None)
        for group in (None, *keys):
            series, name = self.series[group], series_name(metric.name, group)
            for text in texts:
                share = Moments.of_flags(series.texts[text], series.texts.total())
                _write(summary, series_name(metric.name, group, text), share, [("mean", share.mean)])
            moments = Moments(series.texts.total()) if texts else series.moments()
            results = list(self._results(series, moments, name))
            _write(summary, name, moments, results, may_be_rate=metric.name != LENGTH.name)
        if metric.by:
            summary["groups"][metric.name] = {"by": metric.by, "values": [label(key) for key in keys]}
        if self.counts["gaps"]:
            summary["value_counts"][metric.name] = self.counts["rows"]
        if self.counts["nan"]:
            summary["nan_counts"][metric.name] = self.counts["nan"]

    def _results(self, series: _Series, moments: Moments, name: str) -> Iterator[tuple[str, Any]]:
        for how in self.metric.multi_episode:
            if isinstance(how, Code):
                yield from _by_function(how, series.values(), name).items() if moments.count else ()
            elif how == "count":
                yield how, moments.count
            elif not moments.count:
                yield how, None
            elif not series.texts:
                function = multi_episode.from_values(how)
                yield how, FROM_MOMENTS[how](moments) if function is None else function(series.values())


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


def _write(
    summary: dict[str, Any], name: str, moments: Moments, results: list[tuple[str, Any]], *, may_be_rate: bool = True
) -> None:
    summary["counts"][name] = moments.count
    for key, value in results:
        if f"{name}_{key}" in summary["metrics"]:
            raise InputError(f"two results would be named {name}_{key}. Rename a metric or an aggregator.")
        summary["metrics"][f"{name}_{key}"] = value
        if key == "mean" and (not moments.count or is_mean(value, moments.mean)):
            summary["stderr"][f"{name}_mean"] = moments.standard_error()
            summary["intervals"][f"{name}_mean"] = moments.interval(may_be_rate=may_be_rate)


def is_mean(value: Any, mean: Any) -> bool:
    """Whether what a user's function calls the mean is the one that the interval is for."""
    given = np.asarray(value, dtype=object)
    is_numeric = given.shape == np.shape(mean) and all(isinstance(x, int | float) for x in given.ravel().tolist())
    return is_numeric and bool(np.allclose(given.astype(float), mean, rtol=1e-6, atol=1e-12, equal_nan=True))


def summarize(metrics: Sequence[Metric], shards: Iterable[Mapping[str, EpisodeValues]]) -> dict[str, Any]:
    """The sections of a dataset's result, by metric.

    `metrics`; the `stderr` and 95% `intervals` of the means; `counts` of episodes; `value_counts`
    where only some steps have a value; `nan_counts`; the `groups` of each `by`; and `infinite`, the
    metrics that have such a value.
    """
    summaries = [_RunningSummary(metric) for metric in metrics]
    summary: dict[str, Any] = {section: {} for section in _SECTIONS}
    with np.errstate(invalid="ignore", over="ignore"):
        for shard in shards:
            for running in summaries:
                running.add(shard[running.metric.name])
        for running in summaries:
            running.write(summary)
        overall = {running.metric.name: running.series[None].moments() for running in summaries}
    return summary | {"infinite": [name for name, m in overall.items() if not np.isfinite(m.total).all()]}
