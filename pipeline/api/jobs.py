"""Running jobs, collecting episodes and opening them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Never

from ...storage.errors import RollbookError
from ...storage.manifest import check_shards, load_manifest
from ...storage.store import Store
from ..data.dataset import Dataset
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..job.job import Job
from ..run.runner import open_run, run_job
from .answers import Result
from .common import Datasets, PathLike, job_keys, python_options, store_or_temporary

JobLike = str | os.PathLike[str] | Mapping[str, Any]


def run(
    job: JobLike,
    *,
    cluster: Any = None,
    threads: int | None = None,
    store: str | Path | None = None,
    force: str | Sequence[str] = (),
) -> Result:
    """Bring a store up to date with a job, doing only the work that is missing.

    Args:
        job: A job file, or the same keys as a dict, whose paths start from the working folder.
        cluster: A cluster file, a scheduler's address or a `distributed.Client`. Without it, this machine.
        threads: With no cluster, use this many threads and start no worker process.
        store: Replaces the job's store.
        force: The names of datasets to simulate again, each as a new version.

    Raises:
        InputError: The job is wrong.
        RollbookError: The run failed. Finished shards are kept, and `error.result` has what succeeded.
    """
    options = replace(python_options(cluster, threads), force=(force,) if isinstance(force, str) else tuple(force))
    return run_opened(*open_run(job, options, store))


def reprocess(
    job: JobLike, *, cluster: Any = None, threads: int | None = None, store: str | Path | None = None
) -> Result:
    """As `run`, but on the datasets as stored, so no simulator or behavior policy is needed."""
    return run_opened(*open_run(job, python_options(cluster, threads, reprocess=True), store))


def run_opened(job: Job, session: Session) -> Result:
    try:
        with session:
            return Result(run_job(job, session))
    except RollbookError as error:
        error.result = error.result and Result(error.result)
        raise


def rollout(
    env: Any,
    policy: Any,
    *,
    store: str | Path | None = None,
    name: str = "default",
    episodes: int | None = None,
    seed: int | None = None,
    seeds: Sequence[int] | None = None,
    tasks: PathLike | Sequence[Any] | None = None,
    tries: int | None = None,
    fixed_tasks: bool | None = None,
    vary: Mapping[str, Any] | None = None,
    max_steps: int | None = None,
    policies: Mapping[str, Any] | None = None,
    num_envs: int | None = None,
    episodes_per_shard: int | None = None,
    vectorization: str | None = None,
    action_transform: str | None = None,
    fresh_env: bool | None = None,
    callbacks: Any = None,
    reset_options: Mapping[str, Any] | None = None,
    on_error: str | None = None,
    check: bool | None = None,
    omit: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    tags: Mapping[str, Any] | None = None,
    depends_on: PathLike | Sequence[PathLike] | None = None,
    key: str | None = None,
    force: bool = False,
    cluster: Any = None,
    threads: int | None = None,
    **unknown: Never,
) -> Datasets:
    """Run a policy in an environment, and return the stored `Dataset`.

    Several agents or checkpoints give a dict of datasets, one for each. The keywords from `episodes` to `key`
    are a dataset's keys in a job, and have the same defaults.

    Args:
        env: A Gymnasium id, a function that makes an environment, or a job's `env` mapping.
        policy: A callable from a batch of observations, "random", or a job's `policy` mapping.
        store: Where to keep the episodes. Without it they last until Python exits.
        name: The dataset's name in the store.
        key: Live objects are simulated afresh on each call, unless this says that they have not changed.
        force: Simulate it again as a new version, whatever the store holds.
    """
    return produce_dataset(job_keys(DatasetSection, locals()), store, name, cluster, threads, force=force)


def produce_dataset(
    section: Mapping[str, Any],
    store: str | Path | None,
    name: str,
    cluster: Any,
    threads: int | None,
    *,
    force: bool = False,
) -> Datasets:
    """Run a job of one dataset."""
    opened = store_or_temporary(store)
    job = {"store": opened.location, "datasets": {name: section}}
    result = run(job, cluster=cluster, threads=threads, force=[name] if force else [])
    return datasets_of(result, opened, name)


def datasets_of(result: Result, store: Store, name: str) -> Datasets:
    """The dataset `name` that a job made, or a dict by member if it has agents or checkpoints."""
    found = {
        full[len(name) + 1 :]: Dataset(store, load_manifest(store, full, summary.version))
        for full, summary in result._record.datasets.items()
    }
    return found.get("", found)


def open_dataset(store: str | Path, name: str, *, version: int | None = None) -> Dataset:
    """Open a stored dataset, by default its newest version."""
    opened = Store.at(store, must_exist=True)
    manifest = load_manifest(opened, name, version)
    check_shards(opened, manifest.entries)
    return Dataset(opened, manifest)
