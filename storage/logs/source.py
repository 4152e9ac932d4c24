"""What readers are given and what they yield. Importing this loads no table library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from ..batch import Bools, Ints
from ..errors import InputError
from ..spaces import Space

# pyarrow has no annotations, so these only tell a reader what is meant.
Table: TypeAlias = Any
Cells: TypeAlias = Any

CHUNK_BYTES = 8 << 20
MAX_ITEM_BYTES = 256 << 20  # One line, cell, row or compressed block.
MAX_EPISODE_BYTES = 2 << 30
MAX_EXPANSION = 2000  # Deflate reaches 1,032, so only a file that lacks its data passes this.
MAX_CHOICES = 100_000
METADATA_KEY = b"rollbook"  # Where an exported table says what its columns are.


@dataclass(frozen=True)
class Settings:
    """A job's `source`, apart from its path. `end` is one of its words, "length" or "idle"."""

    format: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    ids: str = "shared"
    end: str | None = None
    length: int | None = None
    idle: float | None = None
    action_space: Mapping[str, Any] = field(default_factory=dict)
    text: tuple[str, ...] = ()
    decimal: str | None = None
    time_format: str | None = None
    encoding: str = "utf-8"
    skip_bad_episodes: bool = False


@dataclass(frozen=True)
class LogFile:
    """One file of a log, or one folder of a format that takes a folder.

    Attributes:
        name: What messages call it.
        order: Its place among the log's files, which orders rows that have no step.
        number: From 1, and the same in every later import.
        scope: Files with the same scope share their episode ids.
    """

    name: str
    path: Path
    order: int = 0
    number: int = 1
    scope: int = 0


@dataclass(frozen=True)
class Chunk:
    """Some rows under the file's own column names.

    Attributes:
        rows: Each row's number in the file, from 1.
        ids: "local" if the episode column only counts through this file, and "flags" if an
            episode runs until a flag is set. Otherwise the job says.
        untyped: Whether text may stand for a number or a flag, as it does in CSV.
        decimal: The decimal mark of such text, if known.
        spaces, labels: What the file says of its own columns.
        rule: How episodes end, if the format has a way of its own.
    """

    table: Table
    rows: Ints
    agent: str = ""
    ids: Literal["local", "flags"] | None = None
    untyped: bool = False
    decimal: str | None = None
    spaces: Mapping[str, Space] = field(default_factory=dict)
    labels: Mapping[str, list[str]] = field(default_factory=dict)
    rule: str = ""


class Faults:
    """Raises at the first bad row or, when bad episodes are to be skipped, marks them all."""

    def __init__(self, locate: Callable[[int], str], rows: int, *, skip: bool) -> None:
        self.locate, self._skip = locate, skip
        self.bad = np.zeros(rows, dtype=bool)
        self.first = ""

    def add(self, bad: Bools, column: str | None, explain: Callable[[int], str], *, fatal: bool = False) -> None:
        """`explain(row)` says what was found. A `fatal` fault belongs to no one episode."""
        if not bad.any():
            return
        row = int(np.argmax(bad))
        message = f"{self.locate(row)}{'' if column is None else f', column {column!r}'}: {explain(row)}"
        if fatal:
            raise InputError(message)
        if not self._skip:
            raise InputError(f"{message} To leave such episodes out, set `skip_bad_episodes: true`.")
        self.bad |= bad
        self.first = self.first or message

    def among(self, rows: Ints) -> "Faults":
        """A fresh record for some of the rows, numbered from 0."""
        return Faults(lambda row: self.locate(int(rows[row])), len(rows), skip=self._skip)


def check_size(size: float, what: str, limit: int = MAX_ITEM_BYTES) -> None:
    """Refuse a size that a file declares, before anything of that size is allocated."""
    if size > limit:
        raise ValueError(f"{what} declares {size:,.0f} bytes, above the limit of {limit:,}")


def check_expansion(size: float, path: Path) -> None:
    """Refuse a file whose arrays are far larger than it could hold."""
    check_size(size, "the file", max(MAX_ITEM_BYTES, MAX_EXPANSION * path.stat().st_size))
