"""One dataset's metrics as a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table

from .text import as_sentence, counted, interval_digits, number, plain, table

_COLUMNS = ("std", "min", "max")
_FORMS = ((False, 4, _COLUMNS), (True, 4, _COLUMNS), (True, 4, _COLUMNS[1:]), (True, 3, _COLUMNS[1:]), (True, 4, ()))
_ENDINGS = ("STATISTIC/termination_rate", "STATISTIC/truncation_rate")
_MOST_ELEMENTS = 8
_MOST_MEMBERS = 12
_BARS = " ▁▂▃▄▅▆▇█"


def show_dataset(name: str, dataset: Mapping[str, Any]) -> Iterator[RenderableType]:
    unfinished = f" ({dataset['unfinished']:,} unfinished)" if dataset["unfinished"] else ""
    episodes, steps = counted(dataset["episodes"], "episode"), counted(dataset["steps"], "step")
    yield plain(f"{name}: {episodes}{unfinished}, {steps}", "bold")
    if acting := dataset.get("acting"):
        yield plain(as_sentence(acting), "dim")
    if headline := dataset.get("headline"):
        yield plain(", ".join(f"{short} {number(value, 3)}" for short, value in headline.items()), "bold")
    values, families = _by_series(dataset), _families(dataset)
    families = {metric: members for metric, members in families.items() if not says_nothing(metric, dataset)}
    if families:
        yield _Fitted(dataset, values, families)
    for series in (series for metric, members in families.items() for series in (metric, *members[:_MOST_MEMBERS])):
        if others := [f"{how} {_shown(v)}" for how, v in values[series].items() if how not in ("mean", *_COLUMNS)]:
            yield plain(f"{series}: {', '.join(others)}")
    added = values[""] | {key: dataset[key] for key in dataset.get("added", ())}
    yield from (plain(f"{key}: {_shown(value)}") for key, value in added.items())
    yield from (plain(f"Warning: {warning}", "yellow") for warning in dataset.get("warnings", ()))


def says_nothing(metric: str, dataset: Mapping[str, Any]) -> bool:
    """Whether it is a standard metric that one step an episode fixes, or a way of ending that never happened."""
    is_one_step, mean = dataset["steps"] == dataset["episodes"], dataset["metrics"].get(f"{metric}_mean")
    if metric in _ENDINGS:
        return bool(mean == 0 or (is_one_step and mean == 1))
    return bool(is_one_step and metric == "STATISTIC/length")


@dataclass(frozen=True)
class _Fitted:
    """The table, in the fullest form that the terminal has room for."""

    dataset: Mapping[str, Any]
    values: Mapping[str, Mapping[str, Any]]
    families: Mapping[str, list[str]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        for headings, digits, columns in _FORMS:
            made = self._table(headings, digits, columns)
            if console.measure(made, options=options.update_width(10_000)).maximum <= options.max_width:
                break
        yield made

    def _table(self, headings: bool, digits: int, columns: tuple[str, ...]) -> Table:
        """With `headings`, a scope is named once, above its metrics."""
        made, above = table(["metric"], ["mean", "95% interval", *columns]), None
        for metric, members in self.families.items():
            scope, _, name = metric.partition("/")
            if headings and scope != above:
                made.add_row(plain(f"{(above := scope)}/", "bold"))
            indent = "  " * (1 + headings)
            for series in (metric, *members[:_MOST_MEMBERS]):
                own = f"  {name}" if headings else metric
                label = own if series == metric else indent + series.removeprefix(metric)
                bounds = self.dataset["intervals"].get(f"{series}_mean") or ("", "")
                mean, *others = (self.values[series].get(how, "") for how in ("mean", *columns))
                for row in _rows(label + _count(self.dataset, series, metric), [mean, *bounds, *others], digits):
                    made.add_row(*map(plain, row))
            if len(members) > _MOST_MEMBERS:
                made.add_row(plain(f"{indent}{len(members) - _MOST_MEMBERS:,} more in --json", "dim"))
        return made


def _by_series(dataset: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each series' results by aggregator; under "", those that belong to none."""
    values: dict[str, dict[str, Any]] = {series: {} for series in ("", *dataset["counts"])}
    for key, value in dataset["metrics"].items():
        cuts = (cut for cut in range(len(key) - 1, 0, -1) if key[cut] == "_" and key[:cut] in values)
        cut = next(cuts, -1)
        values[key[: max(cut, 0)]][key[cut + 1 :]] = value
    return values


def _families(dataset: Mapping[str, Any]) -> dict[str, list[str]]:
    """Each metric with its groups and labels, and those of one scope together."""
    families: dict[str, list[str]] = {}
    for series in dataset["counts"]:
        cuts = (cut for cut, mark in enumerate(series) if mark in "[=" and series[:cut] in dataset["counts"])
        metric = series[: next(cuts, None)]
        families.setdefault(metric, []).extend([series] * (series != metric))
    scopes = list(dict.fromkeys(metric.partition("/")[0] for metric in families))
    return dict(sorted(families.items(), key=lambda item: scopes.index(item[0].partition("/")[0])))


def _count(dataset: Mapping[str, Any], series: str, metric: str) -> str:
    """Shown where a series does not rest on every step of every finished episode."""
    episodes, steps = dataset["counts"][series], dataset.get("value_counts", {}).get(series)
    if steps is not None:
        return f" (n={episodes:,}; {counted(steps, 'step')})"
    is_label = series.removeprefix(metric).startswith("=")
    return "" if is_label or episodes == dataset["episodes"] - dataset["unfinished"] else f" (n={episodes:,})"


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
        tallest = max(*value["counts"], 1)
        bars = "".join(_BARS[-(-count * (len(_BARS) - 1) // tallest)] for count in value["counts"])
        return f"{number(value['edges'][0])} |{bars}| {number(value['edges'][-1])}"
    return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in value.items()) + "}"
