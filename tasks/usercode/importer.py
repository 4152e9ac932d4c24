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
_digests: dict[str, str] = {}  # Of each data file, as it was when modules that may read it were last activated.
_families: dict[frozenset[str], set[str]] = {}  # Modules that were activated together, and their files.


def activate(modules: Iterable[Module], files: Mapping[str, str], locate: Callable[[str], str]) -> None:
    """Make `import` give these modules, placed where `locate` says. The caller holds a lock.

    Args:
        files: The digests, by path, of the files that the modules may read and keep.
    """
    wanted = {module.name: Module(module.name, locate(module.path), module.source) for module in modules}
    if not wanted:
        return
    changed = {path: digest for path, digest in files.items() if _digests.get(path) != digest}
    rewritten = changed.keys() & _digests.keys()
    last_change = math.inf if rewritten else max((_written(locate(path)) for path in changed), default=0.0)
    is_stale = any(_imported(module) < last_change for module in wanted.values())
    _forget(set(wanted) if is_stale else set(), rewritten)

    _digests.update(changed)
    _families.setdefault(frozenset(wanted), set()).update(files)
    FINDER.modules.update(wanted)
    FINDER.awaited.update(name for name in wanted if name not in sys.modules)
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)


def _forget(stale: set[str], rewritten: set[str]) -> None:
    """Unload the stale modules, and any that may hold a name from one or something read from a rewritten file."""
    tied = [names for names, paths in _families.items() if names & stale or paths & rewritten]
    for name in stale.union(*tied):
        sys.modules.pop(name, None)
        FINDER.awaited.add(name)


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
