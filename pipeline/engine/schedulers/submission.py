"""Sends one graph to a cluster, and collects its outcomes as workers come and go."""

import pickle
import queue
import time
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, wait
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
from .waiting import in_background
from .worker import TaskContext, run_task

_POLL_SECONDS = 0.25
_WITHDRAW_SECONDS = 1.0


class Submission:
    """One stage on its way through the cluster. `run` blocks its thread, and the other methods are for another."""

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
        self._losses: dict[str, str | None] = {}
        self._withdrawn = False
        self.outcomes: dict[str, Done] = {}
        self.status = TaskStatus()

    @property
    def activity(self) -> int:
        """Grows for as long as the tasks make progress."""
        return len(self.outcomes) + self.status.reports

    def explain_loss(self, worker: str, cause: str | None) -> None:
        """Say why a worker's task would never end, if that is not a crash."""
        if self._losses.get(worker) != cause:
            self._losses[worker] = cause
            in_background(lambda: self._client.set_metadata([self._context.status_key, "losses", worker], cause))

    def run(self) -> None:
        """Dask gives up on tasks that only stood near a crash. They go again, while a new crash explains it."""
        attempts: set[tuple[int, int]] = set()
        while (keys := self._unfinished()) and not self._withdrawn:
            crashes = len(self._poll().tasks) if attempts else 0
            if (state := (len(self.outcomes), crashes)) in attempts:
                cause = next(filter(None, reversed(self._losses.copy().values())), None)
                advice = f"The last time, {cause}" if cause else "See their logs."
                raise RunError(f"the cluster's workers keep dying before they start a task. {advice}")
            attempts.add(state)
            self._submit(keys)
            self._collect()

    def _unfinished(self) -> list[str]:
        wanted = filter(self._cancellations.is_wanted, self._cancellations.roots)
        return [key for key in wanted if key not in self.outcomes]

    def withdraw(self) -> None:
        self._withdrawn = True
        self._release()
        if self._client.status == "running":
            wait([in_background(lambda: self._client.set_metadata([self._context.status_key], {}))], _WITHDRAW_SECONDS)

    def _release(self) -> None:
        with suppress(OSError, RuntimeError, CancelledError):
            for future in list(self._futures):
                future.release()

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
        if self._withdrawn:
            self._release()

    def _collect(self) -> None:
        due = 0.0
        while self._futures and not self._withdrawn:
            if time.monotonic() >= due:
                self._poll()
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
        self.status = status = TaskStatus.read(self._client, self._context.status_key)
        if self._withdrawn:
            return status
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
        return run_task, self._context, work.key, work.label, packed, List(*references)

    def _reference(self, code: Code) -> Any:
        name = f"code-{self.unique}{code.token}"
        if name not in self._code_nodes:
            self._code_nodes[name] = DataNode(name, (code.token, pack_code(code)))
        return TaskRef(name)


def _refuse(message: str, *inputs: Done) -> Done:
    return Done(error=InputError(message))
