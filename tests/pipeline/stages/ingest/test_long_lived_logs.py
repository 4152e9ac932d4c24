"""Small shards are merged as a log grows, and what an earlier revision imported is read again."""

import shutil
from pathlib import Path

import pytest
from log_tables import by_id, returns, run_source

import rollbook as rb
from rollbook.pipeline.data.dataset import unwrap
from rollbook.pipeline.stages.ingest import plan
from rollbook.storage.logs import reading
from rollbook.storage.logs.ingest import roles
from rollbook.tasks import imported_shards

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


def stored(version=None):
    return rb.open_dataset("store", "log", version=version)


def test_small_shards_are_merged_in_order_and_their_episodes_can_still_go_on(write, monkeypatch):
    monkeypatch.setattr(imported_shards, "_MERGED_AT_ONCE", 3)
    monkeypatch.setattr(plan, "_LISTED_FILES", 2)
    for day in range(5):
        write(f"logs/{day}.csv", f"episode,step,action,reward,done\nu{day},0,arm{day},{day},{day > 0}\n")
        assert run_source("logs")["work"]["import"]["computed"] == 1
    manifest = unwrap(stored())[1]
    assert ([entry.episodes for entry in manifest.entries], len(manifest.recipe["files"])) == ([3, 1, 1], 2)
    assert [stored().labels["action"][episode["action"][0]] for episode in stored()] == [f"arm{k}" for k in range(5)]
    assert returns(stored(version=2)) == [1]

    write("logs/5.csv", "episode,step,action,reward,done\nu0,1,arm0,9,true\n")
    Path("logs/1.csv").unlink()
    assert any("logs/1.csv is no longer" in warning for warning in run_source("logs")["warnings"])
    assert {id: own[0] for id, own in by_id(stored()).items()} == {"u0": [0, 9], "u2": [2], "u3": [3], "u4": [4]}


def test_an_import_of_the_release_is_read_once_more_and_then_reused(folder, monkeypatch):
    released = shutil.copytree(Path(__file__).parents[3] / "data" / "format-1", folder / "copy")
    monkeypatch.chdir(released / "job")
    job = {"store": "../store", "datasets": {"logged": {"source": {"path": "log.csv"}}}}
    result = rb.run(job)
    assert result["datasets"]["logged"]["version"] == 2
    assert [returns(rb.open_dataset("../store", "logged", version=version)) for version in (1, 2)] == [[3, 4]] * 2
    monkeypatch.setattr(reading, "read_rows", None)
    assert rb.run(job)["work"]["import"] == {"computed": 0, "reused": 1}


def test_a_wrong_import_of_an_earlier_revision_is_replaced_and_still_opens(write, monkeypatch):
    write("log.csv", "mdp_id,action,reward\na,0,1\na,0,2\n")
    with monkeypatch.context() as earlier:
        earlier.setitem(roles.USUAL, "episode", "episode")
        earlier.setattr(plan, "REVISION", None)
        earlier.setattr(plan.Ledger, "save", lambda *arguments: None)
        run_source("log.csv")
    assert run_source("log.csv")["work"]["import"] == {"computed": 1, "reused": 0}
    assert (returns(stored(version=1)), returns(stored())) == ([1, 2], [3])
