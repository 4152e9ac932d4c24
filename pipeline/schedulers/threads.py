"""The default: Dask's local scheduler, on threads of the driver's process."""

import ctypes
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

from ...storage.errors import RunError
from ...tasks.pulse import Listener, listening
from ..graph import Done, Work, perform
from .base import Fates, Needs, Stopped, dask_graph

_GRACE_SECONDS = 1.0


class _Daemons:
    """Runs each call on a thread that Python's exit does not wait for, as it would for a pool's."""

    def __init__(self) -> None:
        self._running: set[threading.Thread] = set()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)
            self._running.discard(thread)

        self._running.add(thread := threading.Thread(target=run, name="rollbook-task", daemon=True))
        thread.start()
        return future

    def abandon(self) -> None:
        """Give tasks a moment to reach a pulse, then interrupt any that loop in Python without one."""
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in list(self._running):
            if thread.is_alive():
                thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():  # In a notebook it would go on, and keep every later simulator waiting.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Stopped))


class Threads:
    simulators = 1  # Simulator loops take turns within a process.

    def __init__(self, threads: int | None) -> None:
        from dask.system import CPU_COUNT

        self.cores, self._threads = CPU_COUNT, threads or CPU_COUNT
        self._torch_threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None

    def describe(self) -> dict[str, Any]:
        return {"scheduler": "threads", "threads": self._threads}

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener, needs: Needs) -> dict[str, Done]:
        from dask.local import get_async
        from threadpoolctl import threadpool_limits

        fates, interrupted = Fates(groups), threading.Event()
        outcomes: dict[str, Done] = {}
        # Writing one shard beside the next one's loop loses more to the GIL than it gains.
        turn = threading.Lock()

        def attempt(work: Work, *inputs: Done) -> Done:
            def on_pulse(episodes: int, steps: int) -> None:
                if interrupted.is_set() or not fates.is_wanted(work.key):
                    raise Stopped
                listener(episodes, steps)

            try:
                with turn if work.kind == "rollout" else nullcontext(), listening(on_pulse):
                    on_pulse(0, 0)
                    done = perform(work, *inputs, retries=needs.retries)
            except Stopped:
                return Done(error=RunError("stopped, since another task failed."))
            if done.error:
                outcomes[work.key] = done
                fates.fail(work.key)
            return done

        graph, pool = dask_graph(fates.works, lambda work: (attempt, work)), _Daemons()
        # The tasks already fill the cores. One BLAS thread also rounds as a cluster's workers do.
        with threadpool_limits(1, user_api="blas"):
            try:
                results = get_async(pool.submit, self._threads, graph, fates.roots, chunksize=1)
            finally:
                interrupted.set()
                pool.abandon()
        return outcomes | {key: done for key, done in zip(fates.roots, results, strict=True) if not done.error}

    def close(self) -> None:
        if self._torch_threads is not None:
            sys.modules["torch"].set_num_threads(self._torch_threads)
