"""Sends one graph to a cluster, and collects its outcomes as workers come and go."""

import pickle
import queue
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from dask.task_spec import DataNode, List, TaskRef
from distributed import KilledWorker

from ....storage.errors import InputError, RollbookError, RunError
from ....tasks.support.heartbeat import Listener
from ..graph import Done, Work, reachable, unexpected
from .base import Cancellations, dask_graph
from .serialization import pack_code, pack_work
from .task_status import TaskStatus
from .worker import TaskContext, run_task

_POLL_SECONDS = 0.25


class Submission:
    """One stage on its way through the cluster."""

    def __init__(
        self,
        client: Any,
        cancellations: Cancellations,
        context: TaskContext,
        resources: Mapping[str, float],
        listener: Listener,
    ) -> None:
        self._client, self._cancellations, self._context, self._resources = client, cancellations, context, resources
        self._listener, self._progress = listener, (0, 0)
        self._futures: dict[Any, str] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.outcomes: dict[str, Done] = {}

    def run(self, on_poll: Callable[[], None]) -> None:
        """Dask gives up on tasks that only stood near a crash. They go again, while that explains it."""
        seen = None
        while keys := [
            key for key in self._cancellations.roots if key not in self.outcomes and self._cancellations.is_wanted(key)
        ]:
            state = len(self.outcomes), sum(map(bool, self._poll().running.values())) if seen else 0
            if state == seen:
                raise RunError("the cluster's workers keep dying before they start a task. See their logs.")
            seen = state
            self._submit(keys)
            self._collect(on_poll)

    def withdraw(self) -> None:
        with suppress(OSError, RuntimeError, CancelledError):
            for future in self._futures:
                future.release()
            if self._client.status == "running":
                self._client.set_metadata([self._context.board], {})

    def _submit(self, keys: Sequence[str]) -> None:
        prefix = f"rollbook-{uuid.uuid4().hex[:8]}"  # Dask would answer a key that it still holds from memory.
        data: dict[str, Any] = {}
        resources: dict[str, Mapping[str, float]] = {}

        def task(work: Work) -> tuple[Any, ...]:
            try:
                packed, codes = pack_work(work)
                for token, code in codes.items():
                    if (name := f"code-{prefix}{token}") not in data:
                        data[name] = DataNode(name, (token, pack_code(code)))
            except InputError as error:
                self._settle(work.key, Done(error=error))
                return _refuse, str(error)
            if codes and self._resources:
                resources[prefix + work.key] = self._resources
            return run_task, self._context, work.key, packed, List(*(TaskRef(f"code-{prefix}{t}") for t in codes))

        graph = dask_graph(reachable(self._cancellations.works[key] for key in keys), task, prefix) | data
        if keys := [key for key in keys if self._cancellations.is_wanted(key)]:
            names = [prefix + key for key in keys]
            asked = {name: resources.get(name, {}) for name in graph}.get if resources else None
            futures = self._client.get(graph, names, sync=False, resources=asked)
            self._futures = dict(zip(futures, keys, strict=True))
            for future in futures:
                future.add_done_callback(self._finished.put)

    def _collect(self, on_poll: Callable[[], None]) -> None:
        due = 0.0
        while self._futures:
            if time.monotonic() >= due:
                self._poll()
                on_poll()
                due = time.monotonic() + _POLL_SECONDS
            with suppress(queue.Empty):
                first = self._finished.get(timeout=_POLL_SECONDS)
                self._receive([first, *(self._finished.get() for _ in range(self._finished.qsize()))])
        self._poll()

    def _receive(self, futures: Sequence[Any]) -> None:
        futures = [future for future in futures if future in self._futures]
        values = self._client.gather({f.key: f for f in futures if f.status == "finished"}, errors="skip")
        for future in futures:
            if (key := self._futures.pop(future, None)) is None:
                continue
            try:
                self._settle(key, values.get(future.key) or future.result())
            except KilledWorker:
                pass
            except (CancelledError, OSError):
                raise
            except Exception as error:
                self._settle(key, Done(error=error if isinstance(error, RollbookError) else unexpected(error)))
            future.release()  # Or its worker's death would have it computed again.

    def _poll(self) -> TaskStatus:
        board = TaskStatus.read(self._client, self._context.board)
        episodes, steps = (sum(counts[k] for counts in board.progress.values()) for k in (0, 1))
        self._listener(episodes - self._progress[0], steps - self._progress[1])
        self._progress = episodes, steps
        for key in board.failed.keys() - self.outcomes.keys():
            self._settle(key, pickle.loads(board.failed[key]))
        return board

    def _settle(self, key: str, done: Done) -> None:
        self.outcomes[key] = done
        if done.error:
            self._cancellations.fail(key)
            for future in [future for future, root in self._futures.items() if not self._cancellations.is_wanted(root)]:
                del self._futures[future]
                future.release()


def _refuse(message: str, *inputs: Done) -> Done:
    return Done(error=InputError(message))
