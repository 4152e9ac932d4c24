"""Finds, without running anything, the user's modules that a module imports."""

import ast
import importlib.metadata
import importlib.util
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from ...tasks.usercode.importer import FINDER, Module, is_installed
from .added_paths import AddedPaths

_INVALIDATING = threading.Lock()  # Two threads would both delete the same entry of Python's path cache.
_QUOTED_REFERENCE = re.compile(r"([^\W\d][\w.]*):[\w./-]+")
_WEIGHTS = re.compile(r"[\w ./~=-]+\.(pt2?|pth|ckpt|onnx|safetensors|zip|pkl|joblib|np[yz]|h5|keras)")


@dataclass
class Imports:
    """The user's modules by name, the installed top-level packages that they import, and weights that they name.

    Attributes:
        paths: What each quoted text would name, as a path from the job's folder or from its module's.
        variables: The quoted texts of modules that read environment variables.
        unfollowed: Imports that were not found, in code that adds a folder to `sys.path` which cannot be told.
    """

    modules: dict[str, Module] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)
    weights: set[str] = field(default_factory=set)
    paths: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    unfollowed: set[str] = field(default_factory=set)


def find_imports(name: str, folder: Path) -> Imports:
    """Follow every import and quoted `module:name` from module `name`, looking in `folder` first.

    A module is the user's unless it is Rollbook's, Python's, or installed by copying.
    """
    with _INVALIDATING:
        importlib.invalidate_caches()
    added = AddedPaths(folder)
    while True:  # A folder that one module adds to `sys.path` may hold what an earlier one imports.
        known = len(added)
        found = _follow(name, added)
        if len(added) == known:
            return found


def _follow(name: str, added: AddedPaths) -> Imports:
    missing: set[str] = set()
    found, seen, pending = Imports(), set(), [name]
    while pending:
        parts = pending.pop().split(".")
        if parts[0] in sys.stdlib_module_names or parts[0] in ("rollbook", "__main__"):
            continue
        for depth in range(1, len(parts) + 1):
            dotted, parent = ".".join(parts[:depth]), found.modules.get(".".join(parts[: depth - 1]))
            if dotted in seen or (depth > 1 and (parent is None or not parent.path.endswith("__init__.py"))):
                continue
            seen.add(dotted)
            spec = _find(parts[depth - 1], [os.path.dirname(parent.path)]) if parent else _find_top(dotted, added)
            if spec is None:
                missing.update([] if parent else [dotted])
                continue
            path = spec.origin or os.path.join(next(iter(spec.submodule_search_locations or ())), "__init__.py")
            if is_installed(path) or not path.endswith(".py"):
                found.packages.add(parts[0])
                continue
            module = found.modules[dotted] = Module(dotted, path, Path(path).read_bytes() if spec.origin else b"")
            pending += _scan(module, found, added)
    found.unfollowed = missing if added.has_unknown else set()
    return found


def _scan(module: Module, found: Imports, added: AddedPaths) -> list[str]:
    """The names that a module imports. Notes the texts that it quotes, and the folders that it adds."""
    nodes = list(_nodes(module))
    added.read(nodes, module.path)
    texts = {text for text in map(_text, nodes) if text and text.isprintable()}
    found.weights.update(filter(_WEIGHTS.fullmatch, texts))
    found.paths.update(texts, (os.path.join(os.path.dirname(module.path), text) for text in texts))
    found.variables.update(texts if re.search(rb"environ\b|getenv\b", module.source) else ())
    return [name for node in nodes for name in _imported_names(node, module)]


def _find(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    spec = PathFinder.find_spec(name, list(folders))
    if spec is not None and spec.origin is None:  # A namespace package's own list would look in sys.path again.
        spec.submodule_search_locations = [p for f in folders if os.path.isdir(p := os.path.join(f or ".", name))]
    return spec


def _find_top(name: str, added: AddedPaths) -> ModuleSpec | None:
    spec = _find(name, added.search_path())
    hooks = (finder for finder in sys.meta_path if finder not in (FINDER, PathFinder) and hasattr(finder, "find_spec"))
    if spec is None or spec.origin is None:  # Editable installs can use a hook of their own.
        return next((found for hook in hooks if (found := hook.find_spec(name, None)) and found.origin), spec)
    return spec


_PARSING = threading.Lock()  # In Python 3.11, two threads that build syntax trees at once may get a SystemError.


def _nodes(module: Module) -> Iterator[ast.AST]:
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):
            return ast.walk(ast.parse(module.source))
    except (SyntaxError, ValueError):  # Importing it will say so, with the line.
        return iter(())


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def _imported_names(node: ast.AST, module: Module) -> list[str]:
    match node:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(source, names, level):
            bases = _absolute("." * level + (source or ""), module)
            return [*bases, *(f"{base}.{alias.name}" for base in bases for alias in names if alias.name != "*")]
        case ast.Call(ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"), [name, *_]):
            return _absolute(text, module) if (text := _text(name)) else []
    # As in `gymnasium.register(entry_point="my_envs.maze:Maze")`.
    return [quoted[1]] if (quoted := _QUOTED_REFERENCE.fullmatch(_text(node))) else []


def _absolute(name: str, module: Module) -> list[str]:
    package = module.name if module.path.endswith("__init__.py") else module.name.rpartition(".")[0]
    try:
        return [importlib.util.resolve_name(name, package)]
    except ImportError:
        return []


@cache
def package_version(package: str) -> str | None:
    """The installed version of what provides a top-level package, without importing it."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        providers = sorted(set(importlib.metadata.packages_distributions().get(package, ())))
        return ",".join(map(importlib.metadata.version, providers)) or None
