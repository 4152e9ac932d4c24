"""One dataset's metrics as a table."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType

from .text import number, plain, table

_COLUMNS = ("std", "min", "max")


def show_dataset(name: str, dataset: Mapping[str, Any]) -> Iterator[RenderableType]:
    unfinished = f" ({dataset['unfinished']:,} unfinished)" if dataset["unfinished"] else ""
    yield plain(f"{name}: {dataset['episodes']:,} episodes{unfinished}, {dataset['steps']:,} steps", "bold")
    values, rows = dict(dataset["metrics"]), table(["metric"], ["mean ± s.e.", *_COLUMNS])
    for metric, count in dataset["counts"].items():
        mean, error = values.pop(f"{metric}_mean", None), dataset["stderr"].get(f"{metric}_mean")
        note = "" if count == dataset["episodes"] - dataset["unfinished"] else f" ({count:,} episodes)"
        middle = number(mean) + ("" if error is None else f" ± {number(error, 2)}")
        others = (number(values.pop(f"{metric}_{how}")) if f"{metric}_{how}" in values else "" for how in _COLUMNS)
        rows.add_row(*map(plain, (metric + note, middle, *others)))
    yield rows
    for key, value in values.items():
        yield plain(f"{key}: {number(value['counts'] if isinstance(value, dict) else value)}")
