"""Parquet and Arrow files."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import rllib
from .cells import is_empty, is_list, rectangular, reshaped, whole
from .source import CHUNK_BYTES, Chunk, LogFile, Settings, Table, check_size

MAX_ROWS = 2**32
METADATA_KEY = b"rollbook"


def read_parquet(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    with pq.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False) as parquet:
        if parquet.metadata.num_rows > MAX_ROWS:
            raise ValueError(f"it declares {parquet.metadata.num_rows:,} rows, above the limit of {MAX_ROWS:,}")
        row_bytes = 1.0
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
            # A run of equal values takes almost no room in the file, so values are counted as well as bytes.
            values = sum(group.column(number).num_values for number in range(group.num_columns))
            row_bytes = max(row_bytes, max(group.total_byte_size, 8 * values) / max(group.num_rows, 1))
        check_size(row_bytes, "one row")
        batches = parquet.iter_batches(max(int(CHUNK_BYTES / row_bytes), 1), use_threads=False)
        yield from _chunks(file, parquet.schema_arrow, batches)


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
        if all(column.null_count for column in table.columns):
            filled = np.any([column.is_valid().to_numpy() for column in table.columns], axis=0)
            table, rows = whole(table).filter(filled), rows[filled]
        yield Chunk(table, rows, spaces=declared.get("spaces", {}), labels=declared.get("labels", {}))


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
