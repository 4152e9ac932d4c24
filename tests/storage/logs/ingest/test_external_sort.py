import numpy as np
import pyarrow as pa
import pytest

from rollbook.storage.layout import Column
from rollbook.storage.logs.ingest import external_sort
from rollbook.storage.logs.ingest.schema import LogSchema
from rollbook.storage.store import Store


@pytest.mark.parametrize(("rows", "columns"), [(50_000, 3), (200, 6000)])
def test_a_piece_is_mostly_its_values_however_wide(tmp_path, rows, columns):
    random, scratch = np.random.default_rng(0), Store.at(tmp_path)
    values = {"sort_key": random.permutation(rows)} | {f"info.c{n}": random.normal(size=rows) for n in range(columns)}
    table = pa.table(values)
    piece = external_sort.write_piece(scratch, "", [table])
    assert len(piece.first) > 1
    assert piece.offsets[-1] < 1.3 * table.nbytes

    schema = LogSchema("log", {}, {name: Column(cells.dtype.name) for name, cells in values.items()})
    low, high = rows // 3, rows // 2
    found = external_sort.gather(scratch, [piece], low, high, schema)
    assert found.equals(table.take(np.argsort(values["sort_key"])[low : high + 1]))
