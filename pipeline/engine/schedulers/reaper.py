"""A small process that ends its parent, and the parent's other descendants, when a deadline passes.

It works where no thread of the parent can: while C code holds the GIL. Each line on its standard input
gives the seconds from now to the deadline, and `inf` lifts it. It runs as a script, so that it starts quickly.
"""

import math
import os
import sys
import threading
import time
from contextlib import suppress

import psutil

_TICK_SECONDS = 0.2


def kill_tree(root: psutil.Process) -> None:
    """Kill a process and all its descendants, except the caller. The root goes last, so that it can be the caller."""
    with suppress(psutil.Error):
        for process in root.children(recursive=True):
            if process.pid != os.getpid():
                with suppress(psutil.Error):
                    process.kill()
        root.kill()


class _Deadline:
    def __init__(self) -> None:
        self._left, self._lock = math.inf, threading.Lock()

    def follow_input(self) -> None:
        for line in sys.stdin:
            with self._lock:
                self._left = float(line)
        os._exit(0)

    def has_passed_after(self, seconds: float) -> bool:
        with self._lock:
            self._left -= seconds
            return self._left < 0


def _main(parent_id: int) -> None:
    parent, deadline = psutil.Process(parent_id), _Deadline()
    threading.Thread(target=deadline.follow_input, daemon=True).start()
    while os.getppid() == parent_id:
        time.sleep(_TICK_SECONDS)
        # It counts ticks and not the clock, so time for which the job was suspended is not held against it.
        if parent.status() != psutil.STATUS_STOPPED and deadline.has_passed_after(_TICK_SECONDS):
            kill_tree(parent)


if __name__ == "__main__":
    with suppress(psutil.Error):
        _main(int(sys.argv[1]))
    os._exit(0)  # A usual exit would wait for the thread that reads.
