"""`compare`, `report`, `table`, `explain` and `replay`."""

import json
from typing import Annotated, Any

import typer

from ...storage.errors import InputError, suggest
from .common import (
    BetterOption,
    Commands,
    EpisodeOption,
    FailuresOption,
    JsonOption,
    RankingOption,
    StoreArgument,
    VersionOption,
    WorstOption,
    emit,
    say,
    stdout_to_stderr,
    warnings_said,
)

MetricOption = Annotated[str, typer.Option(metavar="NAME", help="The metric that decides.")]
ConfidenceOption = Annotated[float, typer.Option(help="The confidence of the comparison's intervals.")]
UnitOption = Annotated[str | None, typer.Option(metavar="NAME", help="A column, a training seed's capture, or false.")]
StepOption = Annotated[str | None, typer.Option(metavar="NAME", help="The checkpoint's capture or column, or false.")]
TaskOption = Annotated[str | None, typer.Option(metavar="NAME", help="The task's capture or column, or false.")]
MethodOption = Annotated[str | None, typer.Option(metavar="NAME", help="The method's capture or column, or false.")]
ResultsArgument = Annotated[
    str, typer.Argument(metavar="STORE", help="A store; or results, as a file, a folder or a pattern with captures.")
]
BoundsOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Scores that count as 0 and 1: a CSV of task, low and high, or TASK=LOW:HIGH."),
]
FixedOption = Annotated[bool, typer.Option("--fixed-tasks", help="Give intervals for these very tasks.")]


def compare(
    context: typer.Context,
    store: ResultsArgument,
    datasets: Annotated[
        list[str] | None, typer.Argument(metavar="A B [...]", help="Datasets, sweeps or results.")
    ] = None,
    metric: MetricOption = "return",
    better: BetterOption = None,
    confidence: ConfidenceOption = 0.95,
    unit: UnitOption = None,
    step: StepOption = None,
    task: TaskOption = None,
    method: MethodOption = None,
    bounds: BoundsOption = None,
    fixed_tasks: FixedOption = False,
    adjust: Annotated[str | None, typer.Option(metavar="COLUMN", help="Something known beforehand.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether B is better than A, worse, or too close to call."""
    from ..api import reports
    from ..present.terminal.reports import show_comparison

    with warnings_said():
        answer = reports.compare(store, *datasets or (), adjust=adjust, **_question(context))
    _say_roles(answer._record.roles)
    emit(answer._record, as_json, show_comparison)


def report(
    context: typer.Context,
    store: ResultsArgument,
    datasets: Annotated[list[str] | None, typer.Argument(metavar="[DATASET ...]", help="All by default.")] = None,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")] = "report.html",
    figures: Annotated[str | None, typer.Option(metavar="FOLDER", help="Also write the charts here.")] = None,
    figure_format: Annotated[str, typer.Option(metavar="svg|pdf|png", help="The format of those charts.")] = "svg",
    all_figures: Annotated[bool, typer.Option("--all-figures", help="Across tasks too, write every chart.")] = False,
    tensorboard: Annotated[str | None, typer.Option(metavar="FOLDER", help="Also write event files here.")] = None,
    mlflow: Annotated[str | None, typer.Option(metavar="URI", help="Also write the metrics to MLflow.")] = None,
    wandb: Annotated[str | None, typer.Option(metavar="PROJECT", help="Also write the metrics to W&B.")] = None,
    metric: MetricOption = "return",
    better: BetterOption = None,
    confidence: ConfidenceOption = 0.95,
    unit: UnitOption = None,
    step: StepOption = None,
    task: TaskOption = None,
    method: MethodOption = None,
    bounds: BoundsOption = None,
    fixed_tasks: FixedOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a store's results as one web page that works offline."""
    from ..api import reports
    from ..present.terminal.reports import show_report

    outputs = {name: context.params[name] for name in ("figures", "figure_format", "tensorboard", "mlflow", "wandb")}
    with warnings_said():
        answer = reports.report(
            store, *datasets or (), output=output, all_figures=all_figures, **outputs, **_question(context)
        )
    _say_roles(answer._content["roles"])
    emit(answer._content, as_json, show_report)


def table(
    context: typer.Context,
    store: ResultsArgument,
    datasets: Annotated[list[str] | None, typer.Argument(metavar="[DATASET ...]", help="All by default.")] = None,
    rows: Annotated[str, typer.Option(metavar="TAG", help="A tag, `dataset` or `environment`.")] = "dataset",
    columns: Annotated[str | None, typer.Option(metavar="TAG", help="Likewise; the task by default.")] = None,
    format: Annotated[str, typer.Option(metavar="markdown|csv|latex", help="How to write it.")] = "markdown",
    metric: Annotated[str, typer.Option(metavar="NAME", help="The metric to show.")] = "return",
    better: BetterOption = None,
    confidence: ConfidenceOption = 0.95,
    unit: UnitOption = None,
    step: StepOption = None,
    task: TaskOption = None,
    method: MethodOption = None,
    bounds: BoundsOption = None,
    fixed_tasks: FixedOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print means with their intervals as a table for a paper, with the best marked."""
    from ..api import reports
    from ..present.tables import FORMATS

    if format not in FORMATS:
        raise InputError(f"--format: there is no format {format!r}. {suggest(format, FORMATS)}")
    with warnings_said():
        answer = reports.table(store, *datasets or (), rows=rows, columns=columns, **_question(context))
    _say_roles(answer.roles)
    if as_json:
        emit(answer, as_json, str)
    else:
        print(FORMATS[format](answer), end="")


def explain(
    store: StoreArgument,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A dataset, simulated or imported.")],
    metric: Annotated[str, typer.Option(metavar="NAME", help="A rate; of another, the worst tenth fail.")] = "return",
    better: BetterOption = None,
    over: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Look only at this; may repeat.")] = None,
    unit: Annotated[str | None, typer.Option(metavar="COLUMN", help="What is drawn independently, or false.")] = None,
    confidence: Annotated[float, typer.Option(help="How sure it must be that a rule is no luck.")] = 0.95,
    as_json: JsonOption = False,
) -> None:
    """Say what the failing or worst episodes have in common."""
    from ..api import reports
    from ..present.terminal.reports import show_explanation

    with warnings_said():
        answer = reports.explain(
            store, dataset, metric=metric, better=better, over=over or (), unit=unit, confidence=confidence
        )
    emit(answer._record, as_json, show_explanation)


def replay(
    store: StoreArgument,
    dataset: Annotated[str, typer.Argument(metavar="DATASET", help="A simulated dataset, or a sweep.")],
    episode: EpisodeOption = None,
    worst: WorstOption = None,
    failures: FailuresOption = False,
    metric: RankingOption = None,
    better: BetterOption = None,
    version: VersionOption = None,
    job: Annotated[str | None, typer.Option(metavar="FILE", help="Take the environment from this job.")] = None,
    env: Annotated[str | None, typer.Option(metavar="ID|JSON", help="Or give it, as a job's `env`.")] = None,
    video: Annotated[str | None, typer.Option(metavar="FILE", help="Write a .gif or .mp4.")] = None,
    tolerance: Annotated[float, typer.Option(min=0, help="How far a number may be from the stored one.")] = 0.0,
    as_json: JsonOption = False,
) -> None:
    """Run stored episodes again, and check that they repeat. Exit status 1 if one does not."""
    from ..api import episodes
    from ..present.terminal.episodes import show_replay

    with warnings_said(), stdout_to_stderr():
        answer = episodes.replay(
            store,
            dataset,
            episode=episode or None,
            worst=worst,
            failures=failures,
            metric=metric,
            better=better,
            version=version,
            job=job,
            env=_environment(env),
            video=video,
            tolerance=tolerance,
        )
    emit(answer.to_dict(), as_json, show_replay)
    if not answer["matches"]:
        raise typer.Exit(1)


def _environment(text: str | None) -> Any:
    try:
        return json.loads(text) if text and text.lstrip().startswith("{") else text
    except ValueError as error:
        raise InputError(f'--env is not valid JSON ({error}). Write it as \'{{"factory": "module:name"}}\'.') from None


def _say_roles(roles: list[str]) -> None:
    for line in roles:
        say(line)


def _question(context: typer.Context) -> dict[str, Any]:
    """The options that `compare`, `report` and `table` share, as their functions take them."""
    from ..api.bounds import from_options

    names = ("metric", "better", "confidence", "unit", "step", "task", "method", "fixed_tasks")
    return {name: context.params[name] for name in names} | {"bounds": from_options(context.params["bounds"] or ())}


COMMANDS: Commands = {"compare": compare, "report": report, "table": table, "explain": explain, "replay": replay}
