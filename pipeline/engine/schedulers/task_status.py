"""The status of a graph's tasks, kept on the scheduler so that it outlives any worker.

A task marks its start and its end, so an entry left behind is a crash. Dask's
own count would not do: it also blames every task that was only waiting for the same worker.
"""

import os
import pickle
import threading
import uuid
from dataclasses import dataclass, field
from typing import Any

from distributed.utils import sync

from ..graph import Done

_PROCESS = uuid.uuid4().hex[:12]


@dataclass(frozen=True)
class TaskStatus:
    """One graph's entries, as the driver reads them.

    Attributes:
        running: For each worker thread, its work's key and what to say if it never ends.
        progress: Each worker thread's episodes and steps so far.
        failed: The outcomes of the works that failed.
    """

    running: dict[str, Any] = field(default_factory=dict)
    progress: dict[str, tuple[int, int]] = field(default_factory=dict)
    failed: dict[str, bytes] = field(default_factory=dict)

    @property
    def crash_count(self) -> int:
        """How many tasks started and never ended. It means that only while none is running."""
        return sum(entry is not None for entry in self.running.values())

    @property
    def totals(self) -> tuple[int, int]:
        """All threads' episodes and steps so far."""
        counts = self.progress.values()
        return sum(episodes for episodes, _ in counts), sum(steps for _, steps in counts)

    @staticmethod
    def read(client: Any, name: str) -> "TaskStatus":
        return TaskStatus(**client.get_metadata([name], {}))


class WorkerSlot:
    """One worker thread's entries in a `TaskStatus`."""

    def __init__(self, worker: Any, status_key: str) -> None:
        self._worker, self._status_key = worker, status_key
        self._name = f"{_PROCESS}-{os.getpid()}-{threading.get_ident()}"

    def crashes(self, key: str) -> list[str]:
        """A message for each attempt at a work that never ended."""
        running = self._call(self._worker.scheduler.get_metadata, keys=[self._status_key, "running"], default={})
        return [entry[1] for entry in running.values() if entry and entry[0] == key]

    def mark_started(self, key: str, crash_message: str) -> None:
        self._post("running", self._name, (key, crash_message))

    def mark_ended(self) -> None:
        self._post("running", self._name, None)

    def report(self, episodes: int, steps: int) -> None:
        """Add to this thread's progress."""
        keys = [self._status_key, "progress", self._name]
        before = self._call(self._worker.scheduler.get_metadata, keys=keys, default=(0, 0))
        self._post("progress", self._name, (before[0] + episodes, before[1] + steps))

    def fail(self, key: str, done: Done) -> None:
        """Tell the driver now, so that it can stop the works that this one has made useless."""
        self._post("failed", key, pickle.dumps(done))

    def _post(self, section: str, name: str, value: object) -> None:
        self._call(self._worker.scheduler.set_metadata, keys=[self._status_key, section, name], value=value)

    def _call(self, method: Any, **arguments: Any) -> Any:
        return sync(self._worker.loop, method, **arguments)
