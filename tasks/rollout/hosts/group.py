"""Several hosts as one stepper. One that dies or hangs is replaced, and costs one episode an attempt."""

import mmap
import os
import pickle
import select
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Pipe
from typing import Any, Literal

import numpy as np
import psutil

from ....storage.errors import RollbookError, RunError
from ...batches.nested import map_arrays
from ...environments.reporters import MetricRegistry
from ...support.heartbeat import heartbeat
from ...support.secrets import scrub
from ..report_buffer import EpisodeReports, episode_reports
from ..stepper import Answer, Fault, Request, Seen, Steps
from .host import CALLING_BYTES, Order, Ready
from .launcher import Machine

_TICK_SECONDS, _STALL_SECONDS = 0.25, 20.0
_RESET_PATIENCE_SECONDS = 0.002
_TRACEBACK_LINES = 6


class HostLostError(RunError):
    """A host has ended without an answer. `place` is that of the simulator that it was calling, or -1."""

    def __init__(self, text: str, kind: Literal["crashed", "hung"] = "crashed", place: int = -1) -> None:
        super().__init__(text)
        self.kind, self.place = kind, place


class Host:
    """The driver's handle on one. It builds its simulators until `wait_until_ready` is called."""

    def __init__(self, machine: Machine, modules: Sequence[str], order: Order) -> None:
        self._machine, self._modules, self._order = machine, modules, order
        self.slots = order.slots
        self._start()

    def _start(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._file.write((-1).to_bytes(CALLING_BYTES, signed=True))
        self._calling = memoryview(mmap.mmap(self._file.fileno(), CALLING_BYTES)).cast("q")
        self._connection, theirs = Pipe()
        self._answers = select.poll()
        self._answers.register(self._connection, select.POLLIN)
        try:
            with theirs:
                self.pid = self._machine.launcher.start_host(self._modules, [theirs.fileno(), self._file.fileno()])
        except (OSError, EOFError) as error:
            raise RunError(f"a process for the simulator could not be started ({error!r}).") from error
        self._has_ended = False
        self.send(self._order)

    def wait_until_ready(self) -> Ready:
        ready: Ready = self.receive(builds=len(self.slots))
        self.slots = self.slots[: ready.count]
        return ready

    def restart(self) -> None:
        self._order = Order(self._order.packed, self.slots, is_exact=True)
        self._start()
        self.wait_until_ready()

    def send(self, message: object) -> None:
        with suppress(OSError):  # It has died, as `receive` will find.
            self._connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def has_answered(self, seconds: float) -> bool:
        return bool(self._answers.poll(1000 * seconds))

    def receive(self, builds: int = 1) -> Any:
        """Raises HostLostError, or what the host has raised. The timeout is for each call, or each of `builds`."""
        place, waited, timeout = -1, 0.0, self._machine.timeout
        while not self.has_answered(_TICK_SECONDS):
            heartbeat()
            # It counts ticks and not the clock, so time for which the job was suspended is not held against it.
            place, waited = self._calling[0], _TICK_SECONDS + (waited if self._calling[0] == place else 0)
            if self._is_dead():  # A child of its own may keep the connection open.
                raise self._crash()
            if timeout is not None and waited > timeout * builds:
                raise self._hang(timeout)
            if waited == _STALL_SECONDS and timeout is None:
                self._machine.note(
                    f"waiting for the simulator in process {self.pid}, which has shown no progress for "
                    f"{_STALL_SECONDS:g} s. A job's `timeout` would end a hung simulator."
                )
        try:
            data = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._crash() from None
        if isinstance(message := pickle.loads(data), RollbookError):
            raise message
        return message

    def is_overdue(self, since: float) -> bool:
        return time.monotonic() - since > min(self._machine.timeout or _STALL_SECONDS, _STALL_SECONDS)

    def dismiss(self) -> None:
        """It closes its simulators, and exits."""
        self._connection.close()

    def end(self, deadline: float = 0.0) -> int | None:
        """Kill it and its children, once it has exited or `deadline` has come. Gives its exit code."""
        if self._has_ended:
            return None
        self._has_ended = True
        self.dismiss()
        while time.monotonic() < deadline and not self._is_dead():
            time.sleep(0.002)
        self._file.close()
        return self._machine.launcher.end_host(self.pid)

    def _is_dead(self) -> bool:
        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True

    def _crash(self) -> HostLostError:
        place, where = self._calling[0], self._traceback()
        code = self.end(time.monotonic() + 1)
        how = "" if code is None else f" with status {code}" if code >= 0 else f" of signal {-code}"
        how += ": it was killed, or ran out of memory" if code == -signal.SIGKILL else ""
        return HostLostError(f"{where}the simulator's process died{how}.", "crashed", place)

    def _hang(self, timeout: float) -> HostLostError:
        with suppress(OSError):
            os.kill(self.pid, signal.SIGUSR1)
        time.sleep(0.1)
        place, where = self._calling[0], self._traceback()
        self.end()
        text = f"{where}the simulator hung: it made no step within the timeout of {timeout:g} s."
        return HostLostError(text, "hung", place)

    def _traceback(self) -> str:
        lines = os.pread(self._file.fileno(), 1 << 14, CALLING_BYTES).decode(errors="replace").splitlines()
        return scrub("".join(f"{line}\n" for line in lines[:_TRACEBACK_LINES] if line))


class HostGroup:
    """The hosts' slots ascend. Any that a host has not filled are never used."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts, self._stops = hosts, [host.slots.stop for host in hosts]
        self.slots = [slot for host in hosts for slot in host.slots]
        self._asked: dict[Host, tuple[Request, float]] = {}
        self._registries = {slot: MetricRegistry() for slot in self.slots}
        self._reports: dict[int, EpisodeReports] = {}

    def send(self, request: Request) -> None:
        for slot in request.seeds:
            self._reports.pop(slot, None)
            self._registries[slot] = MetricRegistry()
            self._registries[slot].start_recording()
        start, now = 0, time.monotonic()
        for host, stop in zip(self._hosts, np.searchsorted(request.slots, self._stops).tolist(), strict=True):
            seeds = {slot: request.seeds[slot] for slot in host.slots if slot in request.seeds} if request.seeds else {}
            if start < stop or seeds:
                actions = _rows(request.actions, slice(start, stop)) if start < stop else None
                values = {slot: request.values[slot] for slot in seeds} if request.values else {}
                self._asked[host] = Request(request.slots[start:stop], actions, seeds, values), now
                host.send(self._asked[host][0])
            start = stop

    def receive(self) -> Answer:
        """A host that only resets its one simulator does not hold up the others, since that may take seconds."""
        answers = {host: self._answer(host) for host in list(self._asked) if self._must_wait_for(host)}
        for host in list(self._asked):
            if host.has_answered(0 if answers else _RESET_PATIENCE_SECONDS / len(self._asked)):
                answers[host] = self._answer(host)
        heartbeat()
        return _joined([answers[host] for host in self._hosts if host in answers])

    def registry(self, slot: int) -> MetricRegistry:
        return self._registries[slot]

    def take_reports(self, slot: int) -> EpisodeReports:
        registry = self._registries[slot]
        return self._reports.pop(slot, {}) | episode_reports(registry, registry.stop_recording())

    def _must_wait_for(self, host: Host) -> bool:
        request, since = self._asked[host]
        return bool(len(request.slots)) or len(host.slots) > 1 or host.is_overdue(since)

    def _answer(self, host: Host) -> Answer:
        request, _ = self._asked.pop(host)
        try:
            answer, reports = host.receive()
        except HostLostError as loss:
            culprit = host.slots[loss.place] if loss.place >= 0 else [*request.slots.tolist(), *request.seeds][0]
            host.restart()
            return Answer(faults=dict.fromkeys(host.slots, Fault("lost")) | {culprit: Fault(loss.kind, str(loss))})
        self._reports |= reports
        return answer  # type: ignore[no-any-return]


def _rows(actions: Any, rows: slice) -> Any:
    return map_arrays(lambda values: values[rows], actions)


def _joined(answers: Sequence[Answer]) -> Answer:
    if len(answers) == 1:
        return answers[0]
    joined = Answer(
        faults={slot: fault for answer in answers for slot, fault in answer.faults.items()},
        doubts=[doubt for answer in answers for doubt in answer.doubts],
        seconds=sum(answer.seconds for answer in answers),
        cpu_seconds=sum(answer.cpu_seconds for answer in answers),
    )
    if starts := [answer.starts for answer in answers if answer.starts]:
        joined = replace(joined, starts=Seen.join(starts))
    if steps := [answer.steps for answer in answers if answer.steps]:
        joined.steps = Steps(
            Seen.join([part.seen for part in steps]),
            {name: np.concatenate([part.rewards[name] for part in steps]) for name in steps[0].rewards},
            np.concatenate([part.terminated for part in steps]),
            np.concatenate([part.truncated for part in steps]),
        )
    return joined
