"""Ends a worker process whose simulator has hung, and the processes that it started. Nothing less frees the thread."""

import faulthandler
import math
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from types import FrameType

import psutil

from . import reaper
from .waiting import Unchanged, in_background

_FRAMES = 4
_ON_HANG_SECONDS = 5.0


class Watchdog:
    """`on_hang` is given a description of the hang, just before the process exits."""

    def __init__(self, seconds: float, on_hang: Callable[[str], None]) -> None:
        self._seconds, self._on_hang = seconds, on_hang
        self._heartbeats = 0

    def feed(self) -> None:
        self._heartbeats += 1

    @contextmanager
    def watching(self) -> Iterator[None]:
        ended = threading.Event()
        self._arm()
        watcher = threading.Thread(target=self._watch, args=(threading.get_ident(), ended), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
            _set_deadline(math.inf)
            faulthandler.cancel_dump_traceback_later()

    def _arm(self) -> None:
        """A hang in C code that holds the GIL stops the watcher too. Neither of these timers needs the GIL."""
        faulthandler.dump_traceback_later(self._seconds + 0.75, file=2)
        _set_deadline(self._seconds + 1)

    def _watch(self, thread: int, ended: threading.Event) -> None:
        tick = min(self._seconds / 4, 0.5)
        standstill = Unchanged(longest_gap=2 * tick)
        while not ended.wait(tick):
            self._arm()
            # A loop heartbeats once for a step of all its environments, and the timeout is for each of them.
            if standstill.seconds((self._heartbeats, _outside_call(sys._current_frames()[thread]))) > self._seconds:
                self._end("".join(traceback.format_stack(sys._current_frames()[thread], _FRAMES)).rstrip())

    def _end(self, stack: str) -> None:
        words = f"the simulator hung: it made no step within the timeout of {self._seconds:g} s. It was here:\n{stack}"
        try:
            _set_deadline(_ON_HANG_SECONDS + 1)
            in_background(lambda: self._on_hang(words)).result(_ON_HANG_SECONDS)
        finally:
            reaper.kill_tree(psutil.Process())
            os._exit(1)


def _set_deadline(seconds: float) -> None:
    if _reaper(os.getpid()).poll() is not None:
        _reaper.cache_clear()
    with suppress(BrokenPipeError):
        if (pipe := _reaper(os.getpid()).stdin) is not None:
            pipe.write(f"{seconds}\n".encode())


@cache
def _reaper(parent: int) -> "subprocess.Popen[bytes]":
    line = [sys.executable, "-P", reaper.__file__, str(parent)]
    return subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, bufsize=0, start_new_session=True)


def _outside_call(innermost: FrameType) -> FrameType | None:
    """The outermost frame of other code that Rollbook has called, such as an environment's `step`."""
    frames = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
    ours = [str(frame.f_globals.get("__name__")).startswith("rollbook.") for frame in frames]
    return next((frames[k] for k in range(1, len(frames)) if ours[k - 1] and not ours[k]), None)
