"""Runs graphs on a `distributed` client."""

import os
import pickle
import queue
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from dask.task_spec import DataNode, List, TaskRef
from distributed import KilledWorker

from ...storage.errors import InputError, RollbookError, RunError
from ...storage.store import Store
from ...tasks.pulse import Listener
from ..graph import Done, Work, reachable, unexpected
from .base import Fates, Needs, dask_graph
from .board import Board
from .connection import connect
from .preflight import Preflight, core_versions
from .shipping import pack_code, pack_work
from .worker import Orders, run_task

_POLL_SECONDS = 0.25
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
            orders = Orders(f"rollbook-{uuid.uuid4().hex[:12]}", needs, self._preflight)
            graph = _Graph(self._client, Fates(groups), orders, self._connection.resources, listener)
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


class _Graph:
    """One stage on its way through the cluster."""

    def __init__(
        self, client: Any, fates: Fates, orders: Orders, resources: Mapping[str, float], listener: Listener
    ) -> None:
        self._client, self._fates, self._orders, self._resources = client, fates, orders, resources
        self._listener, self._progress = listener, (0, 0)
        self._futures: dict[Any, str] = {}
        self._finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.outcomes: dict[str, Done] = {}

    def run(self, on_poll: Callable[[], None]) -> None:
        """Dask gives up on tasks that only stood near a crash. They go again, while that explains it."""
        seen = None
        while keys := [key for key in self._fates.roots if key not in self.outcomes and self._fates.is_wanted(key)]:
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
                self._client.set_metadata([self._orders.board], {})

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
            return run_task, self._orders, work.key, packed, List(*(TaskRef(f"code-{prefix}{t}") for t in codes))

        graph = dask_graph(reachable(self._fates.works[key] for key in keys), task, prefix) | data
        if keys := [key for key in keys if self._fates.is_wanted(key)]:
            names = [prefix + key for key in keys]
            asked = (dict.fromkeys(graph, {}) | resources).get if resources else None  # noqa: RUF024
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

    def _poll(self) -> Board:
        board = Board.read(self._client, self._orders.board)
        episodes, steps = (sum(counts[k] for counts in board.progress.values()) for k in (0, 1))
        self._listener(episodes - self._progress[0], steps - self._progress[1])
        self._progress = episodes, steps
        for key in board.failed.keys() - self.outcomes.keys():
            self._settle(key, pickle.loads(board.failed[key]))
        return board

    def _settle(self, key: str, done: Done) -> None:
        self.outcomes[key] = done
        if done.error:
            self._fates.fail(key)
            for future in [future for future, root in self._futures.items() if not self._fates.is_wanted(root)]:
                del self._futures[future]
                future.release()


def _refuse(message: str, *inputs: Done) -> Done:
    return Done(error=InputError(message))


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except (OSError, CancelledError) as error:
        raise RunError(
            f"lost the cluster's scheduler ({type(error).__name__}: {error}). "
            "Finished shards are kept; run again to go on."
        ) from error
