"""`watch`, `submit` and `status`."""

import itertools
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import typer

from ...storage.errors import InputError
from .common import (
    ClusterOption,
    Commands,
    JobArgument,
    JsonOption,
    StoreArgument,
    StoreOption,
    ThreadsOption,
    emit,
    say,
)
from .stopping import terminable

_SETTLE_SECONDS = 30.0


def watch(
    job: JobArgument,
    every: Annotated[str, typer.Option(metavar="DURATION", help="Time between the starts of rounds.")] = "10m",
    settle: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="A file changed this recently waits; by default 30s, or --every if less."
        ),
    ] = None,
    rounds: Annotated[int | None, typer.Option(min=1, help="Stop after this many, with the last one's status.")] = None,
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    store: StoreOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each round.")] = False,
) -> None:
    """Run a job again and again, picking up new logs, new checkpoints and edits."""
    with suppress(KeyboardInterrupt), terminable():
        from .background import Request, run_round

        period = _seconds(every, "--every")
        quiet = min(period, _SETTLE_SECONDS) if settle is None else _seconds(settle, "--settle", zero=True)
        request = Request(job, cluster, threads, store, as_json, quiet)
        request.check(inputs=False)
        for number in itertools.count(1):
            due = time.monotonic() + period
            say(f"round {number:,} at {time.strftime('%Y-%m-%d %H:%M:%S')}")
            if status := run_round(request):
                say(
                    f"round {number:,} "
                    + (f"ended with status {status}." if status > 0 else f"died of signal {-status}.")
                )
            if number == rounds:
                raise typer.Exit(status if status >= 0 else 1)
            time.sleep(max(due - time.monotonic(), 0))


def _seconds(text: str, option: str, *, zero: bool = False) -> float:
    from pydantic import TypeAdapter, ValidationError

    from ..job.base import Seconds

    try:
        return 0.0 if zero and text in ("0", "0s") else TypeAdapter(Seconds).validate_python(text)
    except ValidationError:
        raise InputError(f"{option}: {text!r} is not a length of time. Write one such as 90s, 10m or 2h.") from None


def submit(
    job: JobArgument,
    cluster: ClusterOption = None,
    threads: ThreadsOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start a job in the background and return. It goes on after you log out."""
    from ..present.terminal.text import plain
    from . import background

    started = background.submit(background.Request(job, cluster, threads, store))
    emit(started, as_json, lambda _: plain(started["run"]))
    if "slurm_job" in started:
        say(f"Queued as SLURM job {started['slurm_job']}, logging to {started['log']}")
    else:
        say(f"Running as process {started['pid']}, logging to {started['log']}")
    say(f"Follow it with: rollbook status {shlex.quote(started['store'])}")


def status(
    store: StoreArgument,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id; by default the newest.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the run has ended.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a run's progress or its result. Exits with the run's own status, or 0 until it ends."""
    from ...storage.store import Store
    from ..maintenance.status import run_status
    from ..present.terminal.maintenance import show_status

    opened = Store.at(store, must_exist=True)
    report, pause = run_status(opened, run), 0.1
    if wait and report["state"] == "queued":
        say(f"note: waiting for SLURM to start job {report['slurm_job']}.")
    while wait and report["state"] in ("queued", "running"):
        time.sleep(pause := min(pause * 1.3, 5.0))
        try:
            report = run_status(opened, report["run"])
        except InputError:  # A run that repeats the last one leaves no record.
            report |= {"state": "lost", "exit_status": 1}
    emit(report, as_json, _show_unstarted if "slurm_job" in report else show_status)
    raise typer.Exit(report["exit_status"] or 0)


def _show_unstarted(report: Mapping[str, Any]) -> Any:
    from ..present.terminal.text import plain

    if report["state"] == "lost":
        about = "has left the queue without starting the run. See its log, if it has one"
    else:
        about = f"is {report['slurm_state']}" if report["slurm_state"] else "has not started the run yet"
    return plain(f"Run {report['run']}: {report['state']}\nSLURM job {report['slurm_job']} {about}.")


COMMANDS: Commands = {"watch": watch, "submit": submit, "status": status}
