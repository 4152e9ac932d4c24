"""The files that a `source` names, on a disk or on S3, and what they hold now.

A growing log may have thousands, all looked at in every run, so paths stay plain text here.
"""

import glob
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypeAlias

from ....storage.errors import InputError, RunError
from ....storage.keys import content_key
from ....storage.logs.formats.table import format_by_name, is_dataset_folder
from ....storage.names import natural_order
from ....tasks.ingest import Remote
from ....tasks.usercode.counted_files import File, stamp
from ...job.resolver import Resolver

Location: TypeAlias = str | Remote

_NOT_LOGS = ("namespace_metadata.json",)
_MINARI_FILES = ("main_data.hdf5",)
_JOURNALS = ("-wal", "-shm", "-journal")  # What SQLite keeps beside a database.
_NO_LOGS = "holds no file with the name of a log, such as .csv or .parquet."
_CLOCK_RESOLUTION_NS = 2 * 10**9


class _Found(NamedTuple):
    path: str
    is_folder: bool
    is_link: bool


def find_logs(
    patterns: Sequence[str], resolver: Resolver, where: str, *, any_name: bool = False
) -> dict[str, Location]:
    """Each log by the name that messages and manifests give it, with `part-2` before `part-10`.

    Of a folder's files, those with a known format's ending count, or with `any_name` all that are not hidden.
    """
    found: dict[str, tuple[str, Location]] = {}
    for pattern in patterns:  # A file that two patterns or a link lead to is read once.
        finder = _on_s3(pattern, where, any_name) if "://" in pattern else _on_disk(pattern, resolver, where, any_name)
        for real, name, location in finder:
            found.setdefault(real, (name, location))
    folders = tuple(real for real in found if real.endswith(os.sep))
    logs = dict(log for real, log in found.items() if real in folders or not real.startswith(folders))
    return {name: logs[name] for name in sorted(logs, key=natural_order)}


def _on_disk(pattern: str, resolver: Resolver, where: str, any_name: bool) -> Iterator[tuple[str, str, Location]]:
    """Each log's real path, which ends in a slash for a folder, its name and its path."""
    full = resolver.path(pattern)
    if full.exists() or not glob.has_magic(pattern):
        matches = [str(resolver.existing(pattern, where))]
    else:
        within = os.path.join(glob.escape(str(resolver.folder)), os.path.expanduser(pattern))
        matches = [os.path.normpath(match) for match in glob.glob(within, recursive=True)]
    logs = [log for match in matches for log in _logs_at(match, any_name)]
    if not logs:
        raise InputError(f"{where}: {full} {_NO_LOGS}" if full.is_dir() else f"{where}: nothing matches {full}.")
    is_absolute = os.path.isabs(os.path.expanduser(pattern))
    parents: dict[str, tuple[str, str]] = {}
    for log, is_folder, is_link in logs:
        parent, own = os.path.split(log)
        if parent not in parents:
            shown = parent if is_absolute else os.path.relpath(parent, resolver.folder)
            prefix = "" if shown == "." else os.path.join(shown, "").replace(os.sep, "/")
            parents[parent] = os.path.join(os.path.realpath(parent), ""), prefix
        real = os.path.realpath(log) if is_link else parents[parent][0] + own
        yield real + os.sep * is_folder, parents[parent][1] + own, log


def _logs_at(path: str, any_name: bool) -> list[_Found]:
    """The logs at a path that the job names."""
    if path.endswith(_JOURNALS):
        return []
    if path.endswith(_MINARI_FILES) and is_dataset_folder(Path(path).parent):
        return [_Found(os.path.dirname(path), True, os.path.islink(os.path.dirname(path)))]
    if not os.path.isdir(path):
        return [_Found(path, False, os.path.islink(path))]
    below = list(_below(path))
    files = set(_among_logs([log.path for log in below if not log.is_folder], any_name))
    return [log for log in below if log.is_folder or log.path in files]


def _below(folder: str) -> Iterator[_Found]:
    if is_dataset_folder(Path(folder)):
        yield _Found(folder, True, os.path.islink(folder))
    elif os.path.isfile(os.path.join(folder, "meta", "info.json")) and os.path.isdir(os.path.join(folder, "data")):
        yield from _below(os.path.join(folder, "data"))  # LeRobot keeps tables that are no steps in `meta`.
    elif not os.path.exists(os.path.join(folder, "store.json")):
        for child in list(os.scandir(folder)):
            if not _is_hidden(child.name):
                yield from _below(child.path) if child.is_dir() else [_Found(child.path, False, child.is_symlink())]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$")) or name in _NOT_LOGS or name.endswith(_JOURNALS)


def _among_logs(paths: Sequence[str], any_name: bool) -> list[str]:
    """Those of a folder's files that count as logs."""
    if any_name:
        return list(paths)
    formats = {path: known for path in paths if (known := format_by_name(path))}
    return [path for path, known in formats.items() if not known.yields] or list(formats)


def _on_s3(pattern: str, where: str, any_name: bool) -> Iterator[tuple[str, str, Location]]:
    from ....storage.s3 import open_s3

    scheme, _, rest = pattern.partition("://")
    bucket, *parts = rest.rstrip("/").split("/")
    objects = open_s3(url := f"{scheme}://{bucket}", where=where)
    fixed = next((count for count, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    stats = {stat.path: stat for stat in objects.list("/".join(parts[:fixed]))}
    if not stats and parts and fixed == len(parts):
        try:
            stats = {"/".join(parts): objects.stat("/".join(parts))}
        except FileNotFoundError:
            raise InputError(f"{where}: {pattern} does not exist.") from None
    rests = {path: _after_match(path.split("/"), parts) for path in stats}
    named = [path for path, rest in rests.items() if rest == []]
    within = [path for path, rest in rests.items() if rest and not any(map(_is_hidden, rest))]
    if any(path.rpartition("/")[2] in ("zarr.json", "store.json", *_MINARI_FILES) for path in (*named, *within)):
        raise InputError(
            f"{where}: {pattern} holds a store, or a Minari or Zarr dataset. Only single files are read from S3."
        )
    if not (paths := [*named, *_among_logs(within, any_name)]):
        raise InputError(f"{where}: {pattern} {_NO_LOGS}")
    return ((f"{url}/{path}", f"{url}/{path}", Remote(url, stats[path])) for path in paths)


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
