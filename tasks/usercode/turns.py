"""Gives a worker's process to one run at a time, since all its threads share one table of modules."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ..support.heartbeat import heartbeat
from .code import forget_run

_POLL_SECONDS = 0.25


class _Turns:
    """Tasks of one run go together. Tasks of another wait for them, in their order of arrival."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[object, str] = {}
        self._run, self._tasks = "", 0
        self._modules_before: set[str] = set()
        self._path_before: list[str] = []
        self._imported: set[str] = set()
        self._path_added: list[str] = []

    def enter(self, run: str) -> None:
        ticket = object()
        with self._changed:
            self._waiting[ticket] = run
            try:
                while not self._changed.wait_for(lambda: self._is_next(ticket, run), _POLL_SECONDS):
                    heartbeat()
            finally:
                del self._waiting[ticket]
                self._changed.notify_all()
            if run != self._run:
                self._clear()
            if not self._tasks:
                self._modules_before, self._path_before = set(sys.modules), list(sys.path)
            self._run, self._tasks = run, self._tasks + 1

    def leave(self) -> None:
        with self._changed:
            self._tasks -= 1
            if not self._tasks:
                self._imported |= set(sys.modules) - self._modules_before
                self._path_added += [folder for folder in sys.path if folder not in self._path_before]
            self._changed.notify_all()

    def _is_next(self, ticket: object, run: str) -> bool:
        return next(iter(self._waiting)) is ticket and (run == self._run or not self._tasks)

    def _clear(self) -> None:
        forget_run(self._run, self._imported, self._path_added)
        self._imported, self._path_added = set(), []


_turns = _Turns()


@contextmanager
def turn_of(run: str) -> Iterator[None]:
    """Wait until no other run's code is running here, and unload what the last one left."""
    _turns.enter(run)
    try:
        yield
    finally:
        _turns.leave()
