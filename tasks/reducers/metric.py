"""A metric, and the reducer task that gives its value for each episode of a shard."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from ...storage.batch import Array, Batch, Bools, Floats, Ints, dimension
from ...storage.manifest import Part
from .single_episode import Segments, built_in

DEFAULT_SUMMARY = ("mean", "std", "min", "max")


@dataclass(frozen=True)
class Metric:
    """`name` is `SCOPE/name`, and `of` a column. The aggregators are names of built-ins."""

    name: str
    of: str
    single_episode: str = "mean"
    multi_episode: tuple[str, ...] = DEFAULT_SUMMARY
    gamma: float = 1.0

    @property
    def identity(self) -> list[Any]:
        """What decides the per-episode values."""
        return [self.name, self.of, self.single_episode, self.gamma]


STANDARD = (
    Metric("PERFORMANCE/return", "reward", "sum"),
    Metric("STATISTIC/length", "length", "last"),
    Metric("STATISTIC/termination_rate", "terminated", "last", ("mean",)),
    Metric("STATISTIC/truncation_rate", "truncated", "last", ("mean",)),
)


class EpisodeValues(TypedDict):
    """One metric over one shard's episodes.

    `values` is [episode, ...], and means nothing where `present` is false: the episode is
    unfinished, or has no value for the column. `nan` counts the NaN values left out.
    """

    values: Floats
    present: Bools
    nan: int


def reduce_shard(part: Part, metrics: Sequence[Metric]) -> dict[str, EpisodeValues]:
    batch = part.read([metric.of for metric in metrics])
    return {metric.name: episode_values(batch, metric) for metric in metrics}


def episode_values(batch: Batch, metric: Metric) -> EpisodeValues:
    column, sizes = batch[metric.of], _rows_per_episode(batch, metric.of)
    usable = batch.present(metric.of) & np.repeat(batch.finished, sizes)
    nan = 0
    if column.dtype.kind == "f" and (is_nan := np.isnan(column).any(axis=tuple(range(1, column.ndim))) & usable).any():
        nan, usable = int(is_nan.sum()), usable & ~is_nan
    kept: Any = slice(None) if usable.all() else usable
    counts = (
        sizes if usable.all() else np.bincount(np.repeat(np.arange(len(batch)), sizes)[usable], minlength=len(batch))
    )
    present = counts > 0
    segments = Segments(column[kept], counts[present], lambda: _times(batch, metric.of)[kept], metric.gamma)
    aggregate = built_in(metric.single_episode)
    assert aggregate is not None
    with np.errstate(invalid="ignore", over="ignore"):
        reduced: Array = aggregate(segments)
    values = np.full((len(batch), *reduced.shape[1:]), np.nan)
    values[present] = reduced
    return {"values": values, "present": present, "nan": nan}


def _rows_per_episode(batch: Batch, column: str) -> Ints:
    if dimension(column) == "report":
        return batch.report_sizes(column)
    return batch.length if dimension(column) == "step" else np.ones(len(batch), np.int64)


def _times(batch: Batch, column: str) -> Ints:
    if dimension(column) == "report":
        return np.repeat(batch.time, batch[f"count.{column}"])
    return batch.time if dimension(column) == "step" else np.zeros(len(batch), np.int64)
