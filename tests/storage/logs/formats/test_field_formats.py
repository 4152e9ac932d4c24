"""Workbooks, Hive folders, money, and the files of Vowpal Wabbit, ReAgent, LeRobot, robomimic and Stable-Baselines3."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from log_tables import IMPORTS_QUIETLY, contents, layout_of, returns

import rollbook as rb
from rollbook.storage.logs.arrow import parse_text

pytestmark = [pytest.mark.usefixtures("folder"), IMPORTS_QUIETLY]


def json_lines(write, name, records):
    return write(name, "".join(json.dumps(record) + "\n" for record in records))


def test_money_and_postgres_flags(write):
    cells = ["$1,234.50", "(12.50)", "-$5", "$ (1,000)", "$1,234", "$ -", "7"]
    assert parse_text.numbers(pa.array(cells), None).to_pylist() == [1234.5, -12.5, -5, -1000, 1234, 0, 7]
    assert parse_text.numbers(pa.array(["1.234,50 €", "(3,10 €)"]), ",").to_pylist() == [1234.5, -3.1]
    log = write("log.csv", "action,reward,new,sex\n$5,(12.50),t,f\n$10,(3),f,m\n")
    found = contents(rb.import_logs(log))
    assert (found["reward"], found["action"]) == ([-12.5, -3], ["$5", "$10"])
    assert (found["info.new"], found["info.sex"]) == ([True, False], ["f", "m"])
    assert returns(rb.import_logs(log, columns={"reward": "new"})) == [1, 0]


def test_a_workbook_with_a_title_and_a_sheet_of_notes():
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet, moment = book.create_sheet("March"), datetime.datetime(2026, 3, 1, 12)
    for row in [["Trial 7"], [], ["time", "action", "reward", "note"], [moment, 1, 1 / 3], [moment, 0, -2, "late"]]:
        sheet.append(row)
    book.save("log.xlsx")
    found = contents(rb.import_logs("log.xlsx"))
    assert (found["reward"], found["info.note"]) == ([1 / 3, -2], [None, "late"])
    assert found["info.time"] == [moment.replace(tzinfo=datetime.UTC).timestamp()] * 2
    book.copy_worksheet(sheet)["C5"] = "oops"
    book.save("log.xlsx")
    with pytest.raises(rb.InputError, match=r"several sheets.*March, March Copy"):
        rb.import_logs("log.xlsx")
    with pytest.raises(rb.InputError, match="row 5, column 'reward'"):
        rb.import_logs("log.xlsx", sheet="March Copy")


def test_hive_folders_become_columns():
    log = pd.DataFrame({"date": ["2026-01-01", "2026-01-02"] * 2, "city": ["New York"] * 3 + [None], "tier": 2})
    log.assign(action=0, reward=range(4)).to_parquet("logs", partition_cols=["date", "city", "tier"])
    found = rb.import_logs("logs").to_pandas().sort_values("reward")
    assert found["info.date"].dt.strftime("%F").tolist() == log["date"].tolist()
    assert found["info.city"].isna().tolist() == [False, False, False, True]
    assert (found["info.city"].iloc[0], found["info.tier"].tolist()) == ("New York", [2] * 4)


def test_dsjson(write):
    context = {"user": [{"region": "north"}], "_multi": [{"kind": kind} for kind in "xyz"]}
    decisions = [
        {"_label_cost": -2, "_label_probability": 0.5, "_label_Action": 1, "a": [1, 2, 3], "c": context},
        {"_label_cost": 0, "a": [2, 1, 3], "p": [0.25, 0.5, 0.25], "c": context, "pdrop": 0.75},
    ]
    data = rb.import_logs(json_lines(write, "log.json", decisions))
    found = contents(data)
    assert (found["action"], found["reward"], found["obs.user.region"]) == ([1, 2], [2, 0], ["north"] * 2)
    assert (np.exp(found["log_prob"]).tolist(), found["episode.sampling_weight"]) == ([0.5, 0.25], [1, 4])
    assert layout_of(data).spaces["action"] == {"type": "Discrete", "n": 3, "start": 1, "dtype": "int64"}


def test_reagents_columns(write):
    rows = [("a", 5, 2), ("b", 0, 4), ("a", 1, 1)]
    records = [
        {"mdp_id": m, "sequence_number": n, "state_features": {"7": 0.5}, "action": 0, "reward": r} for m, n, r in rows
    ]
    found = contents(rb.import_logs(json_lines(write, "log.json", records)))
    assert (found["length"], found["reward"]) == ([2, 1], [1, 2, 4])


def test_rllibs_batches_under_value_with_a_mapping_of_arrays(write):
    batch = {"type": "SampleBatch", "eps_id": [1, 1], "rewards": [1, 2], "dones": [False, True]}
    batch["actions"] = {"grid": np.arange(12.0).reshape(2, 2, 3).tolist(), "gear": [0, 1]}
    found = contents(rb.import_logs(json_lines(write, "log.json", [{"value": batch}])))
    assert (found["action.grid"], found["length"]) == (batch["actions"]["grid"], [2])


def test_a_lerobot_folder_with_no_reward(write):
    write("pick/meta/info.json", "{}")
    steps = {"episode_index": [0, 0, 0, 1, 1], "frame_index": [0, 1, 2, 0, 1], "observation.state": [[0.0, 1.0]] * 5}
    steps |= {"action": [[0.5]] * 5, "observation.images.top": [{"bytes": b"\x89PNG", "path": "1.png"}] * 5}
    pd.DataFrame(steps).to_parquet(write("pick/data/chunk-000/file-000.parquet", ""))
    with pytest.warns(rb.RollbookWarning, match="top.bytes is not stored"):
        data = rb.import_logs("pick")
    assert (contents(data)["length"], "reward" in data.columns) == ([3, 2], False)


def test_robomimic_and_d3rlpys_tuples():
    import h5py

    with h5py.File("demos.hdf5", "w") as file:
        for number, steps in ((10, 3), (2, 2)):
            arrays = {"actions": np.zeros((steps, 2)), "obs/pos": np.ones((steps, 3)), "states": np.ones((steps, 9))}
            for name, values in (arrays | {"dones": np.arange(steps) > 0, "rewards": np.ones(steps)}).items():
                file[f"data/demo_{number}/{name}"] = values
    data = rb.import_logs("demos.hdf5")
    assert (returns(data), data[0]["obs.pos"].shape) == ([2, 3], (2, 3))
    with h5py.File("tuples.h5", "w") as file:
        file.update(num_episodes=1, observations_0_0=np.ones((2, 3)), observations_0_1=np.zeros((2, 1)))
        file.update(actions_0=[[0], [1]], rewards_0=[[1.0], [2.0]], terminated_0=True)
    episode = rb.import_logs("tuples.h5")[0]
    assert (episode["obs.0"].shape, episode["obs.1"].shape) == ((2, 3), (2, 1))


def test_results_with_one_row_an_episode(write):
    monitor = write(
        "0.monitor.csv", '#{"t_start": 0, "env_id": "Toy-v0", "a": 1, "b": 2}\nr,l,t\n2.5,10,0.5\n4,20,1.5\n'
    )
    data = rb.import_logs(monitor)
    assert (returns(data), contents(data)["length"]) == ([2.5, 4], [10, 20])
    np.savez("evaluations.npz", timesteps=[900, 1000], results=[[1.0, 3], [5, 7]], ep_lengths=[[7, 8], [9, 9]])
    found = rb.import_logs("evaluations.npz")
    assert {name: returns(data) for name, data in found.items()} == {"step=900": [1, 3], "step=1000": [5, 7]}
    with pytest.raises(rb.InputError, match="a length is a whole number from 1 to"):
        rb.import_logs(write("huge.csv", "r,l\n1,1e12\n"))


def test_a_sheet_of_robot_trials_goes_to_compare(write):
    rows = [
        f"{policy},{'yes' if trial < wins else 'no'}\n"
        for policy, wins in (("old", 3), ("new", 18))
        for trial in range(20)
    ]
    found = rb.import_logs(write("trials.csv", "Policy,Success\n" + "".join(rows)), columns={"agent": "policy"})
    assert {name: np.mean(returns(data)) for name, data in found.items()} == {"new": 0.9, "old": 0.15}
    assert "0.75" in str(rb.compare(found["old"].store, "default/old", "default/new"))


def test_dsjson_leaves_out_what_vowpal_wabbit_does(write):
    event = {"_label_cost": -1, "a": [1, 2], "p": [0.5, 0.5], "c": {"x": 1}}
    lines = ["[start]", {"RewardValue": 1}, event | {"_skipLearn": True}, event | {"a": []}, event, "end"]
    path = write("log.json", "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    with pytest.warns(rb.RollbookWarning, match="_skipLearn"):
        assert contents(rb.import_logs(path))["reward"] == [1]
