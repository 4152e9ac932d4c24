"""`init`, `schema`, `run`, `reprocess` and `evaluate`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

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
        from ..present.terminal.dry_run import show_dry_run
        from ..run.dry_run import dry_run_job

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
    env: Annotated[
        str,
        typer.Argument(metavar="ENV", help="A Gymnasium id, such as CartPole-v1. Or, alone, an RL Zoo run's folder."),
    ],
    policy: Annotated[
        str | None, typer.Argument(metavar="[POLICY]", help="random, module:factory, or a model's file or folder.")
    ] = None,
    episodes: Annotated[int, typer.Option(help="How many episodes to run.")] = 100,
    seed: Annotated[int, typer.Option(help="Decides the episodes.")] = 0,
    max_steps: Annotated[int | None, typer.Option(help="Truncate episodes here.")] = None,
    deterministic: Annotated[
        bool | None,
        typer.Option(
            "--deterministic/--stochastic",
            help="Take the most likely action, or sample. The default is to sample, or an RL Zoo run's own way.",
            show_default=False,
        ),
    ] = None,
    normalize: Annotated[
        str | None, typer.Option(metavar="FILE", help="The model's VecNormalize statistics; or auto, or false.")
    ] = None,
    frame_stack: Annotated[int | None, typer.Option(help="How many frames its VecFrameStack joined.")] = None,
    wrapper: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:NAME", help="Wrap the environment. Repeat it for more, innermost first."),
    ] = None,
    preset: Annotated[str | None, typer.Option(help="atari: the standard preprocessing, and whole games.")] = None,
    store: Annotated[str | None, typer.Option(metavar="PATH", help="Keep the episodes in this store.")] = None,
    name: Annotated[str, typer.Option(help="The dataset's name.")] = "default",
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run one policy in one environment, with no job file."""
    from ..api.common import store_or_temporary

    env_keys = {key: value for key, value in {"wrappers": wrapper, "preset": preset}.items() if value}
    env_section, policy_section = _zoo_run(env, env_keys) if policy is None else _named(env, policy, env_keys)
    statistics = False if normalize in ("false", "False") else normalize
    options = {"deterministic": deterministic, "normalize": statistics, "frame_stack": frame_stack}
    policy_section |= {key: value for key, value in options.items() if value is not None}
    dataset = {"env": env_section, "policy": policy_section, "episodes": episodes, "seed": seed, "max_steps": max_steps}
    execute({"datasets": {name: dataset}}, cli_options(cluster, threads), store_or_temporary(store).location, as_json)


def _named(env: str, policy: str, env_keys: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The `env` and `policy` of a job."""
    from ...storage.errors import InputError
    from ..job.policies import expand_policy

    try:
        return {"id": env, **env_keys}, expand_policy(policy)
    except ValueError as error:
        raise InputError(f"POLICY: {error}") from None


def _zoo_run(given: str, env_keys: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As `_named`, for a run's folder or one of its models."""
    from ...storage.errors import InputError
    from ..job.zoo import current_id
    from ..job.zoo_runs import ZooRun, nearby_run

    path = Path(given).expanduser()
    if (found := ZooRun.find(path.parent if path.is_file() else path)) is None:
        fault = (
            f"is no RL Zoo run, which has args.yml and config.yml.{nearby_run(path)}"
            if path.exists()
            else "is no folder."
        )
        raise InputError(f"{given} {fault} For any other policy, write: rollbook evaluate ENV POLICY")
    if env_keys and path.is_file():
        raise InputError("--wrapper and --preset go with a run's folder, or with ENV and POLICY.")
    return ({"id": current_id(found), **env_keys} if env_keys else None), {"path": given}


COMMANDS: Commands = {"init": init, "run": run, "reprocess": reprocess, "evaluate": evaluate, "schema": schema}
