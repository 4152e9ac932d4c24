"""Picks a file's reader, and turns whatever goes wrong in it into a message that names the file."""

import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..errors import InputError, RollbookError
from .formats.table import BY_NAME, Read, detect_format
from .ingest.normalize import RowReader
from .ingest.schema import LogSchema
from .source import CHUNK_BYTES, Chunk, Table

# What libraries raise for a file that is damaged, or is not what it seems.
_DAMAGE = (
    *(ValueError, OSError, EOFError, LookupError, TypeError, AttributeError, AssertionError, OverflowError),
    *(RuntimeError, pa.ArrowException, zipfile.BadZipFile, zlib.error),
)


def read_rows(reader: RowReader, read: Read | None = None) -> Iterator[tuple[str, Table, LogSchema]]:
    """A file's rows, a few megabytes at a time, each with its agent and schema. `read` replaces its format's."""
    file, kind = reader.file, reader.settings.format
    try:
        if read is None:
            known = BY_NAME.get(kind or "") or detect_format(file.path)
            kind, read = known.name, known.read
        for chunk in _joined(read(file, reader.settings)):
            yield from reader.read(chunk)
    except RollbookError:
        raise
    except UnicodeError as error:
        raise InputError(f"{file.name} is not {reader.settings.encoding} text. Name its `encoding`.") from error
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip().rstrip(".")
        is_ours = type(error) is ValueError
        advice = "" if is_ours else " It may be cut short or damaged; `format` sets the format if it is another."
        raise InputError(f"{file.name} cannot be read{f' as {kind}' if kind else ''}: {cause}.{advice}") from error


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
        if chunk.agent in held and held[chunk.agent][0].table.schema != chunk.table.schema:
            yield release(chunk.agent)
        held.setdefault(chunk.agent, []).append(chunk)
        size += chunk.table.nbytes + 1024 * chunk.table.num_columns
        if size >= CHUNK_BYTES * 3 // 4:
            yield from map(release, list(held))
            size = 0
    yield from map(release, list(held))
