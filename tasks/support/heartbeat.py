"""How a long task tells whoever runs it that it is alive, and learns that it should stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

Listener: TypeAlias = Callable[[int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("heartbeat", default=None)


def heartbeat(episodes: int = 0, steps: int = 0) -> None:
    """Report the episodes and steps produced since the last heartbeat. Raises if the run was stopped."""
    if (listener := _listener.get()) is not None:
        listener(episodes, steps)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send this thread's heartbeats to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
