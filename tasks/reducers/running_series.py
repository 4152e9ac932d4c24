"""One series of per-episode values as the shards arrive: its moments, and the error of its mean."""

from collections import Counter

import numpy as np

from ...storage.batch import Array, Floats, Ints
from ..statistics.moments import Moments
from ..statistics.ratios import ratio_terms
from ..statistics.sample import Sample
from ..statistics.scale import Interval, Scale
from .metric import EpisodeValues, Metric
from .multi_episode import FROM_MOMENTS

_BLOCK_ELEMENTS = 8192


class RunningSeries:
    """Merges moments over blocks of a fixed size, so shard boundaries change not even the rounding.

    Memory is bounded, unless an aggregator needs every value or the episodes are not a plain sample.
    """

    def __init__(self, metric: Metric) -> None:
        self.metric, self.count = metric, 0
        self.texts: Counter[str] = Counter()
        self._moments = Moments()
        self._pending: Array | None = None
        needs_values = any(how not in FROM_MOMENTS for how in metric.multi_episode)
        self._keeps = needs_values or metric.per or not metric.is_plain_sample
        self._kept: dict[str, list[Array]] = {}

    def add(self, shard: EpisodeValues, places: Ints) -> None:
        values = shard["values"][places]
        self.count += len(values)
        if self._keeps:
            for name in ("values", "unit", "size", "per"):
                self._kept.setdefault(name, []).extend([shard[name][places]] if name in shard else [])
        if values.dtype.kind == "T":
            self.texts.update(values.tolist())
            return
        values = values if self._pending is None else np.concatenate([self._pending, values])
        block = max(_BLOCK_ELEMENTS // max(values[0].size, 1), 1)
        ready = len(values) // block * block
        for start in range(0, ready, block):
            self._moments = self._moments.merge(Moments.of(values[start : start + block]))
        self._pending = values[ready:].copy()

    def values(self) -> Array:
        values = np.concatenate(self._kept["values"])
        return ratio_terms(values, np.concatenate(self._kept["per"]), self.sizes()) if self.metric.per else values

    def sizes(self) -> Floats | None:
        """[episode] the sampling weights, if there are any."""
        return np.concatenate(self._kept["size"]) if self._kept.get("size") else None

    def moments(self) -> Moments:
        """Of numbers."""
        if self.count and self.metric.is_sought:
            return self.sample(self.values(), self.metric.scale(None)).moments()
        if self.count and not self.texts and (self.metric.per or self.metric.sampling_weight):
            return Moments.of(self.values(), self.sizes())
        return self._moments if self._pending is None else self._moments.merge(Moments.of(self._pending))

    def mean(self, scale: Scale, alpha: float) -> Interval:
        """Of numbers. A plain sample needs only its moments."""
        if self.metric.per and self.count and np.isnan(self.values()).all():
            return Interval()
        if self.metric.is_plain_sample or not self.count:
            return self.moments().interval(alpha, scale)
        values = self.values()
        means = [self.sample(column, scale).mean(alpha) for column in values.reshape(len(values), -1).T]
        value = np.reshape([mean.value for mean in means], values.shape[1:])
        if all(mean.ends is None for mean in means):
            return Interval(value)
        figures = [(mean.stderr or 0.0, *(mean.ends or (np.nan, np.nan))) for mean in means]
        stderr, low, high = np.array(figures).T.reshape(3, *values.shape[1:])
        return Interval(value, (low, high), stderr)

    def share(self, text: str, alpha: float) -> Interval:
        """Of the episodes that have this label."""
        if self.metric.is_plain_sample:
            return Moments.of_flags(self.texts[text], self.count).interval(alpha, Scale())
        return self.sample((self.values() == text).astype(np.float64), Scale()).mean(alpha)

    def sample(self, values: Floats, scale: Scale) -> Sample:
        units = None if self.metric.is_plain_sample else np.concatenate(self._kept["unit"])
        return Sample(values, scale, units, self.sizes(), tasks=self.metric.tasks)
