"""Episodes and results as pandas tables, and those as HTML for a notebook."""

import html
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas

from ...storage.batch import Array, Batch, dimension
from ...storage.errors import InputError
from ...storage.layout import Layout
from ..display.text import number

MAX_ELEMENTS = 256
_NOTEBOOK_ROWS = 60


def default_columns(layout: Layout, per: str) -> list[str]:
    small = (name for name, column in layout.columns.items() if math.prod(column.shape) <= MAX_ELEMENTS)
    names = [name for name in small if dimension(name) == per and not name.startswith(("has.", "count."))]
    return [*names, "reward"] if per == "episode" and "reward" in layout.columns else names


def dataset_frame(batch: Batch, names: Sequence[str], per: str) -> pandas.DataFrame:
    """Per step, an episode's own columns repeat. Per episode, `reward` becomes its sum, `return`."""
    table: dict[str, Any] = {}
    for name in (found for wanted in names for found in batch.columns if f"{found}.".startswith(f"{wanted}.")):
        values, present, kind = batch[name], batch.present(name), dimension(name)
        if (kind, per) == ("episode", "step"):
            values, present = values[batch.owner], present[batch.owner]
        elif (name, per) == ("reward", "episode"):
            name, values = "return", np.add.reduceat(values, batch.first_row, dtype=np.float64)
            present = np.logical_and.reduceat(present, batch.first_row)
        elif kind != per:
            raise InputError(f"{name} has a row for each {kind}, so it cannot go in a table of {per}s. See reduce().")
        for label, column in elements(name, values).items():
            series = pandas.Series(column.tolist() if column.dtype.kind == "T" else column)
            if name in batch.labels:
                series = pandas.Series(pandas.Categorical.from_codes(np.where(present, column, -1), batch.labels[name]))
            elif not present.all():
                series = (series if column.dtype.kind == "f" else series.convert_dtypes()).where(present)
            table[label] = series.array
    if per == "episode":
        return pandas.DataFrame(table, pandas.Index(batch.index, name="episode"))
    index = pandas.MultiIndex.from_arrays([batch.index[batch.owner], batch.time], names=["episode", "step"])
    return pandas.DataFrame(table, index)


def elements(name: str, values: Array) -> dict[str, Array]:
    """A [row, ...] array as one column for each element, such as `obs[2]`."""
    places = np.ndindex(values.shape[1:])
    return {f"{name}[{','.join(map(str, place))}]" if place else name: values[:, *place] for place in places}


def columns_frame(layout: Layout) -> pandas.DataFrame:
    rows = [
        (name, dimension(name), "text" if column.is_text else column.dtype, " × ".join(map(str, column.shape)))
        for name, column in layout.columns.items()
    ]
    return records_frame(rows, ["column"], ["a row for each", "type", "shape"])


def metrics_frame(datasets: Mapping[str, Any]) -> pandas.DataFrame:
    """A row for each dataset: its tags, which are numbers where they can be, its size and its metrics."""
    rows = [{"dataset": name, **_tags(entry), **_sizes(entry), **_metrics(entry)} for name, entry in datasets.items()]
    return records_frame(rows, ["dataset"])


def _metrics(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A mean is followed by the ends of its interval, as `..._mean_low` and `..._mean_high`."""
    row = {}
    for key, value in entry["metrics"].items():
        row[key] = value
        if key in entry["intervals"]:
            row[f"{key}_low"], row[f"{key}_high"] = entry["intervals"][key] or (None, None)
    return row


def _tags(entry: Mapping[str, Any]) -> dict[str, Any]:
    tags = {f"tag.{key}" if key in ("dataset", "episodes", "steps") else key: v for key, v in entry["tags"].items()}
    return {key: _as_number(value) for key, value in tags.items()}


def _as_number(text: str) -> str | float:
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?\d*\.?\d+(e[+-]?\d{1,2})?", text) else text


def _sizes(entry: Mapping[str, Any]) -> dict[str, int]:
    return {"episodes": entry["episodes"], "steps": entry["steps"]}


def estimates_frame(result: Mapping[str, Any]) -> pandas.DataFrame:
    """A row for each estimate and estimator, with its dataset's tags and its segment's labels."""
    rows = []
    for name, estimators in result["estimates"].items():
        about = result.get("estimate_details", {}).get(name, {})
        dataset = result.get("datasets", {}).get(about.get("dataset"))
        labels = (_tags(dataset) if dataset else {}) | about.get("segment", {})
        for estimator, entry in estimators.items():
            row = {"estimate": name, "estimator": estimator, **_with_ends(entry), "reasons": " ".join(entry["reasons"])}
            row |= _gains(entry) | {key: about[key] for key in ("target", "guardrail") if about.get(key)}
            rows.append(row | {f"tag.{key}" if key in row else key: label for key, label in labels.items()})
    return records_frame(rows, ["estimate", "estimator"])


def _gains(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The other intervals' ends, such as `delta_low`, and the gain over a baseline as plain columns."""
    over = {f"over_baseline_{key}": value for key, value in entry.get("over_baseline", {}).items()}
    columns = {}
    for key, value in {**entry, **over}.items():
        if key.endswith("_interval"):
            columns[key.replace("interval", "low")], columns[key.replace("interval", "high")] = value or (None, None)
        elif key in over:
            columns[key] = value
    return columns


def comparison_frame(comparisons: Iterable[Mapping[str, Any]]) -> pandas.DataFrame:
    rows = [
        {"A": pair["a"], "B": pair["b"], "metric": metric, **_with_ends(row)}
        for pair in comparisons
        for metric, row in pair["metrics"].items()
    ]
    return records_frame(rows, ["A", "B", "metric"])


def _with_ends(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row with `low` and `high` in place of `interval`."""
    ends = dict(zip(("low", "high"), row["interval"] or (None, None), strict=True))
    return {k: v for key, value in row.items() for k, v in (ends if key == "interval" else {key: value}).items()}


def records_frame(rows: Sequence[Any], index: list[str], columns: list[str] | None = None) -> pandas.DataFrame:
    names = None if rows and columns is None else index + (columns or [])
    return pandas.DataFrame(rows, columns=names).set_index(index)


def notebook_html(sections: Iterable[tuple[str, pandas.DataFrame | None]]) -> str:
    """Captions, each with its table if it has one. Names are escaped, and kept from MathJax."""
    parts = []
    for caption, frame in sections:
        parts.append(f"<p><strong>{html.escape(caption)}</strong></p>")
        if frame is not None:
            parts.append(frame.to_html(max_rows=_NOTEBOOK_ROWS, max_cols=12, float_format=number, na_rep="-", border=0))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
