"""Cells of text as the numbers, flags, times and lists that people mean by them.

Each function gives an empty cell for text that it cannot read; `unread` finds those.
"""

import ast
import json
import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Bools
from ..source import Cells
from .convert import blank, from_python, present, seconds, truth

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-")
TRUE, FALSE = ("true", "t", "yes", "y", "1", "1.0", "1,0"), ("false", "f", "no", "n", "0", "0.0", "0,0")
# A comma before three digits may be a decimal mark or may group thousands.
TWO_READINGS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
EUROS_OF_TWO_READINGS = r"^\D*(€\D*[1-9]\d{0,2}[.,]\d{3}|[1-9]\d{0,2}[.,]\d{3}\D*€)\D*$"

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_CURRENCY = "[$€£¥₹]"
# An accountant's negative number, which is no tuple: (12.50), ($1,234) or (1,234.50).
_IN_BRACKETS = rf"\((\s*{_CURRENCY}\s*[\d.,]+|[\d.,]+\s*{_CURRENCY}|\d+(\.\d+)?|\d{{1,3}}(,\d{{3}})+\.\d+)\)"
_ISO_TIME = r"^\s*\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?\s*$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
# The other ways to write a date that have only one reading, each with its year, month and day.
_PLAIN_DATES = {
    r"^\s*(\d{4})[/.](\d\d?)[/.](\d\d?)\b": r"\1-\2-\3",
    rf"(?i)^\s*(?:\pL{{3}}, )?(\d\d?)[ -]{_MONTH}[ -](\d{{4}})\b,?": r"\3-\2-\1",
    rf"(?i)^\s*{_MONTH} (\d\d?),? (\d{{4}})\b,?": r"\3-\1-\2",
}
_COMPACT_DATE = r"^(19[7-9]|20[0-4])\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?$"
_FULL_WIDTH_NUMBER = "^[ -@\u3000\uff01-\uff20\uffe1\uffe5]+$"  # Digits and punctuation, in either width.
_PROBE = 64
_SPACE = "[ \u00a0\u202f'\u2019]"


def head(cells: Cells, count: int) -> list[str]:
    """The first cells that are not empty."""
    first: list[str] = cells.drop_null().slice(0, count).to_pylist()
    return first


def trimmed(cells: Cells) -> Cells:
    cells = pc.utf8_trim_whitespace(cells)
    return blank(cells, truth(pc.equal(cells, "")))


def narrowed(cells: Cells) -> Cells:
    """Numbers and dates that were typed in the full-width characters of East Asian keyboards, in ASCII."""
    if pc.all(pc.string_is_ascii(cells)).as_py() is not False:
        return cells
    is_number = matches(cells, _FULL_WIDTH_NUMBER)
    return pc.if_else(is_number, pc.utf8_normalize(cells, "NFKC"), cells) if is_number.any() else cells


def among(cells: Cells, words: Iterable[str]) -> Bools:
    return truth(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(list(words), pa.string())))


def matches(cells: Cells, pattern: str) -> Bools:
    return truth(pc.match_substring_regex(cells, pattern))


def unread(cells: Cells, read: Cells) -> Bools:
    """The rows in which there was something to read, and it could not be read."""
    lost = present(cells) & ~present(read)
    return lost & ~among(cells, ("", *MISSING)) if lost.any() else lost


def cast_all(cells: Cells, *kinds: Any) -> Cells | None:
    """The column in the first of these types that fits every cell."""
    for kind in kinds:
        try:
            for size in (2, 16 * _PROBE):  # A cast is slow to fail, as it words an error for each cell.
                cells.slice(0, size).cast(kind)
            return cells.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def decimal_marks(sample: Iterable[str]) -> set[str]:
    """The marks that can only be decimal marks in some of these cells."""
    sure = re.compile(r"[+-]?(?![1-9]\d{0,2}[.,]\d{3}$)[\d.,]*?([.,])\d+([eE][+-]?\d+)?%?")
    currency = re.compile(_CURRENCY)
    found = (sure.fullmatch(currency.sub("", cell).strip()) for cell in sample)
    return {match[1] for match in found if match and match[0].count(match[1]) == 1}


def numbers(cells: Cells, decimal: str | None) -> Cells:
    """int64 if every cell is written as a whole number, and otherwise float64."""
    whole = (pa.int64(), pa.uint64())
    if (read := cast_all(cells, *whole, *([] if decimal == "," else [pa.float64()]))) is not None:
        return no_nan(read)
    cells = pc.replace_substring(pc.utf8_trim_whitespace(narrowed(cells)), "\u2212", "-")
    if matches(cells, rf"{_CURRENCY}|^\(").any():
        cells = _without_currency(cells, decimal)
    percent = truth(pc.ends_with(cells, "%"))
    cells = pc.utf8_ltrim(pc.utf8_rtrim(cells, "% \u00a0") if percent.any() else cells, "+")
    cells = _with_point(cells, decimal)
    cells = blank(cells, ~matches(cells, _NUMBER))
    read = cast_all(cells, *whole, pa.float64())
    if percent.any():  # Moving the exponent gives the very number that the fraction would have.
        scaled = pc.if_else(percent & ~matches(cells, "[eEiI]"), pc.binary_join_element_wise(cells, "e-2", ""), cells)
        return blank(scaled.cast(pa.float64()), percent & matches(cells, "[eEiI]"))
    return read


def _without_currency(cells: Cells, decimal: str | None) -> Cells:
    """`$1,234.50` and `(12.50)` as plain numbers. Amounts in a second currency stay as they are, and so unread."""
    for sign in currencies(cells)[:1]:
        is_priced = matches(cells, f"[{sign}]")
        bare = pc.replace_substring_regex(
            cells, f"^([(+-]?){_SPACE}*[{sign}]{_SPACE}*|{_SPACE}*[{sign}](\\)?)$", r"\1\2"
        )
        bare = pc.replace_substring_regex(bare, "^-$", "0")  # How an accounting format shows nothing.
        if decimal is None and sign != "€":
            bare = pc.if_else(matches(bare, r"^\(?[+-]?\d{1,3},\d{3}\)?$"), pc.replace_substring(bare, ",", ""), bare)
        elif decimal is None:  # Much of Europe writes a thousand euros as €1.000.
            bare = blank(bare, matches(cells, EUROS_OF_TWO_READINGS))
        cells = pc.if_else(is_priced, bare, cells)
    return pc.replace_substring_regex(cells, r"^\(([\d.,]+)\)$", r"-\1")


def currencies(cells: Cells) -> list[str]:
    """The currency signs in the cells, in order of appearance."""
    signs = pc.extract_regex(cells.filter(matches(cells, _CURRENCY)), f"(?P<sign>{_CURRENCY})").field("sign")
    return list(pc.unique(signs).to_pylist())


def has_currency(cells: Cells) -> bool:
    return bool(matches(cells, rf"{_CURRENCY}|^\s*\(").any())


def _with_point(cells: Cells, decimal: str | None) -> Cells:
    """Remove marks that group thousands, and make the decimal mark a point."""
    if decimal is None:
        with_comma = matches(cells, r"^[^,]*,[^,.]*$")
        either = pc.if_else(with_comma, _with_point(cells, ","), _with_point(cells, "."))
        return blank(either, matches(cells, TWO_READINGS))
    group = f"({_SPACE}|[{'.' if decimal == ',' else ','}])"
    if (is_grouped := matches(cells, rf"^-?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?$")).any():
        cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, group, ""), cells)
    return pc.replace_substring(cells, ",", ".") if decimal == "," else cells


def no_nan(cells: Cells) -> Cells:
    return blank(cells, truth(pc.is_nan(cells))) if pa.types.is_floating(cells.type) else cells


def flags(cells: Cells) -> Cells:
    coded = narrowed(cells).dictionary_encode()
    yes, no = among(coded.dictionary, TRUE), among(coded.dictionary, FALSE)
    return pa.array(yes, mask=~(yes | no)).take(coded.indices)


def times(cells: Cells, time_format: str | None) -> Cells:
    """Seconds since 1970, from a `strptime` format or a form with one reading. A time with no zone counts as UTC."""
    cells = trimmed(narrowed(cells))
    read = None if time_format else cast_all(cells, pa.timestamp("ns", "UTC"), pa.timestamp("ns"))
    if read is None:
        import pandas as pd

        cells = pc.replace_substring_regex(_as_iso(cells), " ?(UTC|GMT)$", "Z") if time_format is None else cells
        read = pa.array(pd.to_datetime(cells.to_pandas(), format=time_format or "ISO8601", utc=True, errors="coerce"))
    return seconds(read)


def _as_iso(cells: Cells) -> Cells:
    """Dates such as 2024/1/31, 31 Jan 2024 and January 31, 2024 as 2024-01-31."""
    given = cells
    for pattern, order in _PLAIN_DATES.items():
        cells = pc.replace_substring_regex(cells, pattern, order)
    if cells.equals(given):
        return cells
    for number, month in enumerate(_MONTHS, 1):
        cells = pc.replace_substring_regex(cells, f"(?i)-{month}-", f"-{number}-")
    cells = pc.replace_substring_regex(cells, r"^(\d{4})-(\d)-", r"\1-0\2-")
    return pc.replace_substring_regex(cells, r"^(\d{4}-\d\d)-(\d)\b", r"\1-0\2")


def are_times(cells: Cells) -> bool:
    """Whether all text is times that have only one reading, apart from empty cells."""
    start = cells.drop_null().slice(0, _PROBE)
    if not re.search(r"\d{4}[-/.／－]\d\d?[-/.／－]|[a-zA-Z.,\d][ -]\d{4}\b", "\n".join(start.to_pylist())):
        return False
    start = _as_iso(narrowed(start))
    return bool(matches(start, _ISO_TIME).any()) and not unread(cells, times(cells, None)).any()


def are_compact_dates(cells: Cells) -> bool:
    """Whether all numbers spell dates, as 20261101 and 202611010930 do."""
    given = cells.drop_null()
    parts = given.slice(0, _PROBE), given
    return pa.types.is_integer(cells.type) and all(matches(p.cast(pa.string()), _COMPACT_DATE).all() for p in parts)


def is_nested(cells: Cells) -> bool:
    """Whether the cells look like lists or mappings."""
    first = map(str.strip, head(cells, 9))
    ends = ["" if re.fullmatch(_IN_BRACKETS, cell) else cell[:1] + cell[-1:] for cell in first]
    return 2 * sum(pair in ("[]", "()", "{}") for pair in ends) > len(ends)


def nested(cells: Cells) -> Cells:
    """Lists and mappings as JSON, Python or NumPy prints them."""
    cells = trimmed(cells)
    cells = blank(cells, among(cells, MISSING))
    if (matches(cells, r"^[\[(][^\[\](){}]*[\])]$") == present(cells)).all():
        inner = pc.utf8_trim_whitespace(pc.replace_substring(pc.utf8_trim(cells, "[]()"), ",", " "))
        lists = pc.utf8_split_whitespace(inner)
        if (items := cast_all(lists.values, pa.int64(), pa.float64())) is not None:
            return pa.ListArray.from_arrays(lists.offsets, items, mask=lists.is_null())
    values = [_literal(cell) for cell in cells.to_pylist()]
    kind = next((type(value) for value in values if value is not None), list)
    return from_python([value if isinstance(value, kind) else None for value in values])


def _literal(cell: str | None) -> Any:
    for parse in (json.loads, ast.literal_eval) if cell else ():
        try:
            value = parse(cell or "")
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return list(value) if isinstance(value, tuple) else value if isinstance(value, list | dict) else None
    return None


def defused(cells: Cells) -> Cells:
    """Put a quote before text that a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(cells, r"^('*(\s*[=+\-@]|[\t\r]))", r"'\1")


def restored(cells: Cells) -> Cells:
    """Undo `defused`."""
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, r"^'('*(\s*[=+\-@]|[\t\r]))", r"\1")
