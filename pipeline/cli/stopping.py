"""Makes SIGTERM end a command, whatever it is doing.

Python runs a signal's handler only when its main thread next runs Python. That may be never, if the thread
waits in C for a frozen server, or if a simulator hangs while it holds the GIL. But the signal's number is
written to a pipe at once, and a small process at the other end can insist.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import IO

GRACE_SECONDS = 15.0

# It first asks a thread of its parent to exit with the usual status, and kills the parent if no thread can run.
_ENFORCER = """
import os, signal, sys, time
parent, grace = int(sys.argv[1]), float(sys.argv[2])
if bytes([signal.SIGTERM]) in iter(lambda: os.read(0, 1), b""):
    for _ in range(int(10 * grace)):
        time.sleep(0.1)
        if os.getppid() != parent:
            sys.exit()
    try:
        os.write(2, b"stopped by force, since the run did not wind down. Finished shards are kept.\\n")
    finally:
        os.write(1, b"!")
        time.sleep(2)
        if os.getppid() == parent:
            os.kill(parent, signal.SIGKILL)
"""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which ends a run as Ctrl-C does."""


@contextmanager
def terminable(*, by_force: bool = True) -> Iterator[None]:
    """Make SIGTERM unwind the stack, so that a cluster is shut down and a lease given back.

    With `by_force`, the process ends even if it has not left this block after `GRACE_SECONDS`.
    """

    def terminate(number: int, frame: object) -> None:
        raise Terminated

    with ExitStack() as exits:
        if threading.current_thread() is threading.main_thread():
            exits.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate) or signal.SIG_DFL)
            if by_force and os.name == "posix":
                _start_enforcer(exits)
        yield


def _start_enforcer(exits: ExitStack) -> None:
    line = [sys.executable, "-I", "-S", "-c", _ENFORCER, str(os.getpid()), str(GRACE_SECONDS)]
    enforcer = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True)
    assert enforcer.stdin is not None
    exits.enter_context(enforcer)
    listener = threading.Thread(target=_exit_when_told, args=[enforcer.stdout], name="rollbook-stop", daemon=True)
    listener.start()
    exits.callback(listener.join)
    exits.callback(enforcer.kill)
    _keep_forks_apart()
    os.set_blocking(enforcer.stdin.fileno(), False)
    exits.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(enforcer.stdin.fileno(), warn_on_full_buffer=False))


def _exit_when_told(pipe: IO[bytes]) -> None:
    if pipe.read(1):
        os._exit(128 + signal.SIGTERM)


@cache
def _keep_forks_apart() -> None:
    """A simulator's forked child would write its own SIGTERM to the same pipe. It hears none until it has let go."""

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def let_go() -> None:
        signal.set_wakeup_fd(-1)
        unblock()

    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]),
        after_in_parent=unblock,
        after_in_child=let_go,
    )
