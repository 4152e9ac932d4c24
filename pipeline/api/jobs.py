"""Running jobs, collecting episodes and opening them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...storage.manifest import check_shards, load_manifest
from ...storage.store import Store
from ..data.dataset import Dataset
from ..data.result import Result
from ..job.job import load_job
from ..run.runner import open_session, run_job
from .common import python_options, store_or_temporary

JobLike = str | os.PathLike[str] | Mapping[str, Any]


def run(job: JobLike, *, cluster: Any = None, threads: int | None = None, store: str | Path | None = None) -> Result:
    """Bring a store up to date with a job, doing only the work that is missing.

    Args:
        job: A job file, or the same keys as a dict, whose paths start from the working folder.
        cluster: A cluster file, a scheduler's address or a `distributed.Client`. Without it, local threads.
        store: Replaces the job's store.

    Raises:
        InputError: The job is wrong.
        RollbookError: The run failed. Finished shards are kept, and `error.result` has what succeeded.
    """
    checked, folder = load_job(job)
    with open_session(checked, folder, python_options(cluster, threads), store) as session:
        return run_job(checked, session)


def reprocess(
    job: JobLike, *, cluster: Any = None, threads: int | None = None, store: str | Path | None = None
) -> Result:
    """As `run`, but on the datasets as stored, so no simulator or behavior policy is needed."""
    checked, folder = load_job(job)
    with open_session(checked, folder, python_options(cluster, threads, reprocess=True), store) as session:
        return run_job(checked, session)


def rollout(
    env: Any,
    policy: Any,
    *,
    store: str | Path | None = None,
    name: str = "default",
    cluster: Any = None,
    threads: int | None = None,
    **options: Any,
) -> Any:
    """Run a policy in an environment, and return the stored `Dataset`.

    Several agents or checkpoints give a dict of datasets, one for each.

    Args:
        env: A Gymnasium id, a function that makes an environment, or a job's `env` mapping.
        policy: A callable from a batch of observations, "random", or a job's `policy` mapping.
        store: Where to keep the episodes. Without it they last until Python exits.
        options: A dataset's other keys in a job, such as `episodes` and `seed`. Live objects are
            simulated afresh on each call unless `key=` says that they have not changed.
    """
    return produce_dataset({"env": env, "policy": policy, **options}, store, name, cluster, threads)


def produce_dataset(
    section: Mapping[str, Any], store: str | Path | None, name: str, cluster: Any, threads: int | None
) -> Any:
    """Run a job of one dataset."""
    opened = store_or_temporary(store)
    result = run({"store": opened.location, "datasets": {name: section}}, cluster=cluster, threads=threads)
    return datasets_of(result, opened, name)


def datasets_of(result: Result, store: Store, name: str) -> Any:
    """The dataset `name` that a job made, or a dict by member if it has agents or checkpoints."""
    found = {
        full[len(name) + 1 :]: Dataset(store, load_manifest(store, full, entry["version"]))
        for full, entry in result["datasets"].items()
    }
    return found.get("", found)


def open_dataset(store: str | Path, name: str, *, version: int | None = None) -> Dataset:
    """Open a stored dataset, by default its newest version."""
    opened = Store.at(store, must_exist=True)
    manifest = load_manifest(opened, name, version)
    check_shards(opened, manifest.entries)
    return Dataset(opened, manifest)
