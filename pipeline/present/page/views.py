"""The charts of simulated and logged datasets, made from a report's content."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pandas

from ....tasks.batches.segments import MISSING
from ....tasks.reducers.multi_episode import PLAIN_MEAN
from ...job.metric_names import without_scope
from ...results.comparisons import ComparisonResult, Pivot
from ...results.explanations import Explanation
from ...results.outcomes import StopResult
from ...results.summaries import Series
from ...words import bracketed, counted, level, percent, span, with_interval
from ..wording.comparisons import scaled_metric
from ..wording.explanations import conditions, share
from .by_task import TaskMean, TasksByPolicies
from .charts import Bars, Cell, Dot, Dots, HeatMap, Line, Lines, Style
from .content import ShownDataset
from .findings import worst_cell

_PERIOD = re.compile(r"(19|20)\d\d(-Q\d|-\d\d(-\d\d(T\d\d)?)?)?")
_MOST_TICKS = 4


def dot(name: str, value: float | None, interval: Any, remark: str = "", *, doubted: bool = False) -> Dot:
    return Dot(name, value, interval, *with_interval(value, interval), remark, doubted)


def styles(content: Mapping[str, Any]) -> dict[str, Style]:
    """One style for each method, which it keeps on every chart."""
    names = [name for places in content["curves"].values() for series in places.values() for name in series]
    for finding in content["findings"]:
        names += (
            [name for name, side in finding.comparison.sides.items() if side.profile or side.curve]
            if finding.comparison
            else ()
        )
        names += finding.race.longest_first if finding.race else ()
    return {name: Style.numbered(place) for place, name in enumerate(dict.fromkeys(names))}


def ranking(comparison: ComparisonResult, datasets: Mapping[str, ShownDataset]) -> Dots:
    dots = []
    for name, side in comparison.sides.items():
        remarks = [] if side.ranked else ["not ranked: one episode"]
        if side.checkpoints:
            remarks.append("checkpoint " + " or ".join(f"{step:,}" for step in side.checkpoints))
        remarks += _flags([datasets[own] for own in side.datasets])
        dots.append(dot(name, side.value, side.interval, " · ".join(remarks), doubted=not side.ranked))
    what = f"{comparison.statistic} {scaled_metric(comparison)}"
    return Dots(f"Ranking by {what}", f"{what}, {level(comparison.confidence)} interval", dots)


def _flags(datasets: Sequence[ShownDataset]) -> Iterator[str]:
    if any(dataset.older for dataset in datasets):
        yield "older result"
    if any(dataset.summary.doubts for dataset in datasets):
        yield "has a warning"


def rate(metric: str, rows: Mapping[str, Any], datasets: Mapping[str, ShownDataset]) -> Dots:
    dots = []
    for name, row in rows.items():
        ends = " to ".join(map(percent, row["interval"] or [None]))
        remark = " · ".join(_flags([datasets[name]]))
        dots.append(Dot(name, row["value"], row["interval"], percent(row["value"]), ends, remark))
    return Dots(metric, "share of episodes", dots, is_share=True)


def race_ends(race: StopResult) -> Dots:
    """Where each candidate stopped, and why. Those that ran longest come first."""
    dots = []
    for name in race.longest_first:
        own = race.candidates[name]
        status = f"beaten by {own.beaten_by}" if own.beaten_by else own.status
        remark = f"{status} · stopped at {counted(race.episodes.get(name, 0), 'episode')}"
        dots.append(dot(name, own.mean, own.interval, remark, doubted=own.status == "failed"))
    axis = f"mean {without_scope(race.metric)}, {level(race.confidence)} interval"
    return Dots("Where each candidate stopped", axis, dots)


def race_course(race: StopResult, styles: Mapping[str, Style]) -> Lines:
    lines = [
        Line(name, styles[name], [look.episodes for look in own.looks], [look.mean for look in own.looks])
        for name, own in race.candidates.items()
    ]
    return Lines(
        "The course of the race", "episodes", f"mean {without_scope(race.metric)} so far", lines, markers="last"
    )


def histogram(name: str, own: Mapping[str, Any], metric: str) -> Bars:
    edges, counts = own["edges"], own["counts"]
    notes = [f"{span(edges[k : k + 2])}: {counted(count, 'episode')}" for k, count in enumerate(counts)]
    sizes = own.get("weights", counts)
    return Bars(f"Histogram of {name}", without_scope(metric), edges, sizes, own["mean"], (edges[0], edges[-1]), notes)


def curve(metric: str, place: str, series: Mapping[str, Any], styles: Mapping[str, Style]) -> Lines:
    lines = []
    for name, points in series.items():
        steps, values, intervals = ([point[key] for point in points] for key in ("step", "value", "interval"))
        means = (bracketed(*with_interval(own["value"], own["interval"])) for own in points)
        notes = [
            f"checkpoint {own['step']:,}: {mean}, {counted(own['runs'], 'run')}"
            for own, mean in zip(points, means, strict=True)
        ]
        lines.append(Line(name, styles[name], steps, values, intervals, notes, _seeds(name, styles[name], points)))
    title, axis = f"{metric} over checkpoints in {place}", f"mean {without_scope(metric)}"
    return Lines(title, "checkpoint", axis, lines, height=320, is_curve=True)


def _seeds(name: str, style: Style, points: Sequence[Mapping[str, Any]]) -> list[Line]:
    """A single run's line is the curve itself."""
    runs: dict[str, dict[float, float]] = {}
    for point in points if any(point["runs"] > 1 for point in points) else ():
        for seed, value in point.get("seeds", {}).items():
            runs.setdefault(seed, {})[point["step"]] = float(f"{value:.6g}")
    return [Line(f"{name}, seed {seed}", style, list(own), list(own.values())) for seed, own in runs.items()]


def curve_values(chart: Lines) -> HeatMap:
    cells = {
        (f"{step:,}", line.name): Cell(value, *with_interval(value, interval))
        for line in chart.lines
        for step, value, interval in zip(line.x, line.y, line.intervals or (), strict=True)
    }
    steps = [f"{step:,}" for step in sorted({step for line in chart.lines for step in line.x})]
    return HeatMap(chart.title, chart.x_axis, steps, [line.name for line in chart.lines], cells)


def profiles(comparison: ComparisonResult, styles: Mapping[str, Style]) -> Lines:
    lines = []
    for name, side in comparison.sides.items():
        if profile := side.profile:
            band = list(zip(*profile["band"], strict=True)) if profile["band"] else None
            lines.append(Line(name, styles[name], profile["thresholds"], profile["share_above"], band))
    axes = scaled_metric(comparison), "share of runs above it"
    return Lines("Performance profiles", *axes, lines, markers="none", is_stepped=True, is_share=True)


def grid(table: Pivot) -> HeatMap:
    def heading(column: str) -> str:
        return f"{table.columns_by}={column}" if table.columns_by else column

    worst = worst_cell(table) if table.better and len({cell.value for cell in table.cells}) > 1 else None
    cells = {
        (cell.row, heading(cell.column)): Cell(
            cell.value, *with_interval(cell.value, cell.interval), worst is not None and cell.value == worst.value
        )
        for cell in table.cells
    }
    for failed in table.failed:
        if (own := cells.get(place := (failed.row, heading(failed.column)))) and own.value is not None:
            cells[place] = replace(own, note="a run failed", is_alarming=True)
        else:
            cells[place] = Cell(None, "failed", is_alarming=True)
    title = f"Mean {without_scope(table.metric)} of {table.sweep}"
    return HeatMap(title, table.rows_by, table.rows, list(map(heading, table.columns)), cells)


def by_task(table: TasksByPolicies) -> HeatMap:
    def cell(own: TaskMean) -> Cell:
        if not table.is_rate:
            return Cell(own.value, *with_interval(own.value, own.interval))
        ends = " to ".join(map(percent, own.interval or [None]))
        return Cell(own.value, percent(own.value), ends if own.hits is None else f"{own.hits:,} of {own.count:,}")

    cells = {(own.task, own.policy): cell(own) for own in table.cells}
    title = f"Mean {without_scope(table.metric)} by task"
    return HeatMap(title, "task", table.tasks, table.policies, cells, table.is_rate, not table.shares_a_scale)


def proxy(name: str, series: Series, datasets: Mapping[str, ShownDataset]) -> Dots:
    """The mean with and without its proxy, and the proxy's own if the page has the version that was used."""
    assert series.proxy is not None
    cheap, metric = series.proxy.dataset, without_scope(series.name)
    plain = series.results.get(PLAIN_MEAN), series.intervals.get(PLAIN_MEAN)
    dots = [dot(f"{name} with the proxy", series.mean, series.interval)] if series.proxy.used else []
    dots.append(dot(f"{name} alone", *plain, counted(series.count, "episode")))
    version = datasets[name].summary.proxies.get(series.metric, {}).get("version")
    summary = datasets[cheap].summary if cheap in datasets else None
    if summary and summary.version == version and (own := summary.series.get(series.name)):
        dots.append(dot(f"{cheap} alone", own.mean, own.interval, counted(own.count, "episode")))
    return Dots(f"What {cheap} is worth for the {metric} of {name}", f"mean {metric}, 95% interval", dots)


def failure_rates(answer: Explanation) -> Dots:
    dots = []
    for rule in answer.rules:
        ends = " to ".join(map(share, rule.rate_interval or ())) or "-"
        dots.append(Dot(conditions(rule), rule.rate, rule.rate_interval, share(rule.rate), ends))
    overall = f"all episodes, {share(answer.rate)}", answer.rate
    return Dots(f"Where {answer.dataset} fails", "share of episodes that fail", dots, overall, is_share=True)


def over_time(name: str, style: Style, points: Mapping[str, tuple[float | None, Any]]) -> Line:
    """`points` has a value and an interval for each period's name. They are placed by date, so that gaps show."""
    periods = sorted(points)
    days = [pandas.Period(period).start_time.timestamp() / 86_400 for period in periods]
    notes = [f"{period}: {'{} ({})'.format(*with_interval(*points[period]))}" for period in periods]
    return Line(name, style, days, [points[p][0] for p in periods], [points[p][1] for p in periods], notes)


def trend(title: str, period: str, axis: str, series: Mapping[str, Mapping[str, Any]], mark: float | None) -> Lines:
    lines = [over_time(name, Style.numbered(place), own) for place, (name, own) in enumerate(series.items())]
    named = {
        x: text
        for line, own in zip(lines, series.values(), strict=True)
        for x, text in zip(line.x, sorted(own), strict=True)
    }
    ticks = dict(sorted(named.items())[:: -(-len(named) // _MOST_TICKS)])
    # Lines are set a little apart, or one's intervals would hide another's.
    shift = min((later - earlier for earlier, later in pairwise(sorted(named))), default=0) / 4 / len(lines)
    middle = (len(lines) - 1) / 2
    lines = [replace(line, x=[x + (place - middle) * shift for x in line.x]) for place, line in enumerate(lines)]
    return Lines(title, period, axis, lines, whiskers=True, level=mark, ticks=ticks)


def metric_trends(datasets: Mapping[str, ShownDataset]) -> Iterator[Lines]:
    """A chart for each metric that is split by a period of time."""
    for name, dataset in datasets.items():
        metrics: dict[str, list[Series]] = {}
        for each in dataset.summary.series.values():
            if each.segment and each.label is None and isinstance(each.mean, int | float):
                metrics.setdefault(without_scope(each.metric), []).append(each)
        for metric, own in metrics.items():
            _, lines = by_period(name, [each.segment for each in own], [(each.mean, each.interval) for each in own])
            if lines:
                yield trend(f"{metric} of {name} over time", "period", f"mean {metric}", lines, None)


def by_period(name: str, segments: Sequence[Mapping[str, str]], points: Sequence[Any]) -> tuple[str, dict[str, Any]]:
    """The column whose labels are periods, and by period the points of a line for each segment of the other columns."""
    periods = (key for key in segments[0] if all(is_period(own[key]) or own[key] == MISSING for own in segments))
    period, lines = next(periods, ""), dict[str, dict[str, Any]]()
    for own, point in zip(segments, points, strict=True):
        if own.get(period, MISSING) != MISSING:
            line = ", ".join(f"{key}={value}" for key, value in own.items() if key != period) or name
            lines.setdefault(line, {})[own[period]] = point
    return period, lines


def is_period(label: str) -> bool:
    try:
        return bool(_PERIOD.fullmatch(label) and pandas.Period(label))
    except ValueError:  # As with a label such as 2024-25.
        return False
