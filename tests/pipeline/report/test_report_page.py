import json
import shutil

import numpy as np
import pytest
from contests import HOSTILE, lottery, put
from playwright.sync_api import sync_playwright

import rollbook as rb
from rollbook.pipeline.report.episodes import MAX_POINTS, thinned

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
ALL_DRAWN = "[...document.querySelectorAll('.chart')].every(c => !c.checkVisibility() || c.querySelector('.main-svg'))"

pytestmark = pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def opened(browser, folder):
    """Opens report.html. Any console message, error, dialog or request then fails the test."""
    page, faults, address = browser.new_page(), [], (folder / "report.html").as_uri()
    page.set_default_timeout(120_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda request: request.url == address or faults.append(request))

    def opened():
        page.goto(address)
        page.wait_for_function(f"() => {ALL_DRAWN}")
        return page

    yield opened
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    store = tmp_path_factory.mktemp("reported")
    near, far = ({"factory": "contests:coin", "kwargs": {"p": p}} for p in (0.55, 0.001))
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


def plotted(page, selector):
    """The series of a chart, once it is drawn."""
    return page.locator(f"{selector} .js-plotly-plot:visible").first.evaluate("plot => plot.data")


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
    assert plotted(page, "#estimates")[0]["x"] == result["estimates"]["near"]["pdis"]["interval"]

    high = result["datasets"]["high"]
    bar, dot = plotted(page, "#answer")[:2]
    assert bar["x"] == pytest.approx(high["intervals"]["PERFORMANCE/return_mean"])
    assert dot["x"] == pytest.approx([high["metrics"]["PERFORMANCE/return_mean"]])
    assert plotted(page, "#rates")[2]["x"] == pytest.approx(high["intervals"]["SAFETY/crash_rate_mean"])

    returns = np.array([episode["reward"].sum() for episode in rb.open_dataset(store, "low")])
    counts = np.histogram(returns, content["distributions"]["low"]["edges"])[0]
    assert plotted(page, "#distributions")[0]["y"] == pytest.approx(counts / 400, abs=1 / 399)
    assert page.locator("#distributions .chart").first.locator(".bars .point").count() == len(counts)
    ends = [line["y"][-1] for line in plotted(page, "#episodes")]
    assert ends == pytest.approx(np.sort(returns)[[-1, -2, -3, 2, 1, 0]], rel=1e-5)

    assert result["estimates"]["far"]["tis"]["reasons"][0] in page.inner_text("#estimates")
    page.locator("#episodes select:visible").last.select_option("obs[1]")
    assert plotted(page, "#episodes")[0]["y"] == [0, 1, 2, 3, 4]
    assert HOSTILE.replace("\x1b", "\\x1b") in page.inner_text("#metrics")

    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")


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
    assert page.locator("#answer .annotation-text").first.text_content().startswith(name)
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
