"""Marks the part of a task to which a job's `timeout` applies."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Guard: TypeAlias = Callable[[], AbstractContextManager[object]]

_guard: ContextVar[Guard] = ContextVar("guard", default=nullcontext)


def timed() -> AbstractContextManager[object]:
    """Within this, a task that goes for the job's `timeout` without a heartbeat is taken to have hung.

    Waiting for a turn, writing a shard and fitting a model stay outside, as they may take any time.
    """
    return _guard.get()()


@contextmanager
def guarded_by(guard: Guard) -> Iterator[None]:
    """Make `timed` enter `guard()` on this thread."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)
