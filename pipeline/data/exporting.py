"""Writes a dataset, or its episodes' metrics, in another tool's format. An export appears whole or not at all."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...storage.errors import InputError, RunError, suggest
from ...storage.logs import export_tables
from ...storage.logs.formats.table import is_dataset_folder
from ...storage.logs.source import Table
from ...storage.spaces import Space, is_continuous, map_leaves
from ...tasks.batches.columns import sampling_weight_column
from .dataset import Dataset, unwrap

_FORMATS = ("parquet", "csv", "zarr", "minari")
_TABLE_WRITERS = {"parquet": export_tables.write_parquet, "csv": export_tables.write_csv}
_MINARI_NAME = re.compile(r"[-\w]+-v\d+")


def export_dataset(data: Dataset, path: Path, format: str | None, metrics: Any, *, overwrite: bool) -> Path:
    """`metrics` is None, or an xarray dataset of per-episode values to write in place of the steps."""
    unwrap(data)
    format = format or ("minari" if _MINARI_NAME.fullmatch(path.name) else path.suffix.lower().removeprefix("."))
    if format not in _FORMATS:
        raise InputError(f"{path}: name the format to export to, as its ending does not. {suggest(format, _FORMATS)}")
    if metrics is not None and format not in _TABLE_WRITERS:
        raise InputError(f"metrics are exported as a table, csv or parquet, and not as {format}.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. To replace it, pass --overwrite, or overwrite=True in Python.")
    if path.is_dir() and (format in _TABLE_WRITERS or (any(path.iterdir()) and not is_dataset_folder(path))):
        raise InputError(f"{path} is a folder that holds no earlier export like this, so it is not replaced.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as folder:
            _write(data, draft := Path(folder, "draft"), format, metrics, path)
            if path.exists() and draft.is_dir():
                shutil.move(path, Path(folder, "replaced"))
            draft.replace(path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}.") from error
    return path


def _write(data: Dataset, draft: Path, format: str, metrics: Any, path: Path) -> None:
    layout = unwrap(data)[1].layout
    if metrics is not None:
        _TABLE_WRITERS[format](draft, _metric_tables(data, metrics), None)
    elif format in _TABLE_WRITERS:
        _TABLE_WRITERS[format](draft, (export_tables.step_table(batch, layout) for batch in data.batches()), layout)
    elif format == "zarr":
        from ...storage.logs.formats.zarr import write_zarr

        write_zarr(draft, layout, data.batches())
    else:
        from ...storage.logs.formats.minari import write_minari
        from ...tasks.batches.spaces import rebuild

        spaces = {name: rebuild(map_leaves(space, name, _bounded)) for name, space in layout.spaces.items()}
        write_minari(draft, layout, data.batches(), spaces=spaces, dataset_id=_minari_id(path))


def _bounded(name: str, space: Space) -> Space:
    """Gymnasium needs bounds on a Box of integers, where a log gives none."""
    if space["type"] != "Box" or is_continuous(space) or space["low"] is not None:
        return space
    limits = np.iinfo(np.uint8 if space["dtype"] == "bool" else space["dtype"])
    return {**space, "low": max(limits.min, -(2**53)), "high": min(limits.max, 2**53)}


def _minari_id(path: Path) -> str:
    """Minari's ids end in a version."""
    return path.name if _MINARI_NAME.fullmatch(path.name) else re.sub(r"[^-\w]", "_", path.name) + "-v0"


def _metric_tables(data: Dataset, metrics: Any) -> Iterator[Table]:
    import pyarrow as pa

    kept = ["episode.id", "seed", *filter(None, [sampling_weight_column(unwrap(data)[1].layout)])]
    for batch in data.batches([name for name in kept if name in data.columns]):
        columns = {"episode": pa.array(batch.index)}
        for name in (name for name in (*kept, "terminated", "truncated") if name in batch):
            columns[name] = export_tables.column_cells(
                batch[name], batch.labels.get(name), batch.columns.get(f"has.{name}")
            )
        for name, variable in metrics.data_vars.items():
            if (values := variable.values[batch.index]).dtype == object:  # Labels, with NaN where absent.
                columns[name] = pa.array(values, pa.string(), from_pandas=True)
            else:
                absent = np.isnan(values).reshape(len(values), -1).all(axis=1)
                columns[name] = export_tables.column_cells(values, None, ~absent)
        yield pa.table(columns)
