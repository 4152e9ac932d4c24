"""Rows that people add to a table and that are no steps: totals at its foot, and units under its header."""

import numpy as np
import pyarrow.compute as pc

from ..arrow import parse_text
from ..arrow.convert import is_text, present
from .coerce import Values

_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum|average|mean)\s*:?\s*$"
_STATISTIC = (
    r"(?i)^\s*(totals?|overall|average|avg|mean|median|std|sd|st\.?dev|std\.? ?(dev|err)|standard (deviation|error)"
    r"|sem?|min|max)\.?\s*:?\s*$"
)
_LOOK_AHEAD, _LABEL_COLUMNS = 20, 6


def check_odd_rows(values: Values) -> None:
    rows = np.arange(len(values.chunk.rows))
    if name := _names_a_total(values):
        message = "this is a row of totals, and no step. Delete it from the file."
        values.faults.add(rows == rows[-1], name, lambda _: message, advise_skip=False)
    if name := _names_a_unit(values):
        unit = values.columns[name][0].as_py()
        message = f"found {unit!r}, so this is a row of units or a second header, and no step. Delete it from the file."
        values.faults.add(rows == 0, name, lambda _: message, advise_skip=False)


def check_summary_rows(values: Values) -> None:
    """In a table of results, rows such as Mean and Std: at its foot, or anywhere in a column of numbers."""
    for name, cells in list(values.columns.items())[:_LABEL_COLUMNS]:
        if not is_text(cells) or not (named := parse_text.matches(cells, _STATISTIC)).any() or named.all():
            continue
        others, first = cells.filter(~named), int(np.argmax(named))
        is_foot = named[first:].all() and len(pc.unique(cells[first:])) == len(cells) - first
        has_mean = parse_text.matches(cells, r"(?i)^\s*(total|overall|average|avg|mean)").any()
        if has_mean and (is_foot or not parse_text.unread(others, parse_text.numbers(others, None)).any()):
            message = f"found {cells[first].as_py()!r}, so this row sums up others. Delete such rows from the file."
            values.faults.add(named, name, lambda _, text=message: text, advise_skip=False)  # type: ignore[misc]


def _names_a_total(values: Values) -> str | None:
    """The column of the last row's first cell, if that says "Total" and no other row's does."""
    filled = ((name, cells) for name, cells in values.columns.items() if cells[-1].is_valid)
    name, cells = next(filled, (None, None))
    if cells is None or len(cells) < 3 or not is_text(cells) or not parse_text.matches(cells[-1:], _TOTAL)[0]:
        return None
    return name if pc.sum(pc.equal(cells, cells[-1])).as_py() == 1 else None


def _names_a_unit(values: Values) -> str | None:
    """A column with a word in the first row, if that row has no number where several columns of numbers begin."""
    if not values.chunk.untyped or len(values.chunk.rows) < 2:
        return None
    numeric, worded = 0, []
    for name, cells in values.columns.items():
        if is_text(head := cells.slice(0, _LOOK_AHEAD)):
            read = parse_text.numbers(head, values.chunk.decimal)
            if present(read)[0]:
                return None
            unread = parse_text.unread(head, read)
            if present(read).any() and not unread[1:].any():
                numeric += 1
                worded += [name] if unread[0] else []
    return worded[0] if worded and numeric > 1 else None
