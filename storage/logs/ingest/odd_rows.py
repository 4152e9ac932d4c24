"""Rows that people add to a table and that are no steps: totals at its foot, and units under its header."""

import numpy as np
import pyarrow.compute as pc

from ..arrow import parse_text
from ..arrow.convert import is_text, present
from .coerce import Values

_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum|average|mean)\s*:?\s*$"
_LOOK_AHEAD = 20


def check_odd_rows(values: Values) -> None:
    rows = np.arange(len(values.chunk.rows))
    if name := _names_a_total(values):
        message = "this is a row of totals, and no step. Delete it from the file."
        values.faults.add(rows == rows[-1], name, lambda _: message, advise_skip=False)
    if name := _names_a_unit(values):
        unit = values.columns[name][0].as_py()
        message = f"found {unit!r}, so this is a row of units or a second header, and no step. Delete it from the file."
        values.faults.add(rows == 0, name, lambda _: message, advise_skip=False)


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
