"""The files that a `source` names."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....storage.errors import InputError
from ....storage.logs.formats.table import format_by_name, is_dataset_folder
from ....storage.names import natural_order
from ....tasks.usercode.code import File
from ...job.resolver import Resolver

_NOT_LOGS = ("namespace_metadata.json",)
_MINARI_FILES = ("main_data.hdf5",)
_JOURNALS = ("-wal", "-shm", "-journal")  # What SQLite keeps beside a database.


def find_logs(patterns: Sequence[str], resolver: Resolver, where: str, *, any_name: bool = False) -> dict[str, Path]:
    """Each log by the name that messages and manifests give it, with `part-2` before `part-10`.

    Of a folder's files, those with a known format's ending count, or with `any_name` all that are not hidden.
    """
    found: dict[str, Path] = {}
    for pattern in patterns:
        full = resolver.path(pattern)
        if full.exists() or not glob.has_magic(pattern):
            matches = [resolver.existing(pattern, where)]
        else:
            within = os.path.join(glob.escape(str(resolver.folder)), os.path.expanduser(pattern))
            matches = [Path(os.path.normpath(match)) for match in glob.glob(within, recursive=True)]
        logs = [log for match in matches for log in _logs_at(match, any_name)]
        if not logs and not full.is_dir():
            raise InputError(f"{where}: nothing matches {full}.")
        if not logs:
            raise InputError(f"{where}: {full} holds no file with the name of a log, such as .csv or .parquet.")
        is_absolute = os.path.isabs(os.path.expanduser(pattern))
        for log in logs:  # A file that two patterns or a link lead to is read once.
            found.setdefault(os.path.realpath(log), log if is_absolute else Path(os.path.relpath(log, resolver.folder)))
    folders = tuple(os.path.join(real, "") for real in found if os.path.isdir(real))
    names = sorted((name.as_posix() for real, name in found.items() if not real.startswith(folders)), key=natural_order)
    return {name: resolver.path(name) for name in names}


def _logs_at(path: Path, any_name: bool) -> Iterator[Path]:
    if path.name.endswith(_JOURNALS):
        return
    if path.name in _MINARI_FILES and is_dataset_folder(path.parent):
        yield path.parent
    elif not path.is_dir() or is_dataset_folder(path):
        yield path
    elif not (path / "store.json").exists():
        for child in path.iterdir():
            is_hidden = child.name.startswith((".", "_", "~$")) or child.name in _NOT_LOGS
            if not is_hidden and (child.is_dir() or any_name or format_by_name(child)):
                yield from _logs_at(child, any_name)


def files_of(log: Path, resolver: Resolver) -> tuple[File, ...]:
    """All that decides a log's rows. A database that is in use has its newest rows in a file beside it."""
    recent = log.with_name(f"{log.name}-wal")
    has_recent = recent.is_file() and recent.stat().st_size > 0
    return (*resolver.files(log), *([resolver.file(recent)] if has_recent else []))
