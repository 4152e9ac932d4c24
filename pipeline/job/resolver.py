"""Turns a job's references and live objects into `Code`, keyed by all that decides their behavior."""

import datetime
import hashlib
import os
import pkgutil
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from glob import escape, glob
from pathlib import Path
from typing import Any

from ...storage import cache
from ...storage.errors import InputError, suggest
from ...storage.keys import content_key, file_digest
from ...storage.store import Store
from ...tasks.usercode.code import Code, File, LocalPath
from ...tasks.usercode.importer import Module
from .import_scan import Imports, find_imports, package_version

REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")

_PATH_ARGUMENT = re.compile("path|file|dir|folder|root|weights|checkpoint|ckpt")
_IMPORTABLE = re.compile(r"([^\W\d][\w.]*):[\w.]+|[^\W\d]\w*(\.\w+)+")
_NOT_SIMULATORS = frozenset({"numpy", "torch", "scipy", "pandas", "pytest", "typing_extensions"})
_REMEMBERED_BYTES = 1 << 20


@dataclass
class _Reached:
    """What a factory's arguments lead to."""

    files: list[File] = field(default_factory=list)
    modules: dict[str, Module] = field(default_factory=dict)
    live: bool = False


@dataclass(frozen=True)
class Resolver:
    """Resolves names and paths from the job's folder.

    Attributes:
        live_key: The user's promise that live objects are the same as when it was last given.
        depends_on: Further files that decide the result.
    """

    folder: Path
    store: Store
    live_key: str | None = None
    depends_on: tuple[File, ...] = ()
    warn: Callable[[str], None] = lambda message: None

    def within(self, where: str, live_key: str | None, depends_on: Iterable[str | Path]) -> "Resolver":
        """The resolver for one dataset or estimate."""
        files: list[File] = []
        for pattern in depends_on:
            exact = self.path(pattern)
            if not (matches := [exact] if exact.exists() else self._matches(pattern)):
                raise InputError(f"{where}.depends_on: nothing matches {exact}.")
            files += (file for match in matches for file in self.files(match))
        return replace(self, live_key=live_key, depends_on=tuple(files))

    def _matches(self, pattern: str | Path) -> list[Path]:
        found = glob(os.path.expanduser(pattern), root_dir=self.folder, recursive=True)
        return [self.path(match) for match in sorted(found)]

    def path(self, path: str | Path) -> Path:
        return Path(os.path.normpath(self.folder / os.path.expanduser(path)))

    def existing(self, path: str | Path, where: str) -> Path:
        """A path that must name something."""
        if not (full := self.path(path)).exists():
            near = suggest(full.name, os.listdir(full.parent)) if full.parent.is_dir() else "Nor does its folder."
            raise InputError(f"{where}: {full} does not exist. {near}")
        return full

    def code(
        self,
        target: Any,
        kwargs: Mapping[str, Any] | None,
        where: str,
        *,
        simulator: bool = False,
        uses: Iterable[str] = (),
    ) -> Code:
        """Resolve `module:name` or a live object, without importing it.

        Args:
            kwargs: The arguments of a factory; None if `target` is the thing itself. Those that
                name files count by content, and arrive as absolute paths.
            where: The job key, for messages.
            simulator: Count the versions of the packages that its modules import.
            uses: More modules that count as imported.
        """
        is_reference = isinstance(target, str)
        if is_reference and (file := re.fullmatch(r"(?:\./)?(.+)\.py:(.+)", target)):
            raise InputError(f"{where}: {target!r} names a file. Write {file[1].replace('/', '.')}:{file[2]}.")
        if is_reference and not REFERENCE.fullmatch(target):
            raise InputError(f"{where}: {target!r} is not a reference. Write module:name, such as policies:linear.")
        roots = [*([target.partition(":")[0]] if is_reference else []), *uses]
        imports = self._imports(roots, where)
        packages = (
            imports.packages - _NOT_SIMULATORS if simulator else imports.packages & {r.split(".")[0] for r in roots}
        )
        reached = _Reached(live=not is_reference or "__main__" in roots)
        arguments, described = self._arguments(kwargs, "", reached)
        imports.modules |= reached.modules
        files, live = reached.files, reached.live
        if not (live or files or self.depends_on):
            self._warn_of_uncounted(imports.weights)
        name = target if is_reference else getattr(target, "__qualname__", type(target).__name__)
        versions = {package: package_version(package) for package in packages}
        key = content_key(
            name,
            described,
            {module.name: hashlib.sha256(module.source).hexdigest() for module in imports.modules.values()},
            versions,
            [(os.path.basename(file.path), file.digest) for file in self.depends_on],
            (where, self.live_key or uuid.uuid4().hex) if live else None,
        )
        sources = (self.file(Path(module.path)) for module in imports.modules.values() if os.path.exists(module.path))
        needed = tuple({file.path: file for file in (*files, *self.depends_on, *sources)}.values())
        modules = tuple(imports.modules.values())
        if is_reference and target.startswith("__main__:"):
            with suppress(AttributeError):  # Loading it will say so.
                target = pkgutil.resolve_name(target)  # A worker's `__main__` is not this one.
        code = Code(key, f"{where} ({name})", target, arguments, str(self.folder), modules, needed, versions)
        return code if live else replace(code, token=content_key(key, str(self.folder)))

    def _imports(self, roots: Iterable[str], where: str) -> Imports:
        imports = Imports()
        for root in roots:
            found = find_imports(root, self.folder)
            imports.modules |= found.modules
            imports.packages |= found.packages
            imports.weights |= found.weights
            top = root.partition(".")[0]
            if top not in {*found.modules, *found.packages, "rollbook", "__main__", *sys.stdlib_module_names}:
                local = [path.stem for path in self.folder.glob("*.py")]
                near = f" {suggest(top, local)}" if local else ""
                raise InputError(f"{where}: there is no module {top!r} in {self.folder}, and none is installed.{near}")
        return imports

    def _warn_of_uncounted(self, weights: Iterable[str]) -> None:
        """Weights that code names by itself are not counted, as the code may be writing them."""
        for name in sorted(weights):
            if os.path.isfile(self.path(name)):
                self.warn(
                    f"your code names {name}, and a change to that file would go unnoticed. "
                    "Pass it under kwargs, or list it under depends_on."
                )

    def _arguments(self, value: Any, name: str, reached: _Reached) -> tuple[Any, Any]:
        """The value with its paths marked, and its description for a key. Fills `reached`."""
        if type(value) is dict:
            pairs = {key: self._arguments(item, str(key), reached) for key, item in value.items()}
            texts = {repr(key): pair[1] for key, pair in pairs.items()}
            # The order of keywords means nothing, but code may loop over a mapping that it is given.
            return {key: pair[0] for key, pair in pairs.items()}, {"items": list(texts.items())} if name else texts
        if type(value) in (list, tuple):
            items = [self._arguments(item, name, reached) for item in value]
            return type(value)(item for item, _ in items), [text for _, text in items]
        if isinstance(value, str | Path):
            return self._text_argument(value, name, reached)
        if value is None or isinstance(value, int | float):
            return value, value
        if isinstance(value, datetime.date):
            return value, str(value)
        reached.live = True
        return value, None

    def _text_argument(self, value: str | Path, name: str, reached: _Reached) -> tuple[Any, Any]:
        text, path = str(value), self.path(value)
        # A bare word such as `easy` may be no path at all, even if a folder has that name.
        is_path = isinstance(value, Path) or bool(re.search(r"[./\\]", text) or _PATH_ARGUMENT.search(name))
        if not text.strip("./\\ ~*"):
            if text in (".", "./", "..", "../") and _PATH_ARGUMENT.search(name) and not self.depends_on:
                self.warn(
                    f"`{name}: {text}` holds the job itself, so changes in it go unnoticed. "
                    "List the files that your code reads under depends_on."
                )
            return value, text
        if exists := os.path.exists(path):
            matches = [path]
        elif is_path and text.isprintable():  # A pattern, or a name that a loader adds a suffix to.
            matches = self._matches(text) or self._matches(f"{escape(text)}.*")
        else:
            matches = []
        if not exists and (importable := _IMPORTABLE.fullmatch(text)):
            reached.modules |= find_imports(importable[1] or text, self.folder).modules
        if not matches:
            return value, text
        found = [file for match in matches for file in self.files(match)]
        reached.files += found
        content = [(os.path.relpath(file.path, path), file.digest) for file in found]
        if is_path:
            return LocalPath(str(path)) if exists else value, {"name": path.name, "content": content}
        return value, {"name": text, "content": content}

    def files(self, path: Path) -> Iterator[File]:
        """A file, or those below a folder apart from hidden ones, bytecode and stores."""
        if path.is_file():
            yield self.file(path)
        for parent, folders, names in os.walk(path, followlinks=True):
            real = os.path.realpath(parent)
            is_loop = os.path.islink(parent) and any(real == os.path.realpath(up) for up in Path(parent).parents)
            if is_loop or real == self.store.location or ("store.json" in names and "shards" in folders):
                folders.clear()
                continue
            folders[:] = sorted(f for f in folders if f[0] != "." and f != "__pycache__")
            visible = (Path(parent, name) for name in sorted(names) if name[0] != ".")
            yield from (self.file(file) for file in visible if file.is_file())

    def file(self, path: Path) -> File:
        """Hash a file. The store remembers a large one's hash for as long as the file is untouched."""
        try:
            stat = path.stat()
            # A file written just now could change again within the clock's resolution.
            remember = stat.st_size >= _REMEMBERED_BYTES and time.time() - stat.st_ctime > 2 and self.store.exists()
            key = content_key(str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            try:
                digest = cache.load(self.store, key) if remember else file_digest(path)
            except KeyError:
                digest = cache.save(self.store, key, file_digest(path))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from error
        return File(str(path), digest, stat.st_size, stat.st_mtime_ns)
