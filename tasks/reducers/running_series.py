"""One series of per-episode values as the shards arrive: its moments, and the error of its mean."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Array, Floats, Ints
from ..statistics.clustering import clustering_warning
from ..statistics.groups import GroupSums, add_groups
from ..statistics.jackknife import Replicates
from ..statistics.means import mean_by_unit, unit_sums
from ..statistics.moments import Moments
from .metric import LENGTH, EpisodeValues, Metric
from .multi_episode import FROM_MOMENTS

_BLOCK_ELEMENTS = 8192


@dataclass(frozen=True)
class Mean:
    """A mean with its standard error and 95% interval, each None where there are too few episodes."""

    value: Any = None
    stderr: Any = None
    interval: Any = None


class RunningSeries:
    """Merges moments over blocks of a fixed size, so shard boundaries change not even the rounding.

    Memory is bounded, unless an aggregator needs every value or the episodes are not a plain sample.
    """

    def __init__(self, metric: Metric) -> None:
        self.metric, self.count = metric, 0
        self.texts: Counter[str] = Counter()
        self._moments = Moments()
        self._pending: Array | None = None
        self._by_likely_unit: GroupSums | None = None
        self._keeps = not metric.is_plain_sample or any(how not in FROM_MOMENTS for how in metric.multi_episode)
        self._kept: dict[str, list[Array]] = {}

    def add(self, shard: EpisodeValues, places: Ints) -> None:
        values = shard["values"][places]
        self.count += len(values)
        if self._keeps:
            for name, rows in (("values", shard["values"]), ("unit", shard.get("unit")), ("size", shard.get("size"))):
                self._kept.setdefault(name, []).extend([] if rows is None else [rows[places]])
        if values.dtype.kind == "T":
            self.texts.update(values.tolist())
            return
        if self.metric.likely_unit:
            sums = unit_sums(values, shard["unit"][places])
            self._by_likely_unit = sums if self._by_likely_unit is None else add_groups(self._by_likely_unit, sums)
        values = values if self._pending is None else np.concatenate([self._pending, values])
        block = max(_BLOCK_ELEMENTS // max(values[0].size, 1), 1)
        ready = len(values) // block * block
        for start in range(0, ready, block):
            self._moments = self._moments.merge(Moments.of(values[start : start + block]))
        self._pending = values[ready:].copy()

    def values(self) -> Array:
        return np.concatenate(self._kept["values"])

    def sizes(self) -> Floats | None:
        """[episode] the sampling weights, if there are any."""
        return np.concatenate(self._kept["size"]) if self._kept.get("size") else None

    def moments(self) -> Moments:
        """Of numbers."""
        if not self.texts and (sizes := self.sizes()) is not None:
            return Moments.of(self.values(), sizes)
        return self._moments if self._pending is None else self._moments.merge(Moments.of(self._pending))

    def mean(self) -> Mean:
        """Of numbers."""
        if not (moments := self.moments()).count:
            return Mean()
        if not self.metric.is_plain_sample:
            return self._mean_by_unit(self.values())
        # A return that has always been 0 may yet be a rare loss, so it is not taken for a rate of success.
        is_unpaid = self.metric.of in (("reward",), ("raw_reward",)) and np.all(moments.high == 0)
        may_be_rate = self.metric.name != LENGTH.name and not is_unpaid
        interval = moments.interval(self.metric.alpha, may_be_rate=may_be_rate, limits=self.metric.range)
        return Mean(moments.mean, moments.standard_error(), interval)

    def share(self, text: str) -> Mean:
        """Of the episodes that have this label."""
        if not self.metric.is_plain_sample:
            return self._mean_by_unit((self.values() == text).astype(np.float64))
        moments = Moments.of_flags(self.texts[text], self.count)
        return Mean(moments.mean, moments.standard_error(), moments.interval(self.metric.alpha))

    def _mean_by_unit(self, values: Floats) -> Mean:
        units, sizes = np.concatenate(self._kept["unit"]), self.sizes()
        means = [mean_by_unit(column, units, sizes, self.metric.range) for column in values.reshape(len(values), -1).T]
        figures = [(mean.value, mean.stderr, *(mean.interval(self.metric.alpha) or (np.nan, np.nan))) for mean in means]
        value, stderr, low, high = np.array(figures).T.reshape(4, *values.shape[1:])
        return Mean(value) if means[0].size < 2 else Mean(value, stderr, (low, high))

    def clustering(self) -> str | None:
        """A warning, if the episodes of its likely unit are alike."""
        groups, stderr = self._by_likely_unit, self.moments().standard_error()
        if groups is None or not stderr or self.metric.likely_unit is None:
            return None
        ratio = Replicates.ratio(groups).stderr / stderr
        return clustering_warning(ratio, groups["sums"][:, 0], self.metric.likely_unit[0])
