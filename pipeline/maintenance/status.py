"""`status`: where a run stands, read from its lease, its record and its place on a queue."""

import os
import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...storage import leases
from ...storage.errors import DamageError, InputError, suggest
from ...storage.store import Store
from ..engine.schedulers import slurm
from ..results.runs import load_run, run_ids, unended_ids


@dataclass(frozen=True)
class _QueuedRun:
    """A run whose driver was given to SLURM. `state` is SLURM's, if it can be asked and still has the job."""

    job: str
    state: str | None
    has_ended: bool


def record_queued(store: Store, run_id: str, job: str) -> None:
    """A lease would expire while the job waits, so a queued run has a document of its own."""
    about = {"slurm_job": job, "host": socket.gethostname(), "user": os.getuid()}
    store.put_document(f"submitted/{run_id}.json", about)


def forget_queued(store: Store, run_id: str) -> None:
    store.objects.delete(f"submitted/{run_id}.json")


def _queued_runs(store: Store) -> dict[str, _QueuedRun]:
    documents = {}
    for stat in store.objects.list("submitted"):
        if match := re.fullmatch(r"submitted/([^/]+)\.json", stat.path):
            with suppress(FileNotFoundError, DamageError):
                documents[match[1]] = store.get_document(stat.path)
    # Another machine may belong to another SLURM, where the same id is some other job.
    here = {name: about for name, about in documents.items() if about["host"] == socket.gethostname()}
    asked = {name: (about["user"], about["slurm_job"].partition(";")[2]) for name, about in here.items()}
    queues = {where: slurm.queued_jobs(*where) for where in set(asked.values())}
    runs = {}
    for name, about in documents.items():
        job, queue = about["slurm_job"].partition(";")[0], queues[asked[name]] if name in here else None
        runs[name] = _QueuedRun(job, (queue or {}).get(job), has_ended=queue is not None and job not in queue)
    return runs


def run_status(store: Store, run_id: str | None = None) -> dict[str, Any]:
    """By default of the newest live run, or else the newest.

    `state` is queued, running, finished, failed, or lost for a run that died without a word.
    """
    # A run writes its record, then gives its lease back, then leaves the queue. In this order one of them is seen.
    queued = _queued_runs(store)
    holders = {holder.id: holder for holder in leases.holders(store) if holder.about["kind"] == "run"}
    live = [name for name, holder in holders.items() if holder.is_live]
    live = [name for name in live if not (name in queued and queued[name].has_ended)]
    live += [name for name, run in queued.items() if name not in holders and not run.has_ended]
    recorded = set(run_ids(store))
    known, live = recorded | {*holders, *queued, *unended_ids(store)}, [name for name in live if name not in recorded]
    if not known:
        raise InputError(f"{store.location} has no runs.")
    run_id = run_id or max(live or known)
    if run_id not in known:
        raise InputError(f"{store.location} has no run {run_id!r}. {suggest(run_id, sorted(known)[-5:])}")
    others = {"also_running": [name for name in live if name != run_id]}
    if run_id in recorded:
        record = load_run(store, run_id)
        state = "failed" if record.result.errors else "finished"
        about = {
            key: getattr(record, key) for key in ("started", "ended", "cluster", "versions", "exit_status", "result")
        }
        about |= {"finished": record.is_finished}
        return {"run": run_id, "state": state, **about, **others}
    is_live = run_id in live
    if run_id not in holders:
        about = dict.fromkeys(("started", "host", "pid", "progress", "silent_seconds", "result"))
        if run_id in queued:
            about |= {"slurm_job": queued[run_id].job, "slurm_state": queued[run_id].state}
        about |= {"exit_status": None if is_live else 1}
        return {"run": run_id, "state": "queued" if is_live else "lost", **about, **others}
    holder = holders[run_id]
    about = {key: holder.about.get(key) for key in ("started", "host", "pid", "progress")}
    about |= {"silent_seconds": round(max(time.time() - holder.renewed, 0), 1), "exit_status": None if is_live else 1}
    return {"run": run_id, "state": "running" if is_live else "lost", **about, "result": None, **others}
