"""Stored metrics as runs in MLflow and in Weights & Biases. Neither can take a point back, so none is written twice."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ....storage.errors import InputError, RunError
from ....storage.extras import require
from ....storage.keys import content_key
from ...words import printable
from .points import Point, TrackedRun

_EXPERIMENT = "rollbook"
_LONGEST_NAME = 200
_LONGEST_MLFLOW_RUN_NAME = 250  # The width of its column, which SQLite alone does not enforce.
_OUR_TAGS = ("rollbook_run", "rollbook_points")
_MOST_DELETED = 20


def tracker_names(names: Iterable[str]) -> dict[str, str]:
    """For each name, one of letters, digits, `_` and `/`, which both tools accept. Different names stay different."""
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        parts = (re.sub(r"\W+", "_", part, flags=re.ASCII).strip("_") or "_" for part in name.split("/"))
        alike.setdefault("/".join(parts)[:_LONGEST_NAME].rstrip("/"), []).append(name)
    return {
        name: safe if name == safe or len(group) == 1 else f"{safe}_{content_key(name)[:6]}"
        for safe, group in alike.items()
        for name in group
    }


def _renamed(runs: Sequence[TrackedRun]) -> list[TrackedRun]:
    metrics = tracker_names(name for run in runs for point in run.points for name in point.values)
    tags = tracker_names(name for run in runs for name in run.tags)
    return [
        TrackedRun(
            printable(run.name),
            {tags[key]: printable(value) for key, value in run.tags.items()},
            [Point(p.step, p.time, {metrics[name]: value for name, value in p.values.items()}) for p in run.points],
        )
        for run in runs
    ]


def _digest(points: Sequence[Point]) -> str:
    return content_key([[point.step, point.values] for point in points])[:12]


def write_mlflow(runs: Sequence[TrackedRun], uri: str, store: str) -> list[str]:
    """Returns the runs' ids. A run that has gained checkpoints is added to; one whose numbers changed is replaced."""
    mlflow = require("mlflow", "mlflow", "Writing to MLflow")
    try:
        client = mlflow.MlflowClient(uri)
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _EXPERIMENT)
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            raise InputError(
                f"MLflow's experiment {name!r} has been deleted, and its name cannot be used again. "
                "Restore it, or name another in MLFLOW_EXPERIMENT_NAME."
            )
        experiment = found.experiment_id if found else client.create_experiment(name)
        return [_write_mlflow_run(mlflow, client, experiment, run, store) for run in _renamed(runs)]
    except mlflow.exceptions.MlflowException as error:
        raise RunError(f"MLflow could not be written to: {error}") from error


def _write_mlflow_run(mlflow: Any, client: Any, experiment: str, run: TrackedRun, store: str) -> str:
    key, run_id, done = content_key(store, run.name)[:16], None, 0
    for earlier in client.search_runs([experiment], f"tags.rollbook_run = '{key}'"):
        count, _, digest = earlier.data.tags.get("rollbook_points", "0:").partition(":")
        if digest == _digest(run.points[: int(count)]):
            run_id, done = earlier.info.run_id, int(count)
        else:
            client.delete_run(earlier.info.run_id)  # It can be restored from MLflow's own list of deleted runs.
    if run_id is None:
        name = run.name[:_LONGEST_MLFLOW_RUN_NAME]
        run_id = client.create_run(experiment, tags={"rollbook_run": key}, run_name=name).info.run_id
    entities = mlflow.entities
    tags = [entities.RunTag(f"tag/{name}" if name in _OUR_TAGS else name, value) for name, value in run.tags.items()]
    client.log_batch(run_id, tags=tags)  # They may have changed while the numbers have not.
    if points := run.points[done:]:
        client.set_tag(run_id, "rollbook_points", "0:")  # If this write is cut short, the next replaces the run.
        metrics = [entities.Metric(k, v, int(1000 * p.time), p.step) for p in points for k, v in p.values.items()]
        client.log_batch(run_id, metrics)
        client.set_tag(run_id, "rollbook_points", f"{len(run.points)}:{_digest(run.points)}")
        with redirect_stdout(io.StringIO()):  # With a server it prints links, where `--json` must stand alone.
            client.set_terminated(run_id)
    return str(run_id)


def write_wandb(runs: Sequence[TrackedRun], project: str, store: str) -> list[str]:
    """Returns the runs' ids. An id follows from the run's numbers, so the same numbers never make a second run."""
    wandb = require("wandb", "wandb", "Writing to Weights & Biases")
    if re.search(r"[/\\#?%:]", project) or not 0 < len(project) <= 128:
        raise InputError(
            f"wandb: {project!r} cannot name a project. Use up to 128 characters, without / \\ # ? % or :."
        )
    try:
        return [_write_wandb_run(wandb, project, run, store) for run in _renamed(runs)]
    except wandb.errors.Error as error:
        raise RunError(f"Weights & Biases could not be written to: {error}") from error


def _write_wandb_run(wandb: Any, project: str, run: TrackedRun, store: str) -> str:
    key = f"rollbook{content_key(project, store, run.name)[:12]}"
    # W&B never takes the id of a deleted run again. The ids are tried in one order, so the next export finds the same.
    for suffix in ("", *(f"-{number}" for number in range(2, _MOST_DELETED + 1))):
        try:
            return _log_wandb_run(wandb, project, run, key, key + _digest(run.points) + suffix)
        except wandb.errors.Error as error:
            if "deleted" not in str(error):
                raise
    raise RunError(f"{run.name} has been deleted from {project} {_MOST_DELETED} times. Name another project.")


def _log_wandb_run(wandb: Any, project: str, run: TrackedRun, key: str, run_id: str) -> str:
    # This machine did not train anything, so its code, console and load would only mislead.
    settings = wandb.Settings(silent=True, console="off", disable_git=True, x_disable_stats=True, x_disable_meta=True)
    if "WANDB_INIT_TIMEOUT" not in os.environ:
        settings.init_timeout = 30  # It tries a deleted id for this long before it says why it fails.
    options = {"project": project, "name": run.name, "id": run_id, "config": dict(run.tags), "settings": settings}
    with wandb.init(**options, resume="allow", reinit="create_new") as tracked:
        for point in run.points:
            if point.step >= tracked.step:  # A run that the server already holds resumes after its last step.
                tracked.log(dict(point.values), step=point.step, commit=True)
        folder, is_offline = Path(tracked.dir).parent, tracked.offline
    if is_offline:  # An offline run cannot resume, so it takes the place of those written before.
        for earlier in folder.parent.glob(f"offline-run-*-{key}*"):
            if earlier != folder:
                shutil.rmtree(earlier)
    return run_id
