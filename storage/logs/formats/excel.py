"""Excel workbooks. A sheet is read as the CSV file that Excel would save, but with every digit of its numbers."""

import csv
import datetime
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, suggest
from ...extras import require
from ..ingest.roles import fold, header_names
from ..source import MAX_ITEM_BYTES, Chunk, LogFile, Settings, check_size
from .csv import TITLE_ROWS, read_delimited

_MAX_CELLS = 200_000_000


def read_excel(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    openpyxl = require("openpyxl", "excel", "Reading Excel workbooks")
    with zipfile.ZipFile(file.path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    check_size(unpacked, "the workbook", max(MAX_ITEM_BYTES, 100 * file.path.stat().st_size))
    with tempfile.TemporaryDirectory(prefix="rollbook-") as folder:
        copy = Path(folder, "sheet.csv")
        # openpyxl warns of each style and extension that it passes over.
        with file.path.open("rb") as stream, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            _write_csv(_choose_sheet(workbook.worksheets, settings, file.name), copy)
        as_text = replace(settings, encoding="utf-8", decimal=".")
        yield from read_delimited(replace(file, path=copy), as_text)


def _choose_sheet(sheets: list[Any], settings: Settings, file: str) -> Any:
    """The one that the job names, or else the only one with a log's header, or the only one with anything."""
    by_title = {sheet.title: sheet for sheet in sheets}
    for sheet in sheets:
        sheet.reset_dimensions()  # Some writers declare a wrong size, which would cut the sheet short.
    if settings.sheet is not None:
        if settings.sheet not in by_title:
            raise InputError(f"{file} has no sheet {settings.sheet!r}. {suggest(settings.sheet, by_title)}")
        return by_title[settings.sheet]
    words = {
        title: {
            fold(str(cell)) for row in sheet.iter_rows(max_row=TITLE_ROWS, values_only=True) for cell in row if cell
        }
        for title, sheet in by_title.items()
    }
    filled = [title for title, own in words.items() if own]
    titles = [title for title in filled if words[title] & header_names(settings)] or filled
    if len(titles) > 1:
        raise InputError(
            f"{file} has several sheets that could be the log: {', '.join(titles)}. Name one with `sheet`."
        )
    return by_title[titles[0]] if titles else sheets[0]


def _write_csv(sheet: Any, path: Path) -> None:
    """A workbook leaves out empty cells at a row's end, so a second pass brings all rows to one width."""
    ragged, width, count = path.with_suffix(".ragged"), 0, 0
    with ragged.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        for count, row in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = [_text(cell) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if count * (width := max(width, len(cells))) > _MAX_CELLS:
                raise ValueError(f"its sheet spans over {_MAX_CELLS:,} cells")
            writer.writerow(cells)
    with ragged.open(encoding="utf-8", newline="") as rows, path.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows([*row, *[""] * (width - len(row))] for row in csv.reader(rows))


def _text(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    if isinstance(cell, int | float) and abs(cell) >= 1e15:  # Excel keeps 15 digits, so as an id it is spoiled.
        return f"{cell:.14E}"
    return "" if cell is None else str(cell)
