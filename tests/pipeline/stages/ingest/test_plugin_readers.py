"""A user's function as the reader of a log."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pyarrow as pa
import pytest

import rollbook as rb

ROWS = pd.DataFrame({"episode": [1, 2, 1, 2, 3], "step": [0, 0, 1, 1, 0], "action": 0, "reward": [1, 2, 4, 8, 16.0]})
READER = """
import sqlite3, contextlib
import pandas as pd

def read(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        yield from pd.read_sql("SELECT * FROM steps", database, chunksize=2)
"""
JOB = """
store: store
datasets:
  log: {source: {path: logs, format: "mine:read"}}
"""


@pytest.fixture
def database(write, folder):
    write("job.yaml", JOB)
    write("mine.py", READER)
    (folder / "logs").mkdir()
    with closing(sqlite3.connect(folder / "logs" / "steps.db")) as connection:
        ROWS.to_sql("steps", connection, index=False)
        yield connection


def total(result):
    entry = result["datasets"]["log"]
    return entry["episodes"], entry["metrics"]["PERFORMANCE/return_mean"] * entry["episodes"]


def test_a_query_is_imported_once_and_again_when_it_changes(database, write):
    assert total(rb.run("job.yaml")) == pytest.approx((3, 31))
    assert rb.run("job.yaml")["work"]["import"]["computed"] == 0
    write("mine.py", READER.replace("FROM steps", "FROM steps WHERE episode < 3"))
    assert total(rb.run("job.yaml")) == pytest.approx((2, 15))


def test_rows_that_a_live_database_holds_beside_its_file_count(database):
    database.execute("PRAGMA journal_mode=WAL")
    assert total(rb.run("job.yaml")) == pytest.approx((3, 31))
    with database:
        database.execute("INSERT INTO steps VALUES (4, 0, 0, 32)")
    assert total(rb.run("job.yaml")) == pytest.approx((4, 63))


def test_it_runs_on_a_cluster(database, client):
    assert total(rb.run("job.yaml", cluster=client)) == pytest.approx((3, 31))


@pytest.mark.parametrize("kind", [lambda: ROWS, lambda: pa.table(ROWS), lambda: [ROWS[:1], ROWS[1:]]])
def test_a_function_from_python_may_return_a_table_or_several(write, kind):
    data = rb.import_logs(write("any.bin", "x"), format=lambda path: kind())
    assert [episode["reward"].tolist() for episode in data] == [[1, 4], [2, 8], [16]]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def read(path:", "importing mine failed"),
        ("def read(path): raise KeyError('lost')", "KeyError: 'lost'"),
        ("def read(path): pass", "gave a NoneType"),
        ("def read(path): return [(1, 2)]", "gave a tuple"),
        ("def read(path): yield {'reward': 1.0}", "tables"),
    ],
)
def test_a_faulty_one_is_named_and_loses_nothing(database, cli, write, source, words):
    assert cli("run", "job.yaml").returncode == 0
    write("mine.py", source)
    failed = cli("run", "job.yaml")
    assert failed.returncode in (1, 2)
    assert "mine:read" in failed.stderr
    assert words in failed.stderr
    assert json.loads(cli("list", "store", "--json").stdout)["datasets"]["log"]["episodes"] == 3
