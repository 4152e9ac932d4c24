"""Sends works to other processes, with each piece of user code travelling once to a worker.

Dask is handed bytes. Given objects, its scheduler would unpickle users' classes, which it may not have.
"""

import io
import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle

from ....storage.errors import InputError
from ....tasks.usercode.code import Code
from ....tasks.usercode.turns import turn_of
from ...job.import_scan import package_version
from ..graph import Work
from .preflight import check_versions

_RUN_BYTES = 32  # Packed code begins with its run, which a worker must know before it imports anything.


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
    try:
        packer.dump(work.alone())
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"a live object cannot be sent to workers ({error}). Name it as `module:name`.") from error
    return file.getvalue(), packer.codes


def pack_code(code: Code) -> bytes:
    try:
        return code.run.encode().ljust(_RUN_BYTES) + bytes(cloudpickle.dumps(code.packed()))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"{code.label} cannot be sent to workers ({error}). Name a factory instead.") from error


def unpack_work(packed: bytes, codes: Mapping[str, bytes]) -> Work:
    """Runs on a worker. A work with any of the user's code is loaded, and later called, in its run's turn."""
    if not (run := max((code[:_RUN_BYTES].decode().strip() for code in codes.values()), default="")):
        return _unpack(packed, codes)
    with turn_of(run):
        work = _unpack(packed, codes)
    return replace(work, call=partial(_call_in_turn, run, work.call))


def _call_in_turn(run: str, call: Callable[..., Any], *inputs: Any) -> Any:
    with turn_of(run):
        return call(*inputs)


def _unpack(packed: bytes, codes: Mapping[str, bytes]) -> Work:
    """Refuses code whose packages differ here from those that its key was made with."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, token: Any) -> Any:
            code = pickle.loads(memoryview(codes[token])[_RUN_BYTES:])
            present = {name: version for name, version in code.optional_packages.items() if package_version(name)}
            expected = {**present, **code.packages}
            check_versions(expected, {name: package_version(name) for name in expected})
            return code

    try:
        work: Work = Unpacker(io.BytesIO(packed)).load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"it cannot load a live object ({error}). Install its module there, "
            "or name it as `module:name` so that the source is sent."
        ) from error
    return work
