import csv
import io
import json
import re
from xml.etree import ElementTree

import pytest
from hard_reports import measured, spread
from lotteries import lottery, put
from markdown_it import MarkdownIt
from scipy import stats

import rollbook as rb

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")

MEANS = {"ppo": {"hop": 10, "walk": 1}, "sac": {"hop": 10.1, "walk": 5}, "td3": {"hop": 3, "walk": 2}}
SEEDS = (-0.3, 0, 0.3)
NASTY = "=1+1|*a*_b_ <i>$x$ [y](z) `c` &amp; \\"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("paper")
    for method, tasks in MEANS.items():
        for task, mean in tasks.items():
            for seed, luck in enumerate(SEEDS):
                for step, value in ((2, 99), (10, mean + luck)):
                    name, recipe = f"{method}/task={task},seed={seed},step={step}", {"env": {"id": task}}
                    put(store, name, spread(value, 3), recipe=recipe)
    return store


def test_a_csv_has_each_runs_last_checkpoint_unrounded_and_all_ties_for_best(store, cli):
    lines = list(csv.DictReader(io.StringIO(cli("table", store, "--format", "csv").stdout)))
    lines, overall = lines[:2] + lines[3:5] + lines[6:8], lines[2::3]
    assert [(line["task"], float(line["mean"])) for line in overall] == [
        ("overall", pytest.approx(sum(tasks.values()) / 2)) for tasks in MEANS.values()
    ]
    for line in lines:
        runs = [MEANS[line["dataset"]][line["task"]] + luck for luck in SEEDS]
        expected = [sum(runs) / 3, *stats.ttest_1samp(runs, 0).confidence_interval()]
        assert [float(line[key]) for key in ("mean", "low", "high")] == pytest.approx(expected, rel=1e-9)
    best = {(line["dataset"], line["task"]) for line in lines if line["best"] == "true"}
    assert best == {("ppo", "hop"), ("sac", "hop"), ("sac", "walk")}


def test_tags_choose_the_rows_and_columns(store, cli):
    turned = json.loads(
        cli("table", store, "--rows", "task", "--columns", "dataset", "--better", "lower", "--json").stdout
    )
    assert (turned["rows"], turned["best_within"]) == (["hop", "walk", "overall"], "row")
    assert {(cell["row"], cell["column"]) for cell in turned["cells"] if cell["best"] and cell["row"] != "overall"} == {
        ("hop", "td3"),
        ("walk", "ppo"),
    }
    steps = cli("table", store, "ppo/task=hop", "--rows", "step").stdout
    assert re.findall(r"\| (\d+) \| \**([\d.]+)", steps) == [("2", "99"), ("10", "10")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rows", "seed"], "would mix"),
        (["--rows", "sede"], "Did you mean 'seed'"),
        (["--rows", "task", "--columns", "task"], "different tags"),
        (["--format", "tex"], "Did you mean 'latex'"),
    ],
)
def test_a_table_that_cannot_be_made_is_refused(store, cli, options, message):
    refused = cli("table", store, *options)
    assert (refused.returncode, message in refused.stderr) == (2, True)


def test_names_stay_text_in_markdown_csv_and_svg(cli, folder):
    put("runs", NASTY, spread(9))
    put("runs", "база", spread(1))
    html = MarkdownIt("commonmark").enable("table").render(cli("table", "runs").stdout)
    name, best, *_ = ElementTree.fromstring(f"<p>{html}</p>").iter("td")
    assert (name.text, list(name), best.find("strong").text) == (NASTY, [], "9")
    assert list(csv.reader(io.StringIO(cli("table", "runs", "--format", "csv").stdout)))[1][0] == f"'{NASTY}"
    ranking, *_ = rb.report("runs", figures="figures")["figures"]
    assert NASTY in "".join(ElementTree.parse(ranking).getroot().itertext())
    assert (folder / "figures" / "histogram-of-база.svg").exists()


def test_each_chart_becomes_a_figure(cli, folder):
    for name, mean in {"g=1,step=1": 1, "g=1,step=2": 2, "g=2,step=1": 1, "g=2,step=2": 7}.items():
        put("runs", f"a/{name}", spread(mean))
    measured("runs", "a")
    assert cli("report", "runs", "--figures", "out", "--figure-format", "pdf").returncode == 0
    files = sorted((folder / "out").iterdir())
    assert len(files) == (folder / "report.html").read_text(encoding="utf-8").count("<figure ") > 4
    assert all(file.read_bytes().startswith(b"%PDF") for file in files)
    assert cli("report", "runs", "--figures", "out", "--figure-format", "bmp").returncode == 2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")
def test_a_raced_sweep_counts_with_its_winner_in_every_answer(folder, cli):
    sweep = lottery("{step}", grid={"step": [0.1, 0.9]}, episodes=100)
    sweep["policy"]["factory"] = "hard_reports:fading_coin"
    rule = {"datasets": "coin", "until": "best"}
    for confirm, name in (({}, "coin/step=0.1"), ({"confirm": 30}, "pick.confirm")):
        rb.run({"store": "runs", "datasets": {"coin": sweep, "even": lottery(0.5)}, "stop": {"pick": rule | confirm}})
        returns = [episode["reward"].sum() for episode in rb.open_dataset("runs", name)]
        table, compared = json.loads(cli("table", "runs", "--json").stdout), rb.compare("runs", "even", "coin")
        _, ranking = rb.report("runs", "even", "coin")["findings"]
        values = [cell["value"] for cell in table["cells"] if cell["row"] == "coin"]
        values += [answer["sides"]["coin"]["value"] for answer in (compared, ranking["comparison"])]
        assert values == pytest.approx([sum(returns) / len(returns)] * 3)
        assert (
            ("likely too good" in str(table["warnings"]))
            == ("likely too good" in str(compared["warnings"]))
            != bool(confirm)
        )
