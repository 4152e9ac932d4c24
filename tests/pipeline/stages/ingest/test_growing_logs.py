"""Logs of many files, which arrive, change and go."""

import os
import shutil
import sys

import numpy as np
import pytest
from log_tables import by_id, contents, csv_text, run_source

import rollbook as rb
from rollbook.storage.logs import reading
from rollbook.storage.logs.formats import csv
from rollbook.storage.logs.ingest import external_sort

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")

HEADER = ["episode", "step", "action", "reward", "done"]


@pytest.fixture
def read(monkeypatch):
    """The names of the files that have been parsed."""
    names, original = [], reading.read_rows
    monkeypatch.setattr(
        reading, "read_rows", lambda reader, own: names.append(reader.file.name) or original(reader, own)
    )
    return names


@pytest.fixture
def log(write):
    return lambda name, *rows, header=HEADER: write(f"logs/{name}.csv", csv_text(rows, header))


def stored():
    return rb.open_dataset("store", "log")


def test_only_a_new_file_is_read_unless_it_continues_an_episode(log, read):
    log("1", ["a", 0, "up", 1, True], ["b", 0, "right", 2, False])
    log("2", ["c", 0, "up", 3, True])
    run_source("logs/*.csv")
    read.clear()
    assert run_source("logs/*.csv")["work"]["import"] == {"computed": 0, "reused": 1}
    assert (read, stored().version) == ([], 1)

    log("3", ["d", 0, "down", 4, True])
    assert run_source("logs/*.csv")["work"]["import"] == {"computed": 1, "reused": 1}
    assert read == ["logs/3.csv"]
    assert stored().labels["action"] == ("right", "up", "down")
    assert stored().load().spaces["action"]["n"] == 3

    read.clear()
    log("4", ["b", 1, "up", 5, True])
    run_source("logs/*.csv")
    assert read == ["logs/4.csv", "logs/1.csv"]
    assert {id: rewards for id, (rewards, *_) in by_id(stored()).items()} == {"a": [1], "b": [2, 5], "c": [3], "d": [4]}
    assert by_id(rb.open_dataset("store", "log", version=1))["b"] == ([2], False, False)


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_arrival_gives_the_episodes_that_were_written(folder, log, monkeypatch, seed):
    for module, limit, size in [
        (external_sort, "PIECE_BYTES", 600),
        (external_sort, "SHARD_BYTES", 6000),
        (external_sort, "_BLOCK_BYTES", 300),
        (external_sort, "_COLUMN_BYTES", 0),
        (csv, "MAX_ROW_BYTES", 256),
        (reading, "CHUNK_BYTES", 1),
    ]:
        monkeypatch.setattr(module, limit, size)
    random = np.random.default_rng(seed)
    name = (int, "user{}".format)[seed % 2]
    rewards = {name(k * 7 - 20): random.integers(9, size=random.integers(1, 7)).tolist() for k in range(30)}
    rows = [[id, t, t % 3, r, t == len(own) - 1] for id, own in rewards.items() for t, r in enumerate(own)]
    files = np.concatenate([np.sort(random.integers(3, size=len(own))) for own in rewards.values()])
    for file in ((0, 1, 2), (2, 1, 0), (1, 0, 2), (1, 2, 0))[seed]:  # None leaves a gap inside an episode.
        log(str(file), *(rows[k] for k in random.permutation(np.flatnonzero(files == file))))
        result = run_source("logs")
    assert by_id(stored()) == {id: (own, True, False) for id, own in rewards.items()}
    assert sum(result["work"]["import"].values()) > 2


def test_a_changed_or_removed_file_takes_its_rows_and_labels_with_it(log):
    log("1", ["a", 0, "left", 1, True])
    second = log("2", ["b", 0, "lfet", 2, True])
    run_source("logs")
    log("2", ["b", 0, "left", 3, False], ["b", 1, "left", 4, True])
    run_source("logs")
    assert by_id(stored()) == {"a": ([1], True, False), "b": ([3, 4], True, False)}
    assert stored().labels["action"] == ("left",)
    second.unlink()
    run_source("logs")
    assert by_id(stored()) == {"a": ([1], True, False)}


def test_files_without_ids_are_added_and_their_spaces_grow(log, read):
    header = ["state", "action", "reward"]
    log("b", [0, 0, 1], [1, 1, 2], header=header)
    run_source("logs")
    log("a", [5, 3, 3], header=header)
    run_source("logs")
    assert read == ["logs/b.csv", "logs/a.csv"]
    assert contents(stored())["reward"] == [1, 2, 3]
    assert [space["n"] for space in stored().load().spaces.values()] == [6, 4]


def test_a_file_that_changes_a_columns_type_changes_it_everywhere(log):
    log("1", [1, 0, 7, 1, False])
    run_source("logs")
    log("2", [1, 1, "stop", 2, True], ["x", 0, "stop", 3, True])
    run_source("logs")
    assert by_id(stored()) == {"1": ([1, 2], True, False), "x": ([3], True, False)}
    assert sorted(contents(stored())["action"]) == ["7", "stop", "stop"]


def test_ids_that_repeat_between_files_need_per_file(log):
    log("1", [0, 0, 0, 1, True])
    log("2", [0, 0, 0, 2, True])
    with pytest.raises(rb.InputError, match=r"2\.csv, row 2.*1\.csv, row 2.*ids: per_file"):
        run_source("logs")
    assert contents(rb.import_logs("logs", ids="per_file"))["reward"] == [1, 2]


def test_rows_without_steps_follow_the_files_numbers(log):
    for number in (10, 9):
        log(f"part-{number}", ["a", 0, number], header=["episode", "action", "reward"])
        run_source("logs")
    assert by_id(stored()) == {"a": ([9, 10], True, False)}


def test_a_later_file_ends_episodes_that_have_gone_idle(log):
    header, source = ["episode", "timestamp", "action", "reward"], {"path": "logs", "end": {"idle": "7d"}}
    log("1", ["a", "2024-01-01", 0, 1], ["b", "2024-01-05", 0, 2], header=header)
    assert run_source(source)["datasets"]["log"]["unfinished"] == 2
    log("2", ["c", "2024-01-09", 0, 3], header=header)
    run_source(source)
    assert by_id(stored()) == {"a": ([1], True, False), "b": ([2], False, False), "c": ([3], False, False)}


def test_a_skipped_episode_returns_once_its_gap_is_filled(log):
    source = {"path": "logs", "skip_bad_episodes": True}
    log("1", ["a", 0, 0, 1, False], ["a", 2, 0, 3, True], ["b", 0, 0, 1, True])
    assert any("skipped" in warning for warning in run_source(source)["warnings"])
    log("2", ["a", 1, 0, 2, False])
    assert not any("skipped" in warning for warning in run_source(source)["warnings"])
    assert by_id(stored())["a"] == ([1, 2, 3], True, False)


def test_a_deleted_cache_and_a_repaired_shard_lose_nothing(folder, log, cli):
    log("1", ["a", 0, 0, 1, False])
    run_source("logs")
    shutil.rmtree("store/derived")
    log("2", ["a", 1, 0, 2, True])
    run_source("logs")
    for shard in (folder / "store/shards").iterdir():
        shard.write_bytes(b"lost")
    with pytest.raises(rb.DamageError):
        run_source("logs")
    cli("verify", "store", "--repair")
    assert run_source("logs")["work"]["import"]["computed"] == 1
    assert by_id(stored()) == {"a": ([1, 2], True, False)}


def test_a_file_still_being_written_waits(folder, log):
    from rollbook.pipeline.cli.common import run_quietly
    from rollbook.pipeline.engine.session import Options

    os.utime(log("1", ["a", 0, 0, 1, True]), (0, 0))
    log("2", ["b", 0, 0, "half a ro"])
    result = run_quietly({"datasets": {"log": {"source": "logs"}}}, Options(settle=60), "store")
    assert (result.datasets["log"].episodes, len(result.waiting)) == (1, 1)


def test_a_run_with_nothing_new_loads_no_table_library(log, write):
    import subprocess

    log("1", ["a", 0, 0, 1, True])
    write("job.yaml", "store: store\ndatasets: {log: {source: logs}}")
    rb.run("job.yaml")
    code = "import sys, rollbook; rollbook.run('job.yaml'); print({'pyarrow', 'pandas', 'zarr'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_on_a_cluster(folder, log, client):
    log("1", ["a", 0, 0, 1, False])
    log("2", ["a", 1, 0, "?", True])
    with pytest.raises(rb.InputError, match=r"logs/2\.csv, row 2"):
        rb.import_logs("logs", store="store", cluster=client)
    assert not (folder / "store").exists()
    log("2", ["a", 1, 0, 2, True])
    assert by_id(rb.import_logs("logs", store="store", cluster=client)) == {"a": ([1, 2], True, False)}
    assert not list((folder / "store/tmp").iterdir())
