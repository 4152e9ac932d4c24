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
from ....tasks.usercode.code import Code
from ..graph import Done, Work, reachable, unexpected
from .base import Cancellations, dask_graph, task_name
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
        """Dask gives up on tasks that only stood near a crash. They go again, while a new crash explains it."""
        attempts: set[tuple[int, int]] = set()
        while keys := self._unfinished():
            crashes = self._poll().crash_count if attempts else 0
            if (state := (len(self.outcomes), crashes)) in attempts:
                raise RunError("the cluster's workers keep dying before they start a task. See their logs.")
            attempts.add(state)
            self._submit(keys)
            self._collect(on_poll)

    def _unfinished(self) -> list[str]:
        wanted = filter(self._cancellations.is_wanted, self._cancellations.roots)
        return [key for key in wanted if key not in self.outcomes]

    def withdraw(self) -> None:
        with suppress(OSError, RuntimeError, CancelledError):
            for future in self._futures:
                future.release()
            if self._client.status == "running":
                self._client.set_metadata([self._context.status_key], {})

    def _submit(self, keys: Sequence[str]) -> None:
        works = reachable(self._cancellations.works[key] for key in keys)
        packer = _GraphPacker(self._context)
        graph = packer.pack(works)
        for key, error in packer.refused.items():
            self._settle(key, Done(error=error))
        if not (keys := list(filter(self._cancellations.is_wanted, keys))):
            return
        resources = None
        if self._resources and packer.with_user_code:  # Only the user's code can need a GPU or the like.
            resources = {name: self._resources if name in packer.with_user_code else {} for name in graph}.get
        names = [task_name(works[key], packer.unique) for key in keys]
        futures = self._client.get(graph, names, sync=False, resources=resources)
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
        status = TaskStatus.read(self._client, self._context.status_key)
        episodes, steps = status.totals
        self._listener(episodes - self._progress[0], steps - self._progress[1])
        self._progress = episodes, steps
        for key in status.failed.keys() - self.outcomes.keys():
            self._settle(key, pickle.loads(status.failed[key]))
        return status

    def _settle(self, key: str, done: Done) -> None:
        self.outcomes[key] = done
        if done.error:
            self._cancellations.fail(key)
            for future in [future for future, root in self._futures.items() if not self._cancellations.is_wanted(root)]:
                del self._futures[future]
                future.release()


class _GraphPacker:
    """Makes a Dask graph of bytes, in which each piece of the user's code is one node.

    Attributes:
        unique: Part of every name, since Dask would answer a name that it still holds from memory.
        with_user_code: The names of the tasks that run any.
        refused: By key, why each work that cannot be sent cannot.
    """

    def __init__(self, context: TaskContext) -> None:
        self.unique = uuid.uuid4().hex[:8]
        self.with_user_code: set[str] = set()
        self.refused: dict[str, InputError] = {}
        self._context = context
        self._code_nodes: dict[str, Any] = {}

    def pack(self, works: Mapping[str, Work]) -> dict[str, Any]:
        return dask_graph(works, self._task, self.unique) | self._code_nodes

    def _task(self, work: Work) -> tuple[Any, ...]:
        try:
            packed, codes = pack_work(work)
            references = [self._reference(code) for code in codes.values()]
        except InputError as error:
            self.refused[work.key] = error
            return _refuse, str(error)
        if codes:
            self.with_user_code.add(task_name(work, self.unique))
        return run_task, self._context, work.key, packed, List(*references)

    def _reference(self, code: Code) -> Any:
        name = f"code-{self.unique}{code.token}"
        if name not in self._code_nodes:
            self._code_nodes[name] = DataNode(name, (code.token, pack_code(code)))
        return TaskRef(name)


def _refuse(message: str, *inputs: Done) -> Done:
    return Done(error=InputError(message))
