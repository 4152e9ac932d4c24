"""Sends works to other processes, with each piece of user code travelling once to a worker.

Dask is handed bytes. Given objects, its scheduler would unpickle users' classes, which it may not have.
"""

import io
import pickle
import time
from typing import Any

import cloudpickle

from ...storage.errors import InputError
from ...tasks.code import Code
from ...tasks.pulse import listening
from ..graph import Done, Work, perform

_PULSE_SECONDS = 0.5


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.codes: dict[str, Code] = {}

    def persistent_id(self, value: object) -> str | None:
        if not isinstance(value, Code):
            return None
        self.codes[value.token] = value
        return value.token


def pack_work(work: Work) -> tuple[bytes, dict[str, Code]]:
    """The work's bytes, and the user code that they refer to by token."""
    packer = _Packer(file := io.BytesIO())
    packer.dump(work.alone())
    return file.getvalue(), packer.codes


def pack_code(code: Code) -> bytes:
    try:
        return bytes(cloudpickle.dumps(code.packed()))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"{code.label} cannot be sent to workers ({error}). Name a factory instead.") from error


def perform_packed(topic: str, packed: bytes, codes: list[tuple[str, bytes]], *inputs: Done) -> Done:
    """Runs on a worker. Pulses reach the driver as events on `topic`."""
    from distributed import get_worker

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, token: Any) -> Any:
            try:
                return pickle.loads(dict(codes)[token])
            except (ImportError, AttributeError) as error:
                raise InputError(
                    f"a worker cannot load a live object ({error}). Install its module there, "
                    "or name it as `module:name` so that the source is sent."
                ) from error

    counts, due = [0, 0], 0.0

    def on_pulse(episodes: int, steps: int) -> None:
        nonlocal due
        counts[:] = counts[0] + episodes, counts[1] + steps
        if counts[1] and time.monotonic() >= due:
            get_worker().log_event(topic, tuple(counts))
            counts[:], due = (0, 0), time.monotonic() + _PULSE_SECONDS

    try:
        work = Unpacker(io.BytesIO(packed)).load()
    except InputError as error:
        return Done(error=error)
    with listening(on_pulse):
        done = perform(work, *inputs)
    due = 0.0
    on_pulse(0, 0)
    return done
