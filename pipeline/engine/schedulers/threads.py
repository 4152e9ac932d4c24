"""The default: Dask's local scheduler, on threads of the driver's process.

Unless the job has asked for a number of threads, a rollout may also step its simulators in hosts.
"""

import ctypes
import queue
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from types import FrameType
from typing import Any

from ....storage.errors import RunError
from ....tasks.rollout.hosts.launcher import Launcher, Machine, running_on
from ....tasks.support.heartbeat import Listener, listening
from ....tasks.support.process_state import mark_task_thread, one_thread_each
from ..graph import Done, Work, perform
from . import waiting
from .base import Cancellations, Needs, Stopped, dask_graph, task_name

_GRACE_SECONDS = 1.0
# A task on a small shard mostly waits for the store's server, so more of them than cores can be under way.
_REMOTE_THREADS = 8


class _Daemons:
    """A pool whose threads Python's exit does not wait for. It starts one only when all are busy."""

    def __init__(self, size: int) -> None:
        self._size, self._threads, self._lock = size, list[threading.Thread](), threading.Lock()
        self._calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._unanswered = 0

    def submit(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        with self._lock:
            if not self._size:
                raise Stopped
            self._calls.put((future := Future[Any](), partial(function, *arguments)))
            self._unanswered += 1
            if len(self._threads) < min(self._unanswered, self._size):
                self._threads.append(threading.Thread(target=self._serve, name="rollbook-task", daemon=True))
                self._threads[-1].start()
        return future

    def _serve(self) -> None:
        mark_task_thread()
        with suppress(Stopped):
            for future, call in iter(self._calls.get, None):
                try:
                    answer = partial(future.set_result, call())
                except BaseException as error:
                    answer = partial(future.set_exception, error)
                with self._lock:
                    self._unanswered -= 1
                answer()

    def abandon(self) -> None:
        """Give tasks a moment to reach a heartbeat, then interrupt any that loop in Python without one."""
        with self._lock:
            self._size = 0
        for _ in self._threads:
            self._calls.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():  # In a notebook it would go on, and keep every later simulator waiting.
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Stopped))


class _StallWatch:
    """Says where the oldest task is, once no task has shown progress for a while."""

    def __init__(self, note: waiting.Note) -> None:
        self._note, self._activity = note, 0
        self._running: dict[int, str] = {}

    def beat(self) -> None:
        self._activity += 1

    @contextmanager
    def task(self, label: str) -> Iterator[None]:
        self._running[threading.get_ident()] = label
        try:
            yield
        finally:
            del self._running[threading.get_ident()]
            self.beat()

    def watch(self, ended: threading.Event) -> None:
        standstill, noted = waiting.Unchanged(), None
        while not ended.wait(waiting.STALL_SECONDS / 20):
            if standstill.seconds(self._activity) > waiting.STALL_SECONDS and noted != self._activity:
                noted = self._activity
                thread, label = next(iter(self._running.copy().items()), (0, ""))
                if frame := sys._current_frames().get(thread):
                    self._note(_describe_stall(label, frame))


def _describe_stall(label: str, innermost: FrameType) -> str:
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(innermost)]
    if any(module.startswith("rollbook.storage.") for module in modules):
        return waiting.stall_message(label, "reading or writing data", suggest_timeout=False)
    code = innermost.f_code
    where = f"in `{code.co_name}`, at line {innermost.f_lineno} of {code.co_filename}"
    return waiting.stall_message(label, where, suggest_timeout=True)


class Threads:
    simulators = 1  # Simulator loops take turns within a process.

    def __init__(
        self, threads: int | None, note: waiting.Note = lambda message: None, *, remote_store: bool = False
    ) -> None:
        from dask.system import CPU_COUNT  # It heeds CPU affinity and a container's quota.

        self._threads, self._note = threads or max(CPU_COUNT, _REMOTE_THREADS if remote_store else 1), note
        self.machine = Machine(Launcher(), CPU_COUNT if threads is None else 0, note=note)

    def describe(self) -> dict[str, Any]:
        used = {"hosts": hosts} if (hosts := self.machine.launcher.most_hosts) else {}
        return {"scheduler": "threads", "threads": self._threads, **used}

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener, needs: Needs) -> dict[str, Done]:
        from dask.local import get_async

        cancellations, interrupted = Cancellations(groups), threading.Event()
        outcomes: dict[str, Done] = {}
        # Rollouts get one thread. Writing one shard beside the next one's loop loses more to the GIL than it
        # gains, and each thread that has held a shard keeps that much memory from the system.
        pool, rollout_thread = _Daemons(self._threads), _Daemons(1)
        stalls = _StallWatch(self._note)

        def on_heartbeat(work: Work, episodes: int, steps: int) -> None:
            if interrupted.is_set() or not cancellations.is_wanted(work.key):
                raise Stopped
            stalls.beat()
            listener(episodes, steps)

        def on_this_thread(work: Work, *inputs: Done) -> Done:
            with listening(partial(on_heartbeat, work)), stalls.task(work.label), running_on(self.machine):
                on_heartbeat(work, 0, 0)
                return noting_failure(work, perform(work, *inputs, retries=needs.retries))

        def simulate(work: Work, *inputs: Done) -> Done:
            done: Done = rollout_thread.submit(on_this_thread, work, *inputs).result()
            return done

        def noting_failure(work: Work, done: Done) -> Done:
            if done.error:
                outcomes[work.key] = done
                cancellations.fail(work.key)
            return done

        works = cancellations.works
        graph = dask_graph(works, lambda work: (_attempt, simulate if work.kind == "rollout" else on_this_thread, work))
        wanted = [task_name(works[key]) for key in cancellations.roots]
        with one_thread_each():
            try:
                waiting.in_background(lambda: stalls.watch(interrupted))
                results = get_async(pool.submit, self._threads, graph, wanted, chunksize=1)
            finally:
                interrupted.set()
                rollout_thread.abandon()  # First, since the pool's threads wait for it.
                pool.abandon()
        return outcomes | {key: done for key, done in zip(cancellations.roots, results, strict=True) if not done.error}

    def close(self) -> None:
        self.machine.launcher.close()


def _attempt(run: Callable[..., Done], work: Work, *inputs: Done) -> Done:
    try:
        return run(work, *inputs)
    except Stopped:
        return Done(error=RunError("stopped, since another task failed."))
