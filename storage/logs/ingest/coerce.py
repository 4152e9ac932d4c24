"""Reads a chunk's columns as what their roles need, and names the row of any cell that will not do."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...doubts import Doubt, Spoils
from ...errors import InputError
from ..arrow import parse_text, rllib_arrays
from ..arrow.convert import (
    blank,
    copied,
    innermost,
    is_empty,
    is_list,
    is_text,
    is_wide_map,
    leaf_columns,
    present,
    rectangular,
    reshaped,
    seconds,
    shown,
    to_numpy,
    truth,
)
from ..source import EXCEL_DAYS, SECONDS, Cells, Chunk, Faults, Settings
from .roles import fold, is_index, is_probs

_EXACT = 2**53  # Floats hold every whole number below this.
_EPOCH = 10**8  # A step number above this is a time.
_EXCEL_1970, _EXCEL_2000, _EXCEL_2050 = 25_569, 36_526, 54_789  # Excel counts days from the end of 1899.
_NUMBERS = (pa.int64(), pa.uint64(), pa.float64())
_FLAG_WORDS = ("true", "false", "yes", "no", "t", "f", "y", "n")


class Values:
    """A chunk's columns by name, with mappings spread into a column for each key."""

    def __init__(self, chunk: Chunk, settings: Settings, file: str) -> None:
        self.chunk, self.settings = chunk, settings
        self.faults = Faults(
            lambda row: f"{file}, row {chunk.rows[row]}", len(chunk.rows), skip=settings.skip_bad_episodes
        )
        self._kept_as_text = {fold(name) for name in settings.text}
        self.columns: dict[str, Cells] = {}
        self.doubts = chunk.doubts
        self.dated: set[str] = set()  # The columns that `order` has read as dates.
        for header, column in zip(chunk.table.column_names, chunk.table.columns, strict=True):
            for name, cells in () if is_index(header) else self._spread(header.strip(), column):
                if name in self.columns:
                    raise InputError(f"{file}: two columns are named {name!r}. Rename one.")
                self.columns |= self._opened(name, cells)

    def _spread(self, name: str, cells: Cells) -> Iterable[tuple[str, Cells]]:
        """A column for each key of a mapping. The probabilities of a few of many actions stay one column."""
        if is_probs(name, self.settings) and is_wide_map(cells):
            return [(name, copied(cells))]
        return leaf_columns(name, cells)

    def _stays_text(self, name: str) -> bool:
        if name in self.chunk.partitions and parse_text.head(self.columns.get(name, pa.nulls(0)), 1) == ["NA"]:
            return True  # It is Namibia or North America, since Hive has a word of its own for no value.
        return fold(name) in self._kept_as_text

    def _opened(self, name: str, cells: Cells) -> dict[str, Cells]:
        """Text that holds lists, mappings or compressed arrays, as those."""
        if not is_text(cells) or self._stays_text(name) or name in self.chunk.labels:
            return {name: cells}
        if rllib_arrays.is_packed(cells):
            return {name: rllib_arrays.unpack_cells(cells, name, self.faults)}
        read = parse_text.nested(cells) if parse_text.is_nested(cells) else cells
        return (
            {name: cells} if is_text(read) or parse_text.unread(cells, read).any() else dict(self._spread(name, read))
        )

    def _refuse(self, bad: Any, name: str, expected: str, *, fatal: bool = False, advise_skip: bool = True) -> None:
        cells = self.columns[name]
        self.faults.add(
            bad, name, lambda row: f"found {shown(cells, row)}, but {expected}", fatal=fatal, advise_skip=advise_skip
        )

    def _scalars(self, name: str) -> Cells:
        cells = self.columns[name]
        if is_list(cells):
            cells, ragged = rectangular(cells)
            cells = cells if is_empty(cells) else reshaped(cells, ())
            self._refuse(ragged | (present(cells) & is_list(cells)), name, "expected one value.", fatal=is_list(cells))
        if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
            return cells.cast(pa.string())
        return cells

    def _refuse_unread(
        self, name: str, cells: Cells, read: Cells, advice: str = "", *, advise_skip: bool = True
    ) -> None:
        if (bad := parse_text.unread(cells, read)).any():
            if len(signs := parse_text.currencies(cells)) > 1:
                self._refuse(bad, name, f"the column mixes {' and '.join(signs)}. Convert to one currency.", fatal=True)
            doubt = "its comma could be a decimal mark or group thousands. Say which with `decimal`."
            self._refuse(
                bad & parse_text.matches(parse_text.trimmed(cells), parse_text.TWO_READINGS), name, doubt, fatal=True
            )
            doubt = "its mark could be a decimal one or group thousands. Say which mark is decimal with `decimal`."
            self._refuse(bad & parse_text.matches(cells, parse_text.EUROS_OF_TWO_READINGS), name, doubt, fatal=True)
            self._refuse(bad, name, f"expected a number.{advice}", advise_skip=advise_skip)

    def numbers(self, name: str, *, advise_skip: bool = True) -> Cells:
        """One number a row, in its own type. NaN counts as empty."""
        cells = self._scalars(name)
        if is_text(cells):
            self._refuse_unread(name, cells, read := self._flags_or_numbers(cells), advise_skip=advise_skip)
            cells = read
        self._refuse(present(cells) & pa.types.is_timestamp(cells.type), name, "expected a number.", fatal=True)
        return cells.cast(pa.int64()) if cells.type in (pa.null(), pa.bool_()) else parse_text.no_nan(cells)

    def floats(self, name: str, *, advise_skip: bool = True) -> Cells:
        return self.numbers(name, advise_skip=advise_skip).cast(pa.float64(), safe=False)

    def currencies(self, name: str) -> list[str]:
        """The signs with which a column's first amounts are written."""
        cells = self.columns[name]
        return parse_text.currencies(parse_text.narrowed(cells.drop_null().slice(0, 64))) if is_text(cells) else []

    def _flags_or_numbers(self, cells: Cells, words: tuple[str, ...] = _FLAG_WORDS) -> Cells:
        first = [cell.strip() for cell in parse_text.head(cells, 1)]
        # PostgreSQL writes t and f. Beside other letters, as in f and m, they are labels.
        is_postgres = words and first in (["t"], ["f"]) and set(pc.unique(cells).to_pylist()) <= {"t", "f", None}
        if is_postgres or any(cell.lower() in words for cell in first):
            return parse_text.flags(cells)
        return parse_text.numbers(cells, self.chunk.decimal)

    def flags(self, name: str) -> Cells:
        cells = self._scalars(name)
        if is_text(cells):
            read = parse_text.flags(cells)
            self._refuse(parse_text.unread(cells, read), name, "expected true or false, yes or no, or 1 or 0.")
        elif pa.types.is_boolean(cells.type):
            read = cells
        else:
            values = to_numpy(self.numbers(name))
            self._refuse((values != 0) & (values != 1), name, "a flag is 1 or 0.")
            read = pa.array(values == 1)
        return read.fill_null(False)

    def order(self, name: str, *, counts: bool) -> Cells:
        """int64 for step numbers, if it `counts` and holds such; otherwise float64, with dates in seconds."""
        cells = self._scalars(name)
        if pa.types.is_timestamp(cells.type):
            return seconds(cells)
        pattern = self.settings.strptime_format
        if is_text(cells):
            head = parse_text.narrowed(cells.drop_null().slice(0, 64))
            is_dated = pattern or parse_text.matches(head, r"\d[-/:]\w|\d\.\d+\.\d|\pL.* \d").any()
            if is_dated and not (counts and parse_text.cast_all(head, pa.int64())):
                return self._dates(name, cells)
        read = as_integers(self.numbers(name))
        if counts and pa.types.is_integer(read.type) and (pc.max(read).as_py() or 0) < _EPOCH:
            return read.cast(pa.int64())
        if is_empty(read):
            return read.cast(pa.float64())
        if pattern and parse_text.are_compact_dates(read):
            return self._dates(name, read.cast(pa.string()))
        if self.settings.time_format == EXCEL_DAYS:
            return self._excel_dates(name, read)
        if self.settings.time_format != SECONDS and (self.settings.idle or self.settings.wait):
            self._check_seconds(name, read)
        return read.cast(pa.float64(), safe=False)

    def _dates(self, name: str, cells: Cells) -> Cells:
        pattern = self.settings.strptime_format
        read = parse_text.times(cells, pattern)
        advice = "that is not an ISO 8601 time. Say how to read it with `time_format`, such as '%d/%m/%Y %H:%M'."
        expected = f"`time_format` is {pattern!r}." if pattern else advice
        self._refuse(parse_text.unread(cells, read), name, expected, advise_skip=False)
        self.dated.add(name)
        return read

    def _excel_dates(self, name: str, read: Cells) -> Cells:
        days = to_numpy(read.cast(pa.float64(), safe=False), np.nan)
        is_no_date = (days < 1) | (days > 2 * _EXCEL_2050)
        self._refuse(is_no_date, name, "`time_format` is 'excel', which counts days from 1900.", advise_skip=False)
        self.dated.add(name)
        return pa.array(((days - _EXCEL_1970) * 86_400).round(3), mask=np.isnan(days))

    def _check_seconds(self, name: str, read: Cells) -> None:
        """Any numbers put rows in order, but a length of time between them needs their unit."""
        least, most = pc.min_max(read).as_py().values()
        if parse_text.are_compact_dates(read):
            looks, pattern = "a date in digits", "%Y%m%d%H%M%S"[: len(str(most)) - 2]
        elif least >= _EXCEL_2000 and most < _EXCEL_2050:
            looks, pattern = "a date as Excel numbers it", EXCEL_DAYS
        else:
            return
        advice = f"If it is, set `time_format: {pattern!r}`. If it counts seconds, set `time_format: {SECONDS}`."
        if pattern == EXCEL_DAYS and not self.settings.wait:  # A simulator's clock passes through these numbers too.
            text = f"{name!r} is read as seconds, but looks like {looks}. {advice}"
            self.doubts += (Doubt("days as seconds", text, Spoils.DECISIONS),)
        else:
            self._refuse(present(read), name, f"that looks like {looks}. {advice}", fatal=True)

    def holds_times(self, name: str) -> bool:
        """Whether a column is typed as times, or is all text that can only be times."""
        cells = self.columns[name]
        if pa.types.is_timestamp(cells.type):
            return True
        return is_text(cells) and not self._stays_text(name) and parse_text.are_times(cells)

    def ids(self, name: str) -> Cells:
        """int64, or text that keeps its spelling. An id never passes through a float."""
        cells = self._scalars(name)
        if is_text(cells) and not _is_counting(cells):
            cells = parse_text.restored(parse_text.trimmed(parse_text.narrowed(cells)))
            rounded = parse_text.matches(cells, r"^\d[.,]\d+[eE]\+\d+$")
            self._refuse(rounded, name, "an id in this notation has lost digits. Save it as text.", fatal=True)
            cells = pc.replace_substring_regex(cells, r"^(-?\d+)[.,]0$", r"\1")
        elif pa.types.is_floating(cells.type):
            exact = 2 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
            rounded = np.abs(to_numpy(cells := parse_text.no_nan(cells))) > exact
            self._refuse(rounded, name, "a float this large has lost digits. Save ids as integers or text.", fatal=True)
            cells = as_integers(cells)
        self._refuse(~present(cells), name, "every row needs one.", fatal=True)
        countable = pa.types.is_integer(cells.type) or (is_text(cells) and _is_counting(cells))
        whole = parse_text.cast_all(cells, pa.int64()) if countable else None
        return cells.cast(pa.string()) if whole is None else whole

    def feature(self, name: str, *, label: bool = False) -> Cells:
        """An observation or an action: numbers, an array of them, or text. A `label` may be any word."""
        cells = self.columns[name]
        if is_text(cells) and name in self.chunk.labels:
            return cells
        if is_text(cells) and not self._stays_text(name) and parse_text.is_nested(cells):
            read = parse_text.nested(cells)
            self._refuse(
                parse_text.unread(cells, read) | (present(read) & is_text(read)),
                name,
                "expected a list like the others.",
            )
            cells = read
        if is_list(cells):
            cells, ragged = rectangular(cells)
            self._refuse(ragged, name, f"the other rows have the shape {innermost(cells)[1]}.")
            return cells
        if self._stays_text(name) or not is_text(cells):
            return self._plain(name, cells)
        is_typed = not self.chunk.untyped and name not in self.chunk.partitions
        if is_typed and not parse_text.matches(cells.slice(0, 64), r"^-?\d+\.\d+$").any():
            return cells  # Typed text is taken at its word, unless it is plainly measurements.
        is_name = label and (_is_padded(cells) or parse_text.has_currency(cells))  # As is an offer of "$5".
        read = None if is_name else self._guess(cells, () if label else ("true", "false"))
        if read is None:
            return parse_text.restored(parse_text.trimmed(cells))
        self._refuse_unread(name, cells, read, " If the column holds labels, list it under `text`.")
        return read

    def _guess(self, cells: Cells, words: tuple[str, ...]) -> Cells | None:
        """The column as numbers or flags, if that is what most of its cells are."""
        head = cells.drop_null().slice(0, 64)
        for part in (head, cells):
            read = self._flags_or_numbers(part, words)
            odd = parse_text.unread(part, read)
            if (
                odd.any()
                and (odd & ~parse_text.matches(part, parse_text.TWO_READINGS)).sum() > len(read) - read.null_count
            ):
                return None
        return None if is_empty(read) and not odd.any() and parse_text.among(head, ("none", "-")).any() else read

    def _plain(self, name: str, cells: Cells) -> Cells:
        if self._stays_text(name):
            return parse_text.restored(parse_text.trimmed(as_integers(cells).cast(pa.string())))
        return seconds(cells) if pa.types.is_timestamp(cells.type) else cells

    def extra(self, name: str) -> Cells:
        """Any other column, which is never a reason to refuse a log. Raises TypeError if it is ragged."""
        cells = self.columns[name]
        if is_list(cells):
            cells, ragged = rectangular(cells)
            if ragged.any():
                raise TypeError(f"its lists differ in length, as at {self.faults.locate(int(np.argmax(ragged)))}")
            return cells
        if self._stays_text(name) or not (is_text(cells) and (self.chunk.untyped or name in self.chunk.partitions)):
            return self._plain(name, cells)
        if _is_padded(cells):
            return parse_text.restored(parse_text.trimmed(cells))
        if self.chunk.decimal == "." and (read := parse_text.cast_all(cells, *_NUMBERS)) is not None:
            return parse_text.no_nan(read)  # Most columns of a wide table end here.
        read = self._guess(cells, ("true", "false", "yes", "no"))
        return (
            parse_text.restored(parse_text.trimmed(cells))
            if read is None or parse_text.unread(cells, read).any()
            else read
        )


def as_integers(cells: Cells) -> Cells:
    """Floats that are all whole as integers, since pandas makes floats of integers beside an empty cell."""
    if not pa.types.is_floating(cells.type):
        return cells
    values = to_numpy(cells := parse_text.no_nan(cells))
    is_whole = ((values == np.floor(values)) & (np.abs(values) <= _EXACT)).all()
    return blank(pa.array(values.astype(np.int64)), ~present(cells)) if is_whole else cells


def _is_padded(cells: Cells) -> bool:
    """Whether there is a code such as 007, which a number would not spell the same way."""
    cells = parse_text.narrowed(cells)
    doubtful = pc.and_not(pc.starts_with(cells, "0"), pc.or_(pc.starts_with(cells, "0."), pc.equal(cells, "0")))
    return bool(truth(doubtful).any() and parse_text.matches(cells.filter(doubtful), r"^0(\d+|x.*)$").any())


def _is_counting(cells: Cells) -> bool:
    """Whether all text is whole numbers with no leading zero, so that a number spells it the same way."""
    if pc.any(pc.starts_with(cells, "-")).as_py():
        return bool(parse_text.matches(cells, r"^(0|-?[1-9]\d*)$").all())
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    return bool(pc.all(pc.ascii_is_decimal(cells)).as_py() and not pc.any(padded).as_py())
