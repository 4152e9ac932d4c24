"""Metrics of a stored dataset."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..dataset import Dataset
from ..job.base import Name, Section, Strings, validate
from ..job.metrics import MetricSection
from ..result import strict_json
from ..stages.metrics import Metrics
from .common import session_for

if TYPE_CHECKING:
    import xarray


class Reduction(NamedTuple):
    """`episodes` has each `SCOPE/name` over episodes, NaN where absent; `summary` is a result's `metrics`."""

    episodes: "xarray.Dataset"
    summary: dict[str, Any]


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
    columns = {name: np.concatenate([shard[name]["values"] for shard in shards]) for name in shards[0]}
    variables = {name: (["episode", *(f"{name}:{k}" for k in range(1, v.ndim))], v) for name, v in columns.items()}
    return Reduction(xarray.Dataset(variables, {"episode": np.arange(len(data))}), strict_json(summary["metrics"]))
