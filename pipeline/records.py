"""What a run leaves in the store about itself."""

import datetime
import platform
import re
import uuid
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from ..storage.store import Store
from .result import strict_json
from .sources import package_version

_PACKAGES = ("rollbook", "numpy", "zarr", "dask", "gymnasium", "torch")
_SECRET_NAME = re.compile(r"(^|_)(secret|passw(or)?d|token|credentials?|api_?key|access_?key|auth)($|_)", re.IGNORECASE)


def describe(value: Any) -> Any:
    """A job or a section as JSON to keep. Live objects give their names; credentials are left out."""
    if isinstance(value, BaseModel):
        value = {name: item for name, item in value if name in value.model_fields_set}
    if isinstance(value, Mapping):
        return {
            str(key): "(hidden)" if _SECRET_NAME.search(str(key)) else describe(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, str | PurePath | datetime.date):
        return re.sub(r"(?<=://)[^/@\s]+@", "(hidden)@", str(value))
    if value is None or isinstance(value, int | float):
        return strict_json(value)
    return f"<{getattr(value, '__qualname__', type(value).__name__)}>"


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def new_run_id() -> str:
    """Ids sort by starting time."""
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:6]}"


def save_run(
    store: Store, run_id: str, *, job: BaseModel, started: str, cluster: Any, result: Mapping[str, Any]
) -> None:
    versions = {"python": platform.python_version()} | {package: package_version(package) for package in _PACKAGES}
    record = {"id": run_id, "started": started, "ended": now(), "versions": versions, "cluster": cluster}
    store.put_document(f"runs/{run_id}.json", record | {"job": describe(job), "result": result})


def run_ids(store: Store) -> list[str]:
    """The recorded runs, oldest first."""
    matches = (re.fullmatch(r"runs/([^/]+)\.json", stat.path) for stat in store.objects.list("runs"))
    return [match[1] for match in matches if match]


def load_run(store: Store, run_id: str) -> dict[str, Any]:
    return store.get_document(f"runs/{run_id}.json")
