import json
from contextlib import ExitStack

import numpy as np
import pytest
from browsing import PHONE, faults_of_layout, plotted, visiting
from lotteries import HOSTILE, lottery, put

import rollbook as rb
from rollbook.pipeline.present.page.signals import MAX_POINTS, thinned

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]


@pytest.fixture
def opened(browser, folder):
    with ExitStack() as pages:
        yield lambda: pages.enter_context(visiting(browser, folder / "report.html"))


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    store = tmp_path_factory.mktemp("reported")
    near, far = ({"factory": "lotteries:coin", "kwargs": {"p": p}} for p in (0.55, 0.001))
    job = {
        "datasets": {"low": lottery(0.5, episodes=400), "high": lottery(0.9, episodes=400)},
        "metrics": {
            "crash_rate": {"of": "info.crash", "single_episode": "any", "scope": "safety"},
            "weather": {"of": "info.weather", "single_episode": "last"},
            "place": {"of": "obs", "multi_episode": ["mean", "max"], "datasets": ["low"]},
        },
        "estimates": {
            "near": {"dataset": "low", "target": near, "estimators": ["pdis", "snpdis"]},
            "far": {"dataset": "high", "target": far, "estimators": ["tis", "sntis"]},
        },
        "require": [{"dataset": "low", "metric": "PERFORMANCE/return_mean", "at_least": 100}],
    }
    return store, rb.run(job, store=store).to_dict()


def drawn(page, selector):
    """The interval and the value of a chart's first row, read off its axis as a reader would."""
    chart = page.locator(f"{selector} .dots").first
    ticks = chart.locator(".axis span").all()
    places = [tick.bounding_box()["x"] + tick.bounding_box()["width"] / 2 for tick in ticks]
    scale = np.poly1d(np.polyfit(places, [float(tick.inner_text().rstrip("%")) for tick in ticks], 1))
    bar, dot = (chart.locator(mark).first.bounding_box() for mark in (".bar", ".dot"))
    read = scale([bar["x"], bar["x"] + bar["width"], dot["x"] + dot["width"] / 2])
    return pytest.approx(read.tolist(), abs=1.5 * scale[1])


def test_the_page_shows_what_the_json_says(ran, cli, opened):
    store, result = ran
    content = json.loads(cli("report", store, "--json").stdout)
    [pair] = json.loads(cli("compare", store, "low", "high", "--json").stdout)["comparisons"]
    page = opened()
    assert page.inner_text("h1") == "high is better than low"
    answer = page.inner_text("#answer")
    assert all(words in answer for words in (pair["sentence"], "cannot say what far is worth", "✕ failed"))
    cells = page.eval_on_selector_all(
        "[data-metric]", "cells => cells.map(c => [c.dataset.dataset, c.dataset.metric, c.textContent])"
    )
    values = [
        (result["datasets"][name]["metrics"].get(key.replace("\\x1b", "\x1b")), text) for name, key, text in cells
    ]
    assert len(values) > 30
    for value, text in values:
        assert text == "-" if value is None else json.loads(text) == pytest.approx(value, rel=1e-3)
    for estimator, estimate in result["estimates"]["near"].items():
        shown = page.inner_text(f"[data-estimate=near][data-estimator={estimator}]")
        assert float(shown) == pytest.approx(estimate["v_target"], rel=1e-3)
    pdis = result["estimates"]["near"]["pdis"]
    assert [*pdis["interval"], pdis["v_target"]] == drawn(page, "#estimates")

    high = result["datasets"]["high"]
    for where, key, factor in (("#answer", "PERFORMANCE/return_mean", 1), ("#rates", "SAFETY/crash_rate_mean", 100)):
        assert [factor * each for each in (*high["intervals"][key], high["metrics"][key])] == drawn(page, where)

    returns = np.array([episode["reward"].sum() for episode in rb.open_dataset(store, "high")])
    counts = np.histogram(returns, content["distributions"]["high"]["edges"])[0]
    assert plotted(page, "#distributions")[0]["y"] == pytest.approx(counts / 400, abs=1 / 399)
    assert page.locator("#distributions .chart").first.locator(".bars .point").count() == len(counts)
    ends = page.locator("#episodes .choices:visible tbody td:nth-child(2)").all_inner_texts()
    assert list(map(float, ends)) == pytest.approx(np.sort(returns)[[0, 1, 2, -3, -2, -1]], rel=1e-3)

    shades = page.locator(".actions").first.locator("td").evaluate_all("all => all.map(td => td.style.cssText)")
    assert min(float(shade.strip("-shade: ;")) for shade in shades) == pytest.approx(0.45 / 0.55, abs=0.01)

    assert result["estimates"]["far"]["tis"]["reasons"][0] in page.inner_text("#estimates")
    assert HOSTILE.replace("\x1b", "\\x1b") in page.text_content("#episodes .signals")
    assert HOSTILE.replace("\x1b", "\\x1b") in page.inner_text("#metrics")

    page.set_viewport_size(PHONE)
    assert faults_of_layout(page) == []


def test_odd_stores_render_and_names_stay_text(opened):
    name = "<b>x<a href='y'>z &amp; <img src=x>"
    put("runs", name, [3.0, 5.0])
    put("runs", "single", [4.0])
    put("runs", "plain", [1.0, 2.0, 2.5])
    put("runs", "open", [1.0, 2.0], finished=False)
    for seed in range(2):
        for step in (5, 20, 100):
            put("runs", f"ppo/seed={seed},step={step}", [seed, step / 50])
    rb.reprocess({"store": "runs", "datasets": {"ppo": lottery(0)}})
    rb.report("runs")
    page = opened()
    assert page.inner_text("h1") == f"{name}, plain and ppo are too close to call"
    assert page.locator("#answer .dots .name").first.text_content() == name
    assert page.locator("main a:not(nav a), main b, main img").count() == 0
    assert "open has no finished episode" in page.inner_text(".warnings")
    curve = plotted(page, "#curves")[2]
    assert (curve["x"], curve["y"]) == ([5, 20, 100], pytest.approx([0.3, 0.45, 1.25]))
    page.click("text=Performance profiles")
    assert plotted(page, "#answer .wide")[2]["y"][0] == 1


def test_an_empty_store_says_so(folder):
    (folder / "store.json").write_text('{"format": "rollbook", "version": 1}')
    assert rb.report(folder)["findings"] == []
    assert "The store has no datasets" in (folder / "report.html").read_text(encoding="utf-8")


def test_the_size_does_not_grow_with_the_episodes(folder):
    for count in (1_000, 200_000):
        put(f"runs{count}", "data", np.random.default_rng(0).normal(size=count))
        rb.report(f"runs{count}", output=f"{count}.html")
    small, large = ((folder / f"{count}.html").stat().st_size for count in (1_000, 200_000))
    assert large - small < 1000
    assert large < 10e6


def test_a_group_for_each_episode_does_not_swell_the_page(folder):
    metrics = {"push": {"of": "action", "by": "seed"}}
    rb.run({"store": "runs", "datasets": {"a": lottery(0.5, episodes=70)}, "metrics": metrics})
    content = rb.report("runs")
    assert [key for key in content["datasets"]["a"]["metrics"] if "push" in key and "mean" in key] == [
        "PERFORMANCE/push_mean"
    ]
    assert "over 64 groups" in content["warnings"][0]


def test_a_long_trace_keeps_its_spikes():
    values = np.zeros(100_003)
    values[[777, 100_001]] = 9, -9
    trace = thinned(np.arange(len(values)), values)
    assert len(trace["step"]) <= MAX_POINTS + 2
    assert {777: 9, 100_001: -9, 100_002: 0}.items() <= dict(zip(*trace.values(), strict=True)).items()


def test_the_page_never_replaces_another_kind_of_file(ran, cli, write):
    job = write("job.yaml", "mine")
    assert cli("report", ran[0], "-o", job).returncode == 2
    assert job.read_text() == "mine"
    assert "cannot write" in cli("report", ran[0], "-o", job / "report.html").stderr


def test_a_nearly_full_effective_size_is_not_called_a_few_episodes(opened, write):
    write("log.csv", "obs,action,prob,reward\n" + "".join(f"0,{k % 2},0.5,{k}\n" for k in range(30)))
    estimate = {
        "dataset": "log",
        "target": {"factory": "lotteries:coin", "kwargs": {"p": 0.68}},
        "estimators": "snpdis",
    }
    source = {"path": "log.csv"}
    rb.run({"store": "runs", "datasets": {"log": {"source": source}}, "estimates": {"near": estimate}})
    rb.report("runs")
    text = opened().inner_text("#answer")  # Weights of 1.36 and 0.64 leave 30 / (1 + 0.36²) episodes.
    assert "Too few episodes count once they are weighted: the effective sample size is 26.6 of 30" in text
