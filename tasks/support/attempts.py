"""What a task knows of its earlier attempts that ended their process, and how it leaves word for the next one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

SOME_EPISODE = -1


class Whereabouts(NamedTuple):
    """Where a task is.

    Attributes:
        place: For the message, should it end there. It is empty if there is nothing to say.
        expendable: The episode to give up then, which uses up no retry. `SOME_EPISODE` is one of several.
    """

    place: str = ""
    expendable: int | None = None


@dataclass(frozen=True)
class Attempt:
    """The default is an attempt that no other process outlives.

    Attributes:
        is_last: Whether crashes have used up every retry, so that one more ends the task.
        lost: For each expendable episode that an attempt ended in, what is known of how.
        announce: Tells another process, and waits until that has heard.
    """

    is_last: bool = False
    lost: Mapping[int, str] = field(default_factory=dict)
    announce: Callable[[Whereabouts], None] = lambda whereabouts: None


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
