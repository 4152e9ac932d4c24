"""Formats, loaders and loops are rows of tables, whose functions are imported only when needed."""

from functools import partial

import pytest
from dask.utils import key_split

from rollbook.pipeline.engine.graph import Work, merge_tree
from rollbook.pipeline.engine.schedulers.base import dask_graph
from rollbook.storage.logs.formats.table import FORMATS
from rollbook.tasks.estimators.shards import merge_shards
from rollbook.tasks.policies.loaders.table import LOADERS
from rollbook.tasks.rollout.loops import LOOPS

ROWS = [(row, name) for rows, name in ((FORMATS, "read"), (LOADERS, "load"), (LOOPS, "run")) for row in rows]


@pytest.mark.parametrize(("row", "name"), ROWS, ids=[row.function for row, _ in ROWS])
def test_every_row_names_its_function(row, name):
    assert getattr(row, name).__name__ == row.function.partition(":")[2]


def test_the_dashboard_groups_tasks_by_their_kind():
    shards = [Work(key * 32, partial(print), kind="estimate") for key in "0a"]
    works = {work.key: work for work in (*shards, merge_tree(merge_shards, shards))}
    graph = dask_graph(works, lambda work: (print,), "1f2e3d4c")
    assert list(map(key_split, graph)) == ["estimate", "estimate", "merge_shards"]
