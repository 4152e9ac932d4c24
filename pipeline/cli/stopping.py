"""Makes SIGTERM end a command as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a run as Ctrl-C does."""


@contextmanager
def terminable() -> Iterator[None]:
    """Make SIGTERM unwind the stack, so that a cluster is shut down and a lease given back.

    A process that is stuck in C code never runs the handler. SIGKILL ends it, and a store survives that.
    """

    def terminate(number: int, frame: object) -> None:
        raise Terminated

    with ExitStack() as exits:
        if threading.current_thread() is threading.main_thread():
            exits.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate) or signal.SIG_DFL)
        yield
