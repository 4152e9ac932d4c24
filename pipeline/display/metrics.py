"""One dataset's metrics as a table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from rich.console import RenderableType

from .text import number, plain, table

_COLUMNS = ("std", "min", "max")
_MOST_ELEMENTS = 8
_MOST_MEMBERS = 12
_BARS = " ▁▂▃▄▅▆▇█"


def show_dataset(name: str, dataset: Mapping[str, Any]) -> Iterator[RenderableType]:
    unfinished = f" ({dataset['unfinished']:,} unfinished)" if dataset["unfinished"] else ""
    yield plain(f"{name}: {dataset['episodes']:,} episodes{unfinished}, {dataset['steps']:,} steps", "bold")
    if headline := dataset.get("headline"):
        yield plain("   ".join(f"{short} {number(value, 3)}" for short, value in headline.items()), "bold")
    values = _by_series(dataset)
    rows, notes, scope = table(["metric"], ["mean", "95% interval", *_COLUMNS]), [], None
    for metric, members in _families(dataset).items():
        if scope != (scope := metric.partition("/")[0]):
            rows.add_row(plain(f"{scope}/", "bold"))
        for series in (metric, *members[:_MOST_MEMBERS]):
            label = f"  {series.partition('/')[2]}" if series == metric else f"    {series.removeprefix(metric)}"
            cells = [values[series].pop("mean", ""), *(dataset["intervals"].get(f"{series}_mean") or ("", ""))]
            cells += [values[series].pop(how, "") for how in _COLUMNS]
            for row in _rows(label + _count(dataset, series, metric), cells):
                rows.add_row(*map(plain, row))
            if values[series]:
                notes.append(f"{series}: " + ", ".join(f"{how} {_shown(v)}" for how, v in values[series].items()))
        if len(members) > _MOST_MEMBERS:
            rows.add_row(plain(f"    {len(members) - _MOST_MEMBERS:,} more in --json", "dim"))
    yield rows
    added = values[""] | {key: dataset[key] for key in dataset.get("added", ())}
    yield from map(plain, (*notes, *(f"{key}: {_shown(value)}" for key, value in added.items())))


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
        return f" (n={episodes:,}; {steps:,} steps)"
    is_label = series.removeprefix(metric).startswith("=")
    return "" if is_label or episodes == dataset["episodes"] - dataset["unfinished"] else f" (n={episodes:,})"


def _rows(label: str, cells: list[Any]) -> Iterator[list[str]]:
    """One row, or for a vector one for each element. `cells` has the mean, its two bounds, then `_COLUMNS`."""
    if not any(isinstance(cell, list) for cell in cells):
        mean, low, high, *others = ("" if cell == "" else _shown(cell) for cell in cells)
        yield [label, mean, low and f"{low} to {high}", *others]
        return
    flat = [np.array(cell, dtype=object).ravel().tolist() if isinstance(cell, list) else [] for cell in cells]
    yield from _rows(label, ["" if isinstance(cell, list) else cell for cell in cells])
    indent, size = " " * (len(label) - len(label.lstrip()) + 2), max(map(len, flat))
    for place in range(min(size, _MOST_ELEMENTS)):
        yield from _rows(f"{indent}#{place}", [cell[place] if place < len(cell) else "" for cell in flat])
    if size > _MOST_ELEMENTS:
        yield [f"{indent}{size - _MOST_ELEMENTS:,} more in --json"]


def _shown(value: Any) -> str:
    if not isinstance(value, dict):
        return number(value)
    if value.keys() == {"counts", "edges"} and value["counts"]:
        tallest = max(*value["counts"], 1)
        bars = "".join(_BARS[-(-count * (len(_BARS) - 1) // tallest)] for count in value["counts"])
        return f"{number(value['edges'][0])} |{bars}| {number(value['edges'][-1])}"
    return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in value.items()) + "}"
