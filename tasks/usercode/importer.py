"""Imports the user's modules from the very source that a key was computed from.

Python's own import would not do. It keeps an edited module's old code for the life of the
process, trusts bytecode when an edit keeps the size and the second, and needs the file to exist.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType

import psutil


@dataclass(frozen=True)
class Module:
    """One module's source. A package's path ends in `__init__.py`, even if it has no such file."""

    name: str
    path: str
    source: bytes


class _Loader(SourceLoader):
    def __init__(self, module: Module) -> None:
        self.module, self.made = module, time.time()

    def get_filename(self, name: str) -> str:
        return self.module.path

    def get_data(self, path: str) -> bytes:
        if path == self.module.path:
            return self.module.source
        with open(path, "rb") as file:  # A package's data, through `pkgutil.get_data`.
            return file.read()

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        FINDER.awaited.discard(self.module.name)


class _Finder(MetaPathFinder):
    """Serves each awaited module once, so that the user's own `importlib.reload` reads the file."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.awaited: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.awaited:
            return None
        module = self.modules[name]
        return spec_from_file_location(name, module.path, loader=_Loader(module))


FINDER = _Finder()
_digests: dict[str, str] = {}
_families: dict[frozenset[str], set[str]] = {}  # Modules that were activated together, and their files.


def activate(modules: Iterable[Module], files: Mapping[str, str], locate: Callable[[str], str]) -> None:
    """Make `import` give these modules, placed where `locate` says. The caller holds a lock.

    Args:
        files: The digests, by path, of the files that the modules may read and keep.
    """
    wanted = {m.name: Module(m.name, locate(m.path), m.source) for m in modules}
    if not wanted:
        return
    changed = {} if files.items() <= _digests.items() else dict(files.items() - _digests.items())
    written = (math.inf if path in _digests else _written(locate(path)) for path in changed)
    newest = max(written, default=0.0)
    stale = wanted.keys() if any(_imported(module) < newest for module in wanted.values()) else set[str]()
    rewritten = changed.keys() & _digests.keys()
    # Others go too if they may hold a name from a stale module, or something read from a rewritten file.
    tied = (names for names, paths in _families.items() if names & stale or paths & rewritten)
    for name in set(stale).union(*tied):
        sys.modules.pop(name, None)
        FINDER.awaited.add(name)
    FINDER.modules.update(wanted)
    _digests.update(changed)
    _families.setdefault(frozenset(wanted), set()).update(files)
    FINDER.awaited.update(wanted.keys() - sys.modules.keys())
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)


def _imported(module: Module) -> float:
    """The earliest that this process can have imported it: inf if it has not, -inf if it imported something else."""
    if (loaded := sys.modules.get(module.name)) is None:
        return math.inf
    if isinstance(loader := getattr(loaded, "__loader__", None), _Loader):
        return loader.made if loader.module == module else -math.inf
    if getattr(loaded, "__file__", None) is None:
        return math.inf if os.path.dirname(module.path) in getattr(loaded, "__path__", ()) else -math.inf
    # The user imported it. That copy is good if the file is older than this process.
    started: float = psutil.Process().create_time()
    return started if loaded.__file__ == module.path and _written(module.path) < started else -math.inf


def _written(path: str) -> float:
    try:
        return os.stat(path).st_ctime
    except OSError:
        return math.inf
