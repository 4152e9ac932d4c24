"""Starts hosts, and sees to it that neither they nor their own children outlive the process that they work for.

Hosts are forked from a clean interpreter, never from the driver, which has threads and may have a GPU.
That interpreter does not run the caller's script, and imports none of the user's own modules.
"""

import gc
import importlib
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from ...support.heartbeat import heartbeat

CAN_FORK = os.name == "posix" and bool(sys.executable) and not getattr(sys, "frozen", False)

_POLL_SECONDS = 0.25
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_START = f"""
import json, sys
descriptor, sys.path[:] = json.loads(sys.argv[1])
from {__name__} import serve
serve(descriptor)
"""


@dataclass(frozen=True)
class _Fork:
    """The installed modules to import first, and the driver's surroundings, which the user's code is to find."""

    modules: Sequence[str]
    folder: str
    import_path: list[str]
    arguments: list[str]
    variables: dict[str, str]
    forks: bool


class Launcher:
    """Its interpreter starts with the first host.

    Attributes:
        refusals: By an environment's token, why hosts cannot stand in for the driver, once that has been found.
        most_hosts: The most that one rollout has used.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket, Connection] | None = None
        self.refusals: dict[str, str] = {}
        self.most_hosts, self._has_forked = 0, False

    def start_host(self, modules: Sequence[str], descriptors: Sequence[int]) -> int:
        """Returns the id of a new process group, whose leader serves these files. Raises OSError or EOFError."""
        with self._lock:
            self._has_forked = True
            return int(self._ask(self._started(modules, forks=True), descriptors))

    def warm_up(self, modules: Sequence[str]) -> None:
        """Have it import these while the caller does other things."""
        with self._lock, suppress(OSError):
            if self._running is None:
                request = self._started(modules, forks=False)
                self._send(request, ())

    def _started(self, modules: Sequence[str], *, forks: bool) -> _Fork:
        path, arguments = [str(entry) for entry in sys.path], list(map(str, sys.argv))
        if self._running is None or self._running[0].poll() is not None:
            self._running = _start_interpreter(path)
        return _Fork(modules, os.getcwd(), path, arguments, os.environ | _ONE_THREAD, forks)

    def end_host(self, pid: int) -> int | None:
        """Kill a host and all that it has started. Gives its exit code, if that can still be known."""
        with self._lock, suppress(OSError, EOFError):
            return self._ask(pid) if self._running else None
        _kill_group(pid)  # The launcher itself has been killed.
        return None

    def close(self) -> None:
        if (running := self._running) is not None:
            self._running = None
            with suppress(OSError):
                running[1].shutdown(socket.SHUT_RDWR)
            try:
                running[0].wait(2 if self._has_forked else 0)
            except subprocess.TimeoutExpired:  # It is still importing.
                running[0].kill()
                running[0].wait()
            running[1].close()

    def _send(self, request: object, descriptors: Sequence[int]) -> Connection:
        assert self._running is not None
        _, channel, connection = self._running
        connection.send(request)
        if descriptors:
            socket.send_fds(channel, [b"."], descriptors)
        return connection

    def _ask(self, request: object, descriptors: Sequence[int] = ()) -> Any:
        try:
            connection = self._send(request, descriptors)
            while not connection.poll(_POLL_SECONDS):
                heartbeat()
            return connection.recv()
        except BaseException:  # Its answer would be taken for the next request's.
            self.close()
            raise


def _start_interpreter(import_path: list[str]) -> tuple["subprocess.Popen[bytes]", socket.socket, Connection]:
    ours, theirs = socket.socketpair()
    with theirs:
        # The driver runs the same code, and shows its warnings. Its standard output is kept for results.
        process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-c", _START, json.dumps([theirs.fileno(), import_path])],
            stdin=subprocess.DEVNULL,
            stdout=2,
            env=os.environ | _ONE_THREAD,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return process, ours, Connection(os.dup(ours.fileno()))


def serve(descriptor: int) -> None:
    """Runs in the launcher's interpreter, until the driver closes the connection or dies."""
    serve_host = importlib.import_module(f"{__package__}.host").serve
    os.set_inheritable(descriptor, False)
    channel, connection, driver = socket.socket(fileno=descriptor), Connection(os.dup(descriptor)), os.getppid()
    hosts: set[int] = set()
    try:
        while os.getppid() == driver:
            if not connection.poll(1):
                continue
            if not isinstance(request := connection.recv(), _Fork):
                connection.send(_reap(request) if request in hosts else None)
                hosts.discard(request)
                continue
            _prepare(request)
            if not request.forks:
                continue
            descriptors = socket.recv_fds(channel, 1, 2)[1]
            if not (pid := os.fork()):
                _become_host(serve_host, descriptors, [channel, connection])
            hosts.add(pid)
            with suppress(OSError):
                os.setpgid(pid, pid)
            for each in descriptors:
                os.close(each)
            connection.send(pid)
    except (EOFError, OSError, pickle.UnpicklingError):
        pass
    finally:
        for pid in hosts:
            _reap(pid)
        os._exit(0)


def _prepare(request: _Fork) -> None:
    os.chdir(request.folder)
    sys.path[:], sys.argv[:] = request.import_path, request.arguments
    os.environ.clear()
    os.environ.update(request.variables)
    for module in request.modules:
        with suppress(Exception, SystemExit):  # The host will meet this too, and say so.
            importlib.import_module(module)
    sys.stdout.flush()
    gc.freeze()  # So that a host's collections do not copy the memory that it shares.


def _become_host(serve_host: Callable[..., None], descriptors: list[int], inherited: list[Any]) -> None:
    try:
        os.setpgid(0, 0)
        for each in inherited:
            each.close()
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        serve_host(*descriptors)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _reap(pid: int) -> int:
    _kill_group(pid)
    os.kill(pid, signal.SIGKILL)  # In case it has left its group.
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _kill_group(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)


@dataclass(frozen=True)
class Machine:
    """What a scheduler allows a rollout. By default it may start no process.

    Attributes:
        cores: How many it may fill with hosts, where those pay.
        isolates: Whether a simulator that may crash or hang is to be kept out of the task's process.
        timeout: The seconds after which a host's simulator is taken to have hung.
        note: Tells whoever is watching.
    """

    launcher: Launcher = field(default_factory=Launcher)
    cores: int = 0
    isolates: bool = False
    timeout: float | None = None
    note: Callable[[str], None] = lambda message: None


_machine: ContextVar[Machine | None] = ContextVar("machine", default=None)


def current_machine() -> Machine:
    return _machine.get() or Machine()


@contextmanager
def running_on(machine: Machine) -> Iterator[None]:
    token = _machine.set(machine)
    try:
        yield
    finally:
        _machine.reset(token)
