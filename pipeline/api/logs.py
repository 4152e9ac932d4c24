"""Logs in, from files or from memory, and datasets out."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...storage.errors import InputError
from ..data.dataset import Dataset
from ..job.base import validate
from ..job.job import Job
from ..run.runner import open_session, run_job
from .common import python_options, store_or_temporary
from .jobs import datasets_of, produce_dataset

if TYPE_CHECKING:
    from ...storage.logs.source import Table

PathLike = str | os.PathLike[str]


def import_logs(
    path: PathLike | Sequence[PathLike],
    *,
    store: str | Path | None = None,
    name: str = "default",
    cluster: Any = None,
    threads: int | None = None,
    **options: Any,
) -> Any:
    """Import logs, and return the stored `Dataset`. Several agents give a dict of datasets.

    Args:
        path: A file, a folder or a pattern, or a list of them.
        store: Where to keep the episodes. Without it they last until Python exits.
        options: The other keys of a job's `source`, such as `columns` and `end`.
    """
    return produce_dataset({"source": {"path": path, **options}}, store, name, cluster, threads)


def from_dataframe(
    frame: Any,
    *,
    store: str | Path | None = None,
    name: str = "default",
    cluster: Any = None,
    threads: int | None = None,
    **options: Any,
) -> Any:
    """Import a pandas, Polars or Arrow table with one row for each step, as `import_logs` would a file of it."""
    from ...storage.logs.formats.in_memory import frame_table

    return _import_table(frame_table(frame), "DataFrame", options, store, name, cluster, threads)


def from_episodes(
    episodes: Iterable[Mapping[str, Any]],
    *,
    store: str | Path | None = None,
    name: str = "default",
    cluster: Any = None,
    threads: int | None = None,
    **options: Any,
) -> Any:
    """Import episodes given as dicts of arrays with one row for each step.

    Keys take the names that columns do, such as `obs`, `action`, `reward` and `prob`. `obs` may have
    one more row, the final observation. `terminated` and `truncated` may each be one flag.
    """
    from ...storage.logs.formats.in_memory import episodes_table

    table = episodes_table(episodes, (options.get("columns") or {}).get("reward"))
    return _import_table(table, "episodes", options, store, name, cluster, threads)


def _import_table(
    table: "Table",
    label: str,
    options: Mapping[str, Any],
    store: str | Path | None,
    name: str,
    cluster: Any,
    threads: int | None,
) -> Any:
    """The table becomes a file called `label`, so that its content keys the dataset as any log's does."""
    import pyarrow as pa

    opened = store_or_temporary(store)
    job = validate(Job, {"store": opened.location, "datasets": {name: {"source": {**options, "path": label}}}})
    with tempfile.TemporaryDirectory(prefix="rollbook-") as folder:
        with pa.ipc.new_file(os.path.join(folder, label), table.schema) as writer:
            writer.write_table(table)
        with open_session(job, Path(folder), python_options(cluster, threads)) as session:
            return datasets_of(run_job(job, session), opened, name)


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
