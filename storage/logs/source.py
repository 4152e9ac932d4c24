"""What readers are given and what they yield. Importing this loads no table library."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from ..batch import Bools, Ints
from ..doubts import Doubt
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
EXCEL_DAYS, SECONDS = "excel", "seconds"  # The values of `time_format` that are for numbers.
METADATA_KEY = b"rollbook"  # Where an exported table says what its columns are.
_ONLY_IF_SET = ("behavior", "missing_reward", "missing_code", "missing_obs", "rewards", "sheet", "duplicates", "pooled")


@dataclass(frozen=True)
class LateRewards:
    """A job's `source.rewards`, apart from its path."""

    key: str
    within: float | None = None
    default: float = 0.0
    time: str | Literal[False] | None = None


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
    # These are None unless a job sets them, and only then do they count in a key.
    behavior: str | Mapping[str, float] | None = None
    missing_reward: float | None = None
    missing_code: float | Literal[False] | None = None
    missing_obs: str | float | None = None
    rewards: LateRewards | None = None
    sheet: str | None = None
    duplicates: str | None = None
    pooled: bool | None = None

    def for_key(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None or name not in _ONLY_IF_SET}

    @property
    def named(self) -> dict[str, Any]:
        """The roles for which the job names columns."""
        return {role: wanted for role, wanted in self.columns.items() if wanted is not False}

    @property
    def wait(self) -> float | None:
        """For how many seconds a decision's reward may still come, if the job says."""
        return None if self.rewards is None else self.rewards.within

    @property
    def strptime_format(self) -> str | None:
        return None if self.time_format in (EXCEL_DAYS, SECONDS) else self.time_format

    @property
    def late_rewards(self) -> LateRewards:
        """`rewards`, for code that runs only if it is set."""
        assert self.rewards is not None
        return self.rewards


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
        doubts: About the file.
        curve: In a trainer's log, the curve whose points the rows are.
        partitions: The columns that come from the names of the file's folders.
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
    doubts: tuple[Doubt, ...] = ()
    curve: str = ""
    partitions: tuple[str, ...] = ()


class Faults:
    """Raises at the first bad row or, when bad episodes are to be skipped, marks them all."""

    def __init__(self, locate: Callable[[int], str], rows: int, *, skip: bool) -> None:
        self.locate, self._skip = locate, skip
        self.bad = np.zeros(rows, dtype=bool)
        self.first = ""

    def add(
        self,
        bad: Bools,
        column: str | None,
        explain: Callable[[int], str],
        *,
        fatal: bool = False,
        advise_skip: bool = True,
    ) -> None:
        """`explain(row)` says what was found. A `fatal` fault belongs to no one episode.

        Skipping is not advised where the episodes that it leaves out are likely to differ from the rest.
        """
        if not bad.any():
            return
        row = int(np.argmax(bad))
        message = f"{self.locate(row)}{'' if column is None else f', column {column!r}'}: {explain(row)}"
        if fatal or not (self._skip or advise_skip):
            raise InputError(message)
        if not self._skip:
            raise InputError(
                f"{message} If such episodes are few and like the rest, leave them out with `skip_bad_episodes: true`."
            )
        self.bad |= bad
        self.first = self.first or message

    def among(self, rows: Ints) -> "Faults":
        """A fresh record for some of the rows, numbered from 0."""
        return Faults(lambda row: self.locate(int(rows[row])), len(rows), skip=self._skip)


def units_per_second(newest: float) -> float:
    """Times since 1970 show their unit by their size. Smaller numbers count as seconds."""
    return next((unit for unit in (1e9, 1e6, 1e3) if newest > 1e8 * unit), 1.0)


def check_size(size: float, what: str, limit: int = MAX_ITEM_BYTES) -> None:
    """Refuse a size that a file declares, before anything of that size is allocated."""
    if size > limit:
        raise ValueError(f"{what} declares {size:,.0f} bytes, above the limit of {limit:,}")


def check_expansion(size: float, path: Path) -> None:
    """Refuse a file whose arrays are far larger than it could hold."""
    check_size(size, "the file", max(MAX_ITEM_BYTES, MAX_EXPANSION * path.stat().st_size))
