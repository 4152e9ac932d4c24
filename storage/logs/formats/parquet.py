"""Parquet and Arrow files."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..arrow.convert import is_empty, is_list, rectangular, reshaped, whole
from ..source import CHUNK_BYTES, METADATA_KEY, Chunk, LogFile, Settings, Table, check_expansion, check_size
from . import rllib

MAX_ROWS = 2**32


def read_parquet(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    with pq.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet:
        row_bytes = _checked_row_bytes(parquet, file.path)
        row_bytes += _text_bytes(parquet)
        batches = parquet.iter_batches(max(int(CHUNK_BYTES / row_bytes), 1), use_threads=False)
        yield from _chunks(file, parquet.schema_arrow, batches)


def _checked_row_bytes(parquet: Any, path: Path) -> float:
    """About how much one row takes once read. Refuses sizes in the footer that pass a limit."""
    if parquet.metadata.num_rows > MAX_ROWS:
        raise ValueError(f"it declares {parquet.metadata.num_rows:,} rows, above the limit of {MAX_ROWS:,}")
    row_bytes, total = max(sum(map(_width, parquet.schema_arrow.types)), 1.0), 0
    for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
        columns = [group.column(number) for number in range(group.num_columns)]
        # A run of equal values takes almost no room in the file, so values are counted as well as bytes.
        values = sum(column.num_values for column in columns)
        size = max(group.total_byte_size, sum(column.total_uncompressed_size for column in columns))
        row_bytes = max(row_bytes, max(size, 8 * values) / max(group.num_rows, 1))
        total += max(size, values, group.num_rows)
    check_size(row_bytes, "one row")
    check_expansion(total, path)
    return row_bytes


def _text_bytes(parquet: Any) -> float:
    """The text in an early row. The footer counts a repeated text once, however long it is."""
    texts = [column.path for column in parquet.schema if column.physical_type == "BYTE_ARRAY"]
    first = next(parquet.iter_batches(8, columns=texts, use_threads=False), None) if texts else None
    return float(first.nbytes / len(first)) if first else 0.0


def _width(kind: Any) -> float:
    """The bytes that a type sets aside for each cell, even for an empty one."""
    if isinstance(kind, pa.BaseExtensionType):
        return _width(kind.storage_type)
    if kind.num_fields:
        return float(getattr(kind, "list_size", 1) * sum(_width(kind.field(k).type) for k in range(kind.num_fields)))
    is_fixed = pa.types.is_fixed_size_binary(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return float(kind.byte_width if is_fixed else 1)


def read_arrow(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    with pa.memory_map(str(file.path)) as mapped, pa.ipc.open_file(mapped) as reader:

        def batches() -> Iterator[Any]:
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)
                size = max(len(batch) * CHUNK_BYTES // max(batch.nbytes, 1), 1)
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))

        yield from _chunks(file, reader.schema, batches())


def _chunks(file: LogFile, schema: Any, batches: Iterable[Any]) -> Iterator[Chunk]:
    declared = json.loads((schema.metadata or {}).get(METADATA_KEY, b"{}"))
    count = 0
    for batch in batches:
        rows = count + 1 + np.arange(len(batch))
        count += len(batch)
        if schema.names == ["item"]:
            yield from (
                rllib.episode_chunk(item, file, row)
                for item, row in zip(batch[0].to_pylist(), rows.tolist(), strict=True)
            )
            continue
        table = _with_tensor_shapes(pa.Table.from_batches([batch]))
        table = table.rename_columns([_kept_aside(field) for field in table.schema])
        if all(column.null_count for column in table.columns):
            filled = np.any([column.is_valid().to_numpy() for column in table.columns], axis=0)
            table, rows = whole(table).filter(filled), rows[filled]
        yield Chunk(table, rows, spaces=declared.get("spaces", {}), labels=declared.get("labels", {}))


def _kept_aside(field: Any) -> str:
    """LeRobot keeps a camera's frames as PNG files or paths to videos, which are no arrays to observe."""
    is_file = pa.types.is_struct(field.type) and "path" in field.type.names
    return f"info.{field.name}" if is_file and field.name.startswith("observation.") else str(field.name)


def _with_tensor_shapes(table: Table) -> Table:
    """Ray writes an array as a flat list, with its shape beside the column's name."""
    for place, field in enumerate(table.schema):
        metadata = field.metadata or {}
        if metadata.get(b"ARROW:extension:name", b"").startswith(b"ray.data.arrow_tensor") and is_list(table[place]):
            cells, ragged = rectangular(table[place].combine_chunks())
            if not ragged.any() and not is_empty(cells):
                table = table.set_column(
                    place, field.name, reshaped(cells, json.loads(metadata[b"ARROW:extension:metadata"]))
                )
    return table
