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
from urllib.parse import unquote, urlsplit

from ...storage import cache
from ...storage.errors import InputError, suggest
from ...storage.keys import content_key, file_digest
from ...storage.store import Store
from ...tasks.support.secrets import Secret, hide, is_secret_reference
from ...tasks.usercode.code import Code, LocalPath
from ...tasks.usercode.counted_files import File, Listing, paths_below
from ...tasks.usercode.importer import Module
from .import_scan import Imports, find_imports, package_version

REFERENCE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")

PATH_ARGUMENT = re.compile("path|file|dir|folder|root|weights|checkpoint|ckpt")
_IMPORTABLE = re.compile(r"([^\W\d][\w.]*):[\w.]+|[^\W\d]\w*(\.\w+)+")
# Nearly all code imports these, and their upgrades would throw away every stored episode.
_COMMON_PACKAGES = frozenset({"numpy", "torch", "scipy", "pandas", "pytest", "typing_extensions"})
_REMEMBERED_BYTES = 1 << 20
_REMEMBERED_BYTES_REMOTE = 64 << 20  # Below this, hashing takes less time than asking the store.


@dataclass
class _Reached:
    """What a factory's arguments lead to."""

    where: str
    files: list[File] = field(default_factory=list)
    listings: list[Listing] = field(default_factory=list)
    modules: dict[str, Module] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)
    live: bool = False


@dataclass(frozen=True)
class Resolver:
    """Resolves names and paths from the job's folder, for one run.

    Attributes:
        live_key: The user's `key`: a promise that what no key can see is as it was when this was last given.
        depends_on: Further files that decide the result.
        dependency_names: What each of those is called within the folder or pattern that led to it.
        only_live: Whether `live_key` counts for live objects alone. The caller then counts `uncounted_key`.
    """

    folder: Path
    store: Store
    live_key: str | None = None
    depends_on: tuple[File, ...] = ()
    warn: Callable[[str], None] = lambda message: None
    run: str = field(default_factory=lambda: uuid.uuid4().hex)
    dependency_names: tuple[str, ...] = ()
    listings: tuple[Listing, ...] = ()
    only_live: bool = False
    _live_codes: list[Code] = field(default_factory=list)
    # Every member of a sweep asks for the same, so the resolvers that `within` makes share these.
    _remembers: bool = False
    _scans: dict[str, Imports] = field(default_factory=dict)
    _globs: dict[str, list[Path]] = field(default_factory=dict)

    def within(
        self, where: str, live_key: str | None, depends_on: Iterable[str | Path], *, only_live: bool = False
    ) -> "Resolver":
        """The resolver for one dataset or estimate."""
        reached, names = _Reached(where), []
        for pattern in depends_on:
            exact = self.path(pattern)
            if not (matches := [exact] if exact.exists() else self._matches(pattern)):
                raise InputError(f"{where}.depends_on: nothing matches {exact}.")
            found = self._count(matches, None if exact.exists() else str(pattern), reached)
            root = next(folder for folder in (exact, *exact.parents) if folder.is_dir())
            names += [Path(os.path.relpath(file.path, root)).as_posix() for file in found]
        return replace(
            self,
            live_key=live_key,
            depends_on=tuple(reached.files),
            dependency_names=tuple(names),
            listings=tuple(reached.listings),
            only_live=only_live,
            _live_codes=[],
            _remembers=True,
        )

    def uncounted_key(self) -> str | None:
        """The user's `key`, unless the key of a live object resolved so far holds it."""
        return None if self._live_codes else self.live_key

    def imports_of(self, module: str) -> Imports:
        if not (self._remembers and module in self._scans):
            self._scans[module] = find_imports(module, self.folder)
        return self._scans[module]

    def _matches(self, pattern: str | Path) -> list[Path]:
        text = os.path.expanduser(pattern)
        if not (self._remembers and text in self._globs):
            found = glob(text, root_dir=self.folder, recursive=True)
            self._globs[text] = [self.path(match) for match in sorted(found)]
        return self._globs[text]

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
        is_unchecked: bool = False,
        uses: Iterable[str] = (),
    ) -> Code:
        """Resolve `module:name` or a live object, without importing it.

        Args:
            kwargs: The arguments of a factory; None if `target` is the thing itself. Those that
                name files count by content, and arrive as absolute paths.
            where: The job key, for messages.
            simulator: Count the versions of the packages that its modules import.
            is_unchecked: No spot check would notice a change in what it reads by itself, so count that too.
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
            imports.packages - _COMMON_PACKAGES if simulator else imports.packages & {r.split(".")[0] for r in roots}
        )
        reached = _Reached(where, live=not is_reference or "__main__" in roots)
        hide(kwargs)  # So that this process knows which values to keep out of messages.
        arguments, described = self._arguments(kwargs, "", reached)
        imports.modules |= reached.modules
        files, live = reached.files, reached.live
        if not (live or files or self.depends_on or is_unchecked):
            self._warn_of_uncounted(imports)
        name = target if is_reference else getattr(target, "__qualname__", type(target).__name__)
        versions = {package: package_version(package) for package in packages}
        # Gymnasium counts in the environment's key.
        others = (imports.packages | reached.packages) - packages - _COMMON_PACKAGES - {"gymnasium"}
        other_versions = {package: package_version(package) for package in others}
        named_key = None if self.only_live else self.live_key
        key = content_key(
            name,
            described,
            {module.name: hashlib.sha256(module.source).hexdigest() for module in imports.modules.values()},
            versions | other_versions,
            [(called, file.digest) for called, file in zip(self.dependency_names, self.depends_on, strict=True)],
            (where, self.live_key or uuid.uuid4().hex) if live else named_key,
            *(self._own_inputs(imports) if is_unchecked else ()),
        )
        sources = (self.file(Path(module.path)) for module in imports.modules.values() if os.path.exists(module.path))
        needed = tuple({file.path: file for file in (*files, *self.depends_on, *sources)}.values())
        modules = tuple(imports.modules.values())
        if is_reference and target.startswith("__main__:"):
            with suppress(AttributeError):  # Loading it will say so.
                target = pkgutil.resolve_name(target)  # A worker's `__main__` is not this one.
        code = Code(key, f"{where} ({name})", target, arguments, str(self.folder), modules, needed, versions)
        listings = (*reached.listings, *self.listings)
        code = replace(code, run=self.run, listings=listings, optional_packages=other_versions, is_live=live)
        if live:
            self._live_codes.append(code)
            return code
        return replace(code, token=content_key(key, str(self.folder), self.run, [file.path for file in needed]))

    def _imports(self, roots: Iterable[str], where: str) -> Imports:
        imports = Imports()
        for root in roots:
            found = self.imports_of(root)
            imports.modules |= found.modules
            imports.packages |= found.packages
            imports.weights |= found.weights
            imports.paths |= found.paths
            imports.variables |= found.variables
            imports.unfollowed |= found.unfollowed
            top = root.partition(".")[0]
            if top not in {*found.modules, *found.packages, "rollbook", "__main__", *sys.stdlib_module_names}:
                local = [path.stem for path in self.folder.glob("*.py")]
                near = f" {suggest(top, local)}" if local else ""
                raise InputError(f"{where}: there is no module {top!r} in {self.folder}, and none is installed.{near}")
        return imports

    def _own_inputs(self, imports: Imports) -> list[Any]:
        """The files and environment variables that code names. With an import that is lost, it is never reused."""
        paths = {self.path(text) for text in imports.paths if not text.startswith("~") or text.startswith("~/")}
        files = sorted(self.file(path).digest for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
        variables = [(name, os.environ[name]) for name in sorted(imports.variables & os.environ.keys())]
        is_unknown = imports.unfollowed and not (self.depends_on or self.live_key)
        return [*files, *variables, *([self.run] if is_unknown else [])]

    def _warn_of_uncounted(self, imports: Imports) -> None:
        """Weights that code names by itself are not counted, as the code may be writing them."""
        for name in sorted(imports.unfollowed):
            self.warn(
                f"your code imports {name} from a folder that it adds to sys.path, and a change to that module "
                "would go unnoticed. List its file under depends_on."
            )
        for name in sorted(imports.weights):
            if os.path.isfile(self.path(name)):
                self.warn(
                    f"your code names {name}, and a change to that file would go unnoticed. "
                    "Pass it under kwargs, or list it under depends_on."
                )

    def _arguments(self, value: Any, name: str, reached: _Reached) -> tuple[Any, Any]:
        """The value with its paths marked, and its description for a key. Fills `reached`."""
        if is_secret_reference(value):
            return _secret(value, f"{reached.where}.kwargs.{name}"), dict(value)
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
        text = str(value)
        # A bare word such as `easy` may be no path at all, even if a folder has that name.
        is_path = isinstance(value, Path) or bool(re.search(r"[./\\]", text) or PATH_ARGUMENT.search(name))
        if not text.strip("./\\ ~*"):
            if text in (".", "./", "..", "../") and PATH_ARGUMENT.search(name) and not self.depends_on:
                self.warn(
                    f"`{name}: {text}` holds the job itself, so changes in it go unnoticed. "
                    "List the files that your code reads under depends_on."
                )
            return value, text
        spelled_out = text if os.path.exists(self.path(text)) else _spelled_out(text)
        path, pattern = self.path(spelled_out), None
        if exists := os.path.exists(path):
            matches = [path]
        elif is_path and text.isprintable():  # A pattern, or a name that a loader adds a suffix to.
            pattern = spelled_out if self._matches(spelled_out) else f"{escape(spelled_out)}.*"
            matches = self._matches(pattern)
        else:
            matches = []
        if not exists and (importable := _IMPORTABLE.fullmatch(text)):
            imports = self.imports_of(importable[1] or text)
            reached.modules |= imports.modules
            reached.packages |= imports.packages
        if not matches:
            return value, text
        content = [(os.path.relpath(file.path, path), file.digest) for file in self._count(matches, pattern, reached)]
        if not is_path:
            return value, {"name": text, "content": content}
        is_located = exists and not text.startswith("file://")
        return LocalPath(str(path)) if is_located else value, {"name": path.name, "content": content}

    def _count(self, matches: list[Path], pattern: str | None, reached: _Reached) -> list[File]:
        """Count the files at and below one path, or a pattern's matches."""
        found = [file for match in matches for file in self.files(match, hidden=True)]
        reached.files += found
        if pattern is not None or matches[0].is_dir():
            whole = escape(str(matches[0])) if pattern is None else os.path.expanduser(pattern)
            paths = frozenset(file.path for file in found)
            reached.listings.append(Listing(os.path.join(escape(str(self.folder)), whole), paths, self.store.location))
        return found

    def files(self, path: Path, *, hidden: bool = False) -> Iterator[File]:
        """A file, or those below a folder, apart from bytecode and stores."""
        return map(self.file, paths_below(path, self.store.location, hidden=hidden))

    def file(self, path: Path) -> File:
        """Hash a file. The store remembers a large one's hash for as long as the file is untouched."""
        try:
            stat = path.stat()
            least = _REMEMBERED_BYTES_REMOTE if self.store.is_remote else _REMEMBERED_BYTES
            # A file written just now could change again within the clock's resolution.
            remember = stat.st_size >= least and time.time() - stat.st_ctime > 2 and self.store.exists()
            key = content_key(str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            try:
                digest = cache.load(self.store, key) if remember else file_digest(path)
            except KeyError:
                digest = cache.save(self.store, key, file_digest(path))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from error
        return File(str(path), digest, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def _spelled_out(text: str) -> str:
    """The path that `file:///models/w.npy` or `$MODELS/w.npy` stands for. Any other text is itself."""
    if text.startswith(("file:///", "file://localhost/")):
        return unquote(urlsplit(text).path)
    expanded = os.path.expandvars(text)
    return expanded if expanded.strip("./\\ ~*") else text


def _secret(reference: Mapping[str, Any], where: str) -> Secret:
    name = reference["$secret"]
    if len(reference) > 1 or not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name)):
        raise InputError(
            f"{where}: write {{$secret: NAME}}, with the name of an environment variable and nothing else."
        )
    return Secret(name)
