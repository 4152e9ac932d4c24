"""Works out, without running anything, which folders the user's modules add to `sys.path`."""

import ast
import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

_MAX_DEPTH = 32


class _UnknownError(Exception):
    """An expression whose value only running the code would give."""


class AddedPaths:
    """The folders found so far, in front of the usual ones and behind them.

    Attributes:
        has_unknown: Whether some code adds a folder that could not be worked out.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._front: list[str] = []
        self._back: list[str] = []
        self.has_unknown = False

    def __len__(self) -> int:
        return len(self._front) + len(self._back)

    def search_path(self) -> list[str]:
        return [*reversed(self._front), self._folder, *map(os.path.abspath, sys.path), *self._back]

    def read(self, nodes: Sequence[ast.AST], file: str) -> None:
        """Note the folders that one module's nodes add."""
        if not (additions := [addition for node in nodes for addition in self._additions(node)]):
            return
        expressions = _Expressions(_assignments(nodes) | {"__file__": ast.Constant(file)}, self._folder)
        for folders, expression in additions:
            try:
                folder = os.path.normpath(os.path.join(self._folder, expressions.value(expression)))
            except _UnknownError:
                self.has_unknown = True
                continue
            if folder not in folders:
                folders.append(folder)

    def _additions(self, node: ast.AST) -> list[tuple[list[str], ast.expr]]:
        match node:
            case ast.Call(ast.Attribute(target, "insert"), [_, folder]) if _is_sys_path(target):
                return [(self._front, folder)]
            case ast.Call(ast.Attribute(target, "append" | "extend"), [added]) if _is_sys_path(target):
                return [(self._back, folder) for folder in _items(added)]
            case ast.AugAssign(target, ast.Add(), added) if _is_sys_path(target):
                return [(self._back, folder) for folder in _items(added)]
            case ast.Assign([ast.Subscript(target) | target], added) if _is_sys_path(target):
                return [(self._front, folder) for folder in reversed(_items(added))]
            case ast.Call(ast.Attribute(attr="addsitedir"), [folder]):
                return [(self._back, folder)]
        return []


def _is_sys_path(node: ast.expr) -> bool:
    match node:
        case ast.Attribute(ast.Name("sys" | "_sys") | ast.Attribute(attr="sys"), "path"):
            return True
    return False


def _items(node: ast.expr) -> list[ast.expr]:
    """The folders of a list such as `[a, b] + sys.path`, or the one folder that `node` is."""
    match node:
        case ast.List(items) | ast.Tuple(items):
            return [folder for item in items for folder in _items(item)]
        case ast.BinOp(ast.List(), ast.Add()) | ast.BinOp(_, ast.Add(), ast.List()):
            return [*_items(node.left), *_items(node.right)]
        case ast.Starred(inner):
            return _items(inner)
    return [] if _is_sys_path(node) else [node]


def _assignments(nodes: Sequence[ast.AST]) -> dict[str, ast.expr]:
    """The value of each name that is assigned exactly once."""
    values: dict[str, list[ast.expr]] = {}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                values.setdefault(name, []).append(value)
    return {name: value for name, (value, *others) in values.items() if not others}


class _Expressions:
    """Evaluates the usual ways of spelling a path, with `os.path` or `pathlib`."""

    def __init__(self, names: Mapping[str, ast.expr], folder: str) -> None:
        self._names, self._folder = names, folder

    def value(self, node: ast.expr, depth: int = 0) -> str:
        inner = partial(self.value, depth=depth + 1)
        match node if depth < _MAX_DEPTH else None:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name) if name in self._names:
                return inner(self._names[name])
            case ast.JoinedStr(parts):
                return "".join(inner(part.value if isinstance(part, ast.FormattedValue) else part) for part in parts)
            case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
                joined = (inner(left), inner(right))
                return "".join(joined) if isinstance(operator, ast.Add) else os.path.join(*joined)
            case ast.Attribute(path, "parent"):
                return os.path.dirname(inner(path))
            case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(level))):
                return os.path.normpath(os.path.join(inner(path), *[os.pardir] * (level + 1)))
            case ast.Call(ast.Attribute(path, "resolve" | "absolute" | "as_posix" | "expanduser" as method), []):
                return self._call(method, [inner(path)])
            case ast.Call(ast.Attribute(path, "joinpath" | "with_name" as method), arguments):
                return self._call(method, [inner(path), *map(inner, arguments)])
            case ast.Call(ast.Name(function) | ast.Attribute(attr=function), arguments):
                return self._call(function, list(map(inner, arguments)))
        raise _UnknownError

    def _call(self, function: str, arguments: list[str]) -> str:
        match function, arguments:
            case "join" | "joinpath" | "Path" | "str" | "fspath" | "as_posix", [first, *rest]:
                return os.path.join(first, *rest)
            case "abspath" | "absolute" | "normpath", [path]:
                return os.path.normpath(os.path.join(self._folder, path))
            case "realpath" | "resolve", [path]:
                return os.path.realpath(os.path.join(self._folder, path))
            case "dirname", [path]:
                return os.path.dirname(path)
            case "with_name", [path, name]:
                return os.path.join(os.path.dirname(path), name)
            case "expanduser", [path]:
                return os.path.expanduser(path)
            case "getcwd" | "cwd", []:
                return self._folder
        raise _UnknownError
