import json
import re
from pathlib import Path

import numpy as np
import pytest
from lotteries import lottery, put
from scipy import stats

import rollbook as rb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

WINS = {"a": [16, 14, 18, 17, 15, 19, 13, 16, 17, 16], "b": [18, 19, 18, 20, 16, 18, 17, 18, 19, 17], "c": [2] * 10}
SCORES = np.random.default_rng(2).uniform(0, 0.3, (2, 3, 3)) + np.array([0, 0.5])[:, None, None]


@pytest.fixture(scope="module")
def rates(tmp_path_factory):
    store = tmp_path_factory.mktemp("rates")
    for name, wins in (WINS | {"short": WINS["b"][:8]}).items():
        for task, count in enumerate(wins):
            put(store, f"{name}/task=t{task}", np.arange(20) < count, recipe={"env": {"id": f"t{task}"}})
    return store


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    for (method, task, seed), score in np.ndenumerate(SCORES):
        for step in (1, 2):
            name, value = f"m{method}/task=t{task},seed={seed},step={step}", score * 10**task * step / 2
            put(folder / "runs", name, [value] * 2, recipe={"env": {"id": f"t{task}"}})
    (folder / "bounds.csv").write_text("task,low,high\nt0,0,1\nt1,0,10\nt2,0,100\n")
    return folder / "runs", folder / "bounds.csv"


def test_rates_are_averaged_and_paired_by_task(rates):
    answer = rb.compare(rates, "a", "b")
    assert [side["value"] for side in answer["sides"].values()] == pytest.approx([0.805, 0.9])
    [pair] = answer["comparisons"]
    expected = stats.ttest_rel(np.divide(WINS["b"], 20), np.divide(WINS["a"], 20)).confidence_interval()
    assert pair["metrics"][answer["metric"]]["interval"] == pytest.approx(expected, abs=0.01)
    assert (pair["verdict"], "10 paired tasks" in pair["sentence"]) == ("better", True)


def test_a_third_method_changes_no_value(rates):
    two, three, fewer = (rb.compare(rates, "a", "b", *more) for more in ([], ["c"], ["short"]))
    assert [three["sides"][name]["value"] for name in "ab"] == [two["sides"][name]["value"] for name in "ab"]
    for answer in (two, three, fewer):
        assert answer["comparisons"][0]["metrics"][two["metric"]]["difference"] == pytest.approx(0.095)


def test_tasks_that_one_side_lacks_are_named_and_left_out_of_both(rates):
    answer = rb.compare(rates, "a", "short")
    assert answer["sides"]["a"]["value"] == pytest.approx(np.mean(WINS["a"][:8]) / 20)
    assert any("t8, t9" in warning for warning in answer["warnings"])


def test_without_a_scale_the_probability_of_improvement_decides(tmp_path):
    for task in range(12):  # B loses only on the task with the largest numbers.
        put(tmp_path, f"a/task={task}", [5000 if task == 0 else 2] * 2)
        put(tmp_path, f"b/task={task}", [3] * 2)
    [pair] = rb.compare(tmp_path, "a", "b")["comparisons"]
    assert (pair["verdict"], "probability of improvement in return 0.917" in pair["sentence"]) == ("better", True)
    assert rb.compare(tmp_path, "a", "b", better="lower")["comparisons"][0]["verdict"] == "worse"


def test_compare_table_and_report_give_one_overall_value(paper, cli, tmp_path):
    store, bounds = paper
    expected = pytest.approx([stats.trim_mean(own.ravel(), 0.25) for own in SCORES])
    assert [side["value"] for side in rb.compare(store, "m0", "m1", bounds=bounds)["sides"].values()] == expected
    table = json.loads(cli("table", store, "--bounds", bounds, "--json").stdout)
    assert [cell["value"] for cell in table["cells"] if cell["column"] == "overall"] == expected
    latex = cli("table", store, "--bounds", bounds, "--rows", "task", "--format", "latex").stdout
    assert "\\midrule\noverall & " in latex
    page = rb.report(store, bounds=bounds, output=tmp_path / "report.html")
    sides = page["findings"][0]["comparison"]["sides"]
    assert [sides[name]["value"] for name in ("m0", "m1")] == expected
    assert [2 * sides[name]["curve"][0]["value"] for name in ("m0", "m1")] == expected


@pytest.mark.slow
def test_a_paper_gets_five_figures(paper, tmp_path):
    page = rb.report(paper[0], bounds=paper[1], output=tmp_path / "r.html", figures=tmp_path, figure_format="png")
    assert [Path(file).read_bytes()[1:4] for file in page["figures"]] == [b"PNG"] * 5


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["m0", "m1"], {"task": "tsak"}, "--task.*Did you mean 'task'"),
        (["m0", "m1"], {"step": "nonsense"}, "--step"),
        (["m0", "m1"], {"step": "task"}, "not numbers"),
        (["m0", "m1"], {"unit": "nonsense"}, "unit"),
        (["m0", "m1"], {"unit": "seed", "task": "seed"}, "different names"),
        (["m0", "m1"], {"bounds": {"t0": (0, 1)}}, "none for t1, t2"),
        (["m0/task=t0", "m1/task=t0"], {"bounds": {"t0": (0, 1)}}, "--bounds applies across tasks"),
        (["m0/task=t0", "m1/task=t0"], {"fixed_tasks": True}, "--fixed-tasks applies across tasks"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(paper, tmp_path, names, options, message):
    with pytest.raises(rb.InputError, match=message):
        rb.compare(paper[0], *names, **options)
    with pytest.raises(rb.InputError, match=message):
        rb.report(paper[0], *names, output=tmp_path / "report.html", **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("game,random,human\nt0,0,1", "needs the columns task, low and high"),
        ("task,low,high\nt0,0,1\nt0,0,2", "twice"),
        ("task,low,high\nt0,0,1,000", "line 2"),
        ("task,low,high\nt0,,1", "must be numbers"),
        ("task,low,high\nt0,1,1", "below the second"),
    ],
)
def test_a_bad_file_of_bounds_is_explained(paper, tmp_path, text, message):
    (tmp_path / "bounds.csv").write_text(text)
    with pytest.raises(rb.InputError, match=message):
        rb.compare(paper[0], "m0", "m1", bounds=tmp_path / "bounds.csv")


@pytest.mark.parametrize("names", [[], ["games"]])
def test_a_round_robin_ranks_players_only_against_one_opponent(tmp_path, names):
    for x, y in np.ndindex(3, 3):
        players = {"first": {"path": f"{x}.zip"}, "second": {"path": f"{y}.zip"}}
        recipe = {"env": {"id": "Game-v0"}, "agents": ["first", "second"], "policies": players}
        put(
            tmp_path,
            f"games/x={x},y={y}/first",
            x - y + np.linspace(-0.1, 0.1, 4),
            recipe=recipe,
            tags={"x": str(x), "y": str(y)},
        )
    findings = rb.report(tmp_path, *names, output=tmp_path / "report.html")["findings"]
    ranked = [sorted(finding["datasets"]) for finding in findings if finding.get("comparison")]
    assert ranked == [[f"games/x={x},y={y}/first" for x in range(3)] for y in range(3)]


def test_runs_that_agree_exactly_still_have_an_interval(tmp_path):
    for name, seed in np.ndindex(2, 3):
        put(tmp_path, f"m{name}/seed={seed}", np.arange(15) < 14)
    side = rb.compare(tmp_path, "m0", "m1")["sides"]["m0"]
    for low, high in (side["interval"], side["interquartile_mean"]["interval"]):
        assert low < 0.85 < 14 / 15 < high <= 1


def test_a_run_has_an_overall_row_and_gates_on_it(tmp_path):
    def sweep(p):
        env = {"factory": "lotteries:Lottery", "kwargs": {"drift": "{task}"}}
        policy = {"factory": "lotteries:coin", "kwargs": {"p": p}}
        return {
            "grid": {"task": list(range(13))},
            "env": env,
            "policy": policy,
            "episodes": 2,
            "seed": "{task}",
            "check": False,
        }

    gate = {"dataset": "high", "gain_over": "low", "metric": "return", "overall": True}
    gates = [gate | {"at_least": -100}, gate | {"at_least": 100}, gate | {"gain_over": None, "at_least": -100}]
    result = rb.run({"datasets": {"low": sweep(0.2), "high": sweep(0.8)}, "require": gates}, store=tmp_path, threads=1)
    means = [own["metrics"]["PERFORMANCE/return_mean"] for name, own in result["datasets"].items() if "high" in name]
    assert result["overall"]["high"]["PERFORMANCE/return"]["value"] == pytest.approx(np.mean(means))
    assert [gate["passed"] for gate in result["require"]] == [True, False, True]
    assert len(repr(result).splitlines()) < 50
    assert len(rb.report(tmp_path, output=tmp_path / "report.html")["require"]) == 3


@pytest.mark.slow
def test_an_overall_row_and_its_gate_take_each_races_winner_once_it_is_confirmed(folder):
    sweep = lottery("{step}", grid={"task": [0, 1], "step": [0.1, 0.9]}, episodes=100)
    sweep["policy"]["factory"] = "hard_reports:fading_coin"
    sweep["env"]["kwargs"] = {"drift": "{task}"}
    gate = {"dataset": "coin", "metric": "return", "overall": True, "at_least": -100, "judge": "value"}
    for confirm, name in (({}, "coin/task={},step=0.1"), ({"confirm": 30}, "pick{}.confirm")):
        rivals = {task: [f"coin/task={task},step={step}" for step in (0.1, 0.9)] for task in (0, 1)}
        stop = {f"pick{task}": {"datasets": own, "until": "best"} | confirm for task, own in rivals.items()}
        result = rb.run({"store": "runs", "datasets": {"coin": sweep}, "stop": stop, "require": [gate]})
        datasets = [rb.open_dataset("runs", name.format(task)) for task in (0, 1)]
        mean = np.mean([np.mean([episode["reward"].sum() for episode in own]) for own in datasets])
        assert result["overall"]["coin"]["PERFORMANCE/return"]["value"] == pytest.approx(mean)
        [outcome] = result["require"]
        assert f"{mean:.6g}" in outcome["found"]
        assert outcome["passed"] == bool(confirm) == ("`confirm`" not in outcome["found"])


def over_tasks(p, tasks, **keys):
    sweep = lottery(p, grid={"task": list(range(tasks))}, **keys)
    sweep["env"]["kwargs"] = {"drift": "{task}"}
    return sweep


def test_members_that_left_the_job_do_not_stand_for_its_new_policy(folder, cli):
    for p, tasks in ((1.0, 3), (0.0, 1)):
        datasets = {"old": over_tasks(0.5, 3, episodes=20), "new": over_tasks(p, tasks, episodes=20)}
        (folder / "job.yaml").write_text(json.dumps({"store": "runs", "datasets": datasets}))
        rb.run("job.yaml")
    answer = rb.compare("runs", "old", "new")
    assert (answer["comparisons"][0]["verdict"], list(answer["sides"]["new"]["datasets"])) == ("worse", ["new/task=0"])
    assert "no longer has new/task=1, new/task=2" in str(answer["warnings"])
    cells = json.loads(cli("table", "runs", "--json").stdout)["cells"]
    assert [cell["row"] for cell in cells if cell["column"] == "overall"] == ["old"]


@pytest.mark.parametrize("is_sweep", [True, False], ids=["a sweep", "a list of tasks"])
def test_a_second_look_at_few_tasks_is_at_most_four_times_as_wide(folder, is_sweep):
    gate, widths = {"dataset": "a", "metric": "return", "overall": is_sweep, "at_least": -1000}, []
    for tries in (10, 11):
        own = over_tasks(0.5, 4, episodes=tries)
        if not is_sweep:
            own = {
                "env": own["env"],
                "policy": "random",
                "tasks": [{"task": task} for task in range(4)],
                "tries": tries,
            }
        result = rb.run({"store": "runs", "datasets": {"a": own}, "require": [gate]})
        found = result["require"][0]["found"]
        low, high = map(float, re.search(r"interval is (\S+) to ([^;]+)", found).groups())
        summary = result["overall"]["a"]["PERFORMANCE/return"] if is_sweep else None
        plain = summary["interval"] if summary else result["datasets"]["a"]["intervals"]["PERFORMANCE/return_mean"]
        widths.append((high - low) / (plain[1] - plain[0]))
    assert widths[0] == pytest.approx(1, abs=0.001)
    assert 1.3 < widths[1] < 4
