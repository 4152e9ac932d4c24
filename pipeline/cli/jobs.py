"""`init`, `schema`, `run`, `reprocess` and `evaluate`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from .common import (
    ClusterOption,
    Commands,
    JobArgument,
    JsonOption,
    StoreOption,
    ThreadsOption,
    cli_options,
    emit,
    execute,
    say,
)


def init(path: Annotated[Path, typer.Argument(metavar="[FILE]", help="Where to write it.")] = Path("job.yaml")) -> None:
    """Write a commented job to start from, with a schema for editors."""
    from ..job.starter import SCHEMA_FILE, write_starter

    write_starter(path)
    say(f"Wrote {path} and {path.with_name(SCHEMA_FILE)}. Next: rollbook run {shlex.quote(str(path))}")


def schema() -> None:
    """Print the job file's JSON Schema."""
    from ..job.starter import job_schema

    emit(job_schema(), True, str)


def run(
    job: JobArgument,
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    store: StoreOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would be computed and reused.")] = False,
    as_json: JsonOption = False,
    force: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Simulate this dataset again, as a new version.")
    ] = None,
) -> None:
    """Bring the store up to date with a job, doing only what is missing."""
    forced = tuple(force or ())
    if dry_run:
        from ..job.job import load_job
        from ..run.dry_run import dry_run_job, show_dry_run

        emit(dry_run_job(*load_job(job), replace(cli_options(None, None), force=forced), store), as_json, show_dry_run)
    else:
        execute(job, replace(cli_options(cluster, threads), force=forced), store, as_json)


def reprocess(
    job: JobArgument,
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compute a job's metrics and estimates from stored episodes, without simulating."""
    execute(job, cli_options(cluster, threads, reprocess=True), store, as_json)


def evaluate(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A Gymnasium id, such as CartPole-v1.")],
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="random, module:factory, or a model file.")],
    episodes: Annotated[int, typer.Option(help="How many episodes to run.")] = 100,
    seed: Annotated[int, typer.Option(help="Decides the episodes.")] = 0,
    max_steps: Annotated[int | None, typer.Option(help="Truncate episodes here.")] = None,
    deterministic: Annotated[bool, typer.Option("--deterministic", help="Take the most likely action.")] = False,
    store: Annotated[str | None, typer.Option(metavar="PATH", help="Keep the episodes in this store.")] = None,
    name: Annotated[str, typer.Option(help="The dataset's name.")] = "default",
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one policy in one environment, with no job file."""
    from ...storage.errors import InputError
    from ..api.common import store_or_temporary
    from ..job.policies import expand_policy

    try:
        section = expand_policy(policy) | ({"deterministic": True} if deterministic else {})
    except ValueError as error:
        raise InputError(f"POLICY: {error}") from None
    dataset = {"env": env, "policy": section, "episodes": episodes, "seed": seed, "max_steps": max_steps}
    execute({"datasets": {name: dataset}}, cli_options(cluster, threads), store_or_temporary(store).location, as_json)


COMMANDS: Commands = {"init": init, "run": run, "reprocess": reprocess, "evaluate": evaluate, "schema": schema}
