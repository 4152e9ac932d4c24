"""Shares a run's rollouts between the driver and local worker processes, which start only once that pays.

Dask hands each rollout to a thread, which waits here for the first place that is free. The driver goes on
simulating while workers start, so a job never waits for one.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import psutil

from ..graph import Done, NotPortableError, Portable, Work
from .base import Stopped
from .local_worker import LocalWorker, ProcessGroup, WorkerLostError
from .memory import spare_bytes
from .waiting import Note, in_background

# The CPU seconds of simulation that make one more process worth its start.
WORTH_A_WORKER_SECONDS = 2.0
_LOOK_AGAIN_SECONDS = 0.25  # A trial may become possible in the middle of the driver's work.
_SHARD_BYTES = 256 << 20  # What a process holds while it makes and writes a shard.


@dataclass
class _Family:
    """What is known of the works that run the same code.

    Attributes:
        seconds_each: The CPU seconds of one episode, as the driver last measured them.
        trial: Gives a work that repeats a little of what the driver has made, once there is one.
        trusted: The workers that have passed the trial.
        obstacle: Why these works stay in the driver, once a worker has shown that they must.
        unstarted: The episodes of its works in this graph that nobody has begun.
    """

    seconds_each: float = 0.0
    trial: Callable[[], Work | None] = lambda: None
    trusted: set[LocalWorker] = field(default_factory=set)
    obstacle: str | None = None
    unstarted: int = 0


class LocalWorkers:
    """The driver's place to simulate in, and up to `cores - 1` more."""

    def __init__(self, cores: int, note: Note) -> None:
        self._cores, self._note = cores, note
        self._folder, self._import_path = os.getcwd(), [str(entry) for entry in sys.path]
        self._changed = threading.Condition()
        self._families: dict[str, _Family] = {}
        self._queue: list[Work] = []
        self._group: ProcessGroup | None = None
        self._idle: list[LocalWorker] = []
        self._driver_is_idle, self._may_start = True, True
        self._started = self._on_trial = 0
        self.used: set[LocalWorker] = set()

    def processes_for(self, seconds: float) -> int:
        """How many processes, with the driver, should share this many CPU seconds of simulation."""
        return max(min(self._cores, int(seconds / WORTH_A_WORKER_SECONDS)), self._started + 1)

    def expect(self, works: Iterable[Work]) -> None:
        """These are the works of the next graph."""
        with self._changed:
            for portable in (work.portable for work in works if work.portable):
                self._family(portable).unstarted += portable.episodes

    def run(self, work: Work, in_driver: Callable[[], Done], in_worker: Callable[[LocalWorker, Work], Done]) -> Done:
        """Run a work in the first place that is free. What a worker cannot finish waits for another place."""
        while (worker := self._wait_for_place(work)) is not None:
            assert work.portable is not None
            try:
                done = in_worker(worker, replace(work, call=work.portable.call))
                if not isinstance(done.error, NotPortableError):
                    self.used.add(worker)
                    return done
                self._family(work.portable).obstacle = f"a worker process {done.error}"
            except WorkerLostError:
                self._may_start = False
                self._note("a worker process crashed, was killed or ran out of memory. The others take over its work.")
            finally:
                self._give_back(worker)
            self.expect([work])
        try:
            done = in_driver()
            if work.portable and not done.error:
                self._learn(work.portable, done.value)
            return done
        finally:
            with self._changed:
                self._driver_is_idle = True
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._may_start, self._idle = False, []  # So that a thread which still waits starts nothing.
        if self._group is not None:
            self._group.close()

    def _wait_for_place(self, work: Work) -> LocalWorker | None:
        """A worker that is trusted with this work, or None for the driver."""
        with self._changed:
            self._queue.append(work)
            while True:
                self._recruit(work)
                if self._driver_is_idle and self._queue[0] is work:
                    self._driver_is_idle, worker = False, None
                    break
                if worker := self._take_trusted(work):
                    break
                self._changed.wait(_LOOK_AGAIN_SECONDS)
            self._queue.remove(work)
            if work.portable:
                self._family(work.portable).unstarted -= work.portable.episodes
            self._changed.notify_all()
            return worker

    def _family(self, portable: Portable) -> _Family:
        return self._families.setdefault(portable.family, _Family())

    def _learn(self, portable: Portable, value: object) -> None:
        with self._changed:
            family = self._family(portable)
            family.seconds_each = portable.seconds_each(value)
            family.trial = partial(portable.trial, value)

    def _recruit(self, work: Work) -> None:
        """Start the workers that the waiting works are worth, and try idle ones on this work's family."""
        seconds = sum(family.unstarted * family.seconds_each for family in self._families.values())
        if work.portable is None or (processes := self.processes_for(seconds)) == 1:
            return
        family = self._family(work.portable)
        if not family.seconds_each:  # The driver has yet to make any of it.
            return
        if obstacle := family.obstacle or work.portable.obstacle():
            self._note(f"this simulates on one core, since {obstacle}")
        elif (trial := family.trial()) is not None:
            simulating = self._started - len(self._idle) - self._on_trial
            unplaced = len(self._queue) - 1 if self._driver_is_idle else len(self._queue)
            wanted = min(processes - 1, simulating + unplaced)
            if self._may_start and wanted > self._started:
                self._start(wanted - self._started)
            for worker in [worker for worker in self._idle if worker not in family.trusted]:
                self._idle.remove(worker)
                self._on_trial += 1
                in_background(partial(self._try_out, worker, family, trial))

    def _start(self, wanted: int) -> None:
        """A worker is taken to need what the driver holds. Half of the free memory is left for others."""
        each = psutil.Process().memory_info().rss + _SHARD_BYTES
        if (count := min(wanted, max(spare_bytes(), 0) // 2 // each)) < wanted:
            self._may_start = False
            processes = self._started + count + 1
            self._note(
                f"this simulates on {processes} of {self._cores} cores, since more would not fit in memory: "
                f"each may take {each / 2**30:.1f} GiB."
            )
        try:
            for _ in range(count):
                self._group = self._group or ProcessGroup()
                self._idle.append(self._group.start_worker(self._folder, self._import_path))
                self._started += 1
        except OSError as error:
            self._may_start = False
            self._note(f"a worker process could not be started ({error.strerror}), so this simulates on fewer cores.")

    def _try_out(self, worker: LocalWorker, family: _Family, trial: Work) -> None:
        try:
            done = worker.perform(trial, 0, lambda episodes, steps: None)
            fault = done.error and _describe_fault(done.error)
        except WorkerLostError:
            fault = "crashed."
        except Stopped:
            return
        with self._changed:
            self._on_trial -= 1
            if fault:
                family.obstacle = family.obstacle or f"a worker process {fault}"
            else:
                family.trusted.add(worker)
        self._give_back(worker)

    def _take_trusted(self, work: Work) -> LocalWorker | None:
        if work.portable is None:
            return None
        family = self._family(work.portable)
        worker = next((worker for worker in self._idle if worker in family.trusted), None)
        if worker is None or family.obstacle or work.portable.obstacle():
            return None
        self._idle.remove(worker)
        return worker

    def _give_back(self, worker: LocalWorker) -> None:
        with self._changed:
            if not worker.is_dismissed:
                self._idle.append(worker)
            self._changed.notify_all()


def _describe_fault(error: Exception) -> str:
    """In one line, which finishes "a worker process"."""
    lines = str(error).splitlines()
    gist = lines[0] if len(lines) == 1 else f"{lines[0]} {lines[-1]}"
    return gist if isinstance(error, NotPortableError) else f"failed: {gist}"
