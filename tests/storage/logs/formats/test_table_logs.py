"""Tables as people save them, and tables that are wrong."""

import bz2
import gzip
import json
import math

import numpy as np
import pandas as pd
import pytest
from log_tables import HEADER, ROWS, by_id, changed, contents, csv_text, files_in, run_source

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")

EXPECTED = {
    "length": [3, 1, 2],
    "episode.id": ["u1", "u2", "u10"],
    "terminated": [True] * 3,
    "truncated": [False] * 3,
    "obs": [row[2:4] for row in ROWS],
    "action": [row[4] for row in ROWS],
    "reward": [row[5] for row in ROWS],
    "log_prob": np.log([row[6] for row in ROWS]).tolist(),
    "info.speed": [row[8] for row in ROWS],
}
FRAME = pd.DataFrame(ROWS, columns=HEADER)
CLEAN = csv_text()


def german(cell):
    return f"{cell:,}".translate(str.maketrans(".,", ",.")) if isinstance(cell, float) else str(cell)


def flags(yes, no):
    return csv_text(cell=lambda cell: (yes if cell else no) if isinstance(cell, bool) else str(cell))


def timed(schema):
    return csv_text([[r[0], schema.format(9 + r[1] * 4), *r[2:]] for r in ROWS[::-1]])


SAVED = {
    "clean.csv": CLEAN,
    "tabs.tsv": csv_text(delimiter="\t"),
    "german.csv": "sep=;\n" + csv_text(delimiter=";", cell=german),
    "quoted_commas.csv": csv_text(cell=lambda cell: f'"{german(cell)}"'),
    "windows.csv": "\ufeff" + csv_text(end="\r\n"),
    "padded.csv": csv_text(
        header=[name.upper().replace("_", " ") for name in HEADER[:-1]] + ["speed"], delimiter=" , "
    ),
    "empty_rows.csv": CLEAN.replace("\nu2", "\n\n,,,,,,,,\n  \nu2") + "\n\n",
    "title.csv": "Log of March, final,,,,,,,\n\n" + CLEAN,
    "index.csv": FRAME.to_csv(),
    "read_back.csv": FRAME.to_csv().replace(",", "Unnamed: 0,", 1),
    "yes.csv": flags("yes", "No"),
    "upper.csv": flags("TRUE", "FALSE"),
    "ones.csv": flags("1", ""),
    "shuffled.csv": csv_text([ROWS[k] for k in (5, 2, 3, 0, 4, 1)]),
    "from_one.csv": csv_text([[r[0], float(r[1] + 1), *r[2:]] for r in ROWS]),
    "times.csv": timed("2024-03-01 {:02}:00:00"),
    "zoned.csv": timed("2024-03-01T{}:00:00.5+02:00"),
    "epoch.csv": timed("17000000{:02}"),
    "percent.csv": csv_text([[*r[:6], f"{r[6] * 100:g}%", *r[7:]] for r in ROWS]),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "quoted.jsonl": FRAME.astype(str).to_json(orient="records", lines=True),
    "records.json": FRAME.to_json(orient="records", indent=2),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "zipped.jsonl.bz2": bz2.compress(FRAME.to_json(orient="records", lines=True).encode()),
    "données été.parquet": FRAME.astype({"action": "category"}).iloc[::-1].to_parquet(),
}


def imported(folder, content, name="log.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return rb.import_logs(name, **options)


@pytest.mark.parametrize("name", SAVED)
def test_any_way_of_saving_gives_the_same_episodes(folder, name):
    data = imported(folder, SAVED[name], name)
    assert {name: values for name, values in contents(data).items() if name != "info.t"} == EXPECTED
    assert data.labels["action"] == ("left", "right", "stay")


BAD = {
    "empty reward": (csv_text(changed(1, "reward", None)), "row 3, column 'reward'"),
    "word for a reward": (csv_text(changed(4, "reward", "high")), "row 6, column 'reward': found 'high'"),
    "infinite reward": (csv_text(changed(4, "reward", "inf")), "row 6, column 'reward'"),
    "below blank lines": (
        "Title\n" + csv_text(changed(4, "reward", "x")).replace("\nu2", "\n\n \n,,\nu2"),
        "row 10, column 'reward'",
    ),
    "word for a feature": (csv_text(changed(1, "state_x", "o.5")), "row 3, column 'state_x': found 'o.5'"),
    "repeated step": (csv_text(changed(2, "t", 1)), "row 4, column 't': episode 'u1' has step 1 twice.*row 3"),
    "gap": (csv_text(changed(2, "t", 3)), "row 4, column 't'.*gap"),
    "after the end": (csv_text(changed(0, "done", True)), "row 3, column 'done'.*after its end"),
    "no action": (csv_text(changed(1, "action", None)), "row 3, column 'action'"),
    "no flag": (csv_text(changed(1, "done", "maybe")), "row 3, column 'done'"),
    "impossible action": (csv_text(changed(1, "action_prob", 0)), "row 3, column 'action_prob'"),
    "probability above 1": (csv_text(changed(1, "action_prob", 1.5)), "row 3, column 'action_prob'"),
}
UNREADABLE = {
    "no id": (csv_text(changed(1, "episode_id", None)), "row 3, column 'episode_id'"),
    "rounded id": (csv_text(changed(1, "episode_id", "4.44158E+17")), "row 3, column 'episode_id'.*lost digits"),
    "cut short": (CLEAN[:-14], "row 7, column 'action_prob'.*cut short"),
    "no reward column": (CLEAN.replace("reward", "rewrad"), "no column.*'rewrad'"),
    "two rewards": (CLEAN.replace("speed", "reward"), "two columns"),
    "day or month": (timed("01/02/2024 {}:00"), "row 2, column 't'.*time_format"),
    "thousands or decimals": ('action,reward\n1,"1,234"\n', "row 2, column 'reward'.*`decimal`"),
    "thousands beside semicolons": ("action;reward\n1;7\n1;1.500\n", "row 3, column 'reward'.*`decimal`"),
    "two small propensities": ("action,reward,prob,log_prob\n0,1,0.33,-1.0986\n0,1,0.0001,-7.5\n", "row 3, column"),
    "not UTF-8": (CLEAN.replace("stay", "arrêt").encode("cp1252"), "row 6.*encoding"),
    "header alone": (csv_text([]), "no episodes"),
    "no episode column": (CLEAN.replace("episode_id", "who"), "row 2, column 'done'.*columns.episode"),
    "ragged": ('obs,action,reward\n"[1, 2]",0,1\n"[1]",0,1\n"[3, 4]",0,1\n', r"row 3, column 'obs'.*\(2,\)"),
    "two propensities": ("action,reward,prob,log_prob\n0,1,0.5,-0.6931\n0,1,0.5,-1\n", "row 3, column 'log_prob'"),
}


@pytest.mark.parametrize("fault", BAD | UNREADABLE)
def test_bad_input_names_its_place(folder, fault):
    content, message = (BAD | UNREADABLE)[fault]
    with pytest.raises(rb.InputError, match=f"log.csv.*{message}"):
        imported(folder, content, store="store")
    assert not (folder / "store").exists()


@pytest.mark.parametrize("fault", BAD)
def test_bad_episodes_can_be_skipped_and_are_counted(folder, fault):
    (folder / "log.csv").write_text(BAD[fault][0])
    result = run_source({"path": "log.csv", "skip_bad_episodes": True})
    assert any("1 bad episode was skipped" in warning for warning in result["warnings"])
    kept = by_id(rb.open_dataset("store", "log"))
    assert kept.pop("u2")[0] == [10.0]
    assert kept in ({"u1": ([1.5, -2.0, 0.125], True, False)}, {"u10": ([1.0, 2.0], True, False)})


@pytest.mark.parametrize("name", ["zipped.csv.gz", "zipped.jsonl.bz2", "lines.jsonl", "données été.parquet"])
def test_a_truncated_file_is_refused(folder, name):
    with pytest.raises(rb.InputError, match=name):
        imported(folder, SAVED[name][:-20], name)


def test_bad_input_exits_2_and_stores_only_its_error(folder, cli, write):
    write("logs/a.csv", CLEAN)
    done = cli("import", "logs/*.csv", "store", "--json")
    assert json.loads(done.stdout)["datasets"]["default"]["episodes"] == 3
    assert "episode = episode_id; step = t; obs = state_x, state_y" in done.stderr
    assert "0 unfinished. They end at a row where 'done' is set" in done.stderr
    before = files_in(folder / "store")
    write("logs/b.csv", csv_text([["u3", 0, 1, 1, "left", "?", 0.5, True, 1]]))
    failed, unmatched = cli("import", "logs/*.csv", "store"), cli("import", "logs/*.tsv", "store")
    assert (failed.returncode, unmatched.returncode) == (2, 2)
    assert "logs/b.csv, row 2, column 'reward'" in failed.stderr
    assert "nothing matches" in unmatched.stderr
    after = files_in(folder / "store")
    assert after.items() >= before.items()
    assert [path.parent.name for path in after.keys() - before.keys()] == ["runs", "runs"]


def test_options_settle_what_is_ambiguous(folder):
    content = 'wer,wann,plz,action,reward\né,02/01/2024,01067,1,"1,234"\né,01/02/2024,10115,0,2\n'.encode("cp1252")
    columns = {"episode": "wer", "step": "wann", "obs": "plz"}
    found = contents(
        imported(folder, content, columns=columns, decimal=",", time_format="%d/%m/%Y", encoding="cp1252", text="plz")
    )
    assert (found["reward"], found["obs"], found["episode.id"]) == ([1.234, 2], ["01067", "10115"], ["é"])


@pytest.mark.parametrize(
    "ids", [["007", "7"], [444157599796692941, 444157599796692942], [str(2**64 - 2), str(2**64 - 1)]]
)
@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_ids_that_a_number_would_merge_stay_apart(folder, ids, name):
    rows = [[int(id) if len(str(id)) > 3 else id, 0, 1.0] for id in ids]
    header = ["episode", "action", "reward"]
    lines = "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    assert set(by_id(imported(folder, csv_text(rows, header) if name == "log.csv" else lines, name))) == set(ids)


def test_a_last_row_may_hold_only_the_final_observation(folder):
    data = imported(
        folder, "episode,step,obs,action,reward,prob\n1,,7,,,\n1,0.0,5,1.0,2,\n1,1.0,6,0.0,3,0.5\n2,0,4,1,1,1\n"
    )
    found = contents(data)
    assert (found["obs"], found["final_obs"], found["action"]) == ([5, 6, 4], [7, None], [1, 0, 1])
    assert found["log_prob"] == [None, math.log(0.5), 0]
    assert (data.load().spaces["obs"]["n"], data.load().spaces["action"]["n"]) == (8, 2)


@pytest.mark.parametrize("cell", ["[1.5, 2]", "[1.5 2. ]", "(1.5, 2.0)"])
def test_a_cell_may_hold_a_list(folder, cell):
    assert contents(imported(folder, f'obs,action,reward\n"{cell}",0,1\n'))["obs"] == [[1.5, 2.0]]


def test_a_cell_may_hold_a_mapping(folder):
    found = contents(
        imported(folder, "obs,action,reward\n\"{'age': 3, 'city': 'Oslo'}\",0,1\n\"{'city': 'Rome', 'age': 4}\",0,1\n")
    )
    assert (found["obs.age"], found["obs.city"]) == ([3, 4], ["Oslo", "Rome"])


def test_an_empty_feature_keeps_its_place_and_is_reported(folder):
    (folder / "log.csv").write_text("obs_0,obs_1,obs_2,action,reward,t,code\n1,,3,0,0,0,007\n")
    warnings = " ".join(run_source("log.csv")["warnings"])
    found = contents(rb.open_dataset("store", "log"))
    np.testing.assert_array_equal(found["obs"], [[1, np.nan, 3]])
    assert found["info.code"] == ["007"]
    assert "obs has empty cells" in warnings
    assert "'t' looks like a step number" in warnings


def test_files_must_agree_on_the_order_of_features_unless_it_is_given(write):
    write("logs/a.csv", "state_x,state_y,action,reward\n1,2,0,0\n")
    write("logs/b.csv", "STATE_Y,STATE_X,action,reward\n4,3,0,0\n")
    with pytest.raises(rb.InputError, match=r"b\.csv has the obs columns STATE_Y, STATE_X"):
        rb.import_logs("logs")
    assert contents(rb.import_logs("logs", columns={"obs": ["state_x", "state_y"]}))["obs"] == [[1, 2], [3, 4]]


def test_next_observations_are_guessed_only_for_the_features_that_they_follow(folder):
    content = "age,size,state_a,state_b,next_state_b,next_state_a,action,reward\n1,2,3,4,6,5,0,0\n"
    assert contents(imported(folder, content))["final_obs"] == [[5, 6]]
    assert contents(imported(folder, content, columns={"obs": ["state_b", "state_a"]}))["final_obs"] == [[6, 5]]
    assert "final_obs" not in contents(imported(folder, content, columns={"obs": ["age", "size"]}))


def test_numbered_features_keep_their_order(folder):
    assert contents(imported(folder, "s10,s2,s1,action,reward\n10,2,1,0,0\n", columns={"obs": "s*"}))["obs"] == [
        [1, 2, 10]
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('action,reward,probs\n0,1,"[0.2, 0.7, 0.1]"\n1,1,"[0.5, 0.4, 0.1]"\n', {}),
        ("action,reward,p2,p0,p1\n0,1,0.1,0.2,0.7\n1,1,0.1,0.5,0.4\n", {"columns": {"probs": "p?"}}),
        ("action,reward,p_c,p_a,p_b\na,1,0.1,0.2,0.7\nb,1,0.1,0.5,0.4\n", {"columns": {"probs": "p_*"}}),
        (
            "action,reward,x,y,z\na,1,0.1,0.2,0.7\nb,1,0.1,0.5,0.4\n",
            {"columns": {"probs": {"c": "x", "a": "y", "b": "z"}}},
        ),
        (
            'action,reward,probs\nz,1,"[0.2, 0.7, 0.1]"\ny,1,"[0.5, 0.4, 0.1]"\n',
            {"action_space": {"labels": ["z", "y", "x"]}},
        ),
    ],
)
def test_the_whole_distribution_lines_up_with_the_actions(folder, content, options):
    batch = imported(folder, content, **options).load()
    assert batch["action"].tolist() == [0, 1]
    assert batch["action_probs"].tolist() == [[0.2, 0.7, 0.1], [0.5, 0.4, 0.1]]
    assert np.exp(batch["log_prob"]) == pytest.approx([0.2, 0.4])
    assert batch.spaces["action"]["n"] == 3


def test_a_density_may_exceed_one_and_an_action_must_be_in_its_space(folder):
    assert contents(imported(folder, "action,reward,prob\n0.5,1,3\n"))["log_prob"] == [math.log(3)]
    assert contents(imported(folder, "action,reward,prob\n2,1,3\n", action_space={"low": 0, "high": 5}))["action"] == [
        2.0
    ]
    with pytest.raises(rb.InputError, match=r"row 3, column 'action': 4 is not in .*Discrete\(4\)"):
        imported(folder, "action,reward\n3,1\n4,1\n", action_space={"n": 4})


DAYS = "episode,date,action,reward\na,2024-01-01,0,1\na,2024-01-02,0,1\nb,2024-01-20,0,1\n"


@pytest.mark.parametrize(
    ("end", "terminated", "truncated"),
    [
        (None, [True, True], [False, False]),
        ("unfinished", [False, False], [False, False]),
        ({"length": 2}, [False, False], [True, False]),
        ({"idle": "7d"}, [True, False], [False, False]),
    ],
)
def test_end_rules(folder, end, terminated, truncated):
    found = contents(imported(folder, DAYS, end=end))
    assert (found["terminated"], found["truncated"]) == (terminated, truncated)


def test_an_episode_that_lacks_its_first_steps_is_unfinished(folder):
    (folder / "log.csv").write_text(csv_text(ROWS[1:]))
    result = run_source("log.csv")
    assert result["datasets"]["log"]["metrics"]["PERFORMANCE/return_mean"] == (10 + 3) / 2
    assert any("favors short episodes" in warning for warning in result["warnings"])


def test_flags_can_stand_for_ids_and_agents_become_members(folder):
    assert contents(imported(folder, CLEAN, ids="flags"))["length"] == [3, 1, 2]
    members = imported(folder, "car,episode,action,reward\na,1,0,1\nb,1,0,2\na,1,0,3\n", columns={"agent": "car"})
    assert {name: contents(data)["reward"] for name, data in members.items()} == {"a": [1, 3], "b": [2]}
