"""What a task knows of its retries, so that a long one can try a single part again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ...storage.errors import RunError


class RetriesSpentError(RunError):
    """One part of a task has failed on every try, so the task is not run again."""


@dataclass(frozen=True)
class Attempt:
    """The default is a task's only attempt.

    Attributes:
        retries: How many more the task may have.
        earlier: How many have failed before this one.
        after_crash: Whether one of those ended its process.
        on_retry: Is told why a part of the task is tried again.
    """

    retries: int = 0
    earlier: int = 0
    after_crash: bool = False
    on_retry: Callable[[str], None] = lambda cause: None


_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def current_attempt() -> Attempt:
    return _attempt.get() or Attempt()


@contextmanager
def attempting(attempt: Attempt) -> Iterator[None]:
    token = _attempt.set(attempt)
    try:
        yield
    finally:
        _attempt.reset(token)
