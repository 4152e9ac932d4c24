"""CSV and TSV. Every cell is read as text, so that a column's role decides what it means."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...errors import InputError
from ..arrow import parse_text
from ..arrow.convert import present, truth
from ..ingest.roles import fold, header_names, is_index
from ..source import Chunk, LogFile, Settings
from ..text import open_text
from .training_logs import is_progress, progress_points

MAX_ROW_BYTES = 4 << 20
Rows = list[tuple[int, list[str]]]
_NUMBER = r"[+-]?\d*[.,]?\d+([eE][+-]?\d+)?"
_HEAD_CHARACTERS, TITLE_ROWS = 1 << 20, 50


def read_delimited(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    chunks = _read_cells(file, settings)
    if (first := next(chunks, None)) is not None:
        chunks = chain([first], chunks)
        yield from progress_points(chunks, settings) if is_progress(first.table.column_names) else chunks


def _read_cells(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    with open_text(file, settings, errors="replace") as text:
        head = text.read(_HEAD_CHARACTERS)
    if not head.strip():
        return
    delimiter, lines, header, sample = _find_header(head, settings)
    if "\ufffd" in "".join(header):
        raise _not_text(file, settings, lines)
    if not settings.named and all(re.fullmatch(_NUMBER, cell.strip()) for cell in header):
        raise InputError(
            f"{file.name} has no header: row {lines} holds only numbers. Add a first line that names the columns, "
            "such as `r,l,t` for a monitor.csv or `seed,step,return` for a learning curve."
        )
    decimal = settings.decimal or _decimal_mark(file, delimiter, header, sample)
    passed_over: list[int] = []
    misfits: list[Any] = []

    def on_misfit(row: Any) -> str:
        if row.text.strip(f' \t"{delimiter}\x1a'):
            misfits.append(row)
            return "error"
        passed_over.append(row.number)
        return "skip"

    names = [str(number) for number in range(len(header))]
    options = {
        "read_options": pyarrow.csv.ReadOptions(
            use_threads=False, block_size=MAX_ROW_BYTES, skip_rows=lines, column_names=names, encoding=settings.encoding
        ),
        "parse_options": pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_misfit
        ),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    }
    count = lines
    header = parse_text.restored(pa.array(header)).to_pylist()
    try:
        with pa.input_stream(str(file.path)) as stream, pyarrow.csv.open_csv(stream, **options) as reader:
            for batch in reader:
                rows = count + 1 + np.arange(len(batch))
                rows += np.searchsorted(np.array(passed_over) - np.arange(len(passed_over)), rows, "right")
                count += len(batch)
                table = pa.Table.from_batches([batch]).rename_columns(header)
                yield _without_headers(_without_empty_rows(Chunk(table, rows, untyped=True, decimal=decimal)))
    except pa.ArrowInvalid as error:
        if misfits:
            raise _wrong_width(file, misfits[0], header, delimiter) from error
        _raise_explained(error, file, settings)


def _wrong_width(file: LogFile, row: Any, header: list[str], delimiter: str) -> InputError:
    is_short = row.actual_columns < len(header)
    where = f", column {header[row.actual_columns].strip()!r}" if is_short else ""
    cause = (
        "The file may be cut short."
        if is_short
        else f"Two rows may have run together, or a cell that holds {delimiter!r} needs quotes."
    )
    return InputError(
        f"{file.name}, row {row.number}{where}: the row has {row.actual_columns} cells, "
        f"and the header has {len(header)}. {cause}"
    )


def _raise_explained(error: Exception, file: LogFile, settings: Settings) -> None:
    """Raise what Arrow's complaint means, unless it is that the file has only a header."""
    if "UTF8" in str(error):
        raise _not_text(file, settings, str(error).partition("Row #")[2].partition(":")[0]) from error
    if "straddl" in str(error):
        raise ValueError(f"a quote is left open, or a row passes the limit of {MAX_ROW_BYTES:,} bytes") from error
    if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
        raise error


def _decimal_mark(file: LogFile, delimiter: str, header: list[str], sample: Rows) -> str | None:
    """What the first rows show. Where they leave doubt, semicolons mean decimal commas."""
    cells = [(line, name, cell.strip()) for line, row in sample for name, cell in zip(header, row, strict=False)]
    marks = parse_text.decimal_marks(cell for _, _, cell in cells)
    doubts = {
        mark: next((found for found in cells if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", found[2])), None)
        for mark in ".,"
    }
    if delimiter == ";" and not marks and doubts["."]:
        line, name, cell = doubts["."]
        raise InputError(
            f"{file.name}, row {line}, column {name.strip()!r}: found {cell!r}, but beside semicolons its point "
            "could be a decimal mark or group thousands. Say which mark is decimal with `decimal`."
        )
    if delimiter == ";" and not marks and doubts[","]:
        return ","
    is_contradicted = marks == {","} and delimiter == "," and doubts["."]
    return marks.pop() if len(marks) == 1 and not is_contradicted else None


def _not_text(file: LogFile, settings: Settings, row: object) -> InputError:
    return InputError(
        f"{file.name}, row {row}: this is not {settings.encoding} text. Save the file as UTF-8, "
        "or name its encoding, as in `encoding: cp1252` or `encoding: utf-16`."
    )


def _find_header(head: str, settings: Settings) -> tuple[str, int, list[str], Rows]:
    """The delimiter, the lines up to the end of the header, its names, and some numbered rows below it.

    The header is the widest row that names the reward. Failing that, it is the first with the most cells.
    """
    wanted = header_names(settings)
    best: tuple[tuple[bool, int], tuple[str, int, list[str], Rows]] | None = None
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
        rows = []
        try:
            for row in islice(reader, 4 * TITLE_ROWS):
                rows.append((reader.line_num, row))
        except csv.Error:  # With the wrong delimiter, a whole line is one overlong cell.
            pass
        for place, (line, row) in enumerate(rows[:TITLE_ROWS]):
            if row and row[0].startswith("#{"):  # Stable-Baselines3's Monitor begins with a line of JSON.
                continue
            filled = [cell.strip() for cell in row if cell.strip()]
            if best is not None and best[1][0] == delimiter and best[0][1] > 1 and _is_data(filled):
                continue  # A row that is too wide is a fault of its own, and no header.
            score = (any(fold(cell) in wanted for cell in row), len(filled))
            if best is None or score > best[0]:
                best = score, (delimiter, line, row, rows[place + 1 :])
            if score[0] and score[1] > 1:
                break
    if best is None:
        raise ValueError("it has no header")
    return best[1]


def _is_data(cells: list[str]) -> bool:
    return all(re.fullmatch(r"[\d.,eE+-]+|True|False", cell) for cell in cells)


def _without_headers(chunk: Chunk) -> Chunk:
    """Appending to a file, or joining files, repeats the header."""
    repeats = np.full(len(chunk.rows), not all(map(is_index, chunk.table.column_names)))
    for name, column in zip(chunk.table.column_names, chunk.table.columns, strict=True):
        if not repeats.any():
            return chunk
        if not is_index(name):
            repeats &= truth(pc.equal(pc.utf8_trim(column.chunk(0), " \t\ufeff"), name.strip()))
    return replace(chunk, table=chunk.table.filter(~repeats), rows=chunk.rows[~repeats])


def _without_empty_rows(chunk: Chunk) -> Chunk:
    empty = np.ones(len(chunk.rows), dtype=bool)
    for name, column in zip(chunk.table.column_names, chunk.table.columns, strict=True):
        if not is_index(name):
            empty &= ~present(column.chunk(0)) | truth(pc.utf8_is_space(column.chunk(0)))
        if not empty.any():
            return chunk
    return replace(chunk, table=chunk.table.filter(~empty), rows=chunk.rows[~empty])
