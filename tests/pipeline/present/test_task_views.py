"""Tasks by policies, a proxy's worth, and where failures lie, in a browser at 390 px and in print."""

import json
import shlex
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from browsing import PHONE, faults_of_layout, printed, rows, visiting
from hard_reports import measured, spread
from lotteries import HOSTILE, put
from scipy import stats
from workshop import bench, chances

import rollbook as rb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

ROAD = """
store: runs
datasets:
  road:
    env: {factory: "workshop:Bench"}
    policy: random
    episodes: 400
    vary: {chance: {choice: [0.1, 1.0]}, level: {uniform: [0, 1]}}
"""


@pytest.fixture
def reported(browser, folder):
    """Writes and opens the page. At the end it must fit a phone and a sheet of paper."""

    @contextmanager
    def opened():
        rb.report("runs")
        with visiting(browser, folder / "report.html", viewport=PHONE) as page:
            yield page
            assert faults_of_layout(page) == printed(page, folder / "report.pdf")[1] == []

    return opened


def cells(page, title):
    table = page.locator(f"#tasks [aria-label='{title}'] table:visible")
    lines = [row.locator("th, td").all_inner_texts() for row in table.locator("tr").all()]
    return lines[0], {task: [" ".join(text.split()) for text in own] for task, *own in lines[1:]}


def test_a_list_of_tasks_is_shown_by_policy_with_the_hardest_first(reported):
    tasks = [*chances(5), {"task": HOSTILE, "chance": -1.0}]
    datasets = {"old": bench(tasks=tasks, tries=8), "new": bench({"edge": 0.3}, tasks=tasks, tries=8)}
    rb.run({"store": "runs", "datasets": datasets})
    hits = {
        name: rb.open_dataset("runs", name).load()["info.is_success"].reshape(8, 6).sum(axis=0) for name in datasets
    }
    content = rb.report("runs", "old", "new", metric="success", better="higher")
    [table] = content["tasks_by_policies"]
    assert table["policies"] == ["new", "old"]
    names = [task["task"] for task in tasks]
    assert table["tasks"][0] == HOSTILE
    assert {(own["policy"], own["task"]): own["hits"] for own in table["cells"]} == {
        (policy, task): count for policy in hits for task, count in zip(names, hits[policy], strict=True)
    }
    with reported() as page:
        text = " ".join(page.inner_text("#tasks").split())
        assert f"t4 {12.5 * hits['old'][4]:g}% {hits['old'][4]} of 8" in text
        assert HOSTILE.replace("\x1b", "\\x1b") in text


def test_of_many_tasks_the_hardest_are_shown_and_the_rest_are_counted(folder):
    rb.run({"store": "runs", "datasets": {"a": bench(tasks=[{"level": -k} for k in range(100)], tries=2)}})
    table = rb.report("runs")["tasks_by_policies"][0]
    assert table["tasks"] == [str(k) for k in range(99, 69, -1)]
    assert table["remarks"][0].startswith("Of 100 tasks, these are the hardest.")


def test_a_sweep_over_tasks_pools_its_seeds_and_shades_each_task_by_itself(reported):
    for method, edge in (("ppo", 1), ("sac", 2)):
        for task, scale in (("ant", 1000), ("hop", 1)):
            for seed in range(3):
                put(
                    "runs",
                    f"{method}/task={task},seed={seed}",
                    spread(scale * (edge + seed)),
                    recipe={"env": {"id": task}},
                )
    measured("runs", "ppo", "sac")
    with reported() as page:
        head, table = cells(page, "Mean return by task")
        assert (head, table["hop"]) == (["task", "sac", "ppo"], ["3 0.5159 to 5.484", "2 -0.4841 to 4.484"])
        assert (
            page.eval_on_selector_all("#tasks td", "all => all.map(td => +td.style.getPropertyValue('--shade'))")
            == [1, 0] * 2
        )


def test_a_proxy_is_shown_with_the_mean_that_it_narrows(reported):
    rng = np.random.default_rng(0)
    levels, scenes = rng.normal(10, 3, 300), rng.permutation(300)[:40]
    returns = 0.8 * levels[scenes] + rng.normal(size=40)
    pd.DataFrame({"scene": scenes, "reward": returns}).to_csv("real.csv", index=False)
    sim = bench(tasks=[{"scene": scene, "level": level} for scene, level in enumerate(levels)])
    metric = {"of": "reward", "single_episode": "sum", "datasets": "real", "proxy": {"dataset": "sim", "key": "scene"}}
    rb.run({"store": "runs", "datasets": {"real": {"source": "real.csv"}, "sim": sim}, "metrics": {"return": metric}})
    adjusted = stats.linregress(levels[scenes] - levels.mean(), returns).intercept
    with reported() as page:
        starts = [
            f"real with the proxy {adjusted:.4g} ",
            f"real alone {returns.mean():.4g} ",
            f"sim alone {levels.mean():.4g} ",
        ]
        assert [row[: len(start)] for row, start in zip(rows(page, "#proxies"), starts, strict=True)] == starts
        for section in ("#answer", "#proxies"):
            assert "The proxy sim was worth" in page.inner_text(section)


def test_each_rule_of_explain_has_its_episodes_in_the_viewer(reported, write, cli):
    rb.run(write("job.yaml", ROAD))
    data, [rule] = rb.open_dataset("runs", "road"), rb.explain("runs", "road", metric="success")["rules"]
    with reported() as page:
        assert page.inner_text("#failures h4").startswith("chance below")
        names = page.locator("#failures .choices button").all_inner_texts()
        assert names == [f"{episode} (fails)" for episode in rule["episodes"]]
        page.click(f"#failures >> text={names[1]} >> nth=0")
        shown = data[rule["episodes"][1]]
        assert (shown["episode.chance"], shown["info.is_success"][-1]) == (0.1, False)
        assert f"chance 0.1 · level {shown['episode.level']:.6g}" in page.inner_text("#failures .about:visible")
        done = cli(*shlex.split(page.inner_text("#failures code:visible"))[1:])
        assert (done.returncode, f"episode {rule['episodes'][1]} (" in done.stdout) == (0, True)


def test_a_report_needs_no_scikit_learn(write, monkeypatch):
    rb.run(write("job.yaml", ROAD))
    monkeypatch.setitem(sys.modules, "sklearn.tree", None)
    [remark] = rb.report("runs")["explanation_remarks"]
    assert remark.startswith("road is not explained: Explaining failures needs")


def test_a_histogram_heeds_the_weights_of_episodes(folder):
    pd.DataFrame({"reward": [0.0, 0.0, 1.0, 1.0], "size": [9, 9, 1, 1]}).to_csv("rare.csv", index=False)
    rb.run({"store": "runs", "datasets": {"rare": {"source": {"path": "rare.csv", "columns": {"weight": "size"}}}}})
    own = rb.report("runs")["distributions"]["rare"]
    assert (own["counts"], own["mean"]) == ([2, 2], pytest.approx(0.1))
    assert own["weights"][0] == pytest.approx(9 * own["weights"][1])


def test_the_terminal_draws_a_histogram_of_weighted_episodes(folder, cli, write):
    write("log.csv", "return,sampling_weight\n" + "1,0.5\n2,1.25\n" * 20)
    metrics = {"spread": {"of": "reward", "single_episode": "sum", "multi_episode": ["histogram"]}}
    source = {"path": "log.csv", "columns": {"weight": "sampling_weight"}}
    write("job.yaml", json.dumps({"store": "runs", "datasets": {"log": {"source": source}}, "metrics": metrics}))
    done = cli("run", "job.yaml")
    assert (done.returncode, "█" in done.stdout) == (0, True)
