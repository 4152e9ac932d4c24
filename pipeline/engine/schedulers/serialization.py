"""Sends works to other processes, with each piece of user code travelling once to a worker.

Dask is handed bytes. Given objects, its scheduler would unpickle users' classes, which it may not have.
"""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

from ....storage.errors import InputError
from ....tasks.usercode.code import Code
from ...job.import_scan import package_version
from ..graph import Work
from .preflight import check_versions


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
        return bytes(cloudpickle.dumps(code.packed()))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"{code.label} cannot be sent to workers ({error}). Name a factory instead.") from error


def unpack_work(packed: bytes, codes: Mapping[str, bytes]) -> Work:
    """Runs on a worker. Refuses code whose packages differ here from those that its key was made with."""

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, token: Any) -> Any:
            code = pickle.loads(codes[token])
            check_versions(code.packages, {name: package_version(name) for name in code.packages})
            return code

    try:
        work: Work = Unpacker(io.BytesIO(packed)).load()
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"it cannot load a live object ({error}). Install its module there, "
            "or name it as `module:name` so that the source is sent."
        ) from error
    return work
