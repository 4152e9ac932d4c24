"""Puts a run's driver on SLURM's queue, so that no login node must stay up."""

import inspect
import os
import shlex
from collections.abc import Sequence
from contextlib import ExitStack

from ....storage.errors import InputError
from . import batch_queue, slurm
from .cluster_file import ClusterFile
from .connection import configure, load_manager

# What a worker's job needs and the driver's does not, unless `driver` asks for it.
_FOR_WORKERS = ("cores", "processes", "job_cpu", "job_mem", "log_directory", "name")


def queue_driver(spec: ClusterFile, command: Sequence[str], name: str, log: str) -> str:
    """Have SLURM run `command` in this folder, with its output in `log` there. Gives the job's id."""
    manager = load_manager(str(spec.manager))
    if not slurm.is_slurm(manager):
        raise InputError(f"cluster: `driver` needs dask_jobqueue.SLURMCluster, but the class is {spec.manager}.")
    of_cluster = inspect.signature(manager).parameters.keys() - {"config_name"}
    shared = {key: value for key, value in spec.options.items() if key not in {*of_cluster, *_FOR_WORKERS}}
    options = {"cores": 1, "processes": 1, **shared, **(spec.driver or {})}
    with ExitStack() as exits:
        configure(spec, exits)
        try:
            job = manager.job_cls(**options)
        except (TypeError, ValueError) as error:
            raise InputError(f"cluster: driver: {error}") from None
        lines = [job.shebang, job.job_header, *batch_queue.prologue(manager, options), f"exec {shlex.join(command)}"]
    arguments = [f"--job-name={name}", f"--chdir={os.getcwd()}", f"--output={log}", f"--error={log}", "--no-requeue"]
    return slurm.submit("\n".join(lines) + "\n", arguments)
