"""The records that a run leaves: one as it starts, and one in its place as it ends."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...storage.errors import RollbookError, RunError
from ...storage.store import Store
from ..engine.session import Session
from ..job.describing import describe
from ..job.job import Job
from ..job.reading import read_setting
from ..results import runs
from ..results.runs import RunResult


def record_start(job: Job, session: Session) -> None:
    """As soon as there is a store. Whatever then stops the run, older results do not pass for its own."""
    if session.store.exists():
        session.take_lease()  # First, so that a run that has started is never taken for a lost one.
        with suppress(RunError):  # A store that cannot be written fails the run later, and says why.
            runs.save_start(session.store, session.run_id, job, _job_file(job.file, session.store), session.started_at)


def record_end(job: Job, session: Session, result: RunResult, status: int) -> str:
    """Gives the id of the run whose record has this result."""
    if not (store := session.store).exists():
        return result.run
    if not session.options.record_repeats and (earlier := runs.repeated_run(store, job, result)):
        runs.forget_start(store, result.run)
        return earlier
    cluster, file = session.started and session.started.describe(), _job_file(job.file, store)
    runs.save_run(store, result, job=job, job_file=file, started=session.started_at, cluster=cluster, status=status)
    return result.run


def record_refusal(job: Any, location: str | Path | None, error: RollbookError, run_id: str | None) -> None:
    """Of a job that could not even be read, in the store that it seems to name."""
    file = None if isinstance(job, Mapping) else Path(os.path.abspath(Path(job).expanduser()))
    with suppress(RollbookError):
        if location is not None:
            store = Store.at(location, must_exist=True)
        elif isinstance(named := job.get("store") if file is None else read_setting(file, "store"), str | Path):
            store = Store.at(named, folder=file.parent if file else Path.cwd(), must_exist=True)
        else:
            return
        describe(job if file is None else read_setting(file))  # So that its secrets are kept out of the message.
        refused = RunResult(run=run_id or runs.new_run_id(store), errors={"job": str(error)})
        runs.save_run(
            store, refused, job=None, job_file=_job_file(file, store), started=runs.now(), cluster=None, status=2
        )


def _job_file(file: Path | None, store: Store) -> str | None:
    """From a local store's folder, so that it stays the same when a project moves with its store."""
    if file is None:
        return None
    return str(file) if store.is_remote else os.path.relpath(file, store.location)
