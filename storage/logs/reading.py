"""Picks a file's reader, and turns whatever goes wrong in it into a message that names the file."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..errors import InputError, RollbookError
from .formats.csv import read_delimited
from .formats.hdf5_npz import read_hdf5, read_npz
from .formats.jsonl import read_json
from .formats.minari import read_minari
from .formats.parquet import read_arrow, read_parquet
from .formats.zarr import read_zarr
from .ingest.normalize import RowReader
from .ingest.schema import LogSchema
from .source import CHUNK_BYTES, Chunk, LogFile, Settings, Table

READERS: dict[str, Callable[[LogFile, Settings], Iterator[Chunk]]] = {
    "csv": read_delimited,
    "json": read_json,
    "parquet": read_parquet,
    "arrow": read_arrow,
    "hdf5": read_hdf5,
    "npz": read_npz,
    "minari": read_minari,
    "zarr": read_zarr,
}
_SIGNATURES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\x89HDF": "hdf5", b"PK\x03\x04": "npz"}
_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".h5": "hdf5", ".hdf5": "hdf5", ".npz": "npz"}
_REFUSED = {
    (".pkl", ".pickle", ".pt", ".pth", ".joblib"): "a pickle can run code, so it is never opened. "
    "Load it yourself if you trust it, and pass the arrays to `rollbook.from_episodes`",
    (".xlsx", ".xls", ".ods"): "spreadsheets are not read. Save the sheet as CSV",
}
# What libraries raise for a file that is damaged, or is not what it seems.
_DAMAGE = (
    *(ValueError, OSError, EOFError, LookupError, TypeError, AttributeError, AssertionError, OverflowError),
    *(RuntimeError, pa.ArrowException, zipfile.BadZipFile, zlib.error),
)


def read_rows(reader: RowReader) -> Iterator[tuple[str, Table, LogSchema]]:
    """A file's rows, a few megabytes at a time, each with its agent and schema."""
    file, kind = reader.file, reader.settings.format
    try:
        kind = kind or detect_format(file)
        for chunk in _joined(READERS[kind](file, reader.settings)):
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


def detect_format(file: LogFile) -> str:
    if file.path.is_dir():
        return "zarr" if (file.path / "zarr.json").exists() else "minari"
    suffix = file.path.suffix.lower()
    for suffixes, reason in _REFUSED.items():
        if suffix in suffixes:
            raise ValueError(reason)
    with pa.input_stream(str(file.path)) as stream:
        head = stream.read(1024)
    if head.startswith(b"\x80"):
        raise ValueError(next(iter(_REFUSED.values())))
    if kind := next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), _SUFFIXES.get(suffix)):
        return kind
    named_json = {".json", ".jsonl", ".ndjson"} & {ending.lower() for ending in file.path.suffixes[-2:]}
    return "json" if named_json or head.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"{") else "csv"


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
