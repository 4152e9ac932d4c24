"""Small CSV files that belong to a job, such as its tasks or its reference scores."""

import csv
import io
from pathlib import Path

from ...storage.errors import InputError


def read_csv(path: Path, where: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Its header, and each row that is not blank with its line's number. All are equally wide."""
    try:
        data = path.read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        lines = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{where}: {path} cannot be read as a CSV file in UTF-8 ({error}).") from error
    (_, header), *rows = [(line, row) for line, row in lines if any(row)] or [(0, [])]
    for line, row in rows:
        if len(row) != len(header):
            raise InputError(f"{where}: {path}, line {line}, has {len(row)} cells where the header has {len(header)}.")
    return header, rows
