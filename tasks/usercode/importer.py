"""Imports the user's modules from the very source that a key was computed from.

Python's own import would not do. It keeps an edited module's old code for the life of the
process, trusts bytecode when an edit keeps the size and the second, and needs the file to exist.
"""

import math
import os
import re
import sys
import sysconfig
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

import psutil

from ...storage.errors import RollbookWarning

_IMPORTED_AGAIN = (
    "the module {} is imported again, since it or a file that counts with it was written after this Python started. "
    "What your program has set in it does not count. Pass such values under `kwargs`."
)
_INSTALLED = frozenset({"site-packages", "dist-packages"})
_REGISTERED_TWICE = re.compile("already|duplicate|multiple times", re.IGNORECASE)


@dataclass(frozen=True)
class Module:
    """One module's source. A package's path ends in `__init__.py`, even if it has no such file."""

    name: str
    path: str
    source: bytes


class _Loader(SourceLoader):
    def __init__(self, module: Module) -> None:
        self.module, self.made, self.run = module, time.time(), FINDER.run

    def get_filename(self, name: str) -> str:
        return self.module.path

    def get_data(self, path: str) -> bytes:
        if path == self.module.path:
            return self.module.source
        with open(path, "rb") as file:  # A package's data, through `pkgutil.get_data`.
            return file.read()

    def exec_module(self, module: ModuleType) -> None:
        name = self.module.name
        if (earlier := _last_imports.get(name)) is None:
            super().exec_module(module)
        else:
            self._exec_again(module, *earlier)
        _last_imports[name] = (self.module.source, sys.modules.get(name, module))
        FINDER.awaited.discard(name)

    def _exec_again(self, module: ModuleType, earlier_source: bytes, earlier: ModuleType) -> None:
        """A module may register names with a library that warns of a second time, or refuses one."""
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Overriding environment")
                super().exec_module(module)
        except Exception as error:
            if earlier_source != self.module.source or not _REGISTERED_TWICE.search(str(error)):
                raise
            sys.modules[self.module.name] = earlier


class _Finder(MetaPathFinder):
    """Serves each awaited module once, so that the user's own `importlib.reload` reads the file."""

    def __init__(self) -> None:
        self.modules: dict[str, Module] = {}
        self.awaited: set[str] = set()
        self.run = ""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self.awaited:
            return None
        module = self.modules[name]
        return spec_from_file_location(name, module.path, loader=_Loader(module))


FINDER = _Finder()
_last_imports: dict[str, tuple[bytes, ModuleType]] = {}  # By name, with the source.
_digests: dict[str, str] = {}  # Of each data file, as it was when modules that may read it were last activated.
_families: dict[frozenset[str], set[str]] = {}  # Modules that were activated together, and their files.


def activate(modules: Iterable[Module], files: Mapping[str, str], locate: Callable[[str], str], run: str) -> None:
    """Make `import` give these modules, placed where `locate` says. The caller holds a lock.

    Args:
        files: The digests, by path, of the files that the modules may read and keep.
        run: What was imported for another run is imported again, since it may have read what no key sees.
    """
    wanted = {module.name: Module(module.name, locate(module.path), module.source) for module in modules}
    if not wanted:
        return
    unload(name for name in wanted if _run_of(name) not in (None, run))
    FINDER.run = run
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


@contextmanager
def apart(names: Collection[str], own: dict[str, ModuleType]) -> Iterator[None]:
    """Within this, these activated modules are those in `own`, or are imported into it. The caller holds a lock."""
    usual = {name: sys.modules.pop(name) for name in names if name in sys.modules}
    sys.modules.update(own)
    FINDER.awaited.update(name for name in names if name not in own)
    try:
        yield
    finally:
        own.update({name: sys.modules.pop(name) for name in names if name in sys.modules})
        sys.modules.update(usual)
        FINDER.awaited.update(names)
        FINDER.awaited.difference_update(usual)


def unload(names: Iterable[str]) -> None:
    """Have the next import of each run it again, if Rollbook imported it."""
    for name in [name for name in names if _run_of(name) is not None]:
        del sys.modules[name]
        FINDER.awaited.add(name)


def forget_imports(imported: Collection[str], added_folders: Iterable[str]) -> None:
    """Unload the user's own among these modules and import folders, and serve no earlier source from now on."""
    unload(list(FINDER.modules))
    tops = {name for name in imported if "." not in name and name != "rollbook" and _is_users(sys.modules.get(name))}
    for name in imported:
        if name.partition(".")[0] in tops:
            sys.modules.pop(name, None)
    for folder in added_folders:
        if folder in sys.path and not is_installed(str(folder)):
            sys.path.remove(folder)
    for table in (FINDER.modules, FINDER.awaited, _families):
        table.clear()


def imported_by_caller(name: str) -> bool:
    """Whether a module is loaded, and not by Rollbook."""
    return name in sys.modules and _run_of(name) is None


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.intersection(Path(path).parts)) or path.startswith(sysconfig.get_path("stdlib"))


def _is_users(module: ModuleType | None) -> bool:
    if (spec := getattr(module, "__spec__", None)) is None:
        return False
    if spec.origin is None:  # A folder with no `__init__.py`.
        folders = list(spec.submodule_search_locations or ())
        return bool(folders) and not any(map(is_installed, folders))
    return bool(spec.origin.endswith(".py")) and not is_installed(spec.origin)


def _run_of(name: str) -> str | None:
    """The run that a loaded module was imported for; None if Rollbook did not import it."""
    loader = getattr(sys.modules.get(name), "__loader__", None)
    return loader.run if isinstance(loader, _Loader) else None


def _forget(stale: set[str], rewritten: set[str]) -> None:
    """Unload the stale modules, and any that may hold a name from one or something read from a rewritten file."""
    tied = [names for names, paths in _families.items() if names & stale or paths & rewritten]
    for name in stale.union(*tied):
        if imported_by_caller(name) and getattr(sys.modules[name], "__file__", None):
            warnings.warn(_IMPORTED_AGAIN.format(name), RollbookWarning, stacklevel=1)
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
    started = _process_start()
    return started if loaded.__file__ == module.path and _written(module.path) < started else -math.inf


def _process_start() -> float:
    started: float = psutil.Process().create_time()
    if sys.platform == "linux":  # There it counts from the whole second in which the machine booted.
        started += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return started


def _written(path: str) -> float:
    try:
        return os.stat(path).st_ctime
    except OSError:
        return math.inf
