"""The files that a `source` names."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....storage.errors import InputError
from ....storage.logs.source import is_dataset_folder
from ....storage.names import natural_order
from ...job.resolver import Resolver

_LOG_NAME = re.compile(r"(?i).*\.(csv|tsv|jsonl?|ndjson|parquet|pq|arrow|feather|h5|hdf5|npz)(\.(gz|bz2|zst))?")
_NOT_LOGS = ("namespace_metadata.json",)
_MINARI_FILES = ("main_data.hdf5",)


def find_logs(patterns: Sequence[str], resolver: Resolver, where: str) -> dict[str, Path]:
    """Each log by the name that messages and manifests give it, with `part-2` before `part-10`."""
    found: dict[str, Path] = {}
    for pattern in patterns:
        full = resolver.path(pattern)
        if full.exists() or not glob.has_magic(pattern):
            matches = [resolver.existing(pattern, where)]
        else:
            within = os.path.join(glob.escape(str(resolver.folder)), os.path.expanduser(pattern))
            matches = [Path(os.path.normpath(match)) for match in glob.glob(within, recursive=True)]
        logs = [log for match in matches for log in _logs_at(match)]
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


def _logs_at(path: Path) -> Iterator[Path]:
    if path.name in _MINARI_FILES and is_dataset_folder(path.parent):
        yield path.parent
    elif not path.is_dir() or is_dataset_folder(path):
        yield path
    elif not (path / "store.json").exists():
        for child in path.iterdir():
            is_hidden = child.name.startswith((".", "_", "~$")) or child.name in _NOT_LOGS
            if not is_hidden and (child.is_dir() or _LOG_NAME.fullmatch(child.name)):
                yield from _logs_at(child)
