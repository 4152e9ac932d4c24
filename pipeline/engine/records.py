"""What a run leaves in the store about itself."""

import datetime
import platform
import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel

from ...storage.errors import DamageError
from ...storage.store import Store
from ...tasks.support.secrets import hide, scrub
from ...tasks.support.strict_json import strict_json
from ..job.grid import Gridded
from ..job.import_scan import package_version

_LOOK_BACK = 50
_PACKAGES = ("rollbook", "numpy", "scipy", "zarr", "dask", "gymnasium", "torch")
_ID_TIME = "%Y%m%dT%H%M%S.%f"
_ID = re.compile(r"/(\d{8}T\d{6}\.\d{6})-")
_FOLDERS_OF_IDS = ("runs", "leases", "dropped")


def describe(value: Any) -> Any:
    """A job or a section as JSON to keep. Live objects give their names; credentials are left out."""
    if isinstance(value, Gridded) and value.template is not None:
        return {key: describe(item) for key, item in value.template.items()}
    if isinstance(value, BaseModel):
        return {name: describe(item) for name, item in value if name in value.model_fields_set}
    if isinstance(value, Mapping) and any(isinstance(item, BaseModel) for item in value.values()):
        return {str(name): describe(item) for name, item in value.items()}  # A dataset may well be called `auth`.
    return hide(_as_json(value))


def _as_json(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return describe(value)
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, str | PurePath | datetime.date):
        return str(value)
    if value is None or isinstance(value, int | float):
        return strict_json(value)
    return f"<{getattr(value, '__qualname__', type(value).__name__)}>"


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def new_run_id(store: Store | None = None) -> str:
    """Ids sort by starting time. One sorts after all that `store` holds, even if the clock has stepped back."""
    started = datetime.datetime.fromisoformat(now())
    if store is not None and store.exists():
        paths = (stat.path for listing in store.overlap(store.objects.list, _FOLDERS_OF_IDS) for stat in listing)
        if last := max((match[1] for match in map(_ID.search, paths) if match), default=None):
            latest = datetime.datetime.strptime(last, _ID_TIME).replace(tzinfo=datetime.UTC)
            started = max(started, latest + datetime.timedelta(microseconds=1))
    return f"{started:{_ID_TIME}}-{uuid.uuid4().hex[:6]}"


def save_run(
    store: Store,
    run_id: str,
    *,
    job: BaseModel | None,
    started: str,
    cluster: Any,
    result: Mapping[str, Any],
    status: int,
) -> None:
    """`status` is the exit status that the run ends with."""
    versions = {"python": platform.python_version()} | {package: package_version(package) for package in _PACKAGES}
    record = {"id": run_id, "started": started, "ended": now(), "versions": versions, "cluster": describe(cluster)}
    described = describe(job)  # First, so that its secrets are known when the messages are scrubbed.
    messages = {
        "errors": {where: scrub(text) for where, text in result["errors"].items()},
        "warnings": list(map(scrub, result["warnings"])),
    }
    record |= {"exit_status": status, "job": described, "result": {**result, **messages}}
    store.put_document(f"runs/{run_id}.json", record)


def empty_result(run_id: str) -> dict[str, Any]:
    sections: dict[str, Any] = {"datasets": {}, "estimates": {}, "work": {}, "retries": 0, "require": []}
    return {"run": run_id, **sections, "warnings": [], "waiting": [], "errors": {}}


def repeated_run(store: Store, job: BaseModel, result: Mapping[str, Any]) -> str | None:
    """The id of this job's last run, if this one computed nothing and came to the same result."""
    if any(counts["computed"] for counts in result["work"].values()):
        return None
    described = describe(job)
    for run_id in reversed(run_ids(store)[-_LOOK_BACK:]):
        with suppress(DamageError):
            if (record := load_run(store, run_id))["job"] == described:
                return run_id if _findings(record["result"]) == _findings(result) else None
            if record["result"]["datasets"].keys() & result["datasets"].keys():
                return None  # Reports show a dataset's last run, which is now another job's.
    return None


def _findings(result: Mapping[str, Any]) -> dict[str, Any]:
    """Without what tells only of how the run went."""
    kept = {key: value for key, value in result.items() if key not in ("run", "work", "retries", "waiting", "warnings")}
    return kept | {"errors": sorted(result["errors"])}


def run_ids(store: Store) -> list[str]:
    """The recorded runs, oldest first."""
    matches = (re.fullmatch(r"runs/([^/]+)\.json", stat.path) for stat in store.objects.list("runs"))
    return [match[1] for match in matches if match]


def load_run(store: Store, run_id: str) -> dict[str, Any]:
    return store.get_document(f"runs/{run_id}.json")
