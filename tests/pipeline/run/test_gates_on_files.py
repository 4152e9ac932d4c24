"""Gates on users' own files: tables of training runs, and logs that grow."""

import os

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rollbook as rb

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning"),
]


def gated(gate, **sources):
    datasets = {name: {"source": source} for name, source in sources.items()}
    require = [{"dataset": list(sources)[-1], "metric": "return"} | gate]
    return rb.run({"store": "runs", "datasets": datasets, "require": require})["require"]


def verdicts(gate, **sources):
    return [outcome["passed"] for outcome in gated(gate, **sources)]


def crossed(**levels):
    return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


@pytest.mark.parametrize("run", ["seed", "trial"])
def test_a_bound_counts_each_training_run_once(run):
    rows = crossed(**{run: range(5)}, episode=range(200))
    rows["return"] = np.array([4, 6, 10, 14, 16])[rows[run]] + noise(len(rows))
    rows.to_csv("runs.csv", index=False)
    low = stats.ttest_1samp(rows.groupby(run)["return"].mean(), 0).confidence_interval().low
    assert verdicts({"at_least": low + 0.1}, d="runs.csv") == [False]
    assert verdicts({"at_least": low - 1}, d="runs.csv") == [True]


@pytest.mark.parametrize("path", ["ppo/seed_{}.csv", "ppo/run{}/monitor.csv", "ppo/eval_step={}.csv"])
def test_files_of_several_runs_are_not_one_sample_unless_the_job_says_so(write, path):
    for run in range(3):
        write(path.format(run), "return\n" + "".join(f"{5 * run + own}\n" for own in noise(100, run)))
    assert verdicts({"at_least": 4}, d="ppo") == [False]
    assert verdicts({"at_least": 4}, d={"path": "ppo", "pooled": True}) == [True]
    assert verdicts({"at_least": 4}, d=path.format("{seed}")) == [False, True, True]


def test_files_of_one_run_are_one_sample(write):
    for part in range(3):
        write(f"run_7/run_0/part_{part}.csv", "return\n" + "".join(f"{own}\n" for own in noise(100, part)))
    assert verdicts({"at_least": -1}, d="run_7") == [True]


def test_a_bound_on_tasks_holds_for_their_rows_too():
    rows = pd.concat([crossed(task=[f"t{task}"], episode=range(400 if task == 0 else 20)) for task in range(12)])
    rows["return"] = np.where(rows.task == "t0", 8, 10) + noise(len(rows)) / 10
    rows.to_csv("tasks.csv", index=False)
    assert rows["return"].mean() < 8.75
    assert verdicts({"at_least": 8.75}, d="tasks.csv") == [False]
    assert verdicts({"at_least": 8.75, "overall": True}, d="tasks.csv") == [True]
    assert verdicts({"at_least": 8}, d="tasks.csv") == [True]


def test_empty_cells_count_at_their_worst_in_a_bound():
    success = np.where(np.arange(400) % 4 == 0, np.nan, np.arange(400) % 40 != 1)
    pd.DataFrame({"return": noise(400), "success": success}).to_csv("log.csv", index=False)
    assert np.nanmean(success) > 0.96
    assert verdicts({"metric": "success", "at_least": 0.9}, d="log.csv") == [False]
    assert verdicts({"metric": "success", "at_least": 0.6}, d="log.csv") == [True]


@pytest.mark.parametrize("tasks", [["only"], list("abcdef")])
def test_outcomes_that_one_method_lacks_more_often_win_it_nothing(tasks):
    rows = crossed(method=["old", "new"], task=tasks, seed=range(5), episode=range(60))
    success = (noise(len(rows)) > 0).astype(float)
    is_hidden = (rows.method == "new") & (success == 0) & (rows.episode % 4 > 0)
    rows.assign(**{"return": noise(len(rows), 1), "success": np.where(is_hidden, np.nan, success)}).to_csv(
        "all.csv", index=False
    )
    assert rb.compare("all.csv", metric="success")["comparisons"][0]["verdict"] == "withheld"
    gate = {"dataset": "d/method=new", "gain_over": "d/method=old", "metric": "success", "at_least": 0.1}
    assert verdicts(gate, d="all.csv") == [False]


def test_a_task_whose_only_cell_is_empty_counts_as_missing():
    rows = pd.DataFrame({"task_id": range(200), "return": noise(200), "cost": 5 + noise(200, 1)})
    rows.to_csv("old.csv", index=False)
    rows.assign(cost=(rows.cost - 1).mask(rows.task_id == 7)).to_csv("new.csv", index=False)
    gates = [{"gain_over": "old", "at_most": 0}, {"at_most": 4.5}, {"at_most": 4}]
    job = {"store": "runs", "datasets": {name: {"source": f"{name}.csv"} for name in ("old", "new")}}
    job |= {
        "metrics": {"cost": {"of": "cost"}},
        "require": [{"dataset": "new", "metric": "cost"} | own for own in gates],
    }
    assert [outcome["passed"] for outcome in rb.run(job)["require"]] == [True, True, False]


def test_a_method_that_lacks_the_hard_tasks_passes_no_overall_gate():
    rows = crossed(method=["a", "b"], task=range(6), seed=range(4))
    rows["return"] = np.where(rows.task < 3, 10, 2) + noise(len(rows)) / 10
    rows[(rows.method == "a") | (rows.task < 3)].to_csv("all.csv", index=False)
    outcomes = gated({"overall": True, "at_least": 8}, d="all.csv")
    assert [outcome["passed"] for outcome in outcomes] == [False, False]
    assert "lacks" in outcomes[1]["found"]


def test_one_task_with_large_scores_does_not_outweigh_losses_on_all_the_others():
    rows = crossed(method=["old", "new"], task=range(8), seed=range(5))
    gain = np.where(rows.task == 0, 1000, -3) * (rows.method == "new")
    rows["return"] = np.where(rows.task == 0, 5000, 10) + gain + noise(len(rows)) / 10
    rows.to_csv("all.csv", index=False)
    gate = {"dataset": "d/method=new", "gain_over": "d/method=old", "at_least": 0, "overall": True}
    [outcome] = gated(gate, d="all.csv")
    assert not outcome["passed"]
    assert "most tasks go the other way" in outcome["found"]


def test_a_gate_may_name_a_capture_that_is_not_the_first(write):
    for seed, step in np.ndindex(2, 2):
        write(f"seed{seed}/step{step}.csv", "return\n" + "".join(f"{10 * step + own}\n" for own in noise(30, seed)))
    source = "seed{seed}/step{step}.csv"
    assert verdicts({"dataset": "d/step=1", "at_least": 5}, d=source) == [True, True]
    assert verdicts({"dataset": "d/step=0", "gain_over": "d/step=1", "at_least": 0}, d=source) == [False, False]


def day_of_log(number, mean):
    time = pd.Timestamp("2026-03-01") + pd.to_timedelta(number + np.arange(500) / 500, "D")
    return pd.DataFrame({"time": time.round("s"), "reward": mean + noise(500, number)})


@pytest.mark.parametrize("is_window", [False, True])
@pytest.mark.parametrize("is_one_file", [False, True])
def test_a_log_that_has_grown_is_judged_by_its_new_episodes(folder, is_window, is_one_file):
    days, found = [day_of_log(number, mean) for number, mean in enumerate([10] * 12 + [9])], []
    for last in range(10, 14):
        kept = dict(list(enumerate(days))[(last - 10) * is_window : last])
        files = {"all": pd.concat(kept.values())} if is_one_file else kept
        for path in folder.glob("*.csv"):
            path.unlink()
        for name, rows in files.items():
            rows.to_csv(f"{name}.csv", index=False)
            os.utime(f"{name}.csv", (last * is_one_file,) * 2)
        found += gated({"gain_over": {"version": "previous"}, "at_least": -0.5}, d="*.csv")
    assert [outcome["passed"] for outcome in found] == [True, True, True, False]
    assert "500 new episodes" in found[-1]["found"]


def test_a_log_is_held_to_its_recent_past():
    days, found = [day_of_log(number, mean) for number, mean in enumerate([8] * 10 + [10, 9])], []
    for last in (10, 11, 12):
        pd.concat(days[:last]).to_csv("log.csv", index=False)
        found += verdicts({"gain_over": {"version": "previous"}, "at_least": -0.5}, d="log.csv")
    assert found == [True, True, False]


def test_a_backtest_that_is_scored_anew_counts_whole():
    gate = {"gain_over": {"version": "previous"}, "at_least": -0.5}
    pd.concat([day_of_log(number, 10) for number in range(5)]).to_csv("old.csv", index=False)
    pd.concat([day_of_log(number, 8 if number < 5 else 10) for number in range(6)]).to_csv("new.csv", index=False)
    assert verdicts(gate, d="old.csv") + verdicts(gate, d="new.csv") == [True, False]


def test_a_version_whose_methods_have_changed_does_not_pass():
    gate = {"gain_over": {"version": "previous"}, "at_least": -1}
    rows = crossed(method=["a", "b"], episode=range(50)).assign(**{"return": noise(100)})
    rows.to_csv("one.csv", index=False)
    rows.assign(method=rows.method.replace("b", "c"), **{"return": noise(100) - 5}).to_csv("two.csv", index=False)
    assert verdicts(gate, d="one.csv") == [True]
    [outcome] = gated(gate, d="two.csv")
    assert not outcome["passed"]
    assert "{version: 2}" in outcome["found"]


@pytest.mark.parametrize(
    "other",
    [
        {"time": pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(1000), "h")},
        {"t": 1.77e9 + 3600 * np.arange(1000)},
        {"episode": np.arange(1000), "scene": np.repeat(["fog", "rain", "dusk", "sun"], 250)},
    ],
)
def test_a_log_that_drifts_with_the_season_or_its_cases_counts_whole(other):
    rows = pd.DataFrame(other | {"reward": np.linspace(0, 10, 1000) + noise(1000)})
    rows.to_csv("log.csv", index=False)
    [outcome] = gated({"at_least": 8}, d="log.csv")
    assert not outcome["passed"]
    assert f"{rows.reward.mean():.6g}" in outcome["found"]
