"""Watches a cluster's scheduler and workers while the driver waits for them."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from ....storage.errors import RunError
from .connection import Connection
from .recovery import is_busy, restart_or_remove
from .submission import Submission
from .task_status import RunningTask
from .waiting import NOTICE_SECONDS, STALL_SECONDS, Note, Unchanged, in_background, stall_message

T = TypeVar("T")

_TICK_SECONDS = 0.25
_PAUSE_SECONDS = 2.0  # Collecting garbage may end a pause.
_FUTILE_RESTARTS = 3


class Supervisor:
    """Every call to the cluster goes through `oversee`, since any of them may never be answered.

    Attributes:
        timeout: The job's.
        most_workers: The most that were ready at one time.
    """

    def __init__(self, connection: Connection, note: Note) -> None:
        self._connection, self._client, self._note = connection, connection.client, note
        self._address = self._client.scheduler.address
        self.timeout: float | None = None
        self.most_workers = 0
        self._survey: Future[dict[str, Any]] | None = None
        self._survey_due = 0.0
        self._unanswered, self._unstaffed, self._stalled = Unchanged(), Unchanged(), Unchanged()
        self._silences, self._pauses = defaultdict[str, Unchanged](Unchanged), defaultdict[str, Unchanged](Unchanged)
        self._busy: dict[str, Future[bool]] = {}
        self._dropping: set[str] = set()
        self._has_dropped = False
        self._restarts = Counter[tuple[str, int]]()

    def oversee(self, call: Callable[[], T], graph: Submission | None = None) -> T:
        """Wait for `call`. Raises RunError once the cluster is past helping."""
        self._unstaffed, self._stalled = Unchanged(), Unchanged()
        answer = in_background(call)
        while not wait([answer], _TICK_SECONDS).done:
            if (workers := self._new_survey()) is not None:
                self._check(workers, graph)
        return answer.result()

    def workers(self) -> list[str]:
        """The addresses of those that have the resources asked for."""
        suitable = [address for address, worker in self.oversee(self._fetch).items() if self._suits(worker)]
        self.most_workers = max(self.most_workers, len(suitable))
        return suitable

    def _fetch(self) -> dict[str, Any]:
        if (scheduler := self._client.scheduler) is None:
            raise ConnectionError("the client has closed")
        return dict(self._client.sync(scheduler.identity, n_workers=-1)["workers"])

    def _suits(self, worker: Mapping[str, Any]) -> bool:
        return all(worker["resources"].get(name, 0) >= amount for name, amount in self._connection.resources.items())

    def _new_survey(self) -> dict[str, Any] | None:
        """What the scheduler says of its workers, if it has answered since the last call."""
        if self._survey is None:
            if time.monotonic() >= self._survey_due:
                self._survey = in_background(self._fetch)
            return None
        if self._survey.done():
            survey, self._survey = self._survey, None
            self._survey_due = time.monotonic() + min(len(survey.result()) / 200, 1.0)
            return survey.result()
        silence, limit = self._unanswered.seconds(self._survey), self._connection.scheduler_silence
        if silence > limit:
            raise RunError(
                f"the scheduler at {self._address} has not answered for {limit:g} s: it is frozen, overloaded or cut "
                "off. Finished shards are kept; run again to go on."
            )
        if silence > min(NOTICE_SECONDS, limit / 2):
            self._note(f"waiting for the scheduler at {self._address}, which has stopped answering.")
        return None

    def _check(self, workers: Mapping[str, Any], graph: Submission | None) -> None:
        silent = {address for address, worker in workers.items() if self._check_silence(address, worker, graph)}
        paused = {address for address, worker in workers.items() if self._check_pause(address, worker, graph)}
        self._dropping &= silent | paused  # A new worker may take an old one's address.
        ready = [address for address, worker in workers.items() if self._suits(worker) and address not in paused]
        self.most_workers = max(self.most_workers, len(ready))
        if graph is None:
            return
        if not ready:
            self._check_unstaffed(len(paused))
        else:
            self._unstaffed = Unchanged()
        if not ready or silent:  # The wait has its explanation.
            self._stalled = Unchanged()
        elif self._stalled.seconds(graph.activity) > STALL_SECONDS:
            self._note_stall([task for task in graph.status.tasks if task.worker in workers])

    def _check_silence(self, address: str, worker: Mapping[str, Any], graph: Submission | None) -> bool:
        """Whether the worker has stopped sending heartbeats. If that lasts, its tasks are sent elsewhere."""
        limit = self._connection.worker_silence(self.timeout)
        silence = self._silences[address].seconds(worker["last_seen"])
        if silence < min(NOTICE_SECONDS, limit / 2):
            if self._busy.pop(address, None) and graph is not None:
                graph.explain_loss(address, None)
            return False
        if address not in self._busy:
            self._busy[address] = in_background(lambda: bool(worker["nanny"]) and is_busy(self._client, address))
        if self._busy[address].done() and self._busy[address].result():
            self._note(f"waiting for worker {address}, which is in a long call that holds Python's global lock.")
            if graph is not None:
                graph.explain_loss(address, None)
            if silence > limit:  # Ask again, since it may freeze later.
                self._silences[address] = Unchanged()
            return True
        self._note(f"waiting for worker {address}, which has stopped answering.")
        if graph is not None and (self._busy[address].done() or silence > limit):
            graph.explain_loss(address, f"worker {address} stopped answering: it froze, or its network was cut.")
        if silence > limit:
            self._drop(address, worker, f"worker {address} has not answered for {limit:g} s")
        return True

    def _check_pause(self, address: str, worker: Mapping[str, Any], graph: Submission | None) -> bool:
        """Whether Dask has paused the worker for its memory, and it has no task left to finish.

        Only a new process gives back what has leaked.
        """
        metrics = worker["metrics"]
        if worker["status"] != "paused" or metrics.get("task_counts", {}).get("executing"):
            self._pauses.pop(address, None)
            return False
        if graph is None or self._pauses[address].seconds(None) < _PAUSE_SECONDS:
            return True
        if metrics["managed_bytes"] > metrics["memory"] / 2:  # Results that others want, which Dask can move to disk.
            self._note(f"Dask has paused worker {address}, whose memory is full of tasks' results.")
        elif address not in self._dropping:
            limit = f"{(worker['memory_limit'] or 0) / 2**20:,.0f} MiB"
            cause = f"Dask paused a worker that neared its memory limit of {limit}. Give the workers more memory."
            attempt = worker["nanny"] or address, graph.activity
            self._restarts[attempt] += 1
            if self._restarts[attempt] > _FUTILE_RESTARTS:
                raise RunError(f"the cluster's workers cannot finish a task: {cause} Finished shards are kept.")
            graph.explain_loss(address, cause)
            self._drop(address, worker, f"Dask paused a worker near its memory limit of {limit}, which may be a leak")
        return True

    def _drop(self, address: str, worker: Mapping[str, Any], reason: str) -> None:
        if address not in self._dropping:
            self._dropping.add(address)
            self._has_dropped = True
            self._note(f"{reason}. It is ended, and its tasks go to other workers.")
            in_background(lambda: restart_or_remove(self._client, address, has_nanny=bool(worker["nanny"])))

    def _check_unstaffed(self, paused: int) -> None:
        connection = self._connection
        wanted = "a worker" + "".join(f" with {name}={amount:g}" for name, amount in connection.resources.items())
        cause = f" Dask has paused {paused} for lack of memory." if paused else ""
        if self._has_dropped and not paused:
            cause = " Earlier ones had to be ended, for silence or for lack of memory."
        waited = self._unstaffed.seconds(None)
        if waited > connection.wait:
            raise RunError(
                f"the cluster has been without {wanted} for {connection.wait:g} s.{cause} Start one, or raise `wait:` "
                "in the cluster file. Finished shards are kept."
            )
        queue = connection.explain_wait()
        if waited > NOTICE_SECONDS:
            self._note(f"waiting for {wanted} to join the cluster.{cause} {queue}".rstrip())

    def _note_stall(self, running: Sequence[RunningTask]) -> None:
        if running:
            task = running[0]
            self._note(stall_message(task.label, f"on worker {task.worker}", suggest_timeout=self.timeout is None))
        else:
            self._note("waiting for the cluster to start this run's tasks. Its workers may be busy with other work.")
