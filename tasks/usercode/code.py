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
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from ...storage.errors import InputError, RollbookError, RunError, suggest
from ...storage.keys import content_key
from ..support.process_state import working_in
from ..support.secrets import Secret, hide, scrub
from .counted_files import File as File
from .counted_files import Listing, Stamp, is_record, stamp
from .guard import Check, secrets_scrubbed, watch
from .importer import Module, activate, apart, forget_imports, unload

MAX_SHIPPED_BYTES = 512 << 20
_KEPT_OBJECTS = 8

# A seeded factory called on two threads at once builds different weights.
_LOCK = threading.RLock()
_shared: dict[tuple[str, str, str], Any] = {}  # By run, token and how it was prepared.
_PACKAGE = (str(Path(__file__).parents[2]), str(Path(__file__).resolve().parents[2]))

T = TypeVar("T")


@dataclass(frozen=True)
class LocalPath:
    """An argument that names a file or folder, by its absolute path where the job was read."""

    path: str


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
        token: Names what `shared` builds. Unlike `key`, it never stands for two live objects, or for two runs.
        run: Names the run. Nothing that was imported or built for one run serves another.
        listings: The counted folders and patterns.
        optional_packages: Like `packages`, but a worker may lack them, since the code may never need them.
        own_modules: Of a `fresh` copy, the modules that it has imported for itself.
        is_live: Whether its target or any of its arguments is an object of the caller's.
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
    run: str = ""
    listings: tuple[Listing, ...] = ()
    optional_packages: Mapping[str, str | None] = field(default_factory=dict)
    own_modules: dict[str, ModuleType] | None = None
    is_live: bool = False

    def build(self, *args: Any, **overrides: Any) -> Any:
        """Import the target and, if it is a factory, call it."""
        watch(self.token, self._begin_task)
        with _LOCK, secrets_scrubbed(), self._surroundings():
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
        """`prepare(self.build())`, done once a process in each run. `prepare` is a named function."""
        watch(self.token, self._begin_task)
        name = (self.run, self.token, prepare.__qualname__)
        with _LOCK:
            self._activate()  # What was built earlier may still import, and another job may have run since.
            if name in _shared:
                value: T = _shared.pop(name)
            else:
                confirm = self._begin_reading()
                value = prepare(self.build())
                confirm()
            _shared[name] = value
            if len(_shared) > _KEPT_OBJECTS:
                del _shared[next(iter(_shared))]
            return value

    def fresh(self) -> "Code":
        """A copy that imports the user's modules again and builds objects of its own. Call it within a task.

        What others have imported or built stays as it is. A live object cannot be made anew, and is the same one.
        """
        return replace(self, token=uuid.uuid4().hex, own_modules={})

    def packed(self) -> "Code":
        """A copy that carries its files, for a worker that cannot see them.

        Above `MAX_SHIPPED_BYTES` nothing is carried, and workers must see the same paths.
        """
        if sum(file.size for file in self.files) > MAX_SHIPPED_BYTES:
            return replace(self)
        contents = {module.path: module.source for module in self.modules}
        contents |= {file.path: Path(file.path).read_bytes() for file in self._data if file.is_here()}
        return replace(self, contents=contents if all(file.is_here() for file in self._data) else None)

    def locate(self, path: str) -> str:
        """Where this process finds a path of the job's."""
        return path if self._mirror is None else os.path.join(self._mirror, *Path(path).parts[1:])

    @cached_property
    def _mirror(self) -> str | None:
        """The root of a private copy of the files, if this process does not see the originals."""
        absent = [file.path for file in self._data if not file.is_here() and not self._is_growing_record(file)]
        # Modules are imported from their counted source, so one that has been edited since does no harm.
        absent += [module.path for module in self.modules if module.source and not os.path.exists(module.path)]
        if not absent:
            return None
        if self.contents is None:
            raise self._changed(absent[0])
        return _write_mirror(self.run, content_key([(file.path, file.digest) for file in self.files]), self.contents)

    @cached_property
    def _data(self) -> list[File]:
        sources = {module.path for module in self.modules}
        return [file for file in self.files if file.path not in sources]

    @cached_property
    def _data_digests(self) -> dict[str, str]:
        return {file.path: file.digest for file in self._data}

    def _is_growing_record(self, file: File) -> bool:
        return bool(self.run) and self.contents is None and is_record(file.path) and os.path.exists(file.path)

    def _begin_task(self) -> Check:
        hide(self.kwargs)  # So that this process knows which values to keep out of messages.
        return self._begin_reading()

    def _begin_reading(self) -> Check:
        """Refuse counted files that have changed. Returns a check that they have not been touched since."""
        files = [file for file in self._data if not is_record(file.path)]
        if self._mirror is not None:  # The code can still reach an original, unless it was handed the copy's path.
            copied = list(_local_paths(self.kwargs))
            files = [f for f in files if os.path.exists(f.path) and not any(map(Path(f.path).is_relative_to, copied))]
        stamps = {file.path: stamp(file.path) for file in files}
        if changed := next((file.path for file in files if not file.is_here()), None):
            raise self._changed(changed)
        return partial(self._confirm, stamps)

    def _confirm(self, stamps: Mapping[str, Stamp]) -> None:
        touched = (path for path, before in stamps.items() if stamp(path) != before)
        added = (listing.newcomer() for listing in self.listings if self._mirror is None)
        if changed := next(touched, None) or next(filter(None, added), None):
            with _LOCK:  # What has been loaded may hold the other content.
                for name in [name for name in _shared if name[1] == self.token]:
                    del _shared[name]
                unload(module.name for module in self.modules)
            raise self._changed(changed)

    def _changed(self, path: str) -> RunError:
        if os.path.exists(path):
            return RunError(
                f"{self.label} needs {path}, which has changed since the run began. Nothing made from the new "
                "content was stored. Run the job again once the file is at rest. If your own code writes it, "
                "keep it out of `kwargs` and `depends_on`, or end its name in .log."
            )
        return RunError(
            f"{self.label} needs {path}, which has changed since the run began or cannot be seen "
            f"from this worker. Files over {MAX_SHIPPED_BYTES >> 20} MiB in all are not sent to workers."
        )

    def _activate(self) -> None:
        activate(self.modules, self._data_digests, self.locate, self.run)

    @contextlib.contextmanager
    def _surroundings(self) -> Iterator[None]:
        self._activate()
        with contextlib.ExitStack() as stack:
            if self.own_modules is not None:
                stack.enter_context(apart([module.name for module in self.modules], self.own_modules))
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
        if isinstance(value, Secret):
            return value.read(self.label)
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


def _local_paths(value: Any) -> Iterator[str]:
    if isinstance(value, LocalPath):
        yield value.path
    elif type(value) in (dict, list, tuple):
        for item in value.values() if type(value) is dict else value:
            yield from _local_paths(item)


_mirrors: dict[tuple[str, str], str] = {}  # By run and a hash of the files.


def _write_mirror(run: str, name: str, contents: Mapping[str, bytes]) -> str:
    with _LOCK:
        if (run, name) not in _mirrors:
            root = tempfile.mkdtemp(prefix="rollbook-files-")
            atexit.register(shutil.rmtree, root, ignore_errors=True)
            for path, data in contents.items():
                copy = Path(root, *Path(path).parts[1:])
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
            _mirrors[run, name] = root
        return _mirrors[run, name]


def forget_run(run: str, imported: Collection[str], added_folders: Iterable[str]) -> None:
    """Drop the objects, copied files, modules and import folders that a run's tasks left in this process."""
    with _LOCK:
        for name in [name for name in _shared if name[0] == run]:
            del _shared[name]
        for mirror in [mirror for mirror in _mirrors if run and mirror[0] == run]:
            shutil.rmtree(_mirrors.pop(mirror), ignore_errors=True)
        forget_imports(imported, added_folders)


def user_traceback(error: BaseException) -> str:
    """An exception as Python prints it, without the frames of Rollbook and of the import system, or any secret."""
    report = traceback.TracebackException.from_exception(error)
    ours = (*(os.path.join(root, layer, "") for root in _PACKAGE for layer in ("tasks", "pipeline")), "<frozen")
    frames = [f for f in report.stack if not f.filename.startswith(ours)]
    while (
        frames and frames[0].filename.startswith(os.path.dirname(os.__file__)) and "-packages" not in frames[0].filename
    ):
        del frames[0]
    report.stack[:] = frames
    return scrub("".join(report.format()).rstrip())
