"""Picks a file's reader, and turns whatever goes wrong in it into a message that names the file."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..errors import InputError, RollbookError
from .formats.table import BY_NAME, COMPRESSIONS, Read, detect_format
from .ingest.coerce import Values
from .ingest.normalize import RowReader
from .ingest.roles import fold
from .ingest.schema import LogSchema
from .source import CHUNK_BYTES, Chunk, LogFile, Settings, Table

_FREE_EXPANSION_BYTES, _MAX_COMPRESSION = 64 << 20, 200
_COLUMN_BYTES = 16 << 10  # Each column of a chunk has a fixed cost, so a wide table's chunks are larger.
_PARTITION = re.compile(r"([^\W\d]\w*)=([^=]*)")

# What libraries raise for a file that is damaged, or is not what it seems.
_DAMAGE = (
    *(ValueError, OSError, EOFError, LookupError, TypeError, AttributeError, AssertionError, OverflowError),
    *(RuntimeError, pa.ArrowException, zipfile.BadZipFile, zlib.error),
)


def read_rows(reader: RowReader, read: Read | None = None) -> Iterator[tuple[str, Table, LogSchema]]:
    """A file's rows, a few megabytes at a time, each with its agent and schema. `read` replaces its format's."""
    with _opened(reader.file, reader.settings, read) as chunks:
        for chunk in chunks:
            yield from reader.read(chunk)


def read_columns(file: LogFile, settings: Settings) -> Iterator[Values]:
    """A table that is no log, such as one of rewards, a few megabytes at a time."""
    with _opened(file, settings, None) as chunks:
        yield from (Values(chunk, settings, file.name) for chunk in chunks)


@contextmanager
def _opened(file: LogFile, settings: Settings, read: Read | None) -> Iterator[Iterator[Chunk]]:
    kind = settings.format
    try:
        if read is None:
            _check_compression(file.path)
            known = BY_NAME.get(kind or "") or detect_format(file.path)
            kind, read = known.name, known.read
        yield (_with_partitions(chunk, file) for chunk in _joined(read(file, settings)))
    except RollbookError:
        raise
    except UnicodeError as error:
        raise InputError(f"{file.name} is not {settings.encoding} text. Name its `encoding`.") from error
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip().rstrip(".")
        is_ours = type(error) is ValueError
        advice = "" if is_ours else " It may be cut short or damaged; `format` sets the format if it is another."
        raise InputError(f"{file.name} cannot be read{f' as {kind}' if kind else ''}: {cause}.{advice}") from error


def _check_compression(path: Path) -> None:
    """Refuse a file as soon as it has expanded far more than logs do, and before any of it is parsed."""
    if path.suffix not in (*COMPRESSIONS, ".lz4") or path.is_dir():
        return
    codec = pa.Codec.detect(str(path)).name
    with pa.OSFile(str(path)) as packed, pa.CompressedInputStream(packed, codec) as stream:
        size = 0
        while block := stream.read_buffer(CHUNK_BYTES):
            if (size := size + len(block)) > max(_FREE_EXPANSION_BYTES, _MAX_COMPRESSION * packed.tell()):
                raise ValueError(
                    f"it expands to over {_MAX_COMPRESSION} times its size, which is the limit. "
                    "If you trust it and have the room, decompress it first"
                )


def _with_partitions(chunk: Chunk, file: LogFile) -> Chunk:
    """Hive's folders, such as `country=US`, as columns. A column that the file has itself stands."""
    table, own, added = chunk.table, {fold(name) for name in chunk.table.column_names}, []
    for folder in reversed(file.name.split("/")[:-1]):
        if (match := _PARTITION.fullmatch(folder)) and fold(match[1]) not in own:
            value = None if match[2] == "__HIVE_DEFAULT_PARTITION__" else unquote(match[2])
            table = table.append_column(match[1], pa.repeat(pa.scalar(value, pa.string()), len(table)))
            own.add(fold(match[1]))
            added.append(match[1])
    return replace(chunk, table=table, partitions=tuple(added))


def _joined(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Join each agent's small chunks, as a format with one episode or step to a record gives."""
    held: dict[str, list[Chunk]] = {}
    size = 0

    def release(agent: str) -> Chunk:
        parts = held.pop(agent)
        return replace(
            parts[0], table=pa.concat_tables(p.table for p in parts), rows=np.concatenate([p.rows for p in parts])
        )

    for chunk in (chunk for chunk in chunks if len(chunk.rows)):
        if chunk.agent in held and _kind(held[chunk.agent][0]) != _kind(chunk):
            yield release(chunk.agent)
        held.setdefault(chunk.agent, []).append(chunk)
        size += chunk.table.nbytes + 1024 * chunk.table.num_columns
        if size >= max(CHUNK_BYTES * 3 // 4, _COLUMN_BYTES * chunk.table.num_columns):
            yield from map(release, list(held))
            size = 0
    yield from map(release, list(held))


def _kind(chunk: Chunk) -> tuple[object, ...]:
    """What chunks must share to be joined."""
    return chunk.table.schema, chunk.spaces, chunk.doubts
