"""Learning curves in a browser."""

import numpy as np
import pytest
from browsing import PHONE, faults_of_layout, plotted, printed, visiting
from hard_reports import measured, spread
from lotteries import put

import rollbook as rb
from rollbook.pipeline.present.page import curves

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

STEPS = [0, 10, 100, 1000]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Seed s of ppo scores 1 + s + step. `late` has one checkpoint, and `random` has none."""
    store = tmp_path_factory.mktemp("curves") / "runs"
    for seed in range(3):
        for step in STEPS:
            put(store, f"ppo/seed={seed},step={step}", spread(1 + seed + step))
        put(store, f"late/seed={seed},step=500", spread(40 + seed))
    put(store, "random", spread(0))
    measured(store, "ppo", "late", "random")
    rb.report(store, output=store.with_name("report.html"))
    return store


@pytest.fixture
def page(browser, store):
    with visiting(browser, store.with_name("report.html"), viewport=PHONE) as page:
        yield page


def lines(page):
    return {line["name"]: line["y"] for line in plotted(page, "#curves") if "name" in line and line["visible"]}


def axis(page, name):
    return page.locator("#curves .js-plotly-plot:visible").evaluate(f"plot => plot._fullLayout.{name}.range")


def test_curves_come_first_and_nothing_vanishes_from_them(page, store):
    assert page.eval_on_selector_all("section", "all => all.map(one => one.id)")[:2] == ["answer", "curves"]
    assert page.locator("#answer .finding").count() == 1
    seeds = {f"ppo, seed {seed}": [1 + seed + step for step in STEPS] for seed in range(3)}
    seeds |= {f"late, seed {seed}": [40 + seed] for seed in range(3)}
    assert lines(page) == {"ppo": pytest.approx([2, 12, 102, 1002]), "late": pytest.approx([41]), **seeds}
    assert "Not drawn, for want of checkpoints: random." in page.inner_text("#curves")
    page.click("#curves summary:visible")
    table = [row.split() for row in page.locator("#curves .values:visible tbody tr").all_inner_texts()]
    assert [row[:2] for row in table] == [["0", "2"], ["10", "12"], ["100", "102"], ["500", "-"], ["1,000", "1002"]]
    assert table[3][2:] == ["41", "38.52", "to", "43.48"]  # 41 ± 4.303 / √3
    assert faults_of_layout(page) == []
    text, faults = printed(page, store.with_name("report.pdf"))
    assert (faults, "38.52to43.48" in text, "Reset" in text) == ([], True, False)


def test_the_legend_hides_and_the_axes_zoom_and_turn_logarithmic(page):
    panel = page.locator("#curves .panel:visible")
    panel.locator(".legend >> text=ppo").click()
    assert (sorted(lines(page)), axis(page, "yaxis")[1] < 50) == (
        ["late", *(f"late, seed {s}" for s in range(3))],
        True,
    )
    panel.locator("text=each seed").click()
    assert list(lines(page)) == ["late"]
    panel.locator("text=Reset").click()
    page.wait_for_function("() => document.querySelector('#curves .js-plotly-plot').data.every(line => line.visible)")

    panel.locator("[name=to]").fill("100")
    assert (axis(page, "xaxis"), axis(page, "yaxis")[1] < 120) == (pytest.approx([0, 100], abs=3), True)
    panel.locator("[name=to]").fill("")
    panel.locator(".nsewdrag").scroll_into_view_if_needed()
    box, (low, high) = panel.locator(".nsewdrag").bounding_box(), axis(page, "xaxis")
    page.mouse.move(box["x"] + 0.25 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_function("() => document.querySelector('#curves [name=from]').value")
    ends = [float(panel.locator(f"[name={end}]").input_value()) for end in ("from", "to")]
    assert ends == pytest.approx(low + (high - low) * np.array([0.25, 0.75]), abs=10)

    panel.locator("text=Reset").click()
    assert not panel.locator(".off-axis").is_visible()
    panel.locator("text=log checkpoints").click()
    assert axis(page, "xaxis") == pytest.approx([1, 3], abs=0.3)
    assert panel.locator(".off-axis").is_visible()  # Checkpoint 0 has no place there.


def test_a_tap_shows_a_points_value_and_keeps_the_zoom(browser, store):
    with visiting(browser, store.with_name("report.html"), viewport=PHONE, has_touch=True, is_mobile=True) as page:
        page.fill("#curves [name=from]:visible", "10")
        point = page.locator("#curves .chart:visible .scatterlayer .trace:has(.point + .point) .point").last
        point.scroll_into_view_if_needed()
        point.tap(force=True)
        assert "checkpoint 1,000: 1002 (" in page.inner_text(".hover", timeout=10_000)
        assert page.input_value("#curves [name=from]:visible") == "10"


def test_curves_that_have_no_room_are_thinned_and_named(store, folder, monkeypatch):
    monkeypatch.setattr(curves, "MAX_POINTS", 4)
    monkeypatch.setattr(curves, "_FEWEST_POINTS", 2)
    content = rb.report(store)
    assert [point["step"] for point in content["curves"]["PERFORMANCE/return"]["Made-v0"]["ppo"]] == [0, 1000]
    assert ["curves of length" in content["curve_remarks"][1], "at most 2" in content["curve_remarks"][2]] == [True] * 2
