"""Lets files of results, such as monitor.csv, stand where `compare` and `report` expect a store and its datasets."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...storage.errors import InputError
from .common import store_or_temporary


def store_and_names(store: str | Path, datasets: Sequence[str]) -> tuple[str | Path, tuple[str, ...]]:
    """As given, unless `store` is a file. Then all are files, and are imported into a store that lasts until exit."""
    if not os.path.isfile(os.path.expanduser(store)):
        return store, tuple(datasets)
    from .jobs import run

    paths = [Path(os.path.abspath(os.path.expanduser(path))) for path in (store, *datasets)]
    for given, path in zip(datasets, paths[1:], strict=True):
        if not path.is_file():
            raise InputError(f"{store} is a file and not a store, so {given} must be a file too, and it is not.")
    names, location = _names(paths), store_or_temporary(None).location
    sources = {name: {"source": {"path": str(path)}} for name, path in zip(names, paths, strict=True)}
    run({"store": location, "datasets": sources})
    return location, names


def _names(paths: Sequence[Path]) -> tuple[str, ...]:
    """The files' names without their endings or, if those are alike, the parts of their paths that differ."""
    words = [path.stem for path in paths]
    if len(set(words)) < len(paths):
        shared = set.intersection(*(set(path.parts) for path in paths))
        words = ["-".join(part for part in path.parts if part not in shared) for path in paths]
    names = tuple(re.sub(r"^\W|[^\w.=+@-]", "_", word[-80:]) for word in words)
    if len(set(names)) < len(paths):
        raise InputError(f"these files cannot be told apart by their names: {', '.join(map(str, paths))}.")
    return names
