"""What the Python functions share."""

import atexit
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ...storage.errors import RollbookWarning
from ...storage.manifest import Manifest, check_shards
from ...storage.store import Store
from ..data.dataset import Dataset, unwrap
from ..engine.session import Options, Session
from ..job.base import Section

PathLike: TypeAlias = str | os.PathLike[str]
# Several agents or checkpoints give a dataset for each, by name.
Datasets: TypeAlias = Dataset | dict[str, Dataset]


def job_keys(section: type[Section], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a function's `locals()` that are keys of a job's section, and were given.

    Any in its `unknown` are included, so that the section can suggest what was meant.
    """
    given = {key: value for key, value in arguments.items() if key in section.model_fields and value is not None}
    return given | dict(arguments["unknown"])


def python_options(cluster: Any, threads: int | None, *, reprocess: bool = False) -> Options:
    """Warnings become Python's own, and progress shows only where someone may be watching."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return Options(cluster, threads, watched, reprocess, lambda message: warnings.warn(message, RollbookWarning, 2))


def session_for(data: Dataset, cluster: Any, threads: int | None) -> tuple[Session, Manifest]:
    """A session on a dataset's store, once its shards are known to be there. The dataset's doubts are repeated."""
    store, manifest = unwrap(data)
    check_shards(store, manifest.entries)
    for doubt in manifest.layout.doubts:
        warnings.warn(f"{manifest.name}: {doubt.text}", RollbookWarning, 3)
    return Session(store, Path.cwd(), python_options(cluster, threads)), manifest


def store_or_temporary(location: str | Path | None) -> Store:
    """With no location, a store that lasts until Python exits."""
    if location is None:
        location = tempfile.mkdtemp(prefix="rollbook-")
        atexit.register(shutil.rmtree, location, ignore_errors=True)
    return Store.at(location)
