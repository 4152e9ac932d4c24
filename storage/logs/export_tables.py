"""Episodes as a table with one row for each step, and tables as Parquet or CSV files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ..batch import Array, Batch, Bools, dimension, root_of
from ..layout import Layout
from .arrow import parse_text
from .arrow.convert import from_numpy, grouped, is_list, is_text, present, rectangular, to_numpy
from .source import METADATA_KEY, Cells, Table

_FIRST = ("obs", "action", "reward", "log_prob", "terminated", "truncated")
_SPREAD = ("obs", "final_obs", "action")
_MAX_SPREAD = 1000
_MAX_DECLARED_BYTES = 4 << 20


def declared(layout: Layout) -> dict[str, Any]:
    """What a table's cells cannot say of a dataset."""
    # Earlier imports have long text as labels, and no reader opens a Parquet file whose footer is that large.
    labels = {name: list(table) for name, table in layout.labels.items() if sum(map(len, table)) <= _MAX_DECLARED_BYTES}
    return {"spaces": layout.spaces if len(labels) == len(layout.labels) else {}, "labels": labels}


def column_cells(values: Array, labels: tuple[str, ...] | None = None, has: Bools | None = None) -> Cells:
    """An array as cells: text for codes, and lists for its further axes."""
    kept = values if has is None else values[has]
    cells = from_numpy(kept.reshape(-1))
    cells = cells if labels is None else pa.array(labels, pa.string()).take(cells)
    for axis in range(kept.ndim - 1, 0, -1):
        cells = grouped(cells, np.full(int(np.prod(kept.shape[:axis])), kept.shape[axis]))
    return cells if has is None else cells.take(pa.array(np.cumsum(has) - 1, mask=~has))


def dated_columns(layout: Layout) -> list[str]:
    """The times that are shown as dates. Those that the log gave as whole numbers keep them."""
    return [
        name for name in layout.times if layout.columns[name].dtype == "float64" and layout.notes["times"][name] == 1
    ]


def as_timestamps(seconds: Array) -> Cells:
    """NaN becomes an empty cell."""
    microseconds = np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64)
    return pa.array(microseconds, pa.timestamp("us", "UTC"), mask=np.isnan(seconds))


def step_table(batch: Batch, layout: Layout) -> Table:
    """An episode's own values repeat in each of its rows, but its flags and final observation are in the last."""
    is_last = batch.time == batch.length[batch.owner] - 1
    columns = {"episode": pa.array(batch.index[batch.owner]), "step": pa.array(batch.time)}
    names = [name for name in batch.columns if name != "length" and not name.startswith(("has.", "count."))]
    for name in sorted(names, key=lambda name: (*_FIRST, root := root_of(name)).index(root)):
        if name in ("terminated", "truncated"):
            columns[name] = pa.array(batch[name][batch.owner] & is_last)
            continue
        cells = column_cells(batch[name], batch.labels.get(name), batch.columns.get(f"has.{name}"))
        if name in dated_columns(layout):
            cells = as_timestamps(layout.seconds(batch, name))
        if dimension(name) == "episode":
            cells = cells.take(pa.array(batch.owner, mask=~is_last if name.startswith("final_obs") else None))
        elif dimension(name) == "report":
            cells = grouped(cells, batch[f"count.{name}"])
        columns["reset_seed" if name == "seed" else name] = cells
    return pa.table(columns)


def write_parquet(path: Path, tables: Iterable[Table], layout: Layout | None = None) -> None:
    tables = iter(tables)
    first = next(tables)
    schema = first.schema.with_metadata({} if layout is None else {METADATA_KEY: json.dumps(declared(layout))})
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def write_csv(path: Path, tables: Iterable[Table], layout: Layout | None = None) -> None:
    """Vectors of observations and actions take a column for each element. Other arrays are lists in one cell."""
    with path.open("wb") as file:
        for number, table in enumerate(tables):
            columns = dict(
                pair for name in table.column_names for pair in _written(name, table[name].combine_chunks(), layout)
            )
            names = parse_text.defused(pa.array(list(columns))).to_pylist()
            options = pyarrow.csv.WriteOptions(include_header=number == 0)
            pyarrow.csv.write_csv(pa.table(list(columns.values()), names=names), file, options)


def _written(name: str, cells: Cells, layout: Layout | None) -> Iterator[tuple[str, Cells]]:
    column = None if layout is None or name not in _SPREAD else layout.columns[name]
    if column is None or len(column.shape) != 1 or column.shape[0] > _MAX_SPREAD or column.numpy_dtype.kind != "f":
        yield (
            name,
            parse_text.defused(cells) if is_text(cells) else _as_text(cells) if is_list(cells) else _exact(cells),
        )
        return
    has = present(cells)
    values = to_numpy(rectangular(cells)[0]) if has.any() else np.zeros((len(cells), *column.shape))
    names = layout.spaces.get(name.removeprefix("final_"), {}).get("names") if layout else None
    for place, key in enumerate(names or range(column.shape[0])):
        yield f"{name}_{str(key).removeprefix('obs_')}", _exact(from_numpy(values[:, place], has))


def _exact(cells: Cells) -> Cells:
    """A float32 is written with the digits that give the same value when read as float64."""
    return cells.cast(pa.float64()) if pa.types.is_floating(cells.type) else cells


def _as_text(cells: Cells) -> Cells:
    """Lists as JSON."""
    if is_text(cells):
        return pa.array([None if value is None else json.dumps(value) for value in cells.to_pylist()], pa.string())
    if not is_list(cells):
        written = _exact(cells).cast(pa.string())
        for ours, jsons in (("nan", "NaN"), ("inf", "Infinity")) if pa.types.is_floating(cells.type) else ():
            written = pc.replace_substring(written, ours, jsons)
        return written
    lists = grouped(_as_text(cells.flatten()), to_numpy(pc.list_value_length(cells)), present(cells))
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ", ").cast(pa.string()), "]", "")
