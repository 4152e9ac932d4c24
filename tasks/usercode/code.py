"""A user's function or object, with all that a worker needs to load the same one."""

import atexit
import contextlib
import inspect
import os
import pkgutil
import shutil
import tempfile
import threading
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ...storage.errors import InputError, RollbookError, RunError, suggest
from ...storage.keys import file_digest
from ..support.process_state import working_in
from .importer import Module, activate

MAX_SHIPPED_BYTES = 512 << 20
_KEPT_OBJECTS = 8

# A seeded factory called on two threads at once builds different weights.
_LOCK = threading.RLock()
_shared: dict[tuple[str, str], Any] = {}
_PACKAGE = (str(Path(__file__).parents[2]), str(Path(__file__).resolve().parents[2]))

T = TypeVar("T")


@dataclass(frozen=True)
class LocalPath:
    """An argument that names a file or folder, by its absolute path where the job was read."""

    path: str


@dataclass(frozen=True)
class File:
    """A file as it was when its key was computed."""

    path: str
    digest: str
    size: int
    modified_ns: int

    def is_here(self) -> bool:
        try:
            stat = os.stat(self.path)
        except OSError:
            return False
        if stat.st_size != self.size:
            return False
        return stat.st_mtime_ns == self.modified_ns or file_digest(Path(self.path)) == self.digest


@dataclass(frozen=True, eq=False)
class Code:
    """Something of the user's that a task needs.

    Attributes:
        key: A hash of all that decides its behavior; fresh for a live object without `key=`.
        label: What messages call it.
        target: `module:name`, or a live object.
        kwargs: The arguments if `target` is a factory; None if it is the thing itself.
        folder: The working folder while it loads.
        packages: The versions of installed packages that `key` counts, which a worker must have too.
        contents: The files' bytes by path, once packed for another process.
        token: Names what `shared` builds. Unlike `key`, it never stands for two live objects.
    """

    key: str
    label: str
    target: Any
    kwargs: Mapping[str, Any] | None = None
    folder: str | None = None
    modules: tuple[Module, ...] = ()
    files: tuple[File, ...] = ()
    packages: Mapping[str, str | None] = field(default_factory=dict)
    contents: Mapping[str, bytes] | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def build(self, *args: Any, **overrides: Any) -> Any:
        """Import the target and, if it is a factory, call it."""
        with _LOCK, self._surroundings():
            target = self._import() if isinstance(self.target, str) else self.target
            if self.kwargs is None:
                return target
            kwargs = {**self._localize(self.kwargs), **overrides}
            try:
                return target(*args, **kwargs)
            except RollbookError:
                raise
            except Exception as error:
                raise self._explain(error, target, args, kwargs) from error

    def shared(self, prepare: Callable[[Any], T]) -> T:
        """`prepare(self.build())`, done once a process. `prepare` is a named function."""
        name = (self.token, prepare.__qualname__)
        with _LOCK:
            self._activate()  # What was built earlier may still import, and another job may have run since.
            value: T = _shared.pop(name) if name in _shared else prepare(self.build())
            _shared[name] = value
            if len(_shared) > _KEPT_OBJECTS:
                del _shared[next(iter(_shared))]
            return value

    def packed(self) -> "Code":
        """A copy that carries its files, for a worker that cannot see them.

        Above `MAX_SHIPPED_BYTES` nothing is carried, and workers must see the same paths.
        """
        if sum(file.size for file in self.files) > MAX_SHIPPED_BYTES:
            return replace(self)
        contents = {file.path: Path(file.path).read_bytes() for file in self.files if file.is_here()}
        return replace(self, contents=contents if all(file.is_here() for file in self.files) else None)

    def locate(self, path: str) -> str:
        """Where this process finds a path of the job's."""
        return path if self._mirror is None else os.path.join(self._mirror, *Path(path).parts[1:])

    @cached_property
    def _mirror(self) -> str | None:
        """The root of a private copy of the files, if this process does not see the originals."""
        absent = [file.path for file in self.files if not file.is_here()]
        if not absent:
            return None
        if self.contents is None:
            raise RunError(
                f"{self.label} needs {absent[0]}, which has changed since the run began or cannot be seen "
                f"from this worker. Files over {MAX_SHIPPED_BYTES >> 20} MiB in all are not sent to workers."
            )
        return _write_mirror(self.token, self.contents)

    @cached_property
    def _data_digests(self) -> dict[str, str]:
        sources = {module.path for module in self.modules}
        return {file.path: file.digest for file in self.files if file.path not in sources}

    def _activate(self) -> None:
        activate(self.modules, self._data_digests, self.locate)

    @contextlib.contextmanager
    def _surroundings(self) -> Iterator[None]:
        self._activate()
        with contextlib.ExitStack() as stack:
            if self.folder is not None and os.path.isdir(folder := self.locate(self.folder)):
                stack.enter_context(working_in(folder))
            yield

    def _import(self) -> Any:
        module_name, _, name = self.target.partition(":")
        try:
            module = pkgutil.resolve_name(f"{module_name}:")
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.label}: importing {module_name} failed.\n{user_traceback(error)}") from error
        try:
            return pkgutil.resolve_name(self.target)
        except AttributeError:
            public = (option for option in dir(module) if not option.startswith("_"))
            raise InputError(f"{self.label}: {module_name} has no {name!r}. {suggest(name, public)}") from None

    def _localize(self, value: Any) -> Any:
        if isinstance(value, LocalPath):
            return self.locate(value.path)
        if type(value) is dict:
            return {key: self._localize(item) for key, item in value.items()}
        return type(value)(map(self._localize, value)) if type(value) in (list, tuple) else value

    def _explain(self, error: Exception, target: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Exception:
        """Blame the job for wrong arguments or missing things, and the code for the rest."""
        try:
            signature = inspect.signature(target)
            signature.bind(*args, **kwargs)
        except TypeError as mismatch:
            if not callable(target):
                return InputError(f"{self.label} is a {type(target).__name__}, and a factory must be callable.")
            unknown = [name for name in kwargs if name not in signature.parameters]
            hint = f" {suggest(unknown[0], signature.parameters)}" if unknown and signature.parameters else ""
            return InputError(f"{self.label}: kwargs do not fit {signature}: {mismatch}.{hint}")
        except ValueError:  # A built-in that has no signature.
            pass
        wrong_keyword = isinstance(error, TypeError) and "unexpected keyword argument" in str(error)
        from_gymnasium = type(error).__module__ == "gymnasium.error"
        is_input = wrong_keyword or from_gymnasium or isinstance(error, ImportError | FileNotFoundError)
        return (InputError if is_input else RunError)(f"{self.label} failed to load.\n{user_traceback(error)}")


_mirrors: dict[str, str] = {}


def _write_mirror(token: str, contents: Mapping[str, bytes]) -> str:
    with _LOCK:
        if token not in _mirrors:
            root = tempfile.mkdtemp(prefix="rollbook-files-")
            atexit.register(shutil.rmtree, root, ignore_errors=True)
            for path, data in contents.items():
                copy = Path(root, *Path(path).parts[1:])
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
            _mirrors[token] = root
        return _mirrors[token]


def user_traceback(error: BaseException) -> str:
    """An exception as Python prints it, without the frames of Rollbook and of the import system."""
    report = traceback.TracebackException.from_exception(error)
    ours = (*(os.path.join(root, layer, "") for root in _PACKAGE for layer in ("tasks", "pipeline")), "<frozen")
    frames = [f for f in report.stack if not f.filename.startswith(ours)]
    while (
        frames and frames[0].filename.startswith(os.path.dirname(os.__file__)) and "-packages" not in frames[0].filename
    ):
        del frames[0]
    report.stack[:] = frames
    return "".join(report.format()).rstrip()
