"""A table of means as Markdown, CSV or LaTeX. Users' text stays text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Mapping

import pyarrow as pa

from ...storage.logs.arrow.parse_text import defused
from ..job.metric_names import without_scope
from ..results.comparisons import Cell, Pivot
from ..words import interval_digits, level, number, printable
from .wording.comparisons import checkpoints_taken, scales

_LATEX = {
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*-'"},  # Bare, these join with a neighbor, or with the line break before.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\`{}",
    '"': r'\texttt{"}',
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
for _letter in _GREEK:
    _name = unicodedata.name(_letter).split()[-1].replace("LAMDA", "LAMBDA")
    _LATEX[_letter] = f"$\\{_name.title() if _letter.isupper() else _name.lower()}$"


def markdown(table: Pivot) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$@:]", r"\\\g<0>", _one_line(text))

    head, *body = _rows(table, escaped, str, "**{}**".format)
    lines = [head, [":--", *["--:"] * len(table.columns)], *body]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\n{escaped(_caption(table))}\n"


def latex(table: Pivot) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in _one_line(text))

    def formula(text: str) -> str:
        return "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}", text).replace(",", "{,}") + "$"

    rows = _rows(table, escaped, formula, r"{{\boldmath {}}}".format)
    head, *body = (" & ".join(cells) + r" \\" for cells in rows)
    if table.overall == table.rows[-1]:
        body.insert(-1, r"\midrule")
    lines = [r"% Needs \usepackage{booktabs}.", f"% {_one_line(_caption(table))}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", r"\toprule", head, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def csv_text(table: Pivot) -> str:
    """A line for each cell, with nothing rounded."""

    def text(*cells: str) -> list[str]:
        return list(defused(pa.array([_one_line(cell) for cell in cells], pa.string())).to_pylist())

    writer = csv.writer(file := io.StringIO(), lineterminator="\n")
    writer.writerow([*text(table.rows_by, table.columns_by or "metric"), "mean", "low", "high", "n", "unit", "best"])
    cells = _by_place(table)
    for cell in (cells[row, column] for row in table.rows for column in table.columns if (row, column) in cells):
        numbers = [cell.value, *(cell.interval or ("", "")), cell.units]
        writer.writerow([*text(cell.row, cell.column), *numbers, cell.unit, str(cell.best).lower()])
    return file.getvalue()


FORMATS: Mapping[str, Callable[[Pivot], str]] = {"markdown": markdown, "csv": csv_text, "latex": latex}


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def _by_place(table: Pivot) -> dict[tuple[str, str], Cell]:
    return {(cell.row, cell.column): cell for cell in table.cells}


def _rows(
    table: Pivot, text: Callable[[str], str], figure: Callable[[str], str], bold: Callable[[str], str]
) -> list[list[str]]:
    """The header, then each row. The functions write a name, a number and the best cells in the format's own way."""

    def shown(row: str, column: str) -> str:
        if (cell := cells.get((row, column))) is None:
            return "failed" if any((own.row, own.column) == (row, column) for own in table.failed) else "--"
        digits = interval_digits(cell.value, cell.interval)
        mean, *ends = (figure(number(value, digits)) for value in (cell.value, *(cell.interval or ())))
        return (bold(mean) if cell.best else mean) + (f" ({ends[0]} to {ends[1]})" if ends else "")

    cells, has_values = _by_place(table), table.columns_by not in (None, "dataset", "environment", "task")
    head = [
        f"{table.columns_by}={column}" if has_values and column != table.overall else column for column in table.columns
    ]
    body = [[text(row), *(shown(row, column) for column in table.columns)] for row in table.rows]
    return [[text(table.rows_by), *map(text, head)], *body]


def _caption(table: Pivot) -> str:
    units = " or ".join(
        sorted({f"{cell.unit}s" for cell in table.cells if table.overall not in (cell.row, cell.column)})
    )
    caption = f"Mean {without_scope(table.metric)}, with its {level(table.confidence)} interval over {units}."
    caption = " ".join([caption, *checkpoints_taken(table)])
    if any(cell.stopped_early for cell in table.cells):
        caption += " Intervals allow for stopping early."
    if within := table.best_within:
        caption += f" Bold marks the best of a {within} in one environment, and all that the data cannot tell from it."
    return " ".join([caption, *(scales(table.across_tasks) if table.across_tasks else ())])
