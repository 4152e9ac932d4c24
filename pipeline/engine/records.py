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
from ...tasks.support.strict_json import strict_json
from ..job.import_scan import package_version

_LOOK_BACK = 50
_PACKAGES = ("rollbook", "numpy", "scipy", "zarr", "dask", "gymnasium", "torch")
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
        return _without_logins(str(value))
    if value is None or isinstance(value, int | float):
        return strict_json(value)
    return f"<{getattr(value, '__qualname__', type(value).__name__)}>"


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def new_run_id() -> str:
    """Ids sort by starting time."""
    return f"{datetime.datetime.now(datetime.UTC):%Y%m%dT%H%M%S.%f}-{uuid.uuid4().hex[:6]}"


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
    messages = {
        "errors": {where: _without_logins(text) for where, text in result["errors"].items()},
        "warnings": list(map(_without_logins, result["warnings"])),
    }
    record |= {"exit_status": status, "job": describe(job), "result": {**result, **messages}}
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


def _without_logins(text: str) -> str:
    """Hide what a URL says before its host, and its query, where signed URLs keep their signature."""
    return re.sub(r"(://[^\s?]+\?)[^\s'\"]+", r"\1(hidden)", re.sub(r"(?<=://)[^/\s]+@", "(hidden)@", text))


def run_ids(store: Store) -> list[str]:
    """The recorded runs, oldest first."""
    matches = (re.fullmatch(r"runs/([^/]+)\.json", stat.path) for stat in store.objects.list("runs"))
    return [match[1] for match in matches if match]


def load_run(store: Store, run_id: str) -> dict[str, Any]:
    return store.get_document(f"runs/{run_id}.json")
