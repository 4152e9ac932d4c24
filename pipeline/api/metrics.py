"""Metrics of a stored dataset."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...storage.batch import Array, Bools
from ...tasks.reducers.stored import joined
from ...tasks.support.strict_json import strict_json
from ..data.dataset import Dataset
from ..job.base import Name, Section, Strings, validate
from ..job.metrics import MetricSection
from ..stages.metrics import Metrics
from .common import session_for

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True)
class Reduction:
    """What `reduce` returns. It unpacks as `episodes, summary`.

    Attributes:
        episodes: Each `SCOPE/name` over episodes, NaN where absent, with any `by` columns and weights as coordinates.
        summary: A result's `metrics`.
        result: The dataset's whole entry in a result, with `intervals`, `counts` and any `headline`.
    """

    episodes: "xarray.Dataset"
    summary: dict[str, Any]
    result: dict[str, Any] = field(repr=False)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.episodes, self.summary))

    def __getitem__(self, place: int) -> Any:
        return (self.episodes, self.summary)[place]


class _Request(Section):
    metrics: dict[Name, MetricSection] = {}
    presets: Strings = []


def reduce(
    data: Dataset,
    metrics: Mapping[str, Any] | None = None,
    *,
    presets: Sequence[str] = (),
    cluster: Any = None,
    threads: int | None = None,
) -> Reduction:
    """Compute the standard metrics, and those given as under a job's `metrics` and `presets`."""
    import xarray

    request = validate(_Request, {"metrics": metrics, "presets": presets})
    session, manifest = session_for(data, cluster, threads)
    with session:
        stage = Metrics(request.metrics, request.presets, session)
        summary = session.finish(stage.summarize(manifest))
        shards = [work.fetch()[0] for work in stage.shard_works(manifest)]
    variables: dict[str, Any] = {}
    groups: dict[str, Any] = {"episode": np.arange(len(data))}
    for metric in stage.for_dataset(manifest):
        found = joined([shard[metric.name] for shard in shards])
        values = _masked(found["values"], found["present"])
        variables[metric.name] = (["episode", *(f"{metric.name}:{axis}" for axis in range(1, values.ndim))], values)
        if by := metric.by or ",".join(split.name for split in metric.splits):
            groups[by] = ("episode", _masked(found["group"], found["grouped"]))
        if "size" in found:
            groups["sampling_weight"] = ("episode", found["size"])
    entry = strict_json(summary)
    return Reduction(xarray.Dataset(variables, groups), entry["metrics"], entry)


def _masked(values: Array, present: Bools) -> Array:
    """Absent as xarray has it: NaN, or None among text."""
    if values.dtype.kind == "T":
        return np.where(present, values.astype(object), np.array(None))
    return values if present.all() else np.where(present.reshape(-1, *[1] * (values.ndim - 1)), values, np.nan)
