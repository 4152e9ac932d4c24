"""What a cluster's worker does with one task."""

import faulthandler
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import get_worker
from distributed.worker import thread_state

from ....storage.errors import InputError, RollbookError, RunError
from ....tasks.environments.adapters import adapters_in_use
from ....tasks.rollout.hosts.launcher import Launcher, Machine, running_on
from ....tasks.support.heartbeat import listening
from ....tasks.support.process_state import mark_task_thread
from ....tasks.support.timeout import guarded_by
from ..graph import Done, perform, unexpected
from .base import Needs, Stopped
from .preflight import Preflight, check_worker
from .serialization import unpack_work
from .task_status import WorkerSlot
from .watchdog import Watchdog

_REPORT_SECONDS = 0.5

_launcher = Launcher()  # It ends with this process.


@dataclass(frozen=True)
class TaskContext:
    """What all the tasks of one graph are told. `status_key` names its `TaskStatus` on the scheduler."""

    status_key: str
    needs: Needs
    preflight: Preflight


def run_task(
    context: TaskContext, key: str, label: str, packed: bytes, codes: list[tuple[str, bytes]], *inputs: Done
) -> Done:
    if not faulthandler.is_enabled():
        faulthandler.enable(file=2)  # So that the worker's log shows where a simulator crashed.
    mark_task_thread()
    worker = get_worker()
    slot, timeout = WorkerSlot(worker, context.status_key), context.needs.timeout
    crashes, hang = slot.crashes(key), f", or hung past the timeout of {timeout:g} s" if timeout else ""
    slot.mark_started(key, label, f"a task's worker process died: it crashed, was killed or ran out of memory{hang}.")
    try:
        try:
            check_worker(context.preflight)
            work = unpack_work(packed, dict(codes))
        except InputError as error:
            raise InputError(f"worker {worker.address}: {error}") from None
        if context.needs.processes or any(adapter.one_engine for adapter in adapters_in_use()):
            _stop_profiler(worker)
        with ExitStack() as exits:
            heartbeats = _Heartbeats(slot, worker.state.tasks.get(thread_state.key))
            if timeout is not None:
                heartbeats.watchdog = Watchdog(timeout, partial(slot.mark_started, key, label))
                exits.enter_context(guarded_by(heartbeats.watchdog.watching))
            exits.enter_context(listening(heartbeats))
            exits.enter_context(running_on(Machine(_launcher, worker.state.nthreads, isolates=True, timeout=timeout)))
            done = perform(work, *inputs, retries=context.needs.retries, crashes=crashes)
    except Stopped:
        raise RunError("stopped, since the task is no longer wanted.") from None
    except RollbookError as error:
        done = Done(error=error)
    except Exception as error:
        done = Done(error=unexpected(error))
    finally:
        slot.mark_ended()
    if done.error is not None:
        done.error.__cause__ = done.error.__context__ = None  # The driver may be unable to load a user's exception.
        if not any(earlier.error for earlier in inputs):
            slot.fail(key, done)
    return done


def _stop_profiler(worker: Any) -> None:
    """It can outlive a frame that it samples, and some engines abort if another thread frees a frame's locks."""
    if (sampling := worker.periodic_callbacks.get("profile")) is not None:
        worker.loop.add_callback(sampling.stop)


class _Heartbeats:
    """Feeds the watchdog, passes progress on now and then, and stops a task that was cancelled."""

    def __init__(self, slot: WorkerSlot, task: object) -> None:
        self._slot, self._task = slot, task
        self._due = time.monotonic() + _REPORT_SECONDS
        self.watchdog: Watchdog | None = None

    def __call__(self, episodes: int, steps: int) -> None:
        self._slot.add_progress(episodes, steps)
        if self.watchdog is not None:
            self.watchdog.feed()
        if time.monotonic() >= self._due:
            if getattr(self._task, "state", None) == "cancelled":
                raise Stopped
            self._slot.report()
            self._due = time.monotonic() + _REPORT_SECONDS
