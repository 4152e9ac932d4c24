"""Sorts rows by episode beyond memory: sorted pieces are set aside, and read back a range of sort keys at a time."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ...batch import Array, Ints
from ...errors import InputError
from ...store import Store
from ..arrow import parse_text
from ..arrow.convert import arrow_type, is_text, whole
from ..source import MAX_EPISODE_BYTES, Table
from .schema import LogSchema, spellings

PIECE_BYTES = 16 << 20
SHARD_BYTES = 32 << 20
_BLOCK_BYTES = 128 << 10
# Reading a block costs about this much for each column, however few its rows, so a wide table's blocks are larger.
_COLUMN_BYTES = 256
_SAMPLES = 256


@dataclass(frozen=True)
class Piece:
    """One agent's rows in order of sort key, as Arrow blocks laid end to end in one object.

    Attributes:
        first, last: [block] the least and greatest sort key.
        offsets: [block + 1] where each block begins.
        samples: The sort keys of evenly spaced rows.
    """

    agent: str
    path: str
    schema: bytes
    first: Ints
    last: Ints
    offsets: Ints
    samples: Ints

    def blocks(self, low: int, high: int) -> range:
        """Those that may hold sort keys from `low` to `high`, inclusive."""
        return range(np.searchsorted(self.last, low), np.searchsorted(self.first, high, "right"))

    def within(self, low: int, high: int) -> "Piece":
        """All that a task needs to read those blocks."""
        blocks = self.blocks(low, high)
        own, offsets = slice(blocks.start, blocks.stop), self.offsets[blocks.start : blocks.stop + 1]
        return replace(self, first=self.first[own], last=self.last[own], offsets=offsets, samples=self.samples[:0])


def stable_order(*keys: Array) -> Ints:
    """The order that sorts by the first key, then the second, and so on. Ties keep their order."""
    count = len(keys[0])
    packed, room = np.zeros(count, np.int64), 2**63 // max(count, 1)
    for key in keys:
        span = int(key.max()) - int(key.min()) + 1 if key.dtype.kind == "i" and count else room + 1
        if span > room:
            return np.lexsort(keys[::-1])
        packed, room = packed * span + (key.astype(np.int64, copy=False) - key.min()), room // span
    if (packed[1:] >= packed[:-1]).all():
        return np.arange(count)
    # With the row number in its low digits, one plain sort does it, many times faster than a stable one.
    return np.sort(packed * count + np.arange(count)) % count


def is_run(rows: Ints) -> bool:
    """Whether rows are consecutive and ascending, so that a slice can stand for them."""
    return len(rows) > 0 and bool((np.diff(rows) == 1).all())


def write_piece(scratch: Store, agent: str, tables: Sequence[Table]) -> Piece:
    """Sort tables that share a schema, and write them as one piece."""
    table = pa.concat_tables(tables)
    sort_key = table["sort_key"].to_numpy()
    if (sort_key[1:] < sort_key[:-1]).any():
        order = stable_order(sort_key)
        table, sort_key = whole(table).take(order), sort_key[order]
    block = max(_BLOCK_BYTES, _COLUMN_BYTES * table.num_columns)
    batches = [batch for batch in table.to_batches(max(len(table) * block // table.nbytes, 1)) if len(batch)]
    blocks = [batch.serialize() for batch in batches]
    path = f"pieces/{uuid.uuid4().hex}"
    scratch.objects.create(path, b"".join(blocks), durable=False)
    edges = np.cumsum([0, *map(len, batches)])
    return Piece(
        agent,
        path,
        table.schema.serialize().to_pybytes(),
        sort_key[edges[:-1]],
        sort_key[edges[1:] - 1],
        np.cumsum([0, *map(len, blocks)]),
        sort_key[np.linspace(0, len(table) - 1, min(_SAMPLES, len(table))).astype(np.int64)],
    )


def cut(pieces: Sequence[Piece]) -> list[tuple[int, int]]:
    """Inclusive ranges of sort keys that cover all rows, with about a shard's worth in each."""
    weights = np.concatenate([np.full(len(p.samples), p.offsets[-1] / len(p.samples)) for p in pieces])
    sort_keys, which = np.unique(np.concatenate([piece.samples for piece in pieces]), return_inverse=True)
    weights = np.bincount(which, weights)
    if weights.max() > MAX_EPISODE_BYTES:
        raise InputError(
            f"one episode takes about {weights.max():,.0f} bytes, above the limit of {MAX_EPISODE_BYTES:,}. "
            "Check that the right column is taken for the episode."
        )
    total = np.cumsum(weights)
    shard = (total - weights) * np.ceil(total[-1] / SHARD_BYTES) // total[-1]
    starts = [*sort_keys[np.flatnonzero(np.diff(shard, prepend=-1))].tolist(), int(sort_keys[-1]) + 1]
    return [(low, following - 1) for low, following in pairwise(starts)]


def gather(scratch: Store, pieces: Iterable[Piece], low: int, high: int, schema: LogSchema) -> Table:
    """All rows whose sort keys are in an inclusive range, with the columns and types of `schema`."""
    types = {
        name: pa.large_list(arrow_type(column)) if name.startswith("report.") else arrow_type(column)
        for name, column in schema.columns.items()
    }

    def conformed(piece: Piece) -> Iterator[Table]:
        if not (blocks := piece.blocks(low, high)):
            return
        offsets = piece.offsets[blocks.start : blocks.stop + 1].tolist()
        data = pa.py_buffer(scratch.objects.get(piece.path, offsets[0], offsets[-1]))
        arrow_schema = pa.ipc.read_schema(pa.py_buffer(piece.schema))
        table = pa.Table.from_batches(
            pa.ipc.read_record_batch(data[at - offsets[0] :], arrow_schema) for at in offsets[:-1]
        )
        sort_key = table["sort_key"].to_numpy()
        start, stop = np.searchsorted(sort_key, low), np.searchsorted(sort_key, high, "right")
        table = table.slice(start, stop - start).rename_columns(spellings(arrow_schema.names, types))
        have = set(table.column_names)
        for name in have.intersection(schema.times, types):
            if is_text(table[name]) and not schema.columns[name].is_text:
                seconds = parse_text.times(table[name].combine_chunks(), None)
                table = table.set_column(table.column_names.index(name), name, seconds)
        yield pa.table(
            {
                n: table[n].cast(kind, safe=False) if n in have else pa.nulls(len(table), kind)
                for n, kind in types.items()
            }
        )

    return whole(pa.concat_tables(table for piece in pieces for table in conformed(piece)))
