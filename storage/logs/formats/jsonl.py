"""JSON with one record a line: a table's row, an RLlib batch or a DSJSON decision. One list of rows is read too."""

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
from . import dsjson, rllib

_SAMPLED_LINES = 1000


def read_json(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    blocks = _blocks(file, settings)
    if (first := next(blocks, None)) is None:
        return
    blocks = chain([first], blocks)
    if settings.format == "dsjson" or dsjson.holds_decisions(first[1]):
        yield from _decisions(file, blocks)
    elif first[1][0].lstrip().startswith("["):
        yield from _list_of_rows(file, blocks)
    elif _is_by_column(record := _parse(file, first[0][0], first[1][0])):
        raise ValueError('it holds a table column by column. Save it with `to_json(orient="records", lines=True)`')
    elif rllib.is_batch(record):
        for numbers, lines in blocks:
            for number, line in zip(numbers, lines, strict=True):
                yield from rllib.batch_chunks(_parse(file, number, line), file, number)
    else:
        known: dict[str, None] = {}
        probs = next((name for name in record if is_probs(name, settings)), None)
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


def _list_of_rows(file: LogFile, blocks: Iterator[tuple[list[int], list[str]]]) -> Iterator[Chunk]:
    whole = io.StringIO()
    for _, lines in blocks:
        whole.write("\n".join(lines) + "\n")
        if whole.tell() > MAX_ITEM_BYTES:
            raise ValueError(f"one JSON list may take {MAX_ITEM_BYTES:,} characters; write one record a line")
    records = json.loads(whole.getvalue())
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("each item of its list must be keys with values")
    yield Chunk(_from_records(records), np.arange(len(records)) + 1, untyped=True)
