"""Tables of results: each row is an episode, and columns or paths divide the rows as a sweep's captures do."""

import itertools
import json
import os

import numpy as np
import pandas as pd
import pytest

import rollbook as rb
from rollbook.pipeline.api.bounds import task_bounds
from rollbook.pipeline.api.reports import table
from rollbook.tasks.statistics.drift import drifts

pytestmark = pytest.mark.usefixtures("folder")
RETURN = "PERFORMANCE/return"


def summary(path, **source):
    result = rb.run({"store": f"store{len(os.listdir())}", "datasets": {"d": {"source": {"path": path, **source}}}})
    return result.to_dict()["datasets"]["d"]


def benchmark():
    """Two methods, three tasks, three runs, two checkpoints and four episodes."""
    levels = {
        "method": ["a", "b"],
        "task": ["x", "ALE/y", "z"],
        "seed": [0, 1, 2],
        "step": [10, 20],
        "episode": range(4),
    }
    frame = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    noise = np.random.default_rng(0).normal(size=len(frame))
    return frame.assign(**{"return": frame.step * np.where(frame.method == "b", 2, 1) + noise})


@pytest.mark.parametrize("name", ["return", "reward", "score"])
def test_episode_numbers_that_start_again_are_not_added_up(name):
    frame = pd.DataFrame({"seed": np.repeat([0, 1, 2], 4), "episode": [0, 1, 2, 3] * 3, name: np.arange(12.0)})
    frame.to_csv("runs.csv", index=False)
    found = summary("runs.csv")
    assert (found["episodes"], found["metrics"][f"{RETURN}_mean"]) == (12, 5.5)


def test_steps_without_actions_are_still_added_up(write):
    write("steps.csv", "episode,step,reward\n0,0,1\n0,1,2\n1,0,3\n1,1,5\n")
    assert summary("steps.csv")["metrics"][f"{RETURN}_mean"] == 5.5
    write("returns.csv", "episode,step,return\n0,0,1\n0,1,2\n1,0,3\n1,1,5\n")
    with pytest.warns(rb.RollbookWarning):
        assert [doubt["code"] for doubt in summary("returns.csv")["doubts"]] == ["summed returns"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scene,return\na,1\nb,2\nc,3\nMean,2\nStd,1\n", "row 5.*'Mean'"),
        ("seed,return\n0,1\n1,2\nmean,1.5\n0,3\n1,4\n", "row 4.*'mean'"),
        ("1,1000,1.5\n2,2000,2.5\n", "has no header"),
        ("r,l,t\n1,1,1\n2,2,2.53,3,3\n4,4,4\n", "row 3.*run together"),
        ("id,episode,step,action,reward\n1,a,1,0,1\n2,a,1,1,1\n", "step: false"),
    ],
)
def test_a_message_names_the_cause(write, text, message):
    write("bad.csv", text)
    with pytest.raises(rb.InputError, match=message):
        summary("bad.csv")


def test_a_monitor_has_a_success_and_no_endings(write):
    write("monitor.csv", "#{}\nr,l,t,is_success\n1,5,1,True\n2,6,2,False\n3,7,3,True\n4,8,4,True\n")
    metrics = summary("monitor.csv")["metrics"]
    assert metrics["PERFORMANCE/success_mean"] == 0.75
    assert "STATISTIC/termination_rate_mean" not in metrics


@pytest.mark.parametrize("layout", ["columns", "pattern", "folder"])
def test_columns_and_paths_give_the_means_of_each_runs_last_checkpoint(folder, layout):
    frame = benchmark()
    frame.to_csv("all.csv", index=False)
    for (method, seed), own in frame.groupby(["method", "seed"]):
        (folder / "results" / method).mkdir(parents=True, exist_ok=True)
        own.drop(columns=["method", "seed"]).to_csv(f"results/{method}/seed_{seed}.csv", index=False)
    given = {"columns": "all.csv", "pattern": "results/{method}/seed_{seed}.csv", "folder": "results"}[layout]
    answer = rb.compare(given).to_dict()
    expected = frame[frame.step == 20].groupby("method")["return"].mean()
    assert {name: side["value"] for name, side in answer["sides"].items()} == pytest.approx(expected.to_dict())
    assert answer["tasks"] == ["ALE/y", "x", "z"]
    assert any("'step' names checkpoints" in line for line in answer["roles"])


def test_a_stored_table_is_divided_and_false_declines_a_role(folder):
    frame = benchmark()
    rb.from_dataframe(frame.rename(columns={"method": "arm_name"}), store="store", name="all")
    answer = rb.compare("store", "all", method="arm_name", task="false", step="false", unit="seed").to_dict()
    side = answer["sides"]["all/arm_name=b"]
    assert (side["units"], side["value"]) == (3, pytest.approx(frame[frame.method == "b"]["return"].mean()))
    with pytest.raises(rb.InputError, match="--task: none of these datasets has a column"):
        rb.compare("store", "all", method="arm_name", task="nonsense")


def test_a_table_marks_the_best_of_each_task():
    benchmark().rename(columns={"task": "Task"}).to_csv("all.csv", index=False)
    roles = dict.fromkeys(("columns", "better", "unit", "step", "task"))
    cells = table("all.csv", rows="Task", metric="return", confidence=0.95, **roles).cells
    assert {(cell.row, cell.column) for cell in cells if cell.best} == {
        (row, "b") for row in ("x", "ALE/y", "z", "overall")
    }


def test_the_monitors_of_a_vector_environment_are_one_run(write):
    for method, seed, slot in itertools.product("ab", range(2), range(2)):
        write(f"logs/{method}/seed{seed}/{slot}.monitor.csv", f"r,l,t\n{10 * seed + slot},2,1\n")
    side = rb.compare("logs/a", "logs/b").to_dict()["sides"]["a"]
    assert (side["units"], side["unit"], side["value"]) == (2, "training seed", 5.5)


def test_a_report_draws_a_curve_for_each_task():
    (frame := benchmark()).to_csv("all.csv", index=False)
    point = rb.report("all.csv")["curves"][RETURN]["x"]["b"][0]
    assert point["value"] == pytest.approx(frame.query("method == 'b' and task == 'x' and step == 10")["return"].mean())


def test_a_training_log_counts_with_its_last_tenth_in_comparisons_and_gates(write):
    curves = {"fast": np.minimum(np.arange(100) * 30, 300), "slow": np.maximum(np.arange(100) - 70, 0) * 20}
    for name, returns in curves.items():
        write(f"{name}.csv", "r,l,t\n" + "".join(f"{value},3,{time}\n" for time, value in enumerate(returns)))
    answer = rb.compare("fast.csv", "slow.csv").to_dict()
    assert (answer["comparisons"][0]["verdict"], answer["sides"]["slow"]["value"]) == ("better", 490)
    assert rb.compare("fast.csv", "slow.csv", step="false").to_dict()["sides"]["slow"]["value"] == curves["slow"].mean()
    gate = {"dataset": "d", "metric": "return_mean", "at_least": 400}
    [outcome] = rb.run({"store": "s", "datasets": {"d": {"source": "slow.csv"}}, "require": [gate]}).to_dict()[
        "require"
    ]
    assert outcome["passed"]
    assert "10 episodes" in outcome["found"]


def test_rows_that_are_sorted_by_their_return_do_not_drift():
    for name in ("old", "new"):
        pd.DataFrame({"return": np.arange(100.0)}).to_csv(f"{name}.csv", index=False)
    assert rb.compare("old.csv", "new.csv").to_dict()["sides"]["new"]["value"] == 49.5


def test_drift_is_seldom_found_in_noise_and_is_found_in_a_collapse():
    random = np.random.default_rng(0)
    assert sum(drifts(random.exponential(size=60)) for _ in range(200)) <= 2
    assert drifts(np.sin(np.linspace(0, np.pi, 100)) + random.normal(0, 0.1, 100))


@pytest.mark.parametrize("indent", [None, 2])
def test_json_documents(write, indent):
    metrics = {"sum_rewards": [1.0, 3.0], "successes": [True, False], "video_paths": ["a.mp4"]}
    tasks = [{"task_group": group, "task_id": 0, "metrics": metrics} for group in ("goal", "long")]
    write("eval_info.json", json.dumps({"per_task": tasks, "overall": {"pc_success": 50.0}}, indent=indent))
    found = summary("eval_info.json")
    assert (found["episodes"], found["metrics"]["PERFORMANCE/success_mean"]) == (4, 0.5)
    write("scores.json", json.dumps({"a": {"x": [1, 2], "y": [3, 6]}, "b": {"x": [2, 3], "y": [5, 6]}}, indent=indent))
    sides = rb.compare("scores.json").to_dict()["sides"]
    assert {name: side["value"] for name, side in sides.items()} == {"a": 3, "b": 4}


def test_what_stable_baselines3_logs_is_read_in_both_forms():
    pytest.importorskip("tensorboard")
    logger = pytest.importorskip("stable_baselines3.common.logger").configure("run", ["csv", "tensorboard"])
    for step, (name, value) in enumerate([("rollout/ep_rew_mean", 1), ("eval/mean_reward", 4.0)] * 2, 1):
        logger.record(name, value * step)
        logger.record("time/total_timesteps", 100 * step)
        logger.dump(100 * step)
    logger.close()
    for path in ("run/progress.csv", "run/events*"):
        assert summary(path)["metrics"][f"{RETURN}_mean"] == 12
        assert summary(path, columns={"reward": "rollout/ep_rew_mean"})["metrics"][f"{RETURN}_mean"] == 2


def test_evaluations_are_not_compared_with_training_episodes(write):
    write("a.csv", "time/total_timesteps, rollout/ep_rew_mean, eval/mean_reward\n1, 2, \n2, , 3\n")
    write("b.csv", "time/total_timesteps,rollout/ep_rew_mean\n1,2\n2,3\n")
    with pytest.raises(rb.InputError, match="a has 'eval/mean_reward' and b has 'rollout/ep_rew_mean'"):
        rb.compare("a.csv", "b.csv")


def test_a_workbook_may_hold_decimal_commas_as_text():
    book = pytest.importorskip("openpyxl").Workbook()
    for row in (["return"], ["10,5"], [1.125], ["12,25"]):
        book.active.append(row)
    book.save("book.xlsx")
    assert summary("book.xlsx")["metrics"][f"{RETURN}_mean"] == pytest.approx(23.875 / 3)


def test_a_report_ranks_the_methods_of_a_stored_table(folder, write):
    rows = (
        f"{name},{seed},{mean + seed + try_}\n"
        for name, mean in (("a", 0), ("b", 50))
        for seed in range(4)
        for try_ in (0, 1)
    )
    write("all.csv", "method,seed,return\n" + "".join(rows))
    rb.run({"store": "runs", "datasets": {"all": {"source": "all.csv"}}})
    assert rb.report("runs")["findings"][0]["headline"] == "all/method=b is better than all/method=a"


def test_a_table_spells_methods_as_the_file_does_and_keeps_a_rate_of_zero_above_zero(folder, cli):
    rows = [f'"{method}",{task},{int(task == "a")}\n' for method in ("meta/llama", "PPO, tuned") for task in "ab" * 4]
    (folder / "wins.csv").write_text("method,task,success\n" + "".join(rows))
    lines = cli("table", "wins.csv", "--format", "csv").stdout.splitlines()
    assert any(line.startswith("meta/llama,b,0.0,0.0,") for line in lines)
    assert any(line.startswith('"PPO, tuned",a,1.0,') for line in lines)


def test_bounds_may_be_written_as_papers_print_them(folder):
    (folder / "bounds.csv").write_text('sep=,\ntask,low,high\nPong,−20.7,"6,951.6"\n', encoding="utf-8")
    assert task_bounds("bounds.csv") == {"Pong": (-20.7, 6951.6)}


def test_a_sweep_of_files_says_how_they_were_read_in_a_few_lines(folder, write, cli):
    for seed in range(8):
        write(f"seed_{seed}.csv", ("score\n" if seed == 7 else "return\n") + "1\n2\n" * (seed + 1))
    write("job.yaml", 'store: runs\ndatasets: {all: {source: "seed_{seed}.csv"}}')
    notes = cli("run", "job.yaml").stderr
    assert (notes.count("reward = return"), notes.count("reward = score"), notes.count("unfinished")) == (3, 1, 3)


def gated(require, store="gated", **sources):
    datasets = {name: {"source": path} for name, path in sources.items()}
    return rb.run({"store": store, "datasets": datasets, "require": [require]}).to_dict()["require"]


def write_tasks(path, easy, hard):
    """Ten easy tasks and ten hard ones, each kind as its successes and its rows."""
    kinds = [easy] * 10 + [hard] * 10
    rows = [
        (f"t{task}", int(row < wins + task % 2)) for task, (wins, count) in enumerate(kinds) for row in range(count)
    ]
    frame = pd.DataFrame(rows, columns=["task", "success"])
    frame.to_csv(path, index=False)
    return frame.groupby("task").success.mean().mean()


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_more_rows_on_easy_tasks_pass_no_gate_for_a_policy_that_is_worse_on_each():
    gain = write_tasks("new.csv", (120, 150), (15, 50)) - write_tasks("old.csv", (45, 50), (60, 150))
    gate = {"dataset": "new", "gain_over": "old", "metric": "success", "at_least": 0}
    [outcome] = gated(gate, old="old.csv", new="new.csv")
    low, high = rb.compare("gated", "old", "new", metric="success").to_pandas().iloc[0][["low", "high"]]
    assert not outcome["passed"]
    assert all(f"{number:.6g}" in outcome["found"] for number in (gain, low, high))
    gate["gain_over"] = {"version": "previous"}
    assert [gated(gate, "versions", new=path)[0]["passed"] for path in ("old.csv", "new.csv")] == [True, False]


@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_a_gate_judges_each_method_of_a_table():
    def write(path, **wins):
        rows = [(method, int(row < count)) for method, count in wins.items() for row in range(500)]
        pd.DataFrame(rows, columns=["method", "success"]).to_csv(path, index=False)

    def verdicts(store="gated", path="one.csv", **gate):
        return [each["passed"] for each in gated({"dataset": "all", "metric": "success"} | gate, store, all=path)]

    write("one.csv", base=480, ours=300)
    assert verdicts(at_least=0.7) == [True, False]
    assert verdicts(dataset="all/method=base", at_least=0.7) == [True]
    assert verdicts(gain_over="all/method=base", at_most=0) == [True]
    write("two.csv", base=400, ours=400)
    regression = {"gain_over": {"version": "previous"}, "at_least": -0.05}
    assert [verdicts("versions", path, **regression) for path in ("one.csv", "two.csv")] == [[True], [False, True]]


@pytest.mark.parametrize(("column", "of_base"), [("lr", 0.1), ("lr", None), ("kappa", 0.1)])
def test_a_methods_settings_are_not_pooled(column, of_base):
    means = {("base", of_base): 5, ("ours", 0.1): 7, ("ours", 0.01): 0}
    rows = [(*own, seed, mean + seed / 10) for own, mean in means.items() for seed in range(3) for _ in range(4)]
    pd.DataFrame(rows, columns=["method", column, "seed", "return"]).to_csv("all.csv", index=False)
    values = {name: side["value"] for name, side in rb.compare("all.csv")["sides"].items()}
    expected = {f"{method} {column}={value or 'none'}": mean + 0.1 for (method, value), mean in means.items()}
    assert values == pytest.approx(expected)


def test_a_schedule_a_shared_circumstance_and_a_count_of_tries_are_no_settings():
    frame = benchmark().query("method == 'a' or episode < 2").rename(columns={"episode": "repeat"})
    frame.assign(lr=1 / frame.step, road=np.where(frame.repeat % 2, "wet", "dry")).to_csv("all.csv", index=False)
    assert list(rb.compare("all.csv")["sides"]) == ["a", "b"]


@pytest.mark.parametrize("name", ["_step", "num_frames", "global_step"])
def test_checkpoints_are_known_by_the_names_that_trainers_give_them(name):
    frame = benchmark()
    frame.rename(columns={"step": name}).to_csv("all.csv", index=False)
    values = {method: side["value"] for method, side in rb.compare("all.csv")["sides"].items()}
    assert values == pytest.approx(frame[frame.step == 20].groupby("method")["return"].mean().to_dict())


@pytest.mark.parametrize(("column", "labels"), [("checkpoint", ["best", "last"]), ("phase", ["train", "eval"])])
def test_checkpoints_without_an_order_and_phases_are_not_pooled(column, labels):
    frame = benchmark()
    frame[column] = frame.pop("step").map(dict(zip((10, 20), labels, strict=True)))
    frame.to_csv("all.csv", index=False)
    values = {name: side["value"] for name, side in rb.compare("all.csv")["sides"].items()}
    means = frame.groupby(["method", column])["return"].mean()
    assert values == pytest.approx({f"{method} {column}={label}": mean for (method, label), mean in means.items()})


def test_each_method_has_its_own_ratio():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"method": np.repeat(["a", "b"], 200), "return": random.normal(size=400)})
    frame["shown"] = random.poisson(np.repeat([5, 50], 200)) + 1
    frame["clicks"] = random.binomial(frame.shown, np.repeat([0.3, 0.1], 200))
    frame.to_csv("all.csv", index=False)
    metrics = {"rate": {"of": "info.clicks", "per": "info.shown"}}
    rb.run({"store": "runs", "datasets": {"all": {"source": "all.csv"}}, "metrics": metrics})
    sums = frame.groupby("method").sum()
    values = [side["value"] for side in rb.compare("runs", "all", metric="rate")["sides"].values()]
    assert values == pytest.approx((sums.clicks / sums.shown).tolist())
