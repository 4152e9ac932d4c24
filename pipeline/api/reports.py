"""Comparing, reporting and explaining what a store holds."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Literal

from ...storage.errors import InputError, RollbookWarning
from ...storage.logs.ingest.roles import fold
from ...storage.manifest import Manifest
from ...storage.names import family
from ...tasks.reducers import metric as standard
from ..decide.candidates import DECLINED, Roles, candidate_of, contender, select, without_confirmations, without_left
from ..decide.comparison import Comparer, Criterion, full_metric_name
from ..decide.pivot import default_columns, pivot
from ..decide.race_winners import RaceWinners
from ..decide.result_tables import divide_tables, with_own_names
from ..decide.sentences import unlike_checkpoints
from ..decide.table_design import curve_of
from ..decide.task_list_tables import are_task_lists, pivot_by_task
from ..job.describing import describe
from ..present.wording.comparisons import raced_run
from ..results.comparisons import ComparisonResult, Pivot
from ..results.history import older_results
from ..results.sources import Sources
from .answers import Comparison, Explained, Report
from .bounds import BoundsLike, task_bounds
from .result_files import open_given

RETURN = standard.RETURN.name


def compare(
    store: str | Path,
    *datasets: str,
    metric: str = RETURN,
    better: str | None = None,
    confidence: float = 0.95,
    unit: str | Literal[False] | None = None,
    step: str | None = None,
    task: str | None = None,
    method: str | None = None,
    bounds: BoundsLike = None,
    fixed_tasks: bool = False,
    adjust: str | None = None,
) -> Comparison:
    """Say how each dataset stands to each one named before it.

    Args:
        store: Or results: a file, a folder or a pattern with captures. The datasets are then results too.
        datasets: Two or more names, or one that holds several methods. A sweep's name, or that of a table with
            several runs, stands for a method, whose unit is the training seed.
        metric: The one that decides.
        better: "higher" or "lower". By default the metric's own `better`, or higher for the return.
        unit: What is drawn independently: a column such as the user, or a sweep's capture for the training seed.
            False declines any that the data shows.
        step, task, method: The captures or columns for checkpoint, task and method, if unusually named, or "false".
        bounds: For each task, the scores that count as 0 and 1. Or a CSV file with task, low and high.
        fixed_tasks: Give intervals for these very tasks, and not for tasks like them.
        adjust: A column of numbers that was known before the policies acted, such as last month's spending.
    """
    sources, datasets, roles = _open(store, datasets, _roles(step, unit, task, method))
    if len(datasets) == 1:
        datasets = _methods(select(datasets[0], sources.manifests), roles) or datasets
    if len(datasets) < 2 or len(set(datasets)) < len(datasets):
        advice = " If a column or capture names the methods, say which with --method." * (len(datasets) == 1)
        raise InputError(f"a comparison needs two or more different datasets, but was given {list(datasets)}.{advice}")
    roles.check(named := _named(datasets, sources))
    current = {name: without_left(sources, select(name, sources.manifests)) for name in datasets}
    candidates = [candidate_of(name, members, roles) for name, members in current.items()]
    manifests = [manifest for candidate in candidates for manifest in candidate.manifests]
    name, column = full_metric_name(metric, sources, manifests), _unit_column(unit, named)
    criterion = Criterion(name, better, confidence, task_bounds(bounds), column, sources.directions, fixed_tasks)
    winners = RaceWinners(sources, name)
    candidates = list(map(winners.in_place_of_last, candidates))
    sources.warnings += winners.warnings
    sources.roles += map(raced_run, winners.raced)
    answer = Comparer(sources, candidates, replace(criterion, adjust=adjust)).compare_all()
    _refuse_unused(criterion, [answer], (side.unit for side in answer.sides.values()))
    sources.warnings += filter(None, [unlike_checkpoints(candidates)])
    sources.warnings += older_results(sources, named)
    return Comparison(answer.replace(warnings=_warned(answer.warnings, sources), roles=sources.roles))


def report(
    store: str | Path,
    *datasets: str,
    output: str | Path = "report.html",
    figures: str | Path | None = None,
    figure_format: str = "svg",
    all_figures: bool = False,
    tensorboard: str | Path | None = None,
    mlflow: str | None = None,
    wandb: str | None = None,
    metric: str = RETURN,
    better: str | None = None,
    confidence: float = 0.95,
    unit: str | Literal[False] | None = None,
    step: str | None = None,
    task: str | None = None,
    method: str | None = None,
    bounds: BoundsLike = None,
    fixed_tasks: bool = False,
) -> Report:
    """Write one page that works offline, on the named datasets or on all. Returns what it shows.

    Args:
        figures: Also write the charts to this folder. Across tasks, only those that cover all tasks.
        figure_format: "svg", "pdf" or "png".
        all_figures: Write every chart, across tasks too.
        tensorboard: Also write event files below this folder.
        mlflow: Also write the metrics to this tracking URI, such as "sqlite:///mlflow.db".
        wandb: Also write the metrics to this Weights & Biases project.
        metric: With the arguments after it, as for `compare`.
    """
    from ..present.page.across_tasks import paper_charts
    from ..present.page.content import gather
    from ..present.page.figures import write_figures
    from ..present.page.render import write_page
    from ..present.trackers import services
    from ..present.trackers.events import write_events
    from ..present.trackers.points import tracked_runs

    if figure_format not in ("svg", "pdf", "png"):
        raise InputError(f"the figures' format must be svg, pdf or png, but it is {figure_format!r}.")
    if all_figures and figures is None:
        raise InputError("--all-figures needs --figures FOLDER.")
    sources, datasets, roles = _open(store, datasets, _roles(step, unit, task, method))
    roles.check(manifests := _named(datasets, sources))
    is_tracked = any(tracker is not None for tracker in (tensorboard, mlflow, wandb))
    runs, location = tracked_runs(sources, manifests, roles) if is_tracked else [], sources.store.location
    column = _unit_column(unit, manifests)
    criterion = Criterion(metric, better, confidence, task_bounds(bounds), column, sources.directions, fixed_tasks)
    content = gather(sources, manifests, datasets, criterion, roles, describe(store))
    answers = [finding.comparison for finding in content["findings"] if finding.comparison]
    units = [side.unit for answer in answers for side in answer.sides.values()]
    _refuse_unused(criterion, answers, [*units, *(cell.unit for grid in content["grids"] for cell in grid.cells)])
    content["warnings"] = _warned(content["warnings"], sources)
    charts = write_page(content, Path(output).expanduser())
    charts = charts if all_figures else paper_charts(content) or charts
    written = {
        "output": str(output),
        "figures": [] if figures is None else write_figures(charts, Path(figures).expanduser(), figure_format),
        "tensorboard": [] if tensorboard is None else write_events(runs, Path(tensorboard).expanduser()),
        "mlflow": [] if mlflow is None else services.write_mlflow(runs, mlflow, location),
        "wandb": [] if wandb is None else services.write_wandb(runs, wandb, location),
    }
    return Report(content | written)


def table(
    store: str | Path,
    *datasets: str,
    rows: str,
    columns: str | None,
    metric: str,
    better: str | None,
    confidence: float,
    unit: str | None,
    step: str | None,
    task: str | None,
    method: str | None = None,
    bounds: BoundsLike = None,
    fixed_tasks: bool = False,
) -> Pivot:
    """The means and intervals that `rollbook table` prints."""
    sources, datasets, roles = _open(store, datasets, _roles(step, unit, task, method))
    manifests = without_confirmations(_named(datasets, sources), datasets)
    roles.check(manifests)
    name, column = full_metric_name(metric, sources, manifests), _unit_column(unit, manifests)
    criterion = Criterion(name, better, confidence, task_bounds(bounds), column, sources.directions, fixed_tasks)
    tags = {"task": next(filter(None, (roles.of(manifest.tags).task for manifest in manifests)), "task")}
    tags |= {fold(tag): tag for manifest in manifests for tag in manifest.tags}  # A column's name is folded in its tag.
    rows, columns = tags.get(fold(rows), rows), columns and tags.get(fold(columns), columns)
    if "task" in (rows, columns) and are_task_lists(manifests):
        answer = pivot_by_task(sources, manifests, rows, columns, criterion, roles)
    else:
        columns = columns or default_columns(manifests, rows, roles)
        answer = pivot(sources, manifests, [rows], columns, criterion, roles, rank_logs=bool(datasets))
    answer = with_own_names(answer, manifests)
    _refuse_unused(criterion, filter(None, [answer.across_tasks]), (cell.unit for cell in answer.cells))
    sources.warnings += older_results(sources, manifests)
    return answer.replace(warnings=_warned(answer.warnings, sources), roles=sources.roles)


def explain(
    store: str | Path,
    dataset: str,
    *,
    metric: str = RETURN,
    better: str | None = None,
    over: str | Sequence[str] = (),
    unit: str | Literal[False] | None = None,
    confidence: float = 0.95,
) -> Explained:
    """Find a few plain rules for where a policy fails, and judge them on held-out episodes.

    Args:
        metric: A rate, whose bad outcome is a failure. Of any other metric, the worst tenth of the episodes is.
        better: "higher" or "lower", if the metric does not say. A rate with neither is explained by its rarer outcome.
        over: The columns to look at. By default the episode's parameters, its task's fields and its start.
        unit: A column whose episodes are not independent, in place of the metric's own. False declines any.
    """
    from ..decide import explanations

    sources = Sources.open(store)
    manifest = _one(dataset, sources)
    name, column = full_metric_name(metric, sources, [manifest]), False if unit == DECLINED else unit
    criterion = Criterion(name, better, confidence, unit=column, directions=sources.directions)
    answer = explanations.explain(sources, manifest, criterion, [over] if isinstance(over, str) else over)
    return Explained(answer.replace(warnings=_warned(answer.warnings, sources)))


def _one(dataset: str, sources: Sources) -> Manifest:
    manifest, *others = select(dataset, sources.manifests)
    if others:
        raise InputError(f"{dataset} stands for {len(others) + 1} datasets. Name one, such as {manifest.name}.")
    return manifest


def _open(store: str | Path, datasets: Sequence[str], roles: Roles) -> tuple[Sources, tuple[str, ...], Roles]:
    """With each table of results divided as a sweep is. Also the names that are meant, and the roles left to tags."""
    given = open_given(store, datasets)
    sources, by_method = Sources.open(given.store), given.are_files and len(given.datasets) == 1
    roles = Roles(*(DECLINED if role is False else role for role in astuple(roles)))
    # A name such as `results/method=ppo` is that of members which do not exist yet.
    wanted = [own for own in sources.manifests.values() if family(own.name) in map(family, given.datasets)]
    wanted = [
        own for own in wanted if own.name in given.datasets or not set(given.datasets) <= sources.manifests.keys()
    ]
    roles, remarks = divide_tables(sources, wanted or list(sources.manifests.values()), roles, by_method=by_method)
    sources.roles = [*given.remarks, *remarks]
    curves = {curve: own.name for own in wanted if (curve := curve_of(own))}
    if len(curves) > 1:
        each = " and ".join(f"{name} has {curve!r}" for curve, name in curves.items())
        raise InputError(f"these returns are not alike: {each}. Import them with the same curve as `columns.reward`.")
    if not given.are_files:
        return sources, given.datasets, roles
    return sources, given.methods or tuple(dict.fromkeys(map(family, sources.manifests))), roles


def _methods(manifests: Sequence[Manifest], roles: Roles) -> tuple[str, ...]:
    """Those of one table or sweep, if it has a column or a capture for the method."""
    return tuple(dict.fromkeys(contender(own, roles) for own in manifests if roles.of(own.tags).method))


def _named(datasets: Sequence[str], sources: Sources) -> list[Manifest]:
    """What the names stand for, or with no names all that the store holds."""
    named = {manifest.name: manifest for name in datasets for manifest in select(name, sources.manifests)}
    return list((named or sources.manifests).values())


def _roles(step: str | None, unit: str | Literal[False] | None, task: str | None, method: str | None) -> Roles:
    return Roles(step, DECLINED if unit is False else unit, task, method)


def _unit_column(unit: str | Literal[False] | None, manifests: Sequence[Manifest]) -> str | Literal[False] | None:
    """`unit`, unless it is a sweep's capture. False declines any that the data shows."""
    if unit in (False, DECLINED):
        return False
    return None if any(unit in manifest.tags for manifest in manifests) else unit


def _refuse_unused(criterion: Criterion, answers: Iterable[ComparisonResult], units: Iterable[str]) -> None:
    """`units` are what the answers' intervals are over."""
    answers = list(answers)
    is_unused = criterion.bounds or (criterion.fixed_tasks and not any(answer.fixed_tasks for answer in answers))
    if is_unused and not any(answer.tasks for answer in answers):
        raise InputError(
            f"{'--bounds' if criterion.bounds else '--fixed-tasks'} applies across tasks, and nothing here covers two "
            "or more. If a capture or tag names the task, say which with --task."
        )
    if criterion.unit and "episode" not in units:
        raise InputError(
            f"--unit: none of these datasets has a capture or tag {criterion.unit!r}. Nor can it be a column here, "
            "since no interval is over episodes."
        )


def _warned(own: Sequence[str], sources: Sources) -> list[str]:
    messages = list(dict.fromkeys([*sources.warnings, *own]))
    for message in messages:
        warnings.warn(message, RollbookWarning, 3)
    return messages
