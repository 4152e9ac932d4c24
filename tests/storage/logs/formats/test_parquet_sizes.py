"""A Parquet footer's sizes are checked before any row is read."""

import base64

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollbook as rb
from rollbook.storage.logs.formats.parquet import read_parquet
from rollbook.storage.logs.source import CHUNK_BYTES, LogFile, Settings

STEP = {"action": [0], "reward": [1.0]}


@pytest.fixture
def unread(monkeypatch):
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *_, **__: pytest.fail("rows were read"))


def test_an_empty_cell_of_a_huge_type_is_refused(folder, unread):
    table = pa.table(STEP | {"obs": pa.nulls(1, pa.list_(pa.float64()))})
    declared = table.schema.set(2, pa.field("obs", pa.list_(pa.float64(), 2**30)))
    with pq.ParquetWriter(folder / "log.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(declared.serialize())})
    with pytest.raises(rb.InputError, match=r"log.parquet.*one row declares 8,589,934,608 bytes"):
        rb.import_logs(folder / "log.parquet")


def test_a_small_file_of_very_many_rows_is_refused(folder, unread, monkeypatch):
    monkeypatch.setattr("rollbook.storage.logs.source.MAX_ITEM_BYTES", 1 << 20)
    monkeypatch.setattr("rollbook.storage.logs.source.MAX_EXPANSION", 100)
    table = pa.table({name: np.zeros(1 << 20) for name in STEP})
    pq.write_table(table, folder / "log.parquet", compression="zstd", use_dictionary=False)
    with pytest.raises(rb.InputError, match=r"log.parquet.*the file declares 16,7\d\d,\d+ bytes"):
        rb.import_logs(folder / "log.parquet")


def test_a_long_text_in_every_row_is_read_a_few_megabytes_at_a_time(folder):
    config = pa.DictionaryArray.from_arrays(np.zeros(400, np.int32), ["x" * 100_000])
    pq.write_table(pa.table({"reward": np.ones(400), "config": config}), folder / "log.parquet", store_schema=False)
    chunks = list(read_parquet(LogFile("log", folder / "log.parquet"), Settings()))
    assert sum(len(chunk.rows) for chunk in chunks) == 400
    assert max(chunk.table.nbytes for chunk in chunks) < 1.1 * CHUNK_BYTES
