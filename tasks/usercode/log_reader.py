"""A user's function as the reader of a log format."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...storage.errors import InputError, RunError
from ...storage.logs.formats.in_memory import frame_table
from ...storage.logs.source import CHUNK_BYTES, Chunk, LogFile, Settings
from .code import Code, user_traceback

_EXPECTED = "It must return or yield pandas, Polars or Arrow tables, with a row for each step."


def read_with(code: Code, file: LogFile, settings: Settings) -> Iterator[Chunk]:
    """The rows that the function gives for one file, numbered in the order that it gives them."""
    rows = 0
    for frame in _frames(code, file):
        if not _is_table(frame):
            raise InputError(f"{code.label} gave a {type(frame).__name__} for {file.name}. {_EXPECTED}")
        try:
            table = frame_table(frame)
        except InputError as error:
            raise InputError(f"{code.label}, for {file.name}: {error}. {_EXPECTED}") from error
        size = max(CHUNK_BYTES * len(table) // max(table.nbytes, 1), 1)
        for start in range(0, len(table), size):
            part = table.slice(start, size)
            yield Chunk(part, rows + 1 + np.arange(len(part)))
            rows += len(part)


def _frames(code: Code, file: LogFile) -> Iterator[Any]:
    if not callable(function := code.build()):
        raise InputError(f"{code.label} is a {type(function).__name__}, and a log reader must be a function.")
    try:
        result = function(file.path)
        is_several = isinstance(result, Iterable) and not _is_table(result)
        yield from result if is_several else [result]
    except (Exception, SystemExit) as error:
        raise RunError(f"{code.label} failed on {file.name}.\n{user_traceback(error)}") from error


def _is_table(value: Any) -> bool:
    return hasattr(value, "__arrow_c_stream__") or isinstance(value, Mapping)
