"""The files that a key counts, and how to tell that they are still as they were counted."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from glob import iglob
from pathlib import Path
from typing import TypeAlias

from ...storage.keys import file_digest

# A file's inode, size, and times of last write and last change. None if there is no such file.
Stamp: TypeAlias = tuple[int, int, int, int] | None

# Hidden files that version control, editors and file systems keep for themselves.
_LITTER = re.compile(
    r"\.(git\w*|hg\w*|svn|dvc|DS_Store|ipynb_checkpoints|idea|vscode|venv|tox|env|\w*cache|nfs\w+|rollbook.*|[_#~].*)"
    r"|\..*(\.(sw[a-p]|tmp|lock|crc)|~)"
)
# Records that a simulator or a trainer goes on writing beside the files that are read.
_RECORD = re.compile(r".*(\.(log|mp4|gif|meta\.json)|monitor\.csv|progress\.csv)|events\.out\.tfevents\..*")


def stamp(path: str) -> Stamp:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def is_record(path: str) -> bool:
    return bool(_RECORD.fullmatch(os.path.basename(path)))


@dataclass(frozen=True)
class File:
    """A file as it was when its key was computed.

    Attributes:
        changed_ns: Its `st_ctime_ns`, which a copy that keeps the time of the last write cannot keep.
    """

    path: str
    digest: str
    size: int
    modified_ns: int
    changed_ns: int | None = None

    def is_here(self) -> bool:
        if (now := stamp(self.path)) is None:
            return False
        _, size, modified_ns, changed_ns = now
        if size != self.size:
            return False
        is_untouched = modified_ns == self.modified_ns and self.changed_ns in (None, changed_ns)
        return is_untouched or _digest(self.path, now) == self.digest


@lru_cache(maxsize=1 << 14)
def _digest(path: str, at: Stamp) -> str:
    return file_digest(Path(path))


@dataclass(frozen=True)
class Listing:
    """What a folder or a pattern held when its key was computed.

    Attributes:
        pattern: An absolute glob pattern.
        store: The run's store, which may lie within.
    """

    pattern: str
    paths: frozenset[str]
    store: str

    def newcomer(self) -> str | None:
        """A file that was not counted, and is of the same type as one that was, as a later checkpoint is."""
        suffixes = {Path(path).suffix for path in self.paths if not is_record(path)}
        for match in iglob(self.pattern, recursive=True):
            for path in paths_below(Path(os.path.normpath(match)), self.store, hidden=False):
                if path.suffix in suffixes and str(path) not in self.paths and not is_record(str(path)):
                    return str(path)
        return None


def paths_below(path: Path, store: str, *, hidden: bool) -> Iterator[Path]:
    """A file, or those below a folder, apart from bytecode, stores and other tools' litter."""

    def counts(name: str) -> bool:
        return name != "__pycache__" and (name[0] != "." or (hidden and not _LITTER.fullmatch(name)))

    if path.is_file():
        yield path
    for parent, folders, names in os.walk(path, followlinks=True):
        real = os.path.realpath(parent)
        is_loop = os.path.islink(parent) and any(real == os.path.realpath(up) for up in Path(parent).parents)
        if is_loop or real == store or ("store.json" in names and "shards" in folders):
            folders.clear()
            continue
        folders[:] = sorted(filter(counts, folders))
        files = (Path(parent, name) for name in sorted(filter(counts, names)))
        yield from (file for file in files if file.is_file())
