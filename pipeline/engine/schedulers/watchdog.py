"""Ends a worker process whose simulator has hung. Nothing less frees the thread."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_FRAMES = 4


class Watchdog:
    """`last_words` is given a description of the hang, just before the process exits."""

    def __init__(self, seconds: float, last_words: Callable[[str], None]) -> None:
        self._seconds, self._last_words = seconds, last_words
        self._fed = time.monotonic()

    def feed(self) -> None:
        self._fed = time.monotonic()

    @contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()
        self.feed()
        self._arm()
        watcher = threading.Thread(target=self._watch, args=(threading.get_ident(), ended), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
            faulthandler.cancel_dump_traceback_later()

    def _arm(self) -> None:
        """A hang in C code that holds the GIL stops the watcher too. This timer needs no GIL."""
        faulthandler.dump_traceback_later(self._seconds + 1, exit=True, file=2)

    def _watch(self, thread: int, ended: threading.Event) -> None:
        call = None
        while not ended.wait(min(self._seconds / 4, 0.5)):
            self._arm()
            # A loop heartbeats once for a step of all its environments, and the timeout is for each of them.
            earlier, call = call, _outside_call(sys._current_frames()[thread])
            if call is not earlier:
                self.feed()
            elif time.monotonic() - self._fed > self._seconds:
                try:
                    stack = "".join(traceback.format_stack(sys._current_frames()[thread], _FRAMES)).rstrip()
                    self._last_words(
                        f"the simulator hung: it made no step within the timeout of {self._seconds:g} s. "
                        f"It was here:\n{stack}"
                    )
                finally:
                    os._exit(1)


def _outside_call(innermost: FrameType) -> FrameType | None:
    """The outermost frame of other code that Rollbook has called, such as an environment's `step`."""
    frames = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
    ours = [str(frame.f_globals.get("__name__")).startswith("rollbook.") for frame in frames]
    return next((frames[k] for k in range(1, len(frames)) if ours[k - 1] and not ours[k]), None)
