"""Checks that a worker would compute what the driver would, and store it in the same place.

Keys hold the driver's versions, so a worker with others would store wrong results under right names.
"""

import platform
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from ....storage.errors import InputError, RollbookError
from ....storage.keys import code_digest
from ....storage.store import Store
from ...job.import_scan import package_version


def core_versions() -> dict[str, str | None]:
    """Rollbook is compared by its source, and the rest up to their minor versions."""
    found = {name: package_version(name) for name in ("numpy", "scipy", "zarr", "gymnasium", "torch", "distributed")}
    found["python"] = platform.python_version()
    minor = {name: version and ".".join(version.split(".")[:2]) for name, version in found.items()}
    return {"rollbook": f"{package_version('rollbook')} (source {code_digest()[:8]})", **minor}


def check_versions(expected: Mapping[str, str | None], found: Mapping[str, str | None]) -> None:
    differences = [
        f"{name} is {found[name] or 'missing'} there and {version} here"
        for name, version in expected.items()
        if version is not None and found[name] != version
    ]
    if differences:
        raise InputError(f"{'; '.join(differences)}. Install the same versions, and restart the workers.")


@dataclass(frozen=True)
class Preflight:
    """What a worker must agree on.

    Attributes:
        probe: An object that the driver has just written, which tells its store from another at
            the same path. None while there is no store.
    """

    versions: tuple[tuple[str, str | None], ...]
    store: Store
    probe: str | None = None


@lru_cache(maxsize=16)  # Every task asks, for the sake of workers that join late.
def check_worker(preflight: Preflight) -> None:
    """Runs on a worker. Raises InputError."""
    found = core_versions()  # A package that is missing here fails loudly if a task needs it.
    check_versions({name: version for name, version in preflight.versions if found.get(name)}, found)
    if preflight.probe is None:
        return
    store, own = Store(preflight.store.location), f"tmp/{uuid.uuid4().hex}"
    try:
        store.objects.get(preflight.probe)
        store.objects.create(own, b"", durable=False)
        store.objects.delete(own)
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"it does not see the store {store.location}. Put the store on a file system that the workers "
            "mount at the same path, or on S3."
        ) from None
    except RollbookError as error:
        raise InputError(f"it cannot use the store: {error}") from None
