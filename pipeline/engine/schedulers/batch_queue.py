"""Workers as the jobs of a batch queue, through dask-jobqueue."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import dask.config
from distributed.deploy import Adaptive
from distributed.deploy.adaptive_core import AdaptiveCore

from ....storage.errors import RunError
from . import slurm

_IDLE_CHECKS = 60  # Adapting looks once a second, and a worker that is given up between two stages must queue again.
_FIRST_LOOK_SECONDS, _LOOK_SECONDS = 2.0, 15.0
_FAILED_STARTS = 3
_ALLOW_PROCESSES = "export DASK_DISTRIBUTED__WORKER__DAEMON=False"


def is_batch_queue(manager: Any) -> bool:
    return getattr(manager, "job_cls", None) is not None


def site_setting(manager: Any, options: Mapping[str, Any], name: str) -> Any:
    """What the site's or the user's Dask configuration gives for one of the manager's arguments."""
    section = options.get("config_name") or manager.job_cls.default_config_name()
    return dask.config.get(f"jobqueue.{section}.{name}", None)


def prologue(manager: Any, options: Mapping[str, Any]) -> list[str]:
    """The lines that a job's script runs first."""
    return _lines(manager, options, "job_script_prologue", "env_extra")


def _lines(manager: Any, options: Mapping[str, Any], *names: str) -> list[str]:
    """An argument that is a list, under its name or its older one."""
    given = [options[name] for name in names if options.get(name) is not None]
    return list(next(filter(None, given or [site_setting(manager, options, name) for name in names]), []))


def with_site_settings(manager: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """dask-jobqueue ignores the site's value of any argument that it is given, so those that Rollbook adds to merge."""
    scheduler = (site_setting(manager, options, "scheduler_options") or {}) | (options.get("scheduler_options") or {})
    lines = [_ALLOW_PROCESSES, *prologue(manager, options)]
    merged = {**options, "scheduler_options": scheduler, "job_script_prologue": lines}
    if slurm.is_slurm(manager) and (clusters := _slurm_clusters(manager, options)):
        # A plain scancel would leave the job running, and cancel the job that has its id on the usual cluster.
        job = options.get("job_cls") or manager.job_cls
        own = {"clusters": clusters, "cancel_command": f"{job.cancel_command} --clusters={clusters}"}
        merged["job_cls"] = type(job.__name__, (job,), own)
    return merged


def _slurm_clusters(manager: Any, options: Mapping[str, Any]) -> str:
    return slurm.clusters_in(_lines(manager, options, "job_extra_directives", "job_extra"))


class _KeepingPlace(Adaptive):  # type: ignore[misc]
    """Gives up idle workers, but never a job that is still queued."""

    @property
    def requested(self) -> set[str]:
        return set(self.cluster.requested & self.observed)  # Dask first cancels those requested and not yet observed.

    async def recommendations(self, target: int) -> Any:
        if self.cluster.plan != self.cluster.requested:
            await self.cluster  # Submits a job for each that has ended.
        return await AdaptiveCore.recommendations(self, target)


def keep_staffed(cluster: Any, workers: int | None, adapt: Mapping[str, Any] | None) -> None:
    """A fixed number of workers adapts too, since `scale` alone never replaces a job that has ended."""
    if adapt is None:
        if workers is not None:
            cluster.scale(workers)
        adapt = {"minimum": len(cluster.plan), "maximum": len(cluster.plan)}
    cluster.adapt(**{"Adaptive": _KeepingPlace, "wait_count": _IDLE_CHECKS, **adapt})


def _is_not_a_refusal(record: logging.LogRecord) -> bool:
    """Dask logs a traceback for each job that the queue refuses. `QueueWatch` gives the queue's reason once."""
    return not (record.exc_info and str(record.exc_info[1]).startswith("Command exited with non-zero exit code"))


class QueueWatch:
    """Follows the jobs that have no worker, of which Dask knows nothing: they may be queued, refused or over."""

    def __init__(self, cluster: Any) -> None:
        self._cluster, self._closed = cluster, threading.Event()
        self._state, self._failure = "", ""
        self._joined: set[str] = set()
        self._failed_starts = 0

    def explain_wait(self) -> str:
        """What the queue says, for a run with no worker. Raises RunError if none is going to come."""
        if self._failure:
            raise RunError(self._failure)
        return self._state

    @contextmanager
    def watching(self) -> Iterator[None]:
        threading.Thread(target=self._watch, name="rollbook-queue", daemon=True).start()
        logging.getLogger("tornado.application").addFilter(_is_not_a_refusal)
        try:
            yield
        finally:
            logging.getLogger("tornado.application").removeFilter(_is_not_a_refusal)
            self._closed.set()

    def _watch(self) -> None:
        pause = _FIRST_LOOK_SECONDS
        while not self._closed.wait(pause):
            with suppress(RuntimeError):  # The cluster is closing.
                self._look()
            pause = min(2 * pause, _LOOK_SECONDS)

    def _look(self) -> None:
        jobs, present = dict(self._cluster.workers), {str(name) for name in self._cluster.observed}
        staffed = {name for name in jobs if any(w == name or w.rpartition("-")[0] == name for w in present)}
        self._joined |= {jobs[name].job_id for name in staffed}
        if staffed:
            self._failed_starts, self._failure = 0, ""
        if refused := [job for job in jobs.values() if job.job_id is None]:
            self._submit_again(refused[0], is_last_hope=len(refused) == len(jobs))
        absent = {name: job for name, job in jobs.items() if name not in staffed and job.job_id is not None}
        clusters = getattr(self._cluster.job_cls, "clusters", "")
        if absent and slurm.is_slurm(self._cluster) and (queued := slurm.queued_jobs(None, clusters)) is not None:
            states = Counter(queued[job.job_id] for job in absent.values() if job.job_id in queued)
            self._state = " ".join(f"SLURM shows {count} of its jobs as {state}." for state, count in states.items())
            for name, job in absent.items():
                if job.job_id not in queued:
                    self._replace(name, job)

    def _submit_again(self, job: Any, *, is_last_hope: bool) -> None:
        async def submit() -> None:
            await job

        try:
            self._cluster.sync(submit)
        except (RuntimeError, OSError, ValueError) as error:
            if is_last_hope:
                reason = str(error).rpartition("stderr:\n")[2].strip()
                self._failure = f"cluster: `{job.submit_command}` did not take the workers' jobs: {reason}"

    def _replace(self, name: str, job: Any) -> None:
        async def forget() -> None:
            if self._cluster.workers.get(name) is job:
                del self._cluster.workers[name]
                await job.close()

        self._cluster.sync(forget)
        self._failed_starts += job.job_id not in self._joined
        if self._failed_starts >= max(_FAILED_STARTS, len(self._cluster.worker_spec) + 1):
            self._failure = (
                f"cluster: {self._failed_starts} SLURM jobs in a row ended before their workers joined. "
                f"See the output of job {job.job_id}, in {job.log_directory or 'this folder'}."
            )
