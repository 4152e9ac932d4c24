"""The reducer task: each metric's value for each episode of a shard."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Bools, Ints, dimension
from ...storage.errors import InputError, RunError
from ...storage.manifest import Part
from ..batches.columns import sampling_weights, with_features
from ..batches.segments import MISSING, segments_of
from ..batches.units import keys_of
from ..support.heartbeat import heartbeat
from ..usercode.code import Code, user_traceback
from .metric import COMBINE, FAILED, EpisodeValues, Metric, load_function
from .series import group_name
from .single_episode import SUMS, Segments, built_in, nan_rows


def reduce_shard(part: Part, metrics: Sequence[Metric]) -> dict[str, EpisodeValues]:
    """Holds only the columns of the metrics in hand, so memory is reused while it is still in the cache."""
    read, found = part.reader(), dict[str, EpisodeValues]()
    for _, group in groupby(sorted(metrics, key=attrgetter("of")), attrgetter("of")):
        alike = list(group)
        found |= reduce_batch(read(columns_of(alike)), alike)
    return {metric.name: found[metric.name] for metric in metrics}


def columns_of(metrics: Sequence[Metric]) -> list[str]:
    return sorted({column for metric in metrics for column in metric.columns})


def reduce_batch(batch: Batch, metrics: Sequence[Metric]) -> dict[str, EpisodeValues]:
    """A column is masked and converted once, however many metrics use it."""
    found: dict[str, EpisodeValues] = {}
    batch = with_features(batch, (name for metric in metrics for name in (*metric.of, metric.per) if name))
    usable = cache(partial(_Usable.of, batch))
    with np.errstate(invalid="ignore", over="ignore"):
        for metric in metrics:
            if isinstance(metric.single_episode, Code):
                result = _by_function(batch, metric, metric.single_episode)
            else:
                parts = [usable(name).aggregate(metric.single_episode, metric.gamma) for name in metric.of]
                result = parts[0] if metric.combine is None else _combined(parts, metric.combine)
            _check_range(batch, metric, result)
            if metric.per:
                result = _with_denominator(metric, result, usable(metric.per).aggregate("sum", metric.gamma))
            if metric.is_success:
                result["lost"] = ~result["present"] & ~result["unfinished"]
            if metric.is_return and len(rewards := usable(metric.of[0]).segments.values):
                result["paid"] = float(rewards.min()), float(rewards.max())
            if metric.by:
                by = usable(metric.by)
                result["group"], result["grouped"] = by.per_episode("last"), by.sizes > 0
            found[metric.name] = result | _design(batch, metric)
    return found


def _with_denominator(metric: Metric, found: EpisodeValues, per: EpisodeValues) -> EpisodeValues:
    """An episode counts only if it has both."""
    if found["present"].any() and (found["values"].ndim > 1 or found["values"].dtype.kind == "T"):
        raise InputError(f"{metric.name} has a `per`, so it must be one number an episode.")
    present = found["present"] & per["present"]
    values = np.where(present, found["values"], np.nan) if present.any() else np.full(len(present), np.nan)
    lost, nan = found["lost"] | per["lost"], found["nan"] + per["nan"]
    return found | {"values": values, "per": per["values"], "present": present, "lost": lost, "nan": nan}


def _design(batch: Batch, metric: Metric) -> Any:
    """The parts of `EpisodeValues` that say how its episodes are split, grouped and weighted."""
    parts: dict[str, Any] = {}
    if metric.splits:
        number, segments = segments_of(batch, metric.splits, last=True)
        keys = [split.name for split in metric.splits]
        names = [str(group_name(dict(zip(keys, labels, strict=True)))) for labels in segments]
        parts["group"] = np.array(names, np.dtypes.StringDType())[number]
        parts["segments"] = dict(zip(names, map(list, segments), strict=True))
        parts["grouped"] = np.array([MISSING not in labels for labels in segments], bool)[number]
    if not metric.is_plain_sample:
        parts["unit"] = keys_of(batch, metric.unit or None)
    if (sizes := sampling_weights(batch, metric.sampling_weight)) is not None:
        parts["size"] = sizes
    return parts


def _check_range(batch: Batch, metric: Metric, found: EpisodeValues) -> None:
    if metric.range is None or not found["present"].any():
        return
    if found["values"].dtype.kind == "T":
        raise InputError(f"{metric.name} is text, which has no `range`.")
    low, high = metric.range
    values, rounding = found["values"].reshape(len(batch), -1), 1e-6 * (high - low)
    is_outside = (values < low - rounding) | (values > high + rounding)
    if is_outside.any():
        raise InputError(
            f"{metric.name} is {values[is_outside][0]:.6g} in episode {batch.index[is_outside.any(axis=1)][0]}, "
            f"outside its declared range of {low:g} to {high:g}. Declare all that an episode could come to."
        )


@dataclass(frozen=True, eq=False)
class _Usable:
    """A column without its absent rows, its NaN rows and its unfinished episodes.

    Attributes:
        sizes, nans, gaps: [episode] rows kept, rows with a NaN, and steps with no value.
        counted: [episode] false for those that are left out as unfinished.
    """

    name: str
    segments: Segments
    labels: tuple[str, ...] | None
    sizes: Ints
    nans: Ints
    gaps: Ints
    counted: Bools

    @staticmethod
    def of(batch: Batch, name: str, within: Bools | None = None) -> "_Usable":
        """`within` [row] leaves out more."""
        values, rows = batch[name], _rows_per_episode(batch, name)
        is_nan, has = nan_rows(values), batch.columns.get(f"has.{name}")
        sizes, nans, gaps = rows, 0 * rows, 0 * rows
        kept: Any = slice(None)
        # An episode that failed is unfinished, and yet counts towards the share of those that failed.
        counted = np.ones(len(batch), bool) if name == FAILED else batch.finished
        if is_nan is not None or has is not None or within is not None or not counted.all():
            owner = batch.owner if dimension(name) == "step" else np.repeat(np.arange(len(batch)), rows)
            kept = counted[owner] & batch.present(name)
            if dimension(name) == "step":
                gaps = rows * counted - np.bincount(owner[kept], minlength=len(batch))
            if is_nan is not None:
                nans, kept = np.bincount(owner[kept & is_nan], minlength=len(batch)), kept & ~is_nan
            kept = kept if within is None else kept & within
            sizes = np.bincount(owner[kept], minlength=len(batch))
        segments = Segments(values[kept], sizes[sizes > 0], lambda: _times(batch, name)[kept])
        return _Usable(name, segments, batch.labels.get(name), sizes, nans, gaps, counted)

    def decoded(self, values: Array) -> Array:
        return values if self.labels is None else np.array(self.labels, np.dtypes.StringDType())[values]

    def per_episode(self, aggregator: str, gamma: float = 1.0) -> Array:
        """[episode, ...] with filler where there are no rows."""
        aggregate = built_in(aggregator, gamma)
        assert aggregate is not None
        reduced = aggregate(self.segments)
        reduced = reduced if aggregator == "count" else self.decoded(reduced)
        values = np.zeros((len(self.sizes), *reduced.shape[1:]), reduced.dtype)
        values[self.sizes > 0] = reduced
        return values

    def aggregate(self, aggregator: str, gamma: float) -> EpisodeValues:
        present = self.sizes > 0
        if aggregator in SUMS:  # Every step has a reward, so one that a log lacks is unknown, and not 0.
            present &= (self.nans == 0) & ((self.gaps == 0) | (self.name != "reward"))
        return _episode_values(self.per_episode(aggregator, gamma), present, [self])

    def pieces(self) -> Iterator[Array]:
        """Each episode's rows, as a copy that the user's function may change."""
        values, stops = self.decoded(self.segments.values), np.cumsum(self.sizes).tolist()
        return (values[start:stop].copy() for start, stop in zip([0, *stops], stops, strict=False))


def _episode_values(values: Array, present: Bools, sources: Sequence[_Usable]) -> EpisodeValues:
    nan = sum(int(source.nans.sum()) for source in sources)
    lost = ~present & np.any([(s.nans > 0) | ((s.gaps > 0) & (s.name == "reward")) for s in sources], axis=0)
    if values.dtype.kind != "T":
        values = values.astype(np.float64, copy=False)
        if (is_nan := nan_rows(values)) is not None:
            lost |= is_nan & present
            nan, present = nan + int((is_nan & present).sum()), present & ~is_nan
        values[~present] = np.nan
    rows, gaps = max(int(s.sizes[present].sum()) for s in sources), max(int(s.gaps.sum()) for s in sources)
    unfinished = ~present & ~sources[0].counted
    return EpisodeValues(
        values=values, present=present, lost=lost, unfinished=unfinished, nan=nan, rows=rows, gaps=gaps
    )


def _combined(parts: Sequence[EpisodeValues], how: str) -> EpisodeValues:
    present = np.logical_and.reduce([part["present"] for part in parts])
    values = np.where(present, COMBINE[how](np.array([part["values"] != 0 for part in parts])), np.nan)
    lost, nan = np.logical_or.reduce([part["lost"] for part in parts]), sum(part["nan"] for part in parts)
    unfinished = parts[0]["unfinished"]
    return EpisodeValues(values=values, present=present, lost=lost, unfinished=unfinished, nan=nan, rows=0, gaps=0)


def _by_function(batch: Batch, metric: Metric, code: Code) -> EpisodeValues:
    """Step columns are given only at the steps where all of them have a value, so that they line up."""
    function, aligned = load_function(code), np.ones(batch.steps, bool)
    for name in (name for name in metric.of if name in batch and dimension(name) == "step"):
        aligned &= batch.present(name) & (True if (is_nan := nan_rows(batch[name])) is None else ~is_nan)
    sources: list[_Usable] = []
    arguments: list[Iterator[Any]] = []
    present = batch.finished.copy()
    for name in metric.of:
        if name in batch:
            used = [_Usable.of(batch, name, aligned if dimension(name) == "step" else None)]
            arguments.append(_argument(used[0]))
        else:
            used = [_Usable.of(batch, leaf) for leaf in batch.columns if leaf.startswith(f"{name}.")]
            arguments.append(_subtree(name, used))
        present &= np.logical_or.reduce([source.sizes > 0 for source in used])
        sources += used
    results: list[Array] = []
    for place, given in enumerate(zip(*arguments, strict=True)):
        if present[place]:
            where = f"{code.label}, for {metric.name} in episode {batch.index[place]},"
            if (result := _called(function, given, where, results[0] if results else None)) is None:
                present[place] = False
            else:
                results.append(result)
            heartbeat()
    found = np.array(results)
    values = np.zeros((len(batch), *found.shape[1:]), np.dtypes.StringDType() if found.dtype.kind in "TU" else float)
    values[present] = found
    return _episode_values(values, present, sources)


def _argument(source: _Usable) -> Iterator[Any]:
    one_row = dimension(source.name) == "episode"
    return (rows[0] if one_row and len(rows) else rows for rows in source.pieces())


def _subtree(root: str, leaves: Sequence[_Usable]) -> Iterator[dict[str, Any]]:
    names = [leaf.name.removeprefix(f"{root}.") for leaf in leaves]
    for place, values in enumerate(zip(*map(_argument, leaves), strict=True)):
        yield {name: value for name, value, leaf in zip(names, values, leaves, strict=True) if leaf.sizes[place]}


def _called(function: Callable[..., Any], arguments: Sequence[Any], where: str, first: Array | None) -> Array | None:
    """The function's result, which must be of the same kind as its `first`."""
    try:
        result = function(*arguments)
        value = np.array(result)
    except (Exception, SystemExit) as error:
        raise RunError(f"{where} failed. The episodes are stored.\n{user_traceback(error)}") from error
    if result is None:
        return None
    if value.dtype.kind not in "biuf" and not isinstance(result, str):
        raise InputError(f"{where} returned {result!r:.80}. It must return a number, an array of them, text or None.")
    if first is not None and (value.shape, value.dtype.kind == "U") != (first.shape, first.dtype.kind == "U"):
        raise InputError(f"{where} returned {result!r:.80}, which is unlike its earlier {first.tolist()!r:.80}.")
    return value


def _rows_per_episode(batch: Batch, column: str) -> Ints:
    if dimension(column) == "report":
        return batch.report_sizes(column)
    return batch.length if dimension(column) == "step" else np.ones(len(batch), np.int64)


def _times(batch: Batch, column: str) -> Ints:
    if dimension(column) == "report":
        return np.repeat(batch.time, batch[f"count.{column}"])
    return batch.time if dimension(column) == "step" else np.zeros(len(batch), np.int64)
