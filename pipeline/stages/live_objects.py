"""Whether a copy of the caller's live objects, in a local worker process, can stand in for them.

It can if it carries all their code and state with it, and if running them leaves them as they were.
"""

import hashlib
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from ...tasks.usercode.code import Code
from ...tasks.usercode.guard import Check, watch
from ..engine.graph import NotPortableError

T = TypeVar("T")

# In a worker, by token. Each task brings a new copy, but a policy is loaded once, from the first.
_first_copies: dict[str, Code] = {}


class Snapshot(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a code's live objects, and keeps only a hash. Raises whatever pickling does.

    Attributes:
        modules: Where the functions and classes in them come from, and the modules that they hold.
    """

    def __init__(self, code: Code) -> None:
        self.modules: set[str] = set()
        self.hash = hashlib.sha256()
        super().__init__(_Hashing(self.hash.update))
        self.dump((code.target, code.kwargs))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, type | FunctionType) and value.__module__ in sys.modules:
            self.modules.add(value.__module__)
        return super().reducer_override(value)


class _Hashing:
    def __init__(self, update: Callable[[bytes], None]) -> None:
        self.write = update


def leaving_unchanged(codes: Sequence[Code], call: Callable[[], T]) -> T:
    """Runs in a worker. The task stores nothing if it has changed a live object, since the caller would miss that."""
    copies = {copy for code in codes if code.is_live for copy in (code, _first_copies.setdefault(code.token, code))}

    def begin() -> Check:
        before = {copy: Snapshot(copy).hash.digest() for copy in copies}

        def check() -> None:
            for copy, digest in before.items():
                if not _has_digest(copy, digest):
                    raise NotPortableError(f"would change only its own copy of what {copy.label} holds.")

        return check

    watch("live objects", begin)
    return call()


def _has_digest(code: Code, digest: bytes) -> bool:
    try:
        return Snapshot(code).hash.digest() == digest
    except Exception:  # It has gained something that cannot be pickled.
        return False
