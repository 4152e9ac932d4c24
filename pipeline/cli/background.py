"""Runs that `watch` and `submit` start, each in a process of its own.

So a crash, a leak or a stale module ends with its round, and a submitted job outlives its terminal.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from ...storage import leases
from ...storage.errors import RollbookError, RunError
from ...storage.store import Store
from ...tasks.support.strict_json import strict_json
from ..engine.graph import unexpected
from ..engine.schedulers.cluster_file import ClusterFile, read_cluster
from ..maintenance.status import forget_queued, record_queued
from ..results import runs
from ..results.runs import RunResult
from ..run.runner import open_run, producers_for, run_job
from .common import cli_options, emit_result, say, show_crashes, stdout_to_stderr
from .stopping import terminable

_STOP_SECONDS = 30.0


@dataclass(frozen=True)
class Request:
    """The arguments of one run. It is a round of `watch` unless it has a `run_id`."""

    job: str
    cluster: str | None
    threads: int | None
    store: str | None
    as_json: bool = False
    settle: float = 0.0
    run_id: str | None = None

    def command(self) -> list[str]:
        # -P keeps the working folder, where a user's file could shadow a library, off the import path.
        return [sys.executable, "-P", "-m", __name__, json.dumps(asdict(self))]

    def check(self, *, inputs: bool) -> Store:
        """Raise now, at the terminal, for a bad job or cluster file and, with `inputs`, for missing files."""
        job, session = open_run(self.job, cli_options(self.cluster, self.threads), self.store)
        with session:
            if inputs:
                producers_for(job, session)
            return session.store


def run_round(request: Request) -> int:
    """One round of `watch`, and its exit status. An interrupt stops the round, then goes on up."""
    # In a session of its own the round hears of Ctrl-C once, from here, and its workers not at all.
    process = subprocess.Popen(request.command(), stdin=subprocess.DEVNULL, start_new_session=True)
    try:
        return process.wait()
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except (subprocess.TimeoutExpired, KeyboardInterrupt):
            process.kill()


def submit(request: Request) -> dict[str, Any]:
    """Start a run that no terminal owns."""
    store = request.check(inputs=True)
    run_id = runs.new_run_id(store)
    store.create()
    command = replace(request, store=store.location, run_id=run_id).command()
    if isinstance(cluster := read_cluster(request.cluster), ClusterFile) and cluster.driver is not None:
        from ..engine.schedulers.queued_driver import queue_driver

        name = f"rollbook-{run_id}"
        job = queue_driver(cluster, command, name, f"{name}.log")
        record_queued(store, run_id, job)
        log_path = os.path.abspath(f"{name}.log")
        return {"run": run_id, "store": store.location, "pid": None, "slurm_job": job, "log": log_path}
    # The log stays out of the store, as the user's code may print anything to it.
    with tempfile.NamedTemporaryFile(prefix=f"rollbook-{run_id}-", suffix=".log", delete=False) as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    leases.announce(store, run_id, {"kind": "run", "started": runs.now()}, pid=process.pid)
    process.returncode = 0  # It is meant to outlive this object.
    return {"run": run_id, "store": store.location, "pid": process.pid, "log": log.name}


def _serve(request: Request) -> int:
    """The run itself, in the process that `Request.command` starts. Gives its exit status."""
    run_id, started = request.run_id or runs.new_run_id(), runs.now()
    options = cli_options(request.cluster, request.threads)
    options = replace(options, settle=request.settle, run_id=request.run_id, record_repeats=bool(request.run_id))
    show_crashes()
    with terminable(), stdout_to_stderr(), ExitStack() as exits:
        try:
            job, session = open_run(request.job, options, request.store)
            exits.enter_context(session)
            run_id = session.run_id
            result = run_job(job, session)
            status = 0 if result.passed else 3
        except (Exception, KeyboardInterrupt) as cause:
            error = _explained(cause)
            result, status = error.result, error.exit_status
            say(f"error: {error}")
            empty = RunResult(run=run_id, errors={"run": str(error)})
            if request.run_id and result is None:  # While the lease is held, so that `status` never loses the run.
                store = Store(str(request.store))
                runs.save_run(store, empty, job=None, started=started, cluster=None, status=status)
            if request.as_json and result is None:
                result = empty
    if request.run_id:
        with suppress(RunError):
            leases.revoke(Store(str(request.store)), run_id)
            forget_queued(Store(str(request.store)), run_id)
    if result is not None:
        _print(result, request.as_json, is_repeat=result.run != run_id)
    return status


def _explained(cause: BaseException) -> RollbookError:
    if isinstance(cause, KeyboardInterrupt):
        return RunError("the run was stopped. Finished shards are kept.")
    return cause if isinstance(cause, RollbookError) else unexpected(cause)


def _print(result: RunResult, as_json: bool, *, is_repeat: bool) -> None:
    if as_json:
        print(json.dumps(strict_json(result), allow_nan=False), flush=True)
    elif is_repeat:
        say("nothing new.")
    else:
        emit_result(result, as_json=False)


if __name__ == "__main__":
    sys.exit(_serve(Request(**json.loads(sys.argv[1]))))
