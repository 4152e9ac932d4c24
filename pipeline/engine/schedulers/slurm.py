"""SLURM's own commands, for what dask-jobqueue does not do. Does not import Dask."""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from typing import Any

from ....storage.errors import InputError, RunError

_ANSWER_SECONDS = 60.0


def is_slurm(manager: Any) -> bool:
    """Takes a Dask cluster manager or its class."""
    return str(getattr(getattr(manager, "job_cls", None), "submit_command", "")).startswith("sbatch")


def clusters_in(directives: Iterable[str]) -> str:
    """Where sbatch sends a script with these directives, as `--clusters` takes it. Empty for the usual cluster."""
    named = re.findall(r"(?:^|\s)(?:-M\s*|--clusters?[=\s]+)[\"']?([\w.,-]+)", "\n".join(directives))
    return os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS") or (named[-1] if named else "")


def queued_jobs(user_id: int | None = None, clusters: str = "") -> dict[str, str] | None:
    """The state of each of a user's unfinished jobs, such as `PENDING (Priority)`, by id. None if SLURM is silent."""
    user = os.getuid() if user_id is None else user_id
    line = ["squeue", "--noheader", "--all", f"--user={user}", "--format=%i %T (%r)"]
    line += [f"--clusters={clusters}"] if clusters else []
    # A user's own filters would hide jobs, which would then be taken for dead.
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        listing = subprocess.check_output(
            line, env=unfiltered, stderr=subprocess.DEVNULL, text=True, timeout=_ANSWER_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    rows = (row.partition(" ") for row in listing.splitlines() if not row.startswith("CLUSTER:"))
    return {job: state.removesuffix(" (None)") for job, _, state in rows}


def submit(script: str, options: Sequence[str]) -> str:
    """Put a script on the queue, and give its job's id. On another cluster that is `id;cluster`."""
    line = ["sbatch", "--parsable", *options]
    try:
        done = subprocess.run(line, input=script, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except OSError as error:
        raise InputError(f"cluster: driver: cannot run sbatch ({error.strerror}). Submit from a login node.") from None
    except subprocess.TimeoutExpired:
        raise RunError(
            f"sbatch has not answered for {_ANSWER_SECONDS:g} s. Look at `squeue` before you submit again."
        ) from None
    if done.returncode:
        raise InputError(f"cluster: driver: sbatch did not take the job: {done.stderr.strip()}")
    return done.stdout.strip()
