"""Small CSV files that belong to a job, such as its tasks or its reference scores."""

import csv
import io
import re
from itertools import zip_longest
from pathlib import Path

from ...storage.errors import InputError


def read_csv(path: Path, where: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Its header, and each row that is not blank with its line's number. All are equally wide."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        text = re.sub(r"\Asep=.(?=[\r\n])", "", text)  # Excel's hint, which the header bears out.
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{where}: {path} cannot be read as a CSV file in UTF-8 ({error}).") from error
    (top, header), *rows = [(line, row) for line, row in lines if any(row)] or [(0, [])]
    for line, row in rows:
        if any(cell and not name for name, cell in list(zip_longest(header, row))[1:]) and (line, row) == rows[0]:
            raise InputError(
                f"{where}: {path}, line {top}, does not name every column of line {line}. The first line must be "
                "the header, with no title above it."
            )
        if len(row) != len(header):
            raise InputError(f"{where}: {path}, line {line}, has {len(row)} cells where the header has {len(header)}.")
    if len(rows) > 2 and re.fullmatch(r"(?i)(grand )?totals?:?", next(filter(None, rows[-1][1]))):
        raise InputError(f"{where}: {path}, line {rows[-1][0]}, is a row of totals, and no task. Delete it.")
    return header, rows
