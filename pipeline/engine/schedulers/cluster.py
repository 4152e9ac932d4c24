"""Runs graphs on a `distributed` client."""

import os
import pickle
import socket
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from ....storage.errors import InputError, RunError
from ....storage.store import Store
from ....tasks.support.heartbeat import Listener
from ..graph import Done, Work
from .base import Cancellations, Needs
from .connection import connect
from .preflight import Preflight, core_versions
from .submission import Submission
from .supervisor import Supervisor
from .waiting import Note
from .worker import TaskContext


class Cluster:
    def __init__(self, cluster: Any, store: Store, note: Note) -> None:
        self._exits = ExitStack()
        self._connection = self._exits.enter_context(connect(cluster, note))
        self._client = self._connection.client
        self._preflight = Preflight(tuple(core_versions().items()), store)
        self._checked: Preflight | None = None
        self._supervisor = Supervisor(self._connection, note)
        self._unfinished = False

    @property
    def simulators(self) -> int:
        with _connected():
            return max(len(self._supervisor.workers()), self._connection.planned, 1)

    def describe(self) -> dict[str, Any]:
        about = {key: value for key, value in self._connection.about.items() if value is not None}
        return {"scheduler": "distributed", "workers": self._supervisor.most_workers, **about}

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener, needs: Needs) -> dict[str, Done]:
        with _connected():
            self._supervisor.timeout = needs.timeout
            self._check_workers(needs)
            context = TaskContext(f"rollbook-{uuid.uuid4().hex[:12]}", needs, self._preflight)
            graph = Submission(self._client, Cancellations(groups), context, self._connection.resources, listener)
            self._unfinished = True
            try:
                self._supervisor.oversee(graph.run, graph)
            finally:
                graph.withdraw()
            self._supervisor.workers()  # Counts them, for the run's record.
            self._unfinished = any(done.error for done in graph.outcomes.values())
            return graph.outcomes

    def close(self) -> None:
        # Told of a failure, a cluster that was started here does not wait for the tasks left on it.
        self._exits.__exit__(*((RunError, RunError(), None) if self._unfinished else (None, None, None)))
        if self._preflight.probe is not None:
            with suppress(RunError):
                self._preflight.store.objects.delete(self._preflight.probe)

    def _check_workers(self, needs: Needs) -> None:
        """Before the first graph, and again once there is a store to reach."""
        store = self._preflight.store
        if self._preflight.probe is None and store.exists():
            store.objects.create(probe := f"tmp/{uuid.uuid4().hex}", b"", durable=False)
            self._preflight = replace(self._preflight, probe=probe)
        if self._checked == self._preflight:
            return
        examine = _examination(self._preflight, needs.isolation)
        # A worker that does not answer has probably just died. Each task checks its own worker too.
        replies = self._supervisor.oversee(lambda: self._client.run(examine, on_error="ignore"))
        if faults := {worker: fault for worker, fault in replies.items() if fault}:
            worker, fault = min(faults.items())
            others = f" ({len(faults)} of {len(replies)} workers failed this check.)" if len(faults) > 1 else ""
            raise InputError(f"worker {worker}: {fault}{others}")
        if replies and "address" in self._connection.about and not self._supervisor.workers():
            asked = ", ".join(f"{name}={amount:g}" for name, amount in self._connection.resources.items())
            if asked:
                raise InputError(f"cluster: resources: no worker has {asked}. Start one with --resources '{asked}'.")
        self._checked = self._preflight


def _examination(preflight: Preflight, needs_isolation: bool) -> Callable[[], Awaitable[str | None]]:
    """A function that says what is wrong with a worker. It travels by value, so it runs where Rollbook is missing."""
    packed, driver, module = pickle.dumps(preflight), (socket.gethostname(), os.getpid()), Preflight.__module__

    async def examine() -> str | None:
        import asyncio
        import importlib

        if needs_isolation and (socket.gethostname(), os.getpid()) == driver:
            return "it is a thread of this process, and this job needs worker processes."
        try:  # On a thread, since a slow import or store must not stop the worker's heartbeats.
            await asyncio.to_thread(lambda: importlib.import_module(module).check_worker(pickle.loads(packed)))
        except (ImportError, AttributeError) as error:
            return f"it cannot load this version of Rollbook ({error}). Install it there."
        except ValueError as error:
            return str(error)
        return None

    return examine


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError) as error:
        raise RunError(
            f"lost the cluster's scheduler ({type(error).__name__}: {error}). "
            "Finished shards are kept; run again to go on."
        ) from error
