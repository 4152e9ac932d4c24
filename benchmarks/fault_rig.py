"""A cluster and an S3 server on loopback, and the ways in which the fault study breaks them."""

import multiprocessing
import multiprocessing.forkserver
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dask.config
import psutil
from distributed import Client, LocalCluster, Nanny, Status

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from s3_server import environment, moto_server


class Link:
    """A relay to a port. While it is cut, nothing passes and no connection closes, as with a pulled cable."""

    def __init__(self, port: int, exits: ExitStack) -> None:
        self._listener = exits.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port, self._far_port = self._listener.getsockname()[1], port
        self._is_whole, self._open = threading.Event(), set[socket.socket]()
        self._is_whole.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self, *, then_reset: bool = False) -> Iterator[None]:
        self._is_whole.clear()
        try:
            yield
        finally:
            for end in self._open.copy() if then_reset else ():
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            self._is_whole.set()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, near: socket.socket) -> None:
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._far_port)) as far:
            self._open |= {near, far}
            back = threading.Thread(target=self._pump, args=[far, near], daemon=True)
            back.start()
            self._pump(near, far)
            back.join()
            self._open -= {near, far}

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                self._is_whole.wait()
                sink.sendall(data)
        self._is_whole.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class FaultyS3:
    """moto's server, behind a link. Making one points this process, and those that it starts, at it."""

    def __init__(self, exits: ExitStack) -> None:
        self._fault: Callable[[Callable[[], Any]], Any] | None = None
        self._one_at_a_time = threading.Lock()  # moto checks a write's condition, and only then writes.
        self.struck = 0
        endpoint = exits.enter_context(moto_server(self._intercept))
        self.link = Link(int(endpoint.rpartition(":")[2]), exits)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(environment(f"http://127.0.0.1:{self.link.port}"))

    @contextmanager
    def failing(self, status: int, code: str, *, after_acting: bool) -> Iterator[None]:
        from werkzeug import Response

        def fault(answer: Callable[[], Any]) -> Any:
            if after_acting:
                answer()
            self.struck += 1
            return Response(f"<Error><Code>{code}</Code></Error>", status)

        self._fault = fault
        try:
            yield
        finally:
            self._fault = None

    def _intercept(self, request: Any, answer: Callable[[], Any]) -> Any:
        with self._one_at_a_time:
            fault = self._fault
            return answer() if fault is None else fault(answer)


class FaultyCluster:
    """A scheduler in this process. Its two workers, and any driver, each reach it over a link of their own."""

    def __init__(self, exits: ExitStack) -> None:
        # Each process is forked from a server that has done the imports, so it costs little to replace.
        imported = [name for name in sys.modules if "__m" not in name and not name.startswith(("moto", "werkzeug"))]
        multiprocessing.set_forkserver_preload([*imported, "rollbook.pipeline.engine.schedulers.cluster"])
        multiprocessing.forkserver.ensure_running()
        exits.enter_context(dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}))
        options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
        self._cluster = exits.enter_context(LocalCluster(**options))
        self._client = exits.enter_context(Client(self._cluster, set_as_default=False))
        self.driver_link, *self.worker_links = (Link(self._cluster.scheduler.port, exits) for _ in range(3))
        self.address = f"tcp://127.0.0.1:{self.driver_link.port}"
        self._nannies = [self._start(link) for link in self.worker_links]
        exits.callback(lambda: [self._cluster.sync(nanny.close) for nanny in self._nannies])

    def _start(self, link: Link) -> Any:
        async def start() -> Any:
            options = {"nthreads": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
            return await Nanny(f"tcp://127.0.0.1:{link.port}", **options)

        return self._cluster.sync(start)

    def workers(self) -> list[int]:
        """Their process ids, once both answer."""
        deadline = time.monotonic() + 10
        while True:
            answering = set(self._client.run(os.getpid, on_error="ignore").values())
            absent = [k for k, n in enumerate(self._nannies) if n.pid not in answering or n.status != Status.running]
            if not absent:
                return [nanny.pid for nanny in self._nannies]
            time.sleep(0.05)
            for k in absent:  # A nanny ends with a worker that was told to close, and now and then gives up on one.
                if self._nannies[k].status == Status.closed or time.monotonic() > deadline:
                    self._cluster.sync(self._nannies[k].close)
                    self._nannies[k], deadline = self._start(self.worker_links[k]), time.monotonic() + 10

    @contextmanager
    def scheduler_frozen(self) -> Iterator[None]:
        thaw = threading.Event()
        self._cluster.loop.add_callback(thaw.wait)
        try:
            yield
        finally:
            thaw.set()


def wait_for_hosts(driver: Any) -> list[psutil.Process]:
    """Those that it has now, or next. They are its launcher's children. None if it ends first."""
    with suppress(psutil.NoSuchProcess):
        while driver.is_alive():
            if hosts := [host for child in psutil.Process(driver.pid).children() for host in child.children()]:
                return hosts
            time.sleep(0.002)
    return []


@contextmanager
def killed(pid: int) -> Iterator[None]:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    yield


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
