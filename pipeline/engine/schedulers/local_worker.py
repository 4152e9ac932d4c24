"""A process that runs one work at a time for the driver: the driver's handle on it, and its own loop.

It is a new interpreter that imports only Rollbook, so it never runs the caller's script or notebook.
"""

import faulthandler
import gc
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, Pipe

import cloudpickle

from ....tasks.support.heartbeat import Listener, listening
from ....tasks.support.process_state import one_thread_each
from ....tasks.support.secrets import scrub
from ..graph import Done, NotPortableError, Work, perform
from .base import Stopped
from .preflight import check_versions, core_versions

_REPORT_SECONDS = 0.2
_EXIT_SECONDS = 2.0
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# The user's code finds the driver's import path and arguments.
_START = f"""
import json, sys
descriptor, sys.path[:], sys.argv[:] = json.loads(sys.argv[1])
from {__name__} import serve
serve(descriptor)
"""

_versions = cache(core_versions)


class WorkerLostError(Exception):
    """The process has ended without an answer."""


class ProcessGroup:
    """Workers, and whatever they start. None of them outlives the driver, even if that is killed.

    The group's leader is a shell that waits on a pipe from the driver. When the pipe closes, it kills the group.
    """

    def __init__(self) -> None:
        line = ["/bin/sh", "-c", "read -r line; kill -s KILL 0"]
        self._leader = subprocess.Popen(line, stdin=subprocess.PIPE, process_group=0)
        self._workers: list[LocalWorker] = []

    def start_worker(self, folder: str, import_path: list[str]) -> "LocalWorker":
        ours, theirs = Pipe()
        with theirs:
            setting = json.dumps([theirs.fileno(), import_path, list(map(str, sys.argv))])
            # The driver runs the same code, and shows its warnings. Its standard output is kept for results.
            process = subprocess.Popen(
                [sys.executable, "-P", "-W", "ignore", "-c", _START, setting],
                stdin=subprocess.DEVNULL,
                stdout=2,
                cwd=folder,
                env=os.environ | _ONE_THREAD,
                pass_fds=[theirs.fileno()],
                process_group=self._leader.pid,
            )
        self._workers.append(LocalWorker(process, ours))
        return self._workers[-1]

    def close(self) -> None:
        """Those that have simulated get a moment to close their simulators and files."""
        deadline = time.monotonic() + _EXIT_SECONDS
        try:
            for worker in self._workers:
                worker.dismiss()
            for worker in (worker for worker in self._workers if worker.has_answered):
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(max(deadline - time.monotonic(), 0))
        finally:
            with suppress(OSError):
                os.killpg(self._leader.pid, signal.SIGKILL)
            self._leader.communicate()
            for worker in self._workers:
                worker.process.kill()  # In case it has left the group.
                worker.process.wait()


class LocalWorker:
    """One thread at a time may use it."""

    def __init__(self, process: "subprocess.Popen[bytes]", connection: Connection) -> None:
        self.process, self._connection = process, connection
        self.has_answered = self._is_busy = self.is_dismissed = False

    def perform(self, work: Work, retries: int, listener: Listener) -> Done:
        """If `listener` raises, the worker is dismissed. Raises WorkerLostError."""
        try:
            packed = cloudpickle.dumps(work.alone())  # Counted files stay behind: a worker sees the driver's disk.
        except Exception as error:
            return Done(error=NotPortableError(f"cannot be sent its code ({type(error).__name__})."))
        self._is_busy = True
        try:
            self._connection.send((_versions(), packed, retries))
            while not self.is_dismissed:
                if self._connection.poll(_REPORT_SECONDS):
                    message = self._connection.recv()
                    self.has_answered = True
                    if isinstance(message, Done):
                        return message
                    listener(*message)
            raise Stopped
        except (EOFError, OSError) as error:
            self.is_dismissed = True
            raise WorkerLostError from error
        except Stopped:
            self.is_dismissed = True
            raise
        finally:
            self._is_busy = False
            if self.is_dismissed:
                self._connection.close()

    def dismiss(self) -> None:
        """Close its connection, which ends it at its next heartbeat. A thread that waits on it does that itself."""
        self.is_dismissed = True
        if not self._is_busy:
            self._connection.close()


def serve(descriptor: int) -> None:
    """Runs in the worker, until the driver closes the connection."""
    faulthandler.enable(all_threads=False)
    connection = Connection(descriptor)
    os.set_inheritable(descriptor, False)  # Or a simulator's own child would hide this process's death.
    with suppress(EOFError, OSError, Stopped), one_thread_each():
        while True:
            versions, packed, retries = connection.recv()
            reports = _Reports(connection)
            with listening(reports.add):
                done = _perform(versions, packed, retries)
            sys.stdout.flush()
            reports.send()
            connection.send(done)
    gc.freeze()  # Searching torch's objects for cycles would hold up the exit, which the driver waits for.


def _perform(versions: dict[str, str | None], packed: bytes, retries: int) -> Done:
    try:
        check_versions(versions, _versions())
        work = pickle.loads(packed)
    except Exception as error:
        return Done(error=NotPortableError(scrub(f"cannot load its code ({type(error).__name__}: {error}).")))
    done = perform(work, retries=retries)
    if done.error is not None:
        done.error.__cause__ = done.error.__context__ = None  # The driver may be unable to load a user's exception.
    return done


class _Reports:
    """Adds up heartbeats, and passes them on a few times a second."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._episodes, self._steps, self._due = connection, 0, 0, 0.0

    def add(self, episodes: int, steps: int) -> None:
        self._episodes += episodes
        self._steps += steps
        if time.monotonic() >= self._due:
            self.send()

    def send(self) -> None:
        try:
            self._connection.send((self._episodes, self._steps))
        except OSError:
            raise Stopped from None
        self._episodes, self._steps, self._due = 0, 0, time.monotonic() + _REPORT_SECONDS
