"""Episodes as pandas tables."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas

from ...storage.batch import Array, Batch, dimension
from ...storage.errors import InputError
from ...storage.layout import Layout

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


def columns_html(title: str, layout: Layout) -> str:
    """For a notebook. Names are escaped, and kept from MathJax."""
    rows = [
        (name, dimension(name), "text" if column.is_text else column.dtype, " × ".join(map(str, column.shape)))
        for name, column in layout.columns.items()
    ]
    frame = pandas.DataFrame(rows, columns=["column", "a row for each", "type", "shape"]).set_index("column")
    table = frame.to_html(max_rows=_NOTEBOOK_ROWS, border=0)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(title)}</strong></p>{table}</div>'
