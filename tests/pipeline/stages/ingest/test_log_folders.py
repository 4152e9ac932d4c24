"""No row of a folder of logs is doubled, dropped or overridden in silence."""

import gzip
import os

import numpy as np
import pandas as pd
import pytest
from log_tables import imported, layout_of, returns

import rollbook as rb
from rollbook.pipeline.maintenance.pruning import prune_store
from rollbook.storage.manifest import dataset_versions
from rollbook.storage.store import Store

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]


def doubts(data):
    return {doubt.code: doubt.spoils.value for doubt in layout_of(data).doubts}


def table(*rewards):
    return "action,reward\n" + "".join(f"0,{reward}\n" for reward in rewards)


def versions_after_pruning():
    prune_store(Store("store"), delete=True)
    return dataset_versions(Store("store"))["default"]


@pytest.mark.parametrize(
    ("marker", "data", "kind"),
    [
        ("_delta_log/0.json", "day=1/a.csv", "Delta Lake"),
        ("metadata/v1.metadata.json", "data/day=1/a.csv", "Iceberg"),
        (".hoodie/hoodie.properties", "a.csv", "Hudi"),
    ],
)
def test_a_table_that_keeps_its_old_files_is_refused_unless_its_files_are_named(write, marker, data, kind):
    write(f"lake/t/{marker}", "{}")
    write(f"lake/t/{data}", table(1))
    for path in ("lake", "lake/**/*.csv", os.path.dirname(f"lake/t/{data}")):
        with pytest.raises(rb.InputError, match=f"{kind} table"):
            rb.import_logs(path)
    assert returns(rb.import_logs(f"lake/t/{data}")) == [1]


def test_rotated_parts_and_parquet_with_no_ending_are_read_oldest_first(write, folder):
    for name, reward in {"log.csv": 4, "log.csv.1": 3, "old.csv.2026-12-30": 5, "old.csv": 6}.items():
        write(f"logs/{name}", table(reward))
    (folder / "logs/log.csv.2.gz").write_bytes(gzip.compress(table(2).encode()))
    pd.DataFrame({"action": [0], "reward": 1}).to_parquet("logs/000000_0")
    write("logs/README", "Clicks.")
    write("logs/config.yml", "seed: 1")
    data = rb.import_logs("logs")
    assert (returns(data), doubts(data)) == ([1, 2, 3, 4, 5, 6], {})
    assert doubts(rb.import_logs("logs/log.csv")) == {"rotated files": "nothing"}
    assert returns(rb.import_logs("logs/log.csv*")) == [2, 3, 4]


@pytest.mark.parametrize("name", ["part-00002", "part-2.txt", "part-1.csv.xz"])
def test_a_file_that_may_hold_rows_and_is_not_read_spoils(write, name):
    write("logs/part-1.csv", table(1))
    assert doubts(rb.import_logs("logs", store="store")) == {}
    write(f"logs/{name}", table(2))
    assert doubts(rb.import_logs("logs", store="store")) == {"unread files": "decisions"}
    assert doubts(rb.import_logs("logs/*.csv")) == {}


def test_a_files_own_columns_take_roles_before_its_folders_do(write):
    write("sweep/reward=0.1/seed=1/monitor.csv", "r,l,t\n200,200,0.5\n")
    write("arms/action=sms/reward=0.1/log.csv", "click\n1\n")
    assert returns(rb.import_logs("sweep")) == [200]
    arms = rb.import_logs("arms")
    assert (returns(arms), arms.labels["action"]) == ([1], ("sms",))


def test_an_emptied_log_file_is_doubted_and_a_rotated_one_is_not(write):
    write("logs/a.csv", table(1, 2))
    write("logs/b.csv", table(3))
    rb.import_logs("logs", store="store")
    write("logs/a.csv.1", table(1, 2, 4))
    write("logs/a.csv", "")
    assert doubts(rb.import_logs("logs", store="store")) == {}
    write("logs/b.csv", "")
    assert doubts(rb.import_logs("logs", store="store")) == {"emptied files": "decisions"}
    write("logs/c.csv", table(5))
    rb.import_logs("logs", store="store")
    assert versions_after_pruning() == [2, 4]
    assert sorted(returns(rb.open_dataset("store", "default", version=2))) == [1, 2, 3, 4]


@pytest.mark.slow
def test_rewards_that_are_rotated_away_spoil_for_as_long_as_their_decisions_stay(write):
    def imported():
        return rb.import_logs("logs", store="store", rewards={"path": "orders", "key": "id"})

    def add_day(day):
        write(f"logs/{day}.csv", f"id,time,action\n{day},2026-10-0{day} 09:00,0\n")
        write(f"orders/{day}.csv", f"id,time,reward\n{day},2026-10-0{day} 10:00,5\n")

    for day in (1, 2, 3):
        add_day(day)
    assert returns(imported()) == [5, 5, 5]
    os.rename("orders/2.csv", "orders/2.csv.1")
    assert doubts(imported()) == {}
    os.remove("orders/1.csv")
    assert doubts(imported()) == {"lost rewards": "decisions"}
    add_day(4)
    assert doubts(imported()) == {"lost rewards": "decisions"}
    assert versions_after_pruning() == [2, 4]
    os.remove("logs/1.csv")
    assert doubts(imported()) == {"removed files": "nothing"}


@pytest.mark.parametrize("column", ["obs", "action", "note"])
def test_long_text_is_stored_as_text(folder, column):
    texts = [np.random.default_rng(k).bytes(3000).hex() for k in range(60)]
    data = rb.from_dataframe(pd.DataFrame({"action": 0, "reward": 1} | {column: texts}), store="store")
    assert (folder / "store/datasets/default/1.json").stat().st_size < 6000
    again = rb.import_logs(rb.export(data, "steps.parquet"))
    assert again.load()["info.note" if column == "note" else column].tolist() == texts


@pytest.mark.parametrize("form", ["%Y/%m/%d", "%Y.%-m.%-d %H:%M", "%-d %b %Y", "%B %-d, %Y", "%a, %d %b %Y %T GMT"])
def test_dates_with_one_reading_are_the_logs_time(form):
    days = pd.date_range("2024-01-31", periods=12, freq="29D")
    data = imported(pd.DataFrame({"date": days.strftime(form), "action": 0, "reward": 1}))
    assert data.to_pandas()["info.date"].tolist() == days.tz_localize("UTC").tolist()


def test_dates_with_two_readings_need_their_format():
    log = pd.DataFrame({"date": ["01/02/2024", "03/02/2024"], "action": 0, "reward": 1})
    with pytest.raises(rb.InputError, match=r"time_format.*%d/%m/%Y"):
        imported(log).subset(window={"last": "1d"})
    assert doubts(imported(log, behavior="uniform")) == {"unread time": "estimates"}
    assert len(imported(log, time_format="%d/%m/%Y").subset(window={"last": "3d"})) == 2
