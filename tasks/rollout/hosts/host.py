"""What a host does: build its simulators, and then answer one request at a time for all of them."""

import atexit
import faulthandler
import gc
import mmap
import os
import pickle
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from ....storage.errors import InputError, RollbookError, RunError
from ...environments.simulator import Simulator
from ...environments.spec import EnvironmentSpec
from ...support.process_state import loaded_torch
from ...usercode.code import Code, user_traceback
from ..report_buffer import EpisodeReports
from ..stepper import GLOBAL_GENERATOR, Answer, LocalStepper, add_simulators, global_generator_state
from ..trial import Outcome, Trial
from .constants import Constants, read_constants

# A host shares a file with the driver. It begins with the place of the simulator that is being called, or -1.
# A traceback follows that, if the host crashes or is asked where it hangs.
CALLING_BYTES = 8


@dataclass(frozen=True)
class Order:
    """What a host is to build.

    Attributes:
        packed: The pickled environment, and the code of its reset's options.
        is_exact: Whether it must fill all `slots`, however long that takes.
        trial: To be repeated twice.
        packages: Those whose constants it is to read.
    """

    packed: bytes
    slots: range
    is_exact: bool
    trial: Trial | None = None
    packages: Sequence[str] = ()


@dataclass(frozen=True)
class Ready:
    """How many simulators it has built, and what the driver needs in order to tell whether they are like its own.

    Attributes:
        before, after: The constants once the code was imported, and once the trial was over.
    """

    count: int
    description: object
    outcomes: Sequence[Outcome] = ()
    before: Constants = field(default_factory=dict)
    after: Constants = field(default_factory=dict)


def describe(simulator: Simulator) -> object:
    return simulator.spaces, simulator.limit, simulator.own_limit, simulator.watcher is None


def serve(descriptor: int, shared_file: int) -> None:
    """Until the driver closes the connection."""
    connection, calling = Connection(descriptor), memoryview(mmap.mmap(shared_file, CALLING_BYTES)).cast("q")
    atexit._clear()  # What the launcher's modules clean up at their exit, other hosts may still need.
    faulthandler.enable(shared_file, all_threads=False)
    faulthandler.register(signal.SIGUSR1, shared_file, all_threads=False)
    np.random.seed()
    if (torch := loaded_torch()) is not None:
        torch.default_generator.seed()
    with suppress(EOFError, ConnectionError):
        order = connection.recv()
        try:
            _work(order, connection, calling)
        except (EOFError, ConnectionError):
            raise
        except (Exception, SystemExit) as error:
            is_explained = isinstance(error, RollbookError)
            kind = InputError if isinstance(error, InputError) else RunError
            connection.send(kind(str(error) if is_explained else f"a host failed.\n{user_traceback(error)}"))
    _exit_as_python_does()


def _work(order: Order, connection: Connection, calling: Any) -> None:
    spec: EnvironmentSpec
    reset_options: Code | None
    spec, reset_options = pickle.loads(order.packed)
    options = None if reset_options is None else dict(reset_options.build())
    codes = [spec.code, *spec.wrappers]
    for code in codes if order.packages else ():
        replace(code, kwargs=None).build()  # This only imports it.
    before = read_constants(order.packages, codes)
    with spec.opened() as simulators:
        outcomes = []
        if order.trial is not None:
            stepper = LocalStepper(spec, options, simulators)
            outcomes = [order.trial.repeat(stepper) for _ in range(2)]
            if stepper.has_spent_instances:
                simulators.pop().close()
                simulators.append(spec.make())
        after = read_constants(order.packages, codes)
        add_simulators(spec, simulators, len(order.slots), is_exact=order.is_exact)
        stepper = LocalStepper(spec, options, simulators, order.slots.start, calling)
        connection.send(Ready(len(simulators), describe(simulators[0]), outcomes, before, after))
        generator = global_generator_state()
        while True:
            answer = stepper.ask(request := connection.recv())
            if request.seeds and generator not in (None, global_generator_state()):
                answer.doubts.append((min(request.seeds), GLOBAL_GENERATOR))
                generator = None
            connection.send_bytes(_packed(answer, _ended_reports(stepper, answer)))


def _ended_reports(stepper: LocalStepper, answer: Answer) -> dict[int, EpisodeReports]:
    slots = list(answer.faults)
    if (steps := answer.steps) is not None:
        slots += steps.seen.slots[steps.terminated | steps.truncated].tolist()
    return {slot: stepper.take_reports(slot) for slot in slots}


def _packed(answer: Answer, reports: dict[int, EpisodeReports]) -> bytes:
    """Infos and reports may hold anything. What cannot be pickled could not be stored either."""
    parts = [seen for seen in (answer.steps and answer.steps.seen, answer.starts) if seen]
    for seen in parts:
        seen.given = ()
    answer.faults = {slot: replace(fault, error=None) for slot, fault in answer.faults.items()}
    infos = [seen.infos for seen in parts]
    with suppress(Exception):
        for seen in parts:
            seen.infos = _Infos(seen.infos)
        return pickle.dumps((answer, reports), pickle.HIGHEST_PROTOCOL)
    for seen, own_infos in zip(parts, infos, strict=True):
        seen.infos = list(map(_portable, own_infos))
    for own in reports.values():
        for key, each in own.items():
            own[key] = replace(each, values=list(map(_portable, each.values)), value=_portable(each.value))
    return bytes(cloudpickle.dumps((answer, reports)))


class _Infos(list[Any]):
    """Arrives as a plain list. It travels by key, since each NumPy scalar takes microseconds to pickle."""

    def __reduce__(self) -> tuple[Any, ...]:
        keys = list(self[0]) if type(self[0]) is dict else []
        if len(self) == 1 or not keys or any(type(info) is not dict or list(info) != keys for info in self):
            return list, (list(self),)
        return _as_rows, (keys, [_as_column([info[key] for info in self]) for key in keys])


def _as_column(values: list[Any]) -> Any:
    is_uniform = isinstance(values[0], np.number | np.bool_) and len(set(map(type, values))) == 1
    return np.array(values) if is_uniform else values


def _as_rows(keys: list[Any], columns: list[Any]) -> list[dict[Any, Any]]:
    return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]


def _portable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _portable(item) for key, item in value.items()}
    try:
        cloudpickle.dumps(value)
    except Exception:
        return _Unpicklable(type(value).__name__)
    return value


@dataclass(frozen=True)
class _Unpicklable:
    """Arrives as an empty object whose type has the original's name."""

    type_name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _empty_object, (self.type_name,)


def _empty_object(type_name: str) -> object:
    return type(type_name, (), {})()


def _exit_as_python_does() -> None:
    """A fork ends with `os._exit`, which would lose what a simulator has buffered."""
    atexit._run_exitfuncs()
    for value in gc.get_objects():  # Only those that were made since the fork.
        if type(value).__module__ == "_io":
            with suppress(Exception):
                value.flush()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)
