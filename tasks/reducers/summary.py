"""The finalize task: from each shard's per-episode values to a dataset's summary."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array
from ...storage.errors import InputError, RunError
from ..batches.segments import label, label_order
from ..statistics.passes import Pass
from ..statistics.scale import Interval, Pair, Scale
from ..usercode.code import Code, user_traceback
from . import multi_episode
from .metric import EpisodeValues, Metric, load_function
from .multi_episode import FROM_MOMENTS
from .running_series import RunningSeries
from .series import check_group_count, groups, is_text, paid_in, series_name


class _RunningSummary:
    """One metric over the shards so far."""

    def __init__(self, metric: Metric, alpha: float) -> None:
        self.metric, self._alpha = metric, alpha
        self.counts: Counter[str] = Counter()
        self.series: dict[Any, RunningSeries] = {None: RunningSeries(self.metric)}
        self._labels: dict[str, list[str]] = {}
        self._paid: Pair | None = None
        self._kind: object = None

    def add(self, shard: EpisodeValues) -> None:
        name = self.metric.name
        self.counts.update(nan=shard["nan"], rows=shard["rows"], gaps=shard["gaps"])
        self.counts.update(missing=int(shard["lost"].sum() + shard["unfinished"].sum()))
        self._paid = paid_in([shard, {"paid": self._paid}])
        if not shard["present"].any():
            return
        kind = "text" if is_text(shard) else f"numbers of shape {shard['values'].shape[1:]}"
        if self._kind not in (None, kind):
            raise InputError(f"{name} is {self._kind} in some episodes, and {kind} in others.")
        self._kind = kind
        self._labels |= shard.get("segments", {})
        for group, places in groups(name, shard):
            if group not in self.series:
                self.series[group] = RunningSeries(self.metric.for_segment)
            self.series[group].add(shard, places)
        check_group_count(len(self.series) - 1, f"{name}: its `by` column")
        check_group_count(len(self.series[None].texts), name)

    def finish(self) -> Iterator[dict[str, Any]]:
        """The fields of each of its series: all episodes and then each group, each after its labels' shares."""
        metric, texts = self.metric, sorted(self.series[None].texts)
        keys = sorted((key for key in self.series if key is not None), key=label_order if metric.splits else None)
        for group in (None, *keys):
            series = self.series[group]
            about = {"metric": metric.name, "segment": self._segment(group), "count": series.count}
            about |= {"missing": self.counts["missing"]}
            for text in texts:
                share = series.share(text, self._alpha)
                yield about | {"label": text} | _with_interval({"mean": share.value}, share)
            if group is None:
                about |= {"steps": self.counts["rows"] if self.counts["gaps"] else None, "nans": self.counts["nan"]}
            mean = Interval() if texts else series.mean(series.metric.scale(self._paid), self._alpha)
            results = self._results(series, series_name(metric.name, group))
            fields = {"results": results} if texts else _with_interval(results, mean)
            if not texts and (more := self._other_intervals(series)):
                fields["intervals"] = fields.get("intervals", {}) | more
            yield about | fields

    def _other_intervals(self, series: RunningSeries) -> dict[str, Any]:
        """Of the quantiles, and the means of part of the sample. A vector has none."""
        metric = self.metric
        hows = [how for how in metric.multi_episode if isinstance(how, str) and how not in FROM_MOMENTS]
        statistics = {how: found for how in hows if (found := multi_episode.statistic(how, metric.better))}
        if not (statistics and series.count) or (values := series.values()).ndim > 1 or np.isinf(values).any():
            return {}
        sample = series.sample(values, series.metric.scale(self._paid))
        return {how: statistic(sample, self._alpha).ends for how, statistic in statistics.items()}

    def _segment(self, group: Any) -> dict[str, str]:
        if group is None:
            return {}
        if self.metric.by:
            return {self.metric.by: label(group)}
        return dict(zip((split.name for split in self.metric.splits), self._labels[group], strict=True))

    def _results(self, series: RunningSeries, name: str) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for how in self.metric.multi_episode:
            if isinstance(how, Code):
                more = _by_function(how, series.values(), name) if series.count else {}
            elif how == "count" or not series.count:
                more = {how: series.count if how == "count" else None}
            elif passes := Pass.named(how):
                more = {how: self._pass_rate(passes, series, f"{name}_{how}")}
            else:
                more = {} if series.texts else {how: _built_in(how, series)}
            if twice := sorted(more.keys() & results.keys()):
                raise InputError(f"two results would be named {name}_{twice[0]}. Rename a metric or an aggregator.")
            results |= more
        return results

    def _pass_rate(self, passes: Pass, series: RunningSeries, name: str) -> Any:
        if series.texts or (values := series.values()).ndim > 1 or not np.isin(values, (0, 1)).all():
            raise InputError(f"{name} needs each episode to succeed or fail, as 1 or 0, and it has other values.")
        value = passes(series.sample(values, Scale()), self._alpha).value
        if value is None and series is self.series[None] and not self.counts["missing"]:
            raise InputError(f"{name} needs {passes.tries:,} tries of a task, and no task has that many.")
        return value


def _with_interval(results: dict[str, Any], mean: Interval) -> dict[str, Any]:
    if "mean" not in results or not (mean.value is None or is_mean(results["mean"], mean.value)):
        return {"results": results}
    return {"results": results, "intervals": {"mean": mean.ends}, "stderr": mean.stderr}


def _built_in(how: str, series: RunningSeries) -> Any:
    if (function := multi_episode.from_values(how, series.metric.better)) is None:
        return FROM_MOMENTS[how](series.moments())
    return function(series.values(), series.sizes())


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


def is_mean(value: Any, mean: Any) -> bool:
    """Whether what a user's function calls the mean is the one that the interval is for."""
    given = np.asarray(value, dtype=object)
    is_numeric = given.shape == np.shape(mean) and all(isinstance(x, int | float) for x in given.ravel().tolist())
    return is_numeric and bool(np.allclose(given.astype(float), mean, rtol=1e-6, atol=1e-12, equal_nan=True))


def summarize(
    metrics: Sequence[Metric], shards: Iterable[Mapping[str, EpisodeValues]], alpha: float = 0.05
) -> dict[str, Any]:
    """The fields of each "series", and the metrics that have an "infinite" value."""
    summaries = [_RunningSummary(metric, alpha) for metric in metrics]
    with np.errstate(all="ignore"):
        for shard in shards:
            for running in summaries:
                running.add(shard[running.metric.name])
        overall = {running.metric.name: running.series[None] for running in summaries}
        return {
            "series": [series for running in summaries for series in running.finish()],
            "infinite": [name for name, own in overall.items() if not np.isfinite(own.moments().total).all()],
        }
