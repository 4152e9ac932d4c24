"""The answers that lead a report: which policy is best."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...decide.across_tasks import listed
from ...decide.candidates import Candidate
from ...decide.comparison import Criterion
from ...decide.evidence import named_doubts
from ...decide.sentences import tie, unlike_checkpoints
from ...decide.standings import Standings, standings
from ...job.metric_names import without_scope
from ...results.comparisons import Cell, ComparisonResult, FailedCell, Pivot
from ...results.history import current_stops
from ...results.origins import origin
from ...results.outcomes import StopResult
from ...results.record import Record
from ...results.sources import Sources
from ...words import bracketed, counted, level, number, with_interval
from ..wording import stops
from ..wording.comparisons import scaled_metric
from ..wording.metrics import proxy_remark

_MOST_FAILED = 4


class Finding(Record):
    """One card at the top of the page. It has one of the last four kinds of evidence.

    Attributes:
        older: Whether a later run, which failed, should have replaced some of its datasets.
        losses, other_losses: In words, the segments in which the leading target loses, and those of the others.
        is_minor: Whether a grid's card already answers for it, so that the page folds it away.
        targets: With an `estimate` of several targets, each one's value, interval and rank.
    """

    headline: str
    about: str
    lines: list[str]
    datasets: list[str]
    warnings: list[str]
    older: bool = False
    losses: list[str] = []
    other_losses: list[str] = []
    is_minor: bool = False
    comparison: ComparisonResult | None = None
    race: StopResult | None = None
    grid: str | None = None
    estimate: str | None = None
    targets: dict[str, Any] | None = None


def ranking(sources: Sources, candidates: Sequence[Candidate], criterion: Criterion) -> Finding:
    """The leader against each of the others."""
    order = standings(sources, candidates, criterion, curves=True)
    answer, leader = order.comparison, order.ranked[0]
    if len(order.ranked) == 1:
        side = answer.sides[leader]
        value, ends = with_interval(side.value, side.interval)
        statistic = "an interquartile mean" if answer.bounds else "a mean"
        headline = f"{leader} has {statistic} {scaled_metric(answer)} of {value}"
        headline += f" over {len(answer.tasks):,} tasks" if answer.tasks else ""
        interval = f"its {level(criterion.confidence)} interval is {ends}" if side.interval else "there is no interval"
        if side.checkpoints and not any(each.is_pinned for each in candidates if each.name == leader):
            headline += f" at checkpoint {' or '.join(f'{step:,}' for step in side.checkpoints)}"
        lines = [f"From {counted(side.units, side.unit)}, {interval}."]
    else:
        headline, lines = _headline(order, criterion), [pair.sentence for pair in answer.comparisons]
        lines += [f"{name} has a single episode, too few to rank." for name in order.unranked]
    if warning := unlike_checkpoints(candidates):
        headline += ", at different checkpoints"
        answer = answer.replace(warnings=[warning, *answer.warnings])
    manifests = [manifest for candidate in candidates for manifest in candidate.manifests]
    measured = (sources.summary(manifest).series.get(criterion.metric) for manifest in manifests)
    lines += [remark for series in measured if series and (remark := proxy_remark(series))]
    return Finding(
        headline=headline,
        about=f"Across {listed(answer.tasks)}" if answer.tasks else " · ".join(dict.fromkeys(map(origin, manifests))),
        lines=lines,
        comparison=answer,
        datasets=[manifest.name for manifest in manifests],
        warnings=answer.warnings,
    )


def _headline(order: Standings, criterion: Criterion) -> str:
    leader, runner_up, *others = order.ranked
    if order.objections:
        return f"The evidence cannot say which of the {len(order.ranked)} compared is best"
    if order.tied:
        return tie(leader, order.tied)
    if not criterion.direction(criterion.metric):
        return f"{leader} has the highest {without_scope(criterion.metric)}"
    if others:
        return f"{leader} is the best of the {len(order.ranked)} compared"
    return f"{leader} is better than {runner_up}"


def races(sources: Sources, covered: Collection[str]) -> Iterator[Finding]:
    for name, race in current_stops(sources, covered):
        doubts = named_doubts(sources, (sources.manifests[each] for each in race.finished))
        others = [doubt.text for doubt in doubts if doubt.text not in race.withheld]
        yield Finding(
            headline=stops.headline(race),
            about=f"Stopping rule {name}",
            lines=list(stops.lines(race)),
            race=race,
            datasets=race.finished,
            warnings=[*race.warnings, *others],
        )


def worst_cell(grid: Pivot) -> Cell:
    """The lowest, unless lower is known to be better."""
    return (max if grid.better == "lower" else min)(grid.cells, key=lambda cell: cell.value)


def grid_finding(grid: Pivot) -> Finding:
    def where(cell: Cell | FailedCell) -> str:
        tags = grid.row_tags[cell.row] | ({grid.columns_by: cell.column} if grid.columns_by else {})
        return ", ".join(f"{key}={value}" for key, value in tags.items())

    def with_equals(end: Cell) -> str:
        equals = sum(cell.value == end.value for cell in grid.cells)
        return where(end) + (f" and in {counted(equals - 1, 'other cell')}" if equals > 1 else "")

    worst, (low, high) = worst_cell(grid), (pick(grid.cells, key=lambda cell: cell.value) for pick in (min, max))
    ends = ("lowest", "highest", high) if worst is low else ("highest", "lowest", low)
    subject = f"The mean {without_scope(grid.metric)} of {grid.sweep}"
    if low.value == high.value:
        headline, lines = f"{subject} is {number(low.value)} in every cell", []
    else:
        headline = f"{subject} is {ends[0]} at {with_equals(worst)}"
        there, other = (bracketed(*with_interval(cell.value, cell.interval)) for cell in (worst, ends[2]))
        lines = [f"There it is {there}. It is {ends[1]} at {with_equals(ends[2])}, with {other}."]
    if failed := list(dict.fromkeys(map(where, grid.failed))):
        more = f"; and {len(failed) - _MOST_FAILED:,} more" if failed[_MOST_FAILED:] else ""
        lines.append(
            f"{counted(len(failed), 'cell')} failed, and could be worse: {'; '.join(failed[:_MOST_FAILED])}{more}."
        )
    return Finding(
        headline=headline,
        about=f"A grid of {len({*map(where, grid.cells), *failed})} cells",
        lines=lines,
        grid=grid.sweep,
        datasets=[dataset for cell in grid.cells for dataset in cell.datasets],
        warnings=grid.warnings,
    )
