"""Runs graphs on a `distributed` client."""

import os
import pickle
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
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
from .worker import TaskContext

_NOTICE_SECONDS = 10.0


class Cluster:
    def __init__(self, cluster: Any, store: Store, note: Callable[[str], None]) -> None:
        self._exits, self._note = ExitStack(), note
        self._connection = self._exits.enter_context(connect(cluster))
        self._client = self._connection.client
        self._preflight = Preflight(tuple(core_versions().items()), store)
        self._checked: Preflight | None = None
        self._most_workers, self._staffed, self._noticed = 0, time.monotonic(), False
        self._unfinished = False

    @property
    def simulators(self) -> int:
        with _connected():
            return max(len(self._workers()), self._connection.planned, 1)

    def describe(self) -> dict[str, Any]:
        about = {key: value for key, value in self._connection.about.items() if value is not None}
        return {"scheduler": "distributed", "workers": self._most_workers, **about}

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener, needs: Needs) -> dict[str, Done]:
        with _connected():
            self._check_workers(needs)
            context = TaskContext(f"rollbook-{uuid.uuid4().hex[:12]}", needs, self._preflight)
            graph = Submission(self._client, Cancellations(groups), context, self._connection.resources, listener)
            self._staffed, self._unfinished = time.monotonic(), True
            try:
                graph.run(self._check_staffed)
            finally:
                graph.withdraw()
            self._unfinished = any(done.error for done in graph.outcomes.values())
            return graph.outcomes

    def close(self) -> None:
        if self._preflight.probe is not None:
            with suppress(RunError):
                self._preflight.store.objects.delete(self._preflight.probe)
        # Told of a failure, a cluster that was started here does not wait for the tasks left on it.
        self._exits.__exit__(*((RunError, RunError(), None) if self._unfinished else (None, None, None)))

    def _workers(self) -> list[str]:
        """Those that have the resources asked for."""
        if not (asked := self._connection.resources):
            return list(self._client.nthreads())
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        return [name for name, w in workers.items() if all(w["resources"].get(k, 0) >= v for k, v in asked.items())]

    def _check_staffed(self) -> None:
        if workers := len(self._workers()):
            self._most_workers, self._staffed = max(self._most_workers, workers), time.monotonic()
        wanted = "a worker" + "".join(f" with {k}={v:g}" for k, v in self._connection.resources.items())
        if (waited := time.monotonic() - self._staffed) > self._connection.wait:
            raise RunError(
                f"the cluster has been without {wanted} for {self._connection.wait:g} s. Start one, or raise `wait:` "
                "in the cluster file. Finished shards are kept."
            )
        if waited > _NOTICE_SECONDS and not self._noticed:
            self._noticed = True
            self._note(f"waiting for {wanted} to join the cluster.")

    def _check_workers(self, needs: Needs) -> None:
        """Before the first graph, and again once there is a store to reach."""
        store = self._preflight.store
        if self._preflight.probe is None and store.exists():
            store.objects.create(probe := f"tmp/{uuid.uuid4().hex}", b"", durable=False)
            self._preflight = replace(self._preflight, probe=probe)
        if self._checked == self._preflight:
            return
        packed, driver = pickle.dumps(self._preflight), (socket.gethostname(), os.getpid())

        def examine() -> str | None:  # Sent by value, so that it runs even where Rollbook is missing.
            import importlib

            if needs_isolation and (socket.gethostname(), os.getpid()) == driver:
                return "it is a thread of this process, and this job needs worker processes."
            try:
                importlib.import_module(module).check_worker(pickle.loads(packed))
            except (ImportError, AttributeError) as error:
                return f"it cannot load this version of Rollbook ({error}). Install it there."
            except ValueError as error:
                return str(error)
            return None

        module, needs_isolation = Preflight.__module__, needs.isolation
        # A worker that does not answer has probably just died. Each task checks its own worker too.
        replies = self._client.run(examine, on_error="ignore")
        if faults := {worker: fault for worker, fault in replies.items() if fault}:
            worker, fault = min(faults.items())
            others = f" ({len(faults)} of {len(replies)} workers failed this check.)" if len(faults) > 1 else ""
            raise InputError(f"worker {worker}: {fault}{others}")
        if replies and "address" in self._connection.about and not self._workers():
            asked = ", ".join(f"{name}={amount:g}" for name, amount in self._connection.resources.items())
            if asked:
                raise InputError(f"cluster: resources: no worker has {asked}. Start one with --resources '{asked}'.")
        self._checked = self._preflight


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError) as error:
        raise RunError(
            f"lost the cluster's scheduler ({type(error).__name__}: {error}). "
            "Finished shards are kept; run again to go on."
        ) from error
