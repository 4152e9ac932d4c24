"""The files that a `source` names, on a disk or on S3, and what they hold now.

A growing log may have thousands, all looked at in every run, so paths stay plain text here.
"""

import glob
import os
import posixpath
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ....storage.errors import InputError, RollbookError, RunError
from ....storage.keys import content_key
from ....storage.logs.formats.table import format_by_name, is_dataset_folder
from ....tasks.ingest import Remote
from ....tasks.usercode.counted_files import File, stamp
from ...job.resolver import Resolver
from .folder_rules import (
    VERSIONED_TABLES,
    among_logs,
    log_order,
    may_hold_rows,
    refuse_versioned_table,
    rotated_copies,
    table_root,
)

Location: TypeAlias = str | Remote

_NOT_LOGS = ("namespace_metadata.json",)
_MINARI_FILES = ("main_data.hdf5",)
_JOURNALS = ("-wal", "-shm", "-journal")  # What SQLite keeps beside a database.
_NO_LOGS = "holds no file with the name of a log, such as .csv or .parquet."
_CLOCK_RESOLUTION_NS = 2 * 10**9


class _Path(NamedTuple):
    path: str
    is_folder: bool
    is_link: bool


class Found(NamedTuple):
    """The files that a `path` leads to.

    Attributes:
        logs: Each by the name that messages and manifests give it, in the order of their rows.
        unread: Files in the folders that may hold rows, and have no log's ending.
        rotated: Earlier parts of logs that were named singly, or by a pattern.
    """

    logs: dict[str, Location]
    unread: list[str]
    rotated: list[str]


def find_logs(patterns: Sequence[str], resolver: Resolver, where: str, *, any_name: bool = False) -> Found:
    """Of a folder's files, those with a known format's ending count, or with `any_name` all that are not hidden."""
    found: dict[str, tuple[str, Location]] = {}
    unread: list[str] = []
    beside: list[str] = []
    for pattern in patterns:  # A file that two patterns or a link lead to is read once.
        finder = _on_s3 if "://" in pattern else partial(_on_disk, resolver)
        own, others, neighbors = finder(pattern, where, any_name)
        unread += may_hold_rows(others, [name for _, name, _ in own])
        beside += neighbors
        for real, name, location in own:
            found.setdefault(real, (name, location))
    folders = tuple(real for real in found if real.endswith(os.sep))
    logs = dict(log for real, log in found.items() if real in folders or not real.startswith(folders))
    logs = {name: logs[name] for name in sorted(logs, key=log_order)}
    return Found(logs, sorted(set(unread) - logs.keys()), sorted(set(rotated_copies(beside, logs))))


# Each log's real path, which ends in a slash for a folder, its name and its location.
# Then the names of the folders' other files, and of the files that lie beside those that were matched singly.
_Listed: TypeAlias = tuple[list[tuple[str, str, Location]], list[str], list[str]]


def _on_disk(resolver: Resolver, pattern: str, where: str, any_name: bool) -> _Listed:
    full = resolver.path(pattern)
    is_exact = full.exists() or not glob.has_magic(pattern)
    if is_exact:
        matches = [str(resolver.existing(pattern, where))]
    else:
        within = os.path.join(glob.escape(str(resolver.folder)), os.path.expanduser(pattern))
        matches = [os.path.normpath(match) for match in glob.glob(within, recursive=True)]
    at_matches = [_logs_at(match, any_name) for match in matches]
    logs = [log for own, _ in at_matches for log in own]
    if not logs:
        raise InputError(f"{where}: {full} {_NO_LOGS}" if full.is_dir() else f"{where}: nothing matches {full}.")
    if not is_exact or full.is_dir():
        _refuse_versioned_folders({os.path.dirname(log.path) for log in logs}, where)
    is_absolute = os.path.isabs(os.path.expanduser(pattern))

    @cache
    def prefixes(parent: str) -> tuple[str, str]:
        """Of the real paths in a folder, and of the names."""
        shown = parent if is_absolute else os.path.relpath(parent, resolver.folder)
        prefix = "" if shown == "." else os.path.join(shown, "").replace(os.sep, "/")
        return os.path.join(os.path.realpath(parent), ""), prefix

    def named(path: str) -> str:
        parent, own = os.path.split(path)
        return prefixes(parent)[1] + own

    found: list[tuple[str, str, Location]] = []
    for log, is_folder, is_link in logs:
        parent, own = os.path.split(log)
        real = os.path.realpath(log) if is_link else prefixes(parent)[0] + own
        found.append((real + os.sep * is_folder, prefixes(parent)[1] + own, log))
    beside = []
    for parent in {os.path.dirname(path) for path in {log.path for log in logs}.intersection(matches)}:
        with suppress(PermissionError):
            beside += [prefixes(parent)[1] + name for name in os.listdir(parent)]
    return found, [named(path) for _, others in at_matches for path in others], beside


def _refuse_versioned_folders(folders: set[str], where: str) -> None:
    for root in sorted(folders | set(map(table_root, folders))):
        for marker in (marker for marker in VERSIONED_TABLES if os.path.isdir(os.path.join(root, marker))):
            refuse_versioned_table(where, root, marker, os.listdir(os.path.join(root, marker)))


def _logs_at(path: str, any_name: bool) -> tuple[list[_Path], list[str]]:
    """The logs at a path that the job names and, if it is a folder, its other files."""
    if path.endswith(_JOURNALS):
        return [], []
    if path.endswith(_MINARI_FILES) and is_dataset_folder(Path(path).parent):
        return [_Path(os.path.dirname(path), True, os.path.islink(os.path.dirname(path)))], []
    if not os.path.isdir(path):
        return [_Path(path, False, os.path.islink(path))], []
    below = list(_below(path))
    files = [log.path for log in below if not log.is_folder]
    logs = {*among_logs(files, any_name), *filter(_is_bare_parquet, files)}
    return [log for log in below if log.is_folder or log.path in logs], [file for file in files if file not in logs]


def _is_bare_parquet(path: str) -> bool:
    """Hive, Athena and Impala write Parquet files with no ending."""
    if "." in os.path.basename(path) or not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4) == b"PAR1"
    return False


def _below(folder: str) -> Iterator[_Path]:
    if is_dataset_folder(Path(folder)):
        yield _Path(folder, True, os.path.islink(folder))
    elif os.path.isfile(os.path.join(folder, "meta", "info.json")) and os.path.isdir(os.path.join(folder, "data")):
        yield from _below(os.path.join(folder, "data"))  # LeRobot keeps tables that are no steps in `meta`.
    elif not os.path.exists(os.path.join(folder, "store.json")):
        for child in list(os.scandir(folder)):
            if not _is_hidden(child.name):
                yield from _below(child.path) if child.is_dir() else [_Path(child.path, False, child.is_symlink())]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$")) or name in _NOT_LOGS or name.endswith(_JOURNALS)


def _on_s3(pattern: str, where: str, any_name: bool) -> _Listed:
    from ....storage.s3 import open_s3

    scheme, _, rest = pattern.partition("://")
    bucket, *parts = rest.rstrip("/").split("/")
    objects = open_s3(url := f"{scheme}://{bucket}", where=where)
    fixed = next((count for count, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    prefix = "/".join(parts[:fixed])
    stats = {stat.path: stat for stat in objects.list(prefix)}
    if not stats and parts and fixed == len(parts):
        try:
            return [(f"{url}/{prefix}", f"{url}/{prefix}", Remote(url, objects.stat(prefix)))], [], []
        except FileNotFoundError:
            raise InputError(f"{where}: {pattern} does not exist.") from None
    rests = {path: _after_match(path.split("/"), parts) for path in stats}
    named = [path for path, rest in rests.items() if rest == []]
    within = _without_lerobot_meta([path for path, rest in rests.items() if rest and not any(map(_is_hidden, rest))])
    if any(path.rpartition("/")[2] in ("zarr.json", "store.json", *_MINARI_FILES) for path in (*named, *within)):
        raise InputError(
            f"{where}: {pattern} holds a store, or a Minari or Zarr dataset. Only single files are read from S3."
        )
    if not (paths := [*named, *among_logs(within, any_name)]):
        raise InputError(f"{where}: {pattern} {_NO_LOGS}")
    listed = list(stats)
    if (root := table_root(prefix)) != prefix:
        with suppress(RollbookError):  # The user may have rights to this part of the table alone.
            listed += [stat.path for marker in VERSIONED_TABLES for stat in objects.list(posixpath.join(root, marker))]
    _refuse_versioned_prefixes({posixpath.dirname(path) for path in paths}, listed, url, where)
    others = sorted(set(within).difference(paths))
    logs: list[tuple[str, str, Location]] = [(f"{url}/{p}", f"{url}/{p}", Remote(url, stats[p])) for p in paths]
    return logs, [f"{url}/{path}" for path in others], [f"{url}/{path}" for path in stats if named]


def _without_lerobot_meta(paths: list[str]) -> list[str]:
    """As `_below`, of a LeRobot dataset only `data` counts."""
    roots = (path.removesuffix("meta/info.json") for path in paths if f"/{path}".endswith("/meta/info.json"))
    for root in list(roots):
        if any(path.startswith(f"{root}data/") for path in paths):
            paths = [path for path in paths if not path.startswith(root) or path.startswith(f"{root}data/")]
    return paths


def _refuse_versioned_prefixes(folders: set[str], listed: Sequence[str], url: str, where: str) -> None:
    roots = folders | set(map(table_root, folders))
    for folder, name in map(posixpath.split, listed):
        root, marker = posixpath.split(folder)
        if marker in VERSIONED_TABLES and root in roots:
            refuse_versioned_table(where, f"{url}/{root}", marker, [name])


def _after_match(path: list[str], pattern: list[str]) -> list[str] | None:
    """The parts of a path below the file or folder that a pattern matches, or None if it matches none."""
    if not pattern:
        return path
    if pattern[0] == "**":
        rests = (_after_match(path[skipped:], pattern[1:]) for skipped in range(len(path)))
        return next((rest for rest in rests if rest is not None), None)
    return _after_match(path[1:], pattern[1:]) if path and fnmatchcase(path[0], pattern[0]) else None


def paths_at(location: Location) -> list[str]:
    """The local files of a log, any of which may still be being written. An object on S3 appears whole."""
    if isinstance(location, Remote):
        return []
    return (
        [str(file) for file in Path(location).rglob("*") if file.is_file()] if os.path.isdir(location) else [location]
    )


def files_of(location: Location, resolver: Resolver) -> tuple[File, ...]:
    """All that decides a log's rows. A database that is in use has its newest rows in a file beside it."""
    if isinstance(location, Remote):
        return ()
    recent = Path(f"{location}-wal")
    has_recent = recent.is_file() and recent.stat().st_size > 0
    return (*resolver.files(Path(location)), *([resolver.file(recent)] if has_recent else []))


def digest_of(location: Location, files: Sequence[File]) -> str:
    if isinstance(location, Remote):
        return content_key(location.stat.etag, location.stat.size)
    return content_key([(os.path.relpath(file.path, location), file.digest) for file in files])


class Seen(NamedTuple):
    """A log's digest, which holds for as long as its file has this stamp. With no stamp, it is hashed in every run."""

    digest: str
    stamp: str | None = None


class Logs:
    """Some logs as they are now. One that is untouched since it was `seen` is not opened."""

    def __init__(self, locations: Mapping[str, Location], resolver: Resolver, seen: Mapping[str, Seen]) -> None:
        self.locations, self._resolver = locations, resolver
        self._files: dict[str, tuple[File, ...]] = {}
        self.seen = {name: self._look_at(name, seen.get(name)) for name in locations}
        self.digests = {name: own.digest for name, own in self.seen.items()}

    def _look_at(self, name: str, earlier: Seen | None) -> Seen:
        location = self.locations[name]
        now = stamp(location) if isinstance(location, str) else None
        if earlier is not None and now is not None and earlier.stamp == str(now):
            return earlier
        # A file written just now could change again, and keep its stamp.
        is_old = now is not None and time.time_ns() - now[-1] > _CLOCK_RESOLUTION_NS
        files = self._files[name] = files_of(location, self._resolver)
        # A folder's stamp says nothing of its files, nor a database's of its journal.
        is_one_file = isinstance(location, str) and format_by_name(location) and [f.path for f in files] == [location]
        return Seen(digest_of(location, files), str(now) if is_old and is_one_file else None)

    def files(self, name: str) -> tuple[File, ...]:
        if name not in self._files:
            self._files[name] = files_of(self.locations[name], self._resolver)
            if digest_of(self.locations[name], self._files[name]) != self.digests[name]:
                raise RunError(f"{name} has changed since the run began.")
        return self._files[name]
