"""A whole dataset as one plain Zarr group, with the arrays that a shard has."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ... import arrays
from ...batch import Array, Batch, dimension
from ...layout import TEXT, Layout
from ..export_tables import declared, step_table
from ..source import CHUNK_BYTES, MAX_EPISODE_BYTES, Chunk, LogFile, Settings, check_size


def write_zarr(path: Path, layout: Layout, batches: Iterable[Batch]) -> None:
    import zarr
    from zarr.codecs import Crc32cCodec, ZstdCodec

    group = zarr.create_group(str(path), attributes={"rollbook": {"layout": layout.to_json()}})
    stored: dict[str, Any] = {}
    for name, column in layout.columns.items():
        row_shape = [max(size, 1) for size in column.shape]
        stored[name] = group.create_array(
            arrays.array_name(name),
            shape=(0, *column.shape),
            dtype=str if column.dtype == TEXT else column.dtype,
            chunks=(max(arrays.CHUNK_BYTES // (column.numpy_dtype.itemsize * math.prod(row_shape)), 1), *row_shape),
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=arrays.dimension_names(name, 1 + len(column.shape)),
            attributes={} if column.labels is None else {"labels": list(column.labels)},
            config={"write_empty_chunks": True},
        )
    for batch in batches:
        for name, array in stored.items():
            array.append(batch[name])


def read_zarr(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    attributes = json.loads((file.path / "zarr.json").read_bytes()).get("attributes", {})
    if "layout" not in attributes.get("rollbook", {}):
        raise ValueError("only a Zarr group that `rollbook export` wrote can be imported")
    layout = Layout.from_json(attributes["rollbook"]["layout"])

    def read(name: str, rows: slice = slice(None)) -> Array:
        folder = file.path / arrays.array_name(name)
        return arrays.decode(lambda member: (folder / member).read_bytes(), rows)

    length = read("length").astype(np.int64)
    step_bytes = sum(c.row_bytes for n, c in layout.columns.items() if dimension(n) == "step")
    check_size(int(length.max(initial=0)) * step_bytes, "one episode", MAX_EPISODE_BYTES)
    ends = np.cumsum(length)
    firsts = np.flatnonzero(np.diff((ends - length) * step_bytes // CHUNK_BYTES, prepend=-1)).tolist()
    reported = {name: 0 for name in layout.columns if dimension(name) == "report"}
    for first, stop in zip(firsts, [*firsts[1:], len(length)], strict=True):
        spans = {"episode": slice(first, stop), "step": slice(int(ends[first] - length[first]), int(ends[stop - 1]))}
        columns = {name: read(name, spans[dimension(name)]) for name in layout.columns if name not in reported}
        for name, start in reported.items():
            reported[name] += int(columns[f"count.{name}"].sum())
            columns[name] = read(name, slice(start, reported[name]))
        table = step_table(Batch(columns, layout.labels, layout.spaces, np.arange(first, stop)), layout)
        yield Chunk(table, spans["step"].start + 1 + np.arange(len(table)), ids="local", **declared(layout))
