"""`tasks` and `tries`, from the job to the verdict."""

import io
import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from workshop import bench, chances

import rollbook as rb

PASSES = {"success": {"of": "info.is_success", "single_episode": "last", "multi_episode": ["mean", "pass@3", "pass^3"]}}


def run(datasets, **keys):
    return rb.run({"store": "runs", "datasets": datasets, **keys})


def names(data):
    return [data.labels["episode.task"][code] for code in data["episode.task"]]


def successes(name, tasks):
    """[try, task]"""
    return rb.open_dataset("runs", name).load()["info.is_success"].reshape(-1, tasks)


def test_each_episode_gets_its_row_and_more_tries_run_only_the_new(folder, write):
    rows = [{"task": f"t{k}", "level": k, "kind": "ab"[k % 2], "goal": [k, 1]} for k in range(5)]
    write("tasks.jsonl", "\n".join(map(json.dumps, rows)))
    run({"a": bench(tasks="tasks.jsonl", tries=2, episodes_per_shard=5)})
    result = run({"a": bench(tasks="tasks.jsonl", tries=3, episodes_per_shard=5)})
    assert result["work"]["rollout"] == {"computed": 1, "reused": 2}
    data = rb.open_dataset("runs", "a").load()
    assert data["reward"].tolist() == data["episode.level"].tolist() == list(range(5)) * 3
    assert names(data) == [row["task"] for row in rows] * 3
    assert rb.replay("runs", "a", episode=8, job={"datasets": {"a": bench(tasks="tasks.jsonl")}})["matches"]

    write("tasks.jsonl", "\n".join(json.dumps(row | {"level": 7}) for row in rows))
    assert run({"a": bench(tasks="tasks.jsonl")})["datasets"]["a"]["metrics"]["PERFORMANCE/return_mean"] == 7


@pytest.mark.parametrize("text", ["task,level\n007,1.5\nb,2\n", "\ufeffTask; level\r\n007; 1.5\r\nb; 2\r\n;\r\n"])
def test_a_csv_file_has_numbers_and_names(folder, text):
    (folder / "tasks.csv").write_text(text, encoding="utf-8", newline="")
    data = rb.rollout(**bench(tasks="tasks.csv")).load()
    assert (names(data), data["reward"].tolist()) == (["007", "b"], [1.5, 2])


def test_passes_equal_a_count_over_all_subsets(folder):
    by_half = {"success": PASSES["success"] | {"by": "half"}}
    tasks = [row | {"half": k // 6} for k, row in enumerate(chances(12))]
    metrics = run({"a": bench(tasks=tasks, tries=6)}, metrics=by_half)["datasets"]["a"]["metrics"]
    subsets = np.array(list(itertools.combinations(successes("a", 12), 3)))
    assert metrics["PERFORMANCE/success_pass@3"] == pytest.approx(subsets.any(axis=1).mean())
    assert metrics["PERFORMANCE/success_pass^3"] == pytest.approx(subsets.all(axis=1).mean())
    assert metrics["PERFORMANCE/success[1]_pass^3"] == pytest.approx(subsets[..., 6:].all(axis=1).mean())


def test_a_table_of_tries_has_passes_too(folder, write):
    write(
        "tries.csv", "task_id,trial,reward\n" + "".join(f"{t},{n},{int(n < t)}\n" for t in range(4) for n in range(3))
    )
    metrics = {"solved": {"of": "reward", "single_episode": "sum", "multi_episode": ["pass@3", "pass^3"]}}
    found = run({"a": {"source": "tries.csv"}}, metrics=metrics)["datasets"]["a"]["metrics"]
    assert (found["PERFORMANCE/solved_pass@3"], found["PERFORMANCE/solved_pass^3"]) == (0.75, 0.25)


def test_the_task_is_the_unit_unless_the_tasks_are_fixed(folder):
    tasks = [{"level": level} for level in np.linspace(-3, 3, 15)]
    datasets = {
        name: bench({"noise": 1.0}, tasks=tasks, tries=20, fixed_tasks=name == "fixed") for name in ("like", "fixed")
    }
    found = run(datasets)["datasets"]
    returns = rb.open_dataset("runs", "like").load()["reward"].reshape(20, 15)
    stderr = {name: found[name]["stderr"]["PERFORMANCE/return_mean"] for name in datasets}
    assert stderr["like"] == pytest.approx(stats.sem(returns.mean(axis=0)))
    assert stderr["fixed"] == pytest.approx(np.sqrt(returns.var(axis=0, ddof=1).sum() / 20) / 15)


def test_policies_are_paired_by_the_tasks_that_both_have(folder):
    tasks = chances(20, 0.1, 0.7)
    more = [*tasks, {"task": "easy", "chance": 1.0}]
    run({"a": bench(tasks=tasks, tries=30), "b": bench({"edge": 0.1}, tasks=more, tries=30, seed=1)})
    with pytest.warns(rb.RollbookWarning):
        answer = rb.compare("runs", "a", "b", metric="success", better="higher")
    [pair] = answer["comparisons"]
    row = pair["metrics"]["PERFORMANCE/success"]
    paired = stats.ttest_rel(successes("b", 21).mean(axis=0)[:20], successes("a", 20).mean(axis=0))
    assert row["interval"] == pytest.approx(list(paired.confidence_interval()), abs=0.015)
    assert (pair["verdict"], row["tasks"]) == ("better", 20)
    assert "20 paired tasks" in pair["sentence"]
    assert any("left out of that pair: easy" in warning for warning in answer["warnings"])


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_lists_that_cannot_be_matched_withhold_the_verdict(folder):
    run({name: bench(tasks=[{"level": start + k} for k in range(30)]) for name, start in (("a", 0), ("b", 50))})
    assert rb.compare("runs", "a", "b")["comparisons"][0]["verdict"] == "withheld"


def test_a_race_looks_only_after_whole_tries_and_gates_judge_passes(folder):
    tasks = chances(24, 0.0, 0.6)  # The hardest come first.
    datasets = {name: bench({"edge": edge}, tasks=tasks, tries=40) for name, edge in (("a", 0.0), ("b", 0.3))}
    stop = {"pick": {"datasets": ["a", "b"], "metric": "success", "until": "best", "confirm": 100}}
    metrics = {"success": PASSES["success"] | {"datasets": "b", "multi_episode": ["mean", "pass@1"]}}
    gates = [{"dataset": "b", "metric": "success_pass@1", "at_least": low} for low in (0.25, 0.6)]
    result = run(datasets, stop=stop, metrics=metrics, require=gates)
    race = result["stop"]["pick"]
    assert (race["best"], race["confirmed"]["episodes"]) == ("b", 120)
    assert all(look["episodes"] % 24 == 0 for look in race["candidates"]["a"]["looks"])
    assert race["episodes"]["a"] < 240
    assert [gate["passed"] for gate in result["require"]] == [True, False]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tasks": chances(3), "episodes": 5}, "`tries` in place of `episodes`"),
        ({"tries": 3, "episodes": 5}, "`tries` goes with `tasks`"),
        ({"tasks": [{"chanse": 0.1}]}, "never reads any field of a task, such as 'chanse'"),
        ({"tasks": [{"task": "a", "level": 1}, {"level": 2}]}, "row 2 is missing"),
        ({"tasks": chances(3), "reset_options": {"chance": 1}}, "give 'chance'"),
        ({"tasks": chances(3), "tries": 2}, "needs 3 tries of a task"),
        ({"episodes": 5}, "a has no `tasks`"),
    ],
)
def test_bad_input_names_its_cause(folder, keys, message):
    with pytest.raises(rb.InputError, match=message):
        run({"a": bench(**keys)}, metrics=PASSES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My suite,\ntask,level\na,1\n", "line 1, does not name every column of line 2"),
        ("task,level\na,1\nb,2\nTotal,3\n", "line 4, is a row of totals"),
        *((f"task;level\na;1\nb;{cell}\n", "would make text") for cell in ("−2", "(2)", "1 200", "1.200,5", "#DIV/0!")),
    ],
)
def test_a_spreadsheets_extras_become_no_tasks_and_no_text(folder, text, message):
    (folder / "tasks.csv").write_text(text, encoding="utf-8")
    with pytest.raises(rb.InputError, match=message):
        run({"a": bench(tasks="tasks.csv")})


def test_a_table_has_a_row_for_each_task_and_the_datasets_own_mean_below(folder, cli):
    result = run({"a": bench(tasks=chances(3), tries=20), "b": bench(tasks=chances(3), tries=20, seed=1)})
    for axis in ("--rows", "--columns"):
        text = cli("table", "runs", axis, "task", "--metric", "success", "--better", "higher", "--format", "csv").stdout
        table = pd.read_csv(io.StringIO(text)).set_index(["dataset", "task"])
        assert table.groupby("task")["best"].any().all()
        for name in "ab":
            assert table.loc[name, "mean"].tolist()[:3] == pytest.approx(successes(name, 3).mean(axis=0))
            own = result["datasets"][name]["intervals"]["PERFORMANCE/success_mean"]
            assert table.loc[name].loc["overall", ["low", "high"]].tolist() == pytest.approx(own)


RACE = """
import sys, threading, time
import numpy as np
from rollbook.tasks.statistics.groups import hashed_keys

begun, keys = threading.Event(), []

def pause(event, given):
    if event == "import" and given[0] == "pandas.compat":
        begun.set()
        time.sleep(0.3)

def hash_meanwhile():
    begun.wait()
    keys.append(len(hashed_keys(np.array(["a"], object))))

sys.addaudithook(pause)
first = threading.Thread(target=lambda: keys.append(__import__("pandas") and 0), daemon=True)
second = threading.Thread(target=hash_meanwhile, daemon=True)
for thread in (first, second):
    thread.start()
for thread in (first, second):
    thread.join(20)
assert sorted(keys) == [0, 1]
"""


@pytest.mark.slow
def test_the_names_of_tasks_can_be_hashed_while_another_thread_imports_pandas():
    subprocess.run([sys.executable, "-c", RACE], check=True, timeout=60)
