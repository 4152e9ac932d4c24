"""Logs that would give a wrong number without failing get a message that names the cause, and safe advice."""

import gzip
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from log_tables import IMPORTS_QUIETLY, imported, returns

import rollbook as rb
from rollbook.storage.layout import Column, Layout
from rollbook.storage.logs.ingest import doubts

pytestmark = [pytest.mark.usefixtures("folder"), IMPORTS_QUIETLY]


def test_an_outcome_on_every_row():
    log = pd.DataFrame({"episode": np.arange(40) // 4, "action": 0, "survived": np.arange(40) // 4 % 2})
    with pytest.warns(rb.RollbookWarning, match="columns.outcome"):
        imported(log, columns={"reward": "survived"})
    assert np.mean(returns(imported(log, columns={"outcome": "survived"}))) == 0.5


def test_the_chance_of_treatment_taken_for_that_of_the_action():
    random = np.random.default_rng(0)
    chance = random.uniform(0.2, 0.8, 500)
    treated = random.random(500) < chance
    log = pd.DataFrame({"action": treated.astype(int), "reward": 1})
    with pytest.warns(rb.RollbookWarning, match="columns.prob_treated"):
        imported(log.assign(propensity=chance))
    imported(log.assign(propensity=np.where(treated, chance, 1 - chance)))
    with pytest.warns(rb.RollbookWarning, match="List the treatment second"):
        imported(log.assign(action=np.where(treated, "drug", "none"), p=chance), columns={"prob_treated": "p"})


def test_a_thinned_log():
    with pytest.warns(rb.RollbookWarning, match="'pdrop' suggests that only some rows were kept"):
        imported(pd.DataFrame({"action": [0, 1], "reward": [1, 0], "pdrop": [0, 0.9]}))


def test_labels_that_differ_only_in_spelling():
    def is_doubted(*labels):
        return bool(list(doubts._similar_labels(Layout({"action": Column("int32", (), labels)}))))

    alike = [("SMS", "sms"), ("e-mail", "email"), ("caf\u00e9", "cafe\u0301"), ("U.S.", "US"), ("arm 1", "arm_1")]
    distinct = [("-1", "1"), ("1.5", "15"), ("A+", "A-"), ("A-", "A"), ("<5", ">5"), ("C", "C++")]
    assert [pair for pair in alike + distinct if is_doubted(*pair)] == alike
    with pytest.warns(rb.RollbookWarning, match="'SMS' and 'sms'"):
        imported(pd.DataFrame({"action": ["sms", "SMS"], "reward": 1}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action,reward\nsms,1\ncall,2\nTotal,3\n", "row 4.*a row of totals"),
        ("action,speed,reward\n,m/s,EUR\nsms,1.5,1\ncall,2,2\n", "row 2.*a row of units"),
        ("action,reward\nsms,$1\ncall,€2\n", r"mixes \$ and €"),
    ],
)
def test_rows_that_are_no_steps_are_named(write, text, message):
    with pytest.raises(rb.InputError, match=message):
        rb.import_logs(write("log.csv", text))


def test_a_database_and_a_gzip_bomb_are_named(folder):
    with closing(sqlite3.connect("log.db")) as database:
        database.execute("create table log (action, reward)")
    with pytest.raises(rb.InputError, match="an SQLite database"):
        rb.import_logs("log.db")
    (folder / "log.csv.gz").write_bytes(gzip.compress(b"action,reward\n") + gzip.compress(b"1,0\n" * 2**20) * 1000)
    with pytest.raises(rb.InputError, match="expands to over 200 times its size"):
        rb.import_logs("log.csv.gz")


def test_arrays_with_no_flags_are_split_by_length_or_doubted():
    np.savez("log.npz", observations=np.zeros((10, 2)), actions=np.zeros(10, int), rewards=np.ones(10))
    with pytest.warns(rb.RollbookWarning, match="no array says where episodes end"):
        rb.import_logs("log.npz")
    with pytest.warns(rb.RollbookWarning, match="1 of 3 episodes are unfinished"):
        batch = rb.import_logs("log.npz", end={"length": 4}).load()
    assert (batch.length.tolist(), batch["truncated"].tolist()) == ([4, 4, 2], [True, True, False])


def test_a_walk_with_no_episode_column():
    log = pd.DataFrame({"obs": np.arange(30.0), "next_obs": np.arange(30.0) + 1, "action": 0, "reward": 1})
    with pytest.warns(rb.RollbookWarning, match="most begin with the next observation"):
        imported(log)
    assert returns(imported(log, end={"length": 10})) == [10] * 3


def test_a_table_of_rewards_that_is_doubled_stale_or_of_other_decisions(write):
    log = pd.DataFrame({"id": [1, 2], "time": ["2026-03-01", "2026-04-01"], "action": 0})
    write("clicks.csv", "id,time\n1,2026-03-01 10:00\n1,2026-03-01 10:00\n9,2026-03-02 08:00\n")
    with pytest.warns(rb.RollbookWarning) as caught:
        imported(log, rewards={"path": "clicks.csv", "key": "id", "within": "1d"})
    said = " ".join(str(warning.message) for warning in caught)
    assert all(cause in said for cause in ("exact copies", "stop 29.7 days before", "that the log lacks"))


def test_terminals_that_mark_a_goal_as_in_antmaze():
    step = np.arange(120) % 40
    np.savez("ant.npz", actions=step * 0, rewards=step >= 30, terminals=step >= 30, timeouts=step == 39)
    with pytest.warns(rb.RollbookWarning, match=r"AntMaze, set `columns: \{terminated: false\}`"):
        rb.import_logs("ant.npz")
    assert returns(rb.import_logs("ant.npz", columns={"terminated": False})) == [10] * 3


def rllib_rows(episodes, length=5):
    row = np.arange(episodes * length)
    columns = {"eps_id": row // length, "obs": row + 0.5, "new_obs": row + 1.5, "actions": row % 2, "rewards": -1.0}
    return pd.DataFrame(columns | {"terminateds": False, "truncateds": row % length == length - 1})


def test_rllibs_continuous_actions_are_on_another_scale():
    log = rllib_rows(2).assign(actions=np.linspace(-1, 1, 10), action_logp=-1.0)
    with pytest.warns(rb.RollbookWarning, match="normalize_actions"):
        imported(log)
    imported(log, action_space={"low": -1, "high": 1})


def test_rows_that_rllibs_column_mode_lost():
    with pytest.warns(rb.RollbookWarning, match="1 episode lost rows|unfinished"):
        assert returns(imported(rllib_rows(3).drop([6, 7]))) == [-5, -5]
    with pytest.warns(rb.RollbookWarning, match="some may lack their first rows"):
        imported(rllib_rows(3).drop([5, 6]))


def test_files_that_repeat_all_earlier_rows():
    for count in (2, 4):
        rllib_rows(count).to_parquet(f"part-{count}.parquet")
    with pytest.raises(rb.InputError, match="repeats the earlier one's rows") as caught:
        rb.import_logs("*.parquet")
    assert "ids: per_file" not in str(caught.value)
    assert "skip_bad_episodes" not in str(caught.value)
    with pytest.warns(rb.RollbookWarning, match="counts each copy"):
        rb.import_logs("*.parquet", ids="per_file")
