"""Opens a log as text."""

import io

import pyarrow as pa

from .source import LogFile, Settings


def open_text(file: LogFile, settings: Settings, *, errors: str = "strict") -> io.TextIOWrapper:
    """Decompressed, with no byte order mark, and with `\\n` for every line ending."""
    encoding = "utf-8-sig" if settings.encoding == "utf-8" else settings.encoding
    return io.TextIOWrapper(pa.input_stream(str(file.path)), encoding, errors)
