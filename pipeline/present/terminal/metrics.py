"""One dataset's metrics as a table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table

from ...job.metric_names import scope_of, without_scope
from ...results.summaries import Series, Summary
from ...words import as_sentence, counted, interval_digits, number, open_span
from ..wording.metrics import proxy_remark, says_nothing
from .text import plain, table, warnings

_COLUMNS = ("std", "min", "max")
_FORMS = ((False, 4, _COLUMNS), (True, 4, _COLUMNS), (True, 4, _COLUMNS[1:]), (True, 3, _COLUMNS[1:]), (True, 4, ()))
_MOST_ELEMENTS = 8
_MOST_MEMBERS = 12
_BARS = " ▁▂▃▄▅▆▇█"


def show_dataset(name: str, summary: Summary) -> Iterator[RenderableType]:
    unfinished = f" ({summary.unfinished:,} unfinished)" if summary.unfinished else ""
    yield plain(f"{name}: {counted(summary.episodes, 'episode')}{unfinished}, {counted(summary.steps, 'step')}", "bold")
    if summary.acting:
        yield plain(as_sentence(summary.acting), "dim")
    if summary.found_unit:
        yield plain(summary.found_unit.remark, "dim")
    if summary.headline:
        yield plain(", ".join(f"{short} {number(value, 3)}" for short, value in summary.headline.items()), "bold")
    families = _families(summary)
    if tabled := [family for family in families if {"mean", *_COLUMNS} & family[0].results.keys()]:
        yield MetricsTable(summary, tabled)
    for series in (series for family in families for series in family[: 1 + _MOST_MEMBERS]):
        if others := [_result(series, how) for how in series.results if how not in ("mean", *_COLUMNS)]:
            yield plain(f"{series.name}: {', '.join(others)}")
    yield from map(plain, filter(None, map(proxy_remark, summary.series.values())))
    yield from (plain(f"{key}: {_shown(value)}") for key, value in (summary.others | (summary.added or {})).items())
    yield from warnings(doubt.text for doubt in summary.doubts)


def _result(series: Series, aggregator: str) -> str:
    ends = series.intervals.get(aggregator)
    shown = f"{aggregator} {_shown(series.results[aggregator])}"
    return f"{shown} ({open_span(ends)})" if ends else shown


def _families(summary: Summary) -> list[list[Series]]:
    """Each metric that says something, followed by its groups and labels. Those of one scope stand together."""
    families: dict[str, list[Series]] = {}
    for series in sorted(summary.series.values(), key=lambda series: not series.is_whole):
        families.setdefault(series.metric, []).append(series)
    scopes = list(dict.fromkeys(map(scope_of, families)))
    telling = (family for family in families.values() if not says_nothing(family[0], summary))
    return sorted(telling, key=lambda family: scopes.index(scope_of(family[0].metric)))


@dataclass(frozen=True)
class MetricsTable:
    """It takes the fullest form that the terminal has room for."""

    summary: Summary
    families: list[list[Series]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        for headings, digits, columns in _FORMS:
            made = self.table(headings, digits, columns)
            if console.measure(made, options=options.update_width(10_000)).maximum <= options.max_width:
                break
        yield made

    def table(self, headings: bool = False, digits: int = 4, columns: tuple[str, ...] = _COLUMNS) -> Table:
        """With `headings`, a scope is named once, above its metrics."""
        made, above, indent = table(["metric"], ["mean", "95% interval", *columns]), None, "  " * (1 + headings)
        for whole, *members in self.families:
            if headings and scope_of(whole.metric) != above:
                made.add_row(plain(f"{(above := scope_of(whole.metric))}/", "bold"))
            labelled = [(f"  {without_scope(whole.metric)}" if headings else whole.metric, whole)]
            labelled += [(indent + each.replace(metric="").name, each) for each in members[:_MOST_MEMBERS]]
            for label, series in labelled:
                mean, *others = (series.results.get(how, "") for how in ("mean", *columns))
                for row in _rows(label + self._count(series), [mean, *(series.interval or ("", "")), *others], digits):
                    made.add_row(*map(plain, row))
            if len(members) > _MOST_MEMBERS:
                made.add_row(plain(f"{indent}{len(members) - _MOST_MEMBERS:,} more in --json", "dim"))
        return made

    def _count(self, series: Series) -> str:
        """Shown where a series does not rest on every step of every finished episode."""
        if series.steps is not None:
            return f" (n={series.count:,}; {counted(series.steps, 'step')})"
        is_share = series.label is not None and not series.segment
        return (
            ""
            if is_share or series.count == self.summary.episodes - self.summary.unfinished
            else f" (n={series.count:,})"
        )


def _rows(label: str, cells: list[Any], digits: int) -> Iterator[list[str]]:
    """One row, or for a vector one for each element. `cells` has the mean, its two bounds, then the rest."""
    if not any(isinstance(cell, list) for cell in cells):
        if all(isinstance(cell, int | float) for cell in cells[:3]):
            digits = interval_digits(cells[0], cells[1:3], digits)
        mean, low, high, *others = ("" if cell == "" else _shown(cell, digits) for cell in cells)
        yield [label, mean, low and f"{low} to {high}", *others]
        return
    flat: list[Any] = [np.array(cell, object).ravel().tolist() if isinstance(cell, list) else [] for cell in cells]
    yield from _rows(label, ["" if isinstance(cell, list) else cell for cell in cells], digits)
    indent, size = " " * (len(label) - len(label.lstrip()) + 2), max(map(len, flat))
    for place in range(min(size, _MOST_ELEMENTS)):
        yield from _rows(f"{indent}#{place}", [cell[place] if place < len(cell) else "" for cell in flat], digits)
    if size > _MOST_ELEMENTS:
        yield [f"{indent}{size - _MOST_ELEMENTS:,} more in --json"]


def _shown(value: Any, digits: int = 4) -> str:
    if not isinstance(value, dict):
        return number(value, digits)
    if value.keys() == {"counts", "edges"} and value["counts"]:
        tallest = max(value["counts"]) or 1
        bars = "".join(_BARS[math.ceil(count / tallest * (len(_BARS) - 1))] for count in value["counts"])
        return f"{number(value['edges'][0])} |{bars}| {number(value['edges'][-1])}"
    return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in value.items()) + "}"
