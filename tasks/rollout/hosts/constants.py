"""What a simulator's modules and classes hold, in a form that two processes can compare.

A caller's script may have set a constant or replaced a method. Another process would lack that change, and it may
show only in rare steps, which no sample of episodes would find.
"""

import dataclasses
import hashlib
import sys
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from ...usercode.code import Code
from ...usercode.importer import imported_by_caller, is_installed

# A hash of each value, by its dotted name. A live object goes by a phrase.
Constants: TypeAlias = dict[str, str]

_DEPTH, _MOST_ITEMS = 4, 4096
# Of these packages, only the parts that simulate. The rest holds registries and settings for logs.
_SIMULATING = ("classic_control", "toy_text", "box2d", "mujoco")
_PARTS = {"gymnasium": (*(f"gymnasium.envs.{kind}" for kind in _SIMULATING), "gymnasium.wrappers.", "gymnasium.core")}


def is_library(package: str) -> bool:
    if package == "rollbook" or package in sys.stdlib_module_names:
        return True
    return is_installed(getattr(sys.modules.get(package), "__file__", None) or "")


def changeable_packages(modules: Iterable[str]) -> list[str]:
    """The top-level names of those that the caller can have changed. `__main__` travels with its values."""
    packages = {module.partition(".")[0] for module in modules if imported_by_caller(module)}
    return sorted(packages - {"__main__", "rollbook", "numpy", "torch", *sys.stdlib_module_names})


def read_constants(packages: Collection[str], live: Iterable[Code] = ()) -> Constants:
    """Of these packages' loaded modules, and of any live objects among the codes."""
    found = {}
    for name, module in list(sys.modules.items()) if packages else ():
        package = name.partition(".")[0]
        if package in packages and name.startswith(_PARTS.get(package, package)):
            for member, value in _members(name, module):
                if (described := _describe(value, package, _DEPTH)) is not None:
                    found[f"{name}.{member}"] = _hash(repr(described).encode())
    for code in (code for code in live if code.is_live and packages):
        cloudpickle.dumps((code.target, code.kwargs))  # The first pickling leaves notes on classes.
        found[f"what {code.label} holds"] = _hash(cloudpickle.dumps((code.target, code.kwargs)))
    return found


def first_changed(here: Constants, before: Constants, after: Constants) -> str | None:
    """A name whose value here is not what another process has. One that running changes there is no constant."""
    return next(
        (name for name, value in after.items() if here.get(name, value) != value == before.get(name, value)), None
    )


def _members(name: str, module: object) -> Iterator[tuple[str, Any]]:
    for member, value in list(getattr(module, "__dict__", {}).items()):
        if member.startswith("__"):
            continue
        if issubclass(type(value), type) and value.__module__ == name:
            yield from ((f"{member}.{key}", item) for key, item in list(vars(value).items()) if not _is_note(key, item))
        else:
            yield member, value


def _is_note(key: str, value: object) -> bool:
    """Python's own, such as `__doc__`."""
    return key.startswith("__") and not isinstance(value, FunctionType)


def _describe(value: Any, package: str, depth: int) -> object:
    """None for what cannot be compared."""
    kind = type(value)
    if value is None or issubclass(kind, int | float | str | bytes | np.generic | Enum):
        return repr(value)
    if kind is np.ndarray:
        return None if value.dtype.hasobject else (value.shape, _hash(value.tobytes()))
    if not depth:
        return None
    if kind is FunctionType:
        return _describe_code(value.__code__), _describe([value.__defaults__, value.__kwdefaults__], package, depth)
    if issubclass(kind, list | tuple):
        return [_describe(item, package, depth - 1) for item in value[:_MOST_ITEMS]]
    if issubclass(kind, dict):
        named = [(key, item) for key, item in list(dict.items(value))[:_MOST_ITEMS] if isinstance(key, str | int)]
        described = ((repr(key), _describe(item, package, depth - 1)) for key, item in named)
        return sorted((key, repr(item)) for key, item in described if item is not None)
    if kind is SimpleNamespace or dataclasses.is_dataclass(kind) or kind.__module__.partition(".")[0] == package:
        return None if issubclass(kind, type) else _describe(getattr(value, "__dict__", None), package, depth)
    return None


def _describe_code(code: CodeType) -> object:
    return code.co_qualname, code.co_firstlineno, [each for each in code.co_consts if isinstance(each, int | float)]


def _hash(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
