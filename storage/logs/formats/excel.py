"""Excel workbooks. A sheet is read as the CSV file that Excel would save, but with every digit of its numbers."""

import csv
import datetime
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import InputError, suggest
from ...extras import require
from ..arrow import parse_text
from ..ingest.roles import fold, header_names
from ..source import CHUNK_BYTES, MAX_ITEM_BYTES, Chunk, LogFile, Settings, check_size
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
            sheet = _choose_sheet(workbook.worksheets, settings, file.name)
            if _has_stale_formulas(file.path):
                as_written = openpyxl.load_workbook(stream, read_only=True, keep_links=False)
                _refuse_formulas(as_written[sheet.title], sheet, file.name)
            decimal = settings.decimal or _decimal_mark(sheet)
            _write_csv(sheet, copy, decimal)
        as_text = replace(settings, encoding="utf-8", decimal=decimal)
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


def _has_stale_formulas(path: Path) -> bool:
    """Whether it has formulas, and its writer asked whoever opens it to compute them."""
    with zipfile.ZipFile(path) as archive:
        if not re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")):
            return False
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            with archive.open(name) as sheet:
                tail = b""
                while block := sheet.read(CHUNK_BYTES):
                    if re.search(rb"</(\w+:)?f>", tail + block):
                        return True
                    tail = block[-32:]
    return False


def _refuse_formulas(as_written: Any, as_saved: Any, file: str) -> None:
    """A library that writes formulas computes none of them, and leaves nothing or 0 as each one's value."""
    as_written.reset_dimensions()
    first = None
    for written, saved in zip(as_written.iter_rows(), as_saved.iter_rows(values_only=True), strict=True):
        for cell, value in zip(written, saved, strict=True):
            if cell.data_type == "f" and value:
                return
            first = first or (cell.coordinate if cell.data_type == "f" else None)
    if first:
        raise InputError(
            f"{file}, cell {first}: this formula was never computed, so it has no value. "
            "Open the workbook in a spreadsheet program, and save it."
        )


def _decimal_mark(sheet: Any) -> str:
    """That of the numbers which were typed or pasted as text."""
    rows = sheet.iter_rows(max_row=4 * TITLE_ROWS, values_only=True)
    marks = parse_text.decimal_marks(cell.strip() for row in rows for cell in row if isinstance(cell, str))
    return "," if marks == {","} else "."


def _write_csv(sheet: Any, path: Path, decimal: str) -> None:
    """A workbook leaves out empty cells at a row's end, so a second pass brings all rows to one width."""
    ragged, width, count = path.with_suffix(".ragged"), 0, 0
    with ragged.open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        for count, row in enumerate(sheet.iter_rows(values_only=True), 1):
            cells = [_text(cell, decimal) for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if count * (width := max(width, len(cells))) > _MAX_CELLS:
                raise ValueError(f"its sheet spans over {_MAX_CELLS:,} cells")
            writer.writerow(cells)
    with ragged.open(encoding="utf-8", newline="") as rows, path.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out).writerows([*row, *[""] * (width - len(row))] for row in csv.reader(rows))


def _text(cell: Any, decimal: str) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, int | float) and abs(cell) >= 1e15:  # Excel keeps 15 digits, so as an id it is spoiled.
        return f"{cell:.14E}".replace(".", decimal)
    if isinstance(cell, float):
        return str(cell).replace(".", decimal)
    return "" if cell is None else str(cell)
