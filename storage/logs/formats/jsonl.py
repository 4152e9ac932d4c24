"""JSON with one record a line: a table's row, an RLlib batch or a DSJSON decision. Or one whole document."""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from ...errors import InputError
from ..arrow.convert import from_python, is_sparse
from ..ingest.roles import is_probs
from ..source import CHUNK_BYTES, MAX_ITEM_BYTES, Chunk, LogFile, Settings, Table
from ..text import open_text
from . import dsjson, json_results, rllib

_SAMPLED_LINES = 1000
_BY_COLUMN = 'it holds a table column by column. Save it with `to_json(orient="records", lines=True)`'


def read_json(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    blocks = _blocks(file, settings)
    if (first := next(blocks, None)) is None:
        return
    blocks = chain([first], blocks)
    if settings.format == "dsjson" or dsjson.holds_decisions(first[1]):
        yield from _decisions(file, blocks)
    elif first[1][0].lstrip().startswith("[") or _spans_lines(first[1]):
        yield _document_rows(_document(file, blocks))
    elif _is_by_column(record := _parse(file, first[0][0], first[1][0])):
        raise ValueError(_BY_COLUMN)
    elif len(first[1]) == 1 and not settings.named and not rllib.is_batch(record) and json_results.result_rows(record):
        yield _document_rows(_document(file, blocks))
    elif rllib.is_batch(record):
        for numbers, lines in blocks:
            for number, line in zip(numbers, lines, strict=True):
                yield from rllib.batch_chunks(_parse(file, number, line), file, number)
    else:
        yield from _records(file, blocks, next((name for name in record if is_probs(name, settings)), None))


def _records(file: LogFile, blocks: Iterator[tuple[list[int], list[str]]], probs: str | None) -> Iterator[Chunk]:
    known: dict[str, None] = {}
    for numbers, lines in blocks:
        table = _table(file, numbers, lines, probs)
        for name in known.keys() - set(table.column_names):  # A record may leave out an empty key.
            table = table.append_column(name, pa.nulls(len(table)))
        known |= dict.fromkeys(table.column_names)
        yield Chunk(table.select(list(known)), np.array(numbers), untyped=True)


def _decisions(file: LogFile, blocks: Iterator[tuple[list[int], list[str]]]) -> Iterator[Chunk]:
    has_skipped = False
    for numbers, lines in blocks:
        parsed = {at: _parse(file, at, line) for at, line in zip(numbers, lines, strict=True) if dsjson.is_record(line)}
        records = {at: record for at, record in parsed.items() if dsjson.counts(record)}
        has_skipped |= len(records) < len(lines)
        if rows := [dsjson.decision_row(record, f"{file.name}, row {at}") for at, record in records.items()]:
            spaces, is_constant = dsjson.offered(list(records.values()))
            doubts = (dsjson.VARYING_ACTIONS,) * (not is_constant) + (dsjson.SKIPPED_LINES,) * has_skipped
            yield Chunk(_from_records(rows), np.array(list(records)), spaces=spaces, doubts=doubts)


def _is_by_column(record: dict[str, Any]) -> bool:
    """Whether it is a whole table, as pandas writes one by default. A row's reward is never a mapping."""
    return bool(record) and all(isinstance(v, dict) and all(map(str.isdecimal, v)) for v in record.values())


def _blocks(file: LogFile, settings: Settings) -> Iterator[tuple[list[int], list[str]]]:
    """The lines that are not blank, with their numbers."""
    with open_text(file, settings) as stream:
        count = 0
        while block := stream.read(CHUNK_BYTES):
            block += (rest := stream.readline(MAX_ITEM_BYTES))
            if len(rest) == MAX_ITEM_BYTES:
                raise ValueError(f"a line passes the limit of {MAX_ITEM_BYTES:,} characters")
            lines = block.removesuffix("\n").split("\n")
            if numbers := [number for number, line in enumerate(lines, count + 1) if line.strip()]:
                yield numbers, [lines[number - count - 1] for number in numbers]
            count += len(lines)


def _parse(file: LogFile, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file.name}, row {number}: this is not valid JSON ({error.msg}, at character {error.pos + 1}). "
            "Each line must be one whole record; the file may be cut short."
        ) from None
    if not isinstance(record, dict):
        raise InputError(f"{file.name}, row {number}: expected keys with values, but found {line[:40]!r}.")
    return record


def _table(file: LogFile, numbers: Sequence[int], lines: Sequence[str], probs: str | None) -> Table:
    """Arrow reads most blocks. Python reads those with mixed types, or that Arrow would change.

    Arrow would also make a column for every action that the mappings under `probs` name.
    """
    records = (_parse(file, number, line) for number, line in zip(numbers, lines, strict=True))
    sample = [] if probs is None else list(islice(records, _SAMPLED_LINES))
    if probs is not None and is_sparse([record.get(probs) for record in sample]):
        return _from_records([*sample, *records])
    data = "\n".join(lines).encode()
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), options)
    except pa.ArrowInvalid:
        table = None
    if table is None or len(table) != len(lines) or any(map(_is_changed, table.columns)):
        return _from_records([*sample, *records])
    return table


def _is_changed(column: Any) -> bool:
    """Arrow makes a time of a label that looks like a date, and a float of an id above 2⁶³."""
    is_huge = pa.types.is_floating(column.type) and (np.abs(column.to_numpy()) >= 2.0**63).any()
    return bool(is_huge or pa.types.is_timestamp(column.type))


def _from_records(records: Sequence[dict[str, Any]]) -> Table:
    names = dict.fromkeys(chain.from_iterable(records))
    return pa.table({name: from_python([record.get(name) for record in records]) for name in names})


def _spans_lines(lines: Sequence[str]) -> bool:
    """Whether the first line only opens a record, as in a document that was saved with indents."""
    return len(lines) > 1 and lines[0].rstrip().endswith(("{", "[", ",")) and not lines[1].startswith("{")


def _document(file: LogFile, blocks: Iterator[tuple[list[int], list[str]]]) -> Any:
    whole, rows = io.StringIO(), []
    for numbers, lines in blocks:
        whole.write("\n".join(lines) + "\n")
        rows += numbers
        if whole.tell() > MAX_ITEM_BYTES:
            raise ValueError(f"one JSON document may take {MAX_ITEM_BYTES:,} characters; write one record a line")
    try:
        return json.loads(whole.getvalue())
    except json.JSONDecodeError as error:
        advice = "Write one record a line." if error.msg == "Extra data" else "The file may be cut short."
        row = rows[min(error.lineno, len(rows)) - 1]
        raise InputError(f"{file.name}, row {row}: this is not valid JSON ({error.msg}). {advice}") from None


def _document_rows(document: Any) -> Chunk:
    """A list of rows, or results of a kind that `json_results` knows."""
    if isinstance(document, dict):
        if _is_by_column(document):
            raise ValueError(_BY_COLUMN)
        if (records := json_results.result_rows(document)) is None:
            raise ValueError(
                f"it is one document with the keys {', '.join(list(document)[:8])}, and neither LeRobot's "
                "eval_info.json nor scores by task. Write one record a line, or give a function of yours under `format`"
            )
    elif not all(isinstance(record, dict) for record in document):
        raise ValueError("each item of its list must be keys with values")
    elif document and all(map(json_results.holds_episodes, document)):
        records = [row for record in document for row in json_results.episode_rows(record)]
    else:
        records = document
    return Chunk(_from_records(records), np.arange(len(records)) + 1, untyped=True)
