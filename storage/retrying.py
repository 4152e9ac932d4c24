"""Keeps trying a server that is in trouble, says so, and gives up in the end."""

import logging
import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from .errors import RunError

T = TypeVar("T")

PATIENCE_SECONDS = 70.0
_QUIET_SECONDS = 5.0
_REST_SECONDS = 5.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 4.0

_log = logging.getLogger("rollbook")


class Trouble(Exception):
    """An attempt failed in a way that may pass. The text says how."""


class Retries:
    """One server's retries, shared by all threads.

    An outage is a time in which no request succeeds. All requests share the patience for it. If each
    had its own, a run with a hundred things to write would take a hundred times as long to fail.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._outage_began: float | None = None
        self._last_failure = 0.0
        self._last_cause = ""
        self._noted_at: float | None = None

    def call(self, attempt: Callable[[], T], action: str) -> T:
        """Repeat `attempt` while it raises Trouble. `action` completes "cannot ..."."""
        first_try, pause = time.monotonic(), _FIRST_PAUSE_SECONDS
        if self._outage_seconds() >= PATIENCE_SECONDS and first_try - self._last_failure < _REST_SECONDS:
            raise _given_up(action, self._last_cause)
        while True:
            this_try = time.monotonic()
            try:
                value = attempt()
            except Trouble as trouble:
                cause = str(trouble)
            else:
                with self._lock:
                    self._outage_began = None
                return value
            self._record_failure(this_try, cause)
            waited = max(time.monotonic() - first_try, self._outage_seconds())
            if waited >= PATIENCE_SECONDS:
                raise _given_up(action, cause)
            if waited >= _QUIET_SECONDS:
                self._note(action, cause)
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # The global generator is the user's.
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _outage_seconds(self) -> float:
        with self._lock:
            return 0.0 if self._outage_began is None else self._last_failure - self._outage_began

    def _record_failure(self, tried_at: float, cause: str) -> None:
        with self._lock:
            is_long_after = tried_at - self._last_failure > PATIENCE_SECONDS
            if self._outage_began is None or is_long_after:
                self._outage_began = tried_at
            self._last_failure, self._last_cause = time.monotonic(), cause

    def _note(self, action: str, cause: str) -> None:
        with self._lock:
            if self._noted_at is not None and time.monotonic() - self._noted_at < PATIENCE_SECONDS:
                return
            self._noted_at = time.monotonic()
        _log.warning("note: waiting to %s: %s. Trying for %.0f seconds in all.", action, cause, PATIENCE_SECONDS)


def _given_up(action: str, cause: str) -> RunError:
    return RunError(
        f"cannot {action}: {cause}. It was tried for {PATIENCE_SECONDS:.0f} seconds. "
        "What is stored is intact. Run again once the server answers."
    )
