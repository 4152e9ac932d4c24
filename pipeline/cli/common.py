"""Options and output that commands share. Results go to stdout, and all else to stderr."""

import contextlib
import faulthandler
import json
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import typer

from ...storage.errors import RollbookError, RollbookWarning
from .stopping import Terminated, terminable

if TYPE_CHECKING:
    from ..engine.session import Options
    from ..results.runs import RunResult

Commands: TypeAlias = Mapping[str, Callable[..., None]]

JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="A job file.")]
StoreArgument = Annotated[str, typer.Argument(metavar="STORE", help="A store's folder or URL.")]
ClusterOption = Annotated[
    str | None,
    typer.Option("--cluster", metavar="FILE_OR_ADDRESS", help="Run on a Dask cluster; `local` starts one here."),
]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", min=1, help="Use this many threads, and no worker processes.")
]
StoreOption = Annotated[str | None, typer.Option("--store", metavar="PATH", help="Use this store, not the job's.")]
BetterOption = Annotated[str | None, typer.Option(metavar="higher|lower", help="Which way that metric is better.")]
EpisodeOption = Annotated[list[int] | None, typer.Option(metavar="N", help="An episode's number; may repeat.")]
WorstOption = Annotated[int | None, typer.Option(metavar="COUNT", min=1, help="Take each dataset's worst episodes.")]
FailuresOption = Annotated[bool, typer.Option("--failures", help="Take those in which a rate has its bad value.")]
RankingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The metric that picks them: the return, or success for --failures.")
]
VersionOption = Annotated[int | None, typer.Option(help="An earlier version of the dataset.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def say(message: str) -> None:
    from ..words import printable

    print(printable(message), file=sys.stderr, flush=True)


def emit(data: Any, as_json: bool, show: Callable[[Any], Any]) -> None:
    """Print `data` as strict JSON, or as what `show` makes of it for rich."""
    if as_json:
        from ...tasks.support.strict_json import strict_json

        print(json.dumps(strict_json(data), allow_nan=False, indent=2))
    else:
        from rich.console import Console

        Console(width=None if sys.stdout.isatty() else 120, highlight=False).print(show(data))


def cli_options(cluster: str | None, threads: int | None, *, reprocess: bool = False) -> "Options":
    from ..engine.session import Options

    return Options(cluster, threads, True, reprocess, lambda message: say(f"warning: {message}"))


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what simulators and policies print, from C or from worker processes too, out of the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def show_crashes() -> None:
    """On threads a simulator's segmentation fault ends this process. Have it say where."""
    if not faulthandler.is_enabled():
        faulthandler.enable(file=2, all_threads=False)


def execute(job: Any, options: "Options", store: str | None, as_json: bool) -> None:
    """Run a job file or mapping, print what it gave, and set the exit status."""
    try:
        result = run_quietly(job, options, store)
    except RollbookError as error:
        if error.result is not None and (as_json or error.result.datasets):
            emit_result(error.result, as_json)
        raise
    emit_result(result, as_json)
    if not result.passed:
        raise typer.Exit(3)


def run_quietly(job: Any, options: "Options", store: str | None) -> "RunResult":
    from ..run.runner import open_run, run_job

    show_crashes()
    try:
        with terminable():
            checked, session = open_run(job, options, store)
            with stdout_to_stderr(), session:
                return run_job(checked, session)
    except KeyboardInterrupt as stop:
        say("stopped. Finished shards are kept; the same command goes on from them.")
        raise typer.Exit(128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)) from None


def emit_result(result: "RunResult", as_json: bool) -> None:
    from ..present.terminal.results import show_result

    emit(result, as_json, show_result)


@contextmanager
def warnings_said() -> Iterator[None]:
    """Print what the Python API warns of as the command line's own warnings."""
    with warnings.catch_warnings(record=True, action="always", category=RollbookWarning) as caught:
        yield
    for message in dict.fromkeys(str(warning.message) for warning in caught or ()):
        say(f"warning: {message}")
