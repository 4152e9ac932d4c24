"""Logs in, from files or from memory, and datasets out."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never

from ...storage.errors import InputError
from ..data.dataset import Dataset
from ..job.base import validate
from ..job.job import Job
from ..job.logs import RewardsSection, SourceSection
from ..run.runner import open_session
from .common import Datasets, PathLike, job_keys, python_options, store_or_temporary
from .jobs import datasets_of, produce_dataset, run_opened

if TYPE_CHECKING:
    from ...storage.logs.source import Table


def import_logs(
    path: PathLike | Sequence[PathLike],
    *,
    store: str | Path | None = None,
    name: str = "default",
    format: str | Callable[[Path], Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    ids: str | None = None,
    end: str | Mapping[str, Any] | None = None,
    action_space: Mapping[str, Any] | None = None,
    text: str | Sequence[str] | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    skip_bad_episodes: bool | None = None,
    behavior: str | Mapping[Any, float] | None = None,
    missing: Mapping[str, Any] | None = None,
    rewards: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    duplicates: str | None = None,
    pooled: bool | None = None,
    cluster: Any = None,
    threads: int | None = None,
    **unknown: Never,
) -> Datasets:
    """Import logs, and return the stored `Dataset`. Several agents give a dict of datasets.

    Args:
        path: A file, a folder or a pattern, or a list of them.
        store: Where to keep the episodes. Without it they last until Python exits.
        name: The dataset's name in the store.
        format: With the keywords after it up to `cluster`, the keys of a job's `source`, with the same defaults.
    """
    return produce_dataset({"source": job_keys(SourceSection, locals())}, store, name, cluster, threads)


def from_dataframe(
    frame: Any,
    *,
    store: str | Path | None = None,
    name: str = "default",
    format: str | Callable[[Path], Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    ids: str | None = None,
    end: str | Mapping[str, Any] | None = None,
    action_space: Mapping[str, Any] | None = None,
    text: str | Sequence[str] | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    skip_bad_episodes: bool | None = None,
    behavior: str | Mapping[Any, float] | None = None,
    missing: Mapping[str, Any] | None = None,
    rewards: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    duplicates: str | None = None,
    pooled: bool | None = None,
    cluster: Any = None,
    threads: int | None = None,
    **unknown: Never,
) -> Datasets:
    """Import a pandas, Polars or Arrow table with one row for each step, as `import_logs` would a file of it."""
    from ...storage.logs.formats.in_memory import frame_table

    options = job_keys(SourceSection, locals())
    return _import_table(frame_table(frame), "DataFrame", options, store, name, cluster, threads)


def from_episodes(
    episodes: Iterable[Mapping[str, Any]],
    *,
    store: str | Path | None = None,
    name: str = "default",
    format: str | Callable[[Path], Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    ids: str | None = None,
    end: str | Mapping[str, Any] | None = None,
    action_space: Mapping[str, Any] | None = None,
    text: str | Sequence[str] | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    skip_bad_episodes: bool | None = None,
    behavior: str | Mapping[Any, float] | None = None,
    missing: Mapping[str, Any] | None = None,
    rewards: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    duplicates: str | None = None,
    pooled: bool | None = None,
    cluster: Any = None,
    threads: int | None = None,
    **unknown: Never,
) -> Datasets:
    """Import episodes given as dicts of arrays with one row for each step.

    Keys take the names that columns do, such as `obs`, `action`, `reward` and `prob`. `obs` may have
    one more row, the final observation. `terminated` and `truncated` may each be one flag.
    """
    from ...storage.logs.formats.in_memory import episodes_table

    options = job_keys(SourceSection, locals())
    named = columns or {}
    table = episodes_table(episodes, False if {"outcome", "cost"} & named.keys() or rewards else named.get("reward"))
    return _import_table(table, "episodes", options, store, name, cluster, threads)


def _import_table(
    table: "Table",
    label: str,
    options: Mapping[str, Any],
    store: str | Path | None,
    name: str,
    cluster: Any,
    threads: int | None,
) -> Datasets:
    """The table becomes a file called `label`, so that its content keys the dataset as any log's does."""
    import pyarrow as pa

    if "rewards" in options:
        rewards = validate(RewardsSection, options["rewards"], "rewards")
        paths = [path if "://" in path else Path(path).expanduser().absolute() for path in rewards.path]
        options = {**options, "rewards": {**options["rewards"], "path": paths}}  # The job's folder is a temporary one.
    opened = store_or_temporary(store)
    job = validate(Job, {"store": opened.location, "datasets": {name: {"source": {**options, "path": label}}}})
    with tempfile.TemporaryDirectory(prefix="rollbook-") as folder:
        with pa.ipc.new_file(os.path.join(folder, label), table.schema) as writer:
            writer.write_table(table)
        return datasets_of(
            run_opened(job, open_session(job, Path(folder), python_options(cluster, threads))), opened, name
        )


def export(
    data: Dataset,
    path: PathLike,
    *,
    format: str | None = None,
    metrics: bool | Mapping[str, Any] = False,
    presets: Sequence[str] = (),
    overwrite: bool = False,
) -> Path:
    """Write a dataset for other tools, and return where it is.

    Args:
        format: "parquet", "csv", "zarr" or "minari". By default it follows from the path's ending.
        metrics: Write one row for each episode, with the standard metrics and any given as under a
            job's `metrics`, and not the steps.
        overwrite: Replace an earlier export.
    """
    from ..data.exporting import export_dataset

    if not isinstance(metrics, bool | Mapping):
        raise InputError(f"metrics must be true, or a mapping as under a job's `metrics`, but it is {metrics!r}.")
    values = None
    if metrics is not False or presets:
        from .metrics import reduce

        values = reduce(data, metrics if isinstance(metrics, Mapping) else None, presets=presets).episodes
    return export_dataset(data, Path(path).expanduser(), format, values, overwrite=overwrite)
