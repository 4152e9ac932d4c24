"""Imports the user's modules from the very source that a key was computed from.

Python's own import would not do. It keeps an edited module's old code for the life of the
process, trusts bytecode when an edit keeps the size and the second, and needs the file to exist.
"""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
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
    def __init__(self, path: str, source: bytes) -> None:
        self._path, self._source = path, source

    def get_filename(self, name: str) -> str:
        return self._path

    def get_data(self, path: str) -> bytes:
        if path == self._path:
            return self._source
        with open(path, "rb") as file:  # A package's data, through `pkgutil.get_data`.
            return file.read()


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if (module := self.modules.get(name)) is None:
            return None
        return spec_from_file_location(name, module.path, loader=_Loader(module.path, module.source))


FINDER = _Finder()


def activate(modules: Iterable[Module], locate: Callable[[str], str]) -> None:
    """Make `import` give these modules, placed where `locate` says. The caller holds a lock."""
    wanted = {m.name: Module(m.name, locate(m.path), m.source) for m in modules}
    if any(_is_stale(module) for module in wanted.values()):
        # Any of the others may hold a name that it imported from the stale one.
        for name in {*FINDER.modules, *wanted}:
            sys.modules.pop(name, None)
    FINDER.modules.update(wanted)
    if FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)


def _is_stale(module: Module) -> bool:
    """Whether this process has imported something other than this source under its name."""
    if (loaded := sys.modules.get(module.name)) is None:
        return False
    if module.name in FINDER.modules:
        return FINDER.modules[module.name] != module
    if getattr(loaded, "__file__", None) is None:
        return os.path.dirname(module.path) not in getattr(loaded, "__path__", ())
    try:  # The user imported it. That copy is good if the file is older than this process.
        return loaded.__file__ != module.path or os.stat(module.path).st_ctime > psutil.Process().create_time()
    except OSError:
        return True
