"""Ends a worker process whose simulator has hung. Nothing less frees the thread."""

import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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
        while not ended.wait(min(self._seconds / 4, 0.5)):
            self._arm()
            if time.monotonic() - self._fed > self._seconds:
                try:
                    stack = "".join(traceback.format_stack(sys._current_frames()[thread], _FRAMES)).rstrip()
                    self._last_words(
                        f"the simulator hung: it made no step within the timeout of {self._seconds:g} s. "
                        f"It was here:\n{stack}"
                    )
                finally:
                    os._exit(1)
