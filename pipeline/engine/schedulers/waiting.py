"""Waiting that can be interrupted, given up and explained."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

T = TypeVar("T")

Note: TypeAlias = Callable[[str], None]

NOTICE_SECONDS = 10.0  # A wait for a server or a worker is mentioned after this long.
STALL_SECONDS = 20.0  # And a wait for a task, which may simply be slow.


def in_background(call: Callable[[], T]) -> "Future[T]":
    """Make a call that may never return, on a thread that Python's exit does not wait for."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="rollbook-call", daemon=True).start()
    return future


@contextmanager
def noting_if_slow(note: Note, message: str) -> Iterator[None]:
    timer = threading.Timer(NOTICE_SECONDS, note, [message])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class Unchanged:
    """Measures how long a value has stayed the same. It must be asked often.

    A longer gap between two questions counts as `longest_gap`: this process was suspended, and saw nothing.
    """

    def __init__(self, longest_gap: float = 2.0) -> None:
        self._longest_gap = longest_gap
        self._value: object = object()
        self._seconds, self._asked = 0.0, time.monotonic()

    def seconds(self, value: object) -> float:
        now = time.monotonic()
        if value == self._value:
            self._seconds += min(now - self._asked, self._longest_gap)
        else:
            self._value, self._seconds = value, 0.0
        self._asked = now
        return self._seconds


def stall_message(label: str, where: str, *, suggest_timeout: bool) -> str:
    advice = " A job's `timeout` would end a hung simulator." if label == "rollout" and suggest_timeout else ""
    return f"waiting for a `{label}` task, which has shown no progress for {STALL_SECONDS:g} s. It is {where}.{advice}"
