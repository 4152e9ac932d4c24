"""The status of a graph's tasks, kept on the scheduler so that it outlives any worker.

A task marks its start and its end, so an entry left behind is a crash. Dask's
own count would not do: it also blames every task that was only waiting for the same worker.
"""

import asyncio
import os
import pickle
import threading
import uuid
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ..graph import Done

_PROCESS = uuid.uuid4().hex[:12]


class RunningTask(NamedTuple):
    """`crash_message` is what to say if it never ends."""

    key: str
    label: str
    worker: str
    crash_message: str


@dataclass(frozen=True)
class TaskStatus:
    """One graph's entries, as the driver reads them.

    Attributes:
        running: For each worker thread, the fields of its `RunningTask`, or None.
        progress: Each worker thread's episodes, steps and reports so far.
        failed: The outcomes of the works that failed.
        losses: By a worker's address, what the driver knows of why it may vanish.
    """

    running: dict[str, Any] = field(default_factory=dict)
    progress: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    failed: dict[str, bytes] = field(default_factory=dict)
    losses: dict[str, str | None] = field(default_factory=dict)

    @property
    def tasks(self) -> list[RunningTask]:
        """Those that have started and not ended. While none is running, they are the crashes."""
        return [RunningTask(*entry) for entry in self.running.values() if entry]

    @property
    def totals(self) -> tuple[int, int]:
        """All threads' episodes and steps so far."""
        counts = self.progress.values()
        return sum(episodes for episodes, _, _ in counts), sum(steps for _, steps, _ in counts)

    @property
    def reports(self) -> int:
        """Grows for as long as tasks send heartbeats or end."""
        return sum(reports for _, _, reports in self.progress.values())

    @staticmethod
    def read(client: Any, name: str) -> "TaskStatus":
        return TaskStatus(**client.get_metadata([name], {}))


@dataclass
class _Counts:
    episodes: int = 0
    steps: int = 0
    reports: int = 0


@lru_cache(maxsize=1024)
def _counts(status_key: str, slot: str) -> _Counts:
    """They go on from one task to the next, so that the status does not grow with the tasks."""
    return _Counts()


class WorkerSlot:
    """One worker thread's entries in a `TaskStatus`."""

    def __init__(self, worker: Any, status_key: str) -> None:
        self._worker, self._status_key = worker, status_key
        self._name = f"{_PROCESS}-{os.getpid()}-{threading.get_ident()}"
        self._counts = _counts(status_key, self._name)
        self._report: Future[Any] | None = None

    def crashes(self, key: str) -> list[str]:
        """Why each earlier attempt at a work never ended. The driver may know better than the attempt did."""
        attempts = [task for task in TaskStatus(self._get("running")).tasks if task.key == key]
        losses = self._get("losses") if attempts else {}
        return [losses.get(task.worker) or task.crash_message for task in attempts]

    def mark_started(self, key: str, label: str, crash_message: str) -> None:
        self._post("running", self._name, (key, label, self._worker.address, crash_message)).result()

    def mark_ended(self) -> None:
        if self._report is not None:
            self._report.result()
        for sent in (self._post_progress(), self._post("running", self._name, None)):
            sent.result()

    def add_progress(self, episodes: int, steps: int) -> None:
        self._counts.episodes += episodes
        self._counts.steps += steps

    def report(self) -> None:
        """Does not wait, or a slow scheduler would pass for a hung simulator."""
        if self._report is None or self._report.done():
            self._report = self._post_progress()

    def fail(self, key: str, done: Done) -> None:
        """Tell the driver now, so that it can stop the works that this one has made useless."""
        self._post("failed", key, pickle.dumps(done)).result()

    def _post_progress(self) -> "Future[Any]":
        counts = self._counts
        counts.reports += 1
        return self._post("progress", self._name, (counts.episodes, counts.steps, counts.reports))

    def _get(self, section: str) -> Any:
        return self._call(self._worker.scheduler.get_metadata, keys=[self._status_key, section], default={}).result()

    def _post(self, section: str, name: str, value: object) -> "Future[Any]":
        return self._call(self._worker.scheduler.set_metadata, keys=[self._status_key, section, name], value=value)

    def _call(self, method: Any, **arguments: Any) -> "Future[Any]":
        return asyncio.run_coroutine_threadsafe(method(**arguments), self._worker.loop.asyncio_loop)
