"""A run's whole result, and the record that it leaves in the store."""

import datetime
import platform
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from ...storage.errors import DamageError
from ...storage.store import Store
from ...tasks.support.secrets import scrub
from ...tasks.support.strict_json import strict_json
from ..job.describing import describe
from ..job.import_scan import package_version
from .comparisons import Overall
from .estimates import EstimateResult, estimates_json
from .old_runs import upgraded
from .outcomes import GateResult, StopResult
from .record import Record
from .summaries import Summary

_LOOK_BACK = 50
_PACKAGES = ("rollbook", "numpy", "scipy", "zarr", "dask", "gymnasium", "torch")
_ID_TIME = "%Y%m%dT%H%M%S.%f"
_ID = re.compile(r"/(\d{8}T\d{6}\.\d{6})-")
_FOLDERS_OF_IDS = ("runs", "leases", "dropped")


class RunResult(Record):
    """All that a run found.

    Attributes:
        overall: For each sweep over tasks, by metric.
        work: By kind of shard, how many were "computed" and "reused".
        waiting: The files that were left for a later round.
        errors: By job key.
    """

    run: str
    datasets: dict[str, Summary] = {}
    overall: dict[str, dict[str, Overall]] | None = None
    estimates: dict[str, EstimateResult] = {}
    stop: dict[str, StopResult] | None = None
    require: list[GateResult] = []
    work: dict[str, dict[str, int]] = {}
    retries: int = 0
    warnings: list[str] = []
    waiting: list[str] = []
    errors: dict[str, str] = {}

    @property
    def passed(self) -> bool:
        return all(gate.passed for gate in self.require)

    def to_json(self) -> dict[str, Any]:
        data = {name: value for name, value in self if value is not None}
        return data | estimates_json(self.estimates) if self.estimates else data

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "RunResult":
        datasets = {name: Summary.from_json(entry) for name, entry in data["datasets"].items()}
        details = data.get("estimate_details", {})
        estimates = {name: own | {"estimators": data["estimates"][name]} for name, own in details.items()}
        return RunResult.model_validate({**data, "datasets": datasets, "estimates": estimates})


class Run(Record):
    """`job` and `cluster` are as `describe` gives them. One that has not `ended` has an empty result."""

    id: str
    started: str
    ended: str | None = None
    versions: dict[str, str | None] = {}
    cluster: Any = None
    job_file: str | None = None
    exit_status: int | None = None
    job: dict[str, Any] | None
    result: RunResult

    @property
    def is_finished(self) -> bool:
        """Whether it got as far as its datasets' results, though some may have failed."""
        return self.ended is not None and not self.result.errors.keys() & {"job", "run"}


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


def save_start(store: Store, run_id: str, job: BaseModel, job_file: str | None, started: str) -> None:
    run = Run(id=run_id, started=started, job_file=job_file, job=describe(job), result=RunResult(run=run_id))
    store.put_document(f"runs/{run_id}.started", strict_json(run))


def forget_start(store: Store, run_id: str) -> None:
    store.objects.delete(f"runs/{run_id}.started")


def save_run(
    store: Store,
    result: RunResult,
    *,
    job: BaseModel | None,
    job_file: str | None = None,
    started: str,
    cluster: Any,
    status: int,
) -> None:
    """`status` is the exit status that the run ends with."""
    versions = {"python": platform.python_version()} | {package: package_version(package) for package in _PACKAGES}
    described = describe(job)  # First, so that its secrets are known when the messages are scrubbed.
    errors = {where: scrub(text) for where, text in result.errors.items()}
    run = Run(
        id=result.run,
        started=started,
        ended=now(),
        versions=versions,
        cluster=describe(cluster),
        exit_status=status,
        job_file=job_file,
        job=described,
        result=result.replace(errors=errors, warnings=list(map(scrub, result.warnings))),
    )
    store.put_document(f"runs/{run.id}.json", strict_json(run))
    forget_start(store, run.id)


def repeated_run(store: Store, job: BaseModel, result: RunResult) -> str | None:
    """The id of this job's last run, if this one computed nothing and came to the same result."""
    if any(counts["computed"] for counts in result.work.values()):
        return None
    described = describe(job)
    stopped = max((run_id for run_id in unended_ids(store) if run_id != result.run), default="")
    for run_id in reversed(run_ids(store)[-_LOOK_BACK:]):
        with suppress(DamageError):
            if run_id < stopped or not (run := load_run(store, run_id)).is_finished:
                return None  # Reports would go on saying that the latest run did not finish.
            if run.job == described:
                return run_id if _outcome(run.result) == _outcome(result) else None
            if run.result.datasets.keys() & result.datasets.keys():
                return None  # Reports show a dataset's last run, which is now another job's.
    return None


def _outcome(result: RunResult) -> Any:
    """Without what tells only of how the run went."""
    return strict_json(
        [result.datasets, estimates_json(result.estimates), result.stop, result.require, sorted(result.errors)]
    )


def run_ids(store: Store) -> list[str]:
    """The recorded runs, oldest first."""
    matches = (re.fullmatch(r"runs/([^/]+)\.json", stat.path) for stat in store.objects.list("runs"))
    return [match[1] for match in matches if match]


def unended_ids(store: Store) -> list[str]:
    """The runs that have started, and are still going or were stopped. Oldest first."""
    paths = [stat.path for stat in store.objects.list("runs")]
    matches, known = (re.fullmatch(r"runs/([^/]+)\.started", path) for path in paths), set(paths)
    return [match[1] for match in matches if match and f"runs/{match[1]}.json" not in known]


def load_run(store: Store, run_id: str, *, has_ended: bool = True) -> Run:
    data = store.get_document(path := f"runs/{run_id}.{'json' if has_ended else 'started'}")
    try:
        return Run.model_validate(data | {"result": RunResult.from_json(upgraded(data["result"]))})
    except (LookupError, TypeError, ValueError) as error:
        raise DamageError(f"{store.location}/{path} is not a valid record of a run ({error}).") from error


def newest_runs(store: Store) -> Iterator[Run]:
    """Newest first, each read only when it is reached."""
    return (load_run(store, run_id) for run_id in reversed(run_ids(store)))
