"""Studies on which a report could mislead, in a browser at 390 px and in print."""

import json
import re
import shlex

import hard_reports
import numpy as np
import pytest
from browsing import PHONE, faults_of_layout, plotted, printed, rows, sheets, visiting
from hard_reports import LONG
from scipy import stats

import rollbook as rb

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

WINNER, TWIN = LONG.format("batchnorm"), LONG.format("dropout")


def study(make):
    """A fixture with the page open on a phone. It also has the study's `folder`, and what `make` returned."""

    @pytest.fixture(scope="module")
    def opened(browser, tmp_path_factory):
        folder = tmp_path_factory.mktemp(make.__name__)
        made = make(folder)
        rb.report(folder / "runs", output=folder / "report.html")
        with visiting(browser, folder / "report.html", viewport=PHONE) as page:
            page.folder, page.made = folder, made
            yield page

    return opened


STUDIES = ["broken", "crowded", "cube", "losing", "race", "shop", "swept", "three"]
broken, crowded, cube, losing, race, shop, swept, three = (study(getattr(hard_reports, name)) for name in STUDIES)


def is_on_first_screen(page, selector):
    return page.locator(selector).first.bounding_box()["y"] < PHONE["height"] / 2


def test_a_failure_comes_first_and_older_results_are_marked(broken):
    assert broken.inner_text("h1") == "The latest run failed"
    assert "OSError: no <weights>" in broken.inner_text(".alarm")
    assert is_on_first_screen(broken, ".alarm pre")
    assert "✓ passed" not in broken.inner_text("main")
    assert "older: passed before the latest run" in broken.inner_text("#passed-checks")
    for section in ("answer", "metrics", "distributions", "rates", "estimates", "episodes"):
        assert "older result" in broken.inner_html(f"#{section}")


def test_unreliable_estimates_and_tiny_weights_cannot_be_misread(broken, shop):
    look = "value => ['fontStyle', 'color', 'textDecorationLine'].map(key => getComputedStyle(value)[key])"
    doubted, trusted = (page.locator("[data-estimate]").first.evaluate(look) for page in (broken, shop))
    assert all(one != other for one, other in zip(doubted, trusted, strict=True))
    assert all(row.endswith("unreliable") for row in rows(broken, "#estimates"))
    # Each of the 60-step episodes took an action that the target all but never does, many times over.
    long = sum(len(episode["reward"]) == 60 for episode in rb.open_dataset(broken.folder / "runs", "walker"))
    count = re.search(r"open bin. It holds (\d+) episodes below 3e-08", broken.inner_text(".open-bin"))[1]
    assert long <= int(count) < 30
    assert shop.locator(".open-bin").count() == 0


def test_the_worst_episode_is_first_and_fills_its_charts(broken):
    assert "(worst)" in broken.locator("#episodes tbody th").first.inner_text()
    assert broken.get_attribute("#episodes .chosen > .time input", "max") == "3"


def test_the_replay_command_runs_as_it_is_pasted(broken, cli):
    words = shlex.split(broken.inner_text(".replay code"))
    assert words[-2:] == ["--job", str(broken.folder / "job.yaml")]
    replayed = cli(*words[1:])
    assert (replayed.returncode, "all 3 steps match" in replayed.stdout) == (0, True)


def test_five_targets_make_one_ranking_best_first(shop):
    assert shop.inner_text("h1") == "By estimate, model is the best of the 5 targets ranked"
    assert shop.locator(".finding", has_text="By estimate").count() == 1
    names, values = zip(*((row.split()[0], float(row.split()[1])) for row in rows(shop, "#answer")), strict=True)
    log = shop.made
    assert (names[0], names[-1], len(names)) == ("model", "all_none", 5)
    assert values == tuple(sorted(values, reverse=True))
    assert values[0] == pytest.approx(log["reward"][log["action"] == log["plan"]].mean(), rel=1e-3)
    assert "joint interval" in shop.inner_text("#answer figcaption")
    assert "This assumes that the logged probabilities are true" in shop.inner_text(".finding")
    assert shop.locator(".estimate h3").first.inner_text() == "launch/model"


def test_a_one_step_log_is_shown_in_its_own_words(shop):
    log, text = shop.made, shop.inner_text("main")
    assert not re.search(r"gamma|Discrete|\btis\b|termination_rate", text)
    assert "SNIPS" in text
    assert shop.locator("#episodes :is(svg, input):visible").count() == 0
    worst = log.loc[log["reward"].idxmin()]
    first = shop.locator("#episodes tbody tr").first.locator("th, td").all_inner_texts()
    assert first[:2] == [f"{worst['episode']} (worst)", worst["action"]]
    table = [row.split("\t") for row in shop.locator(".actions table:visible").first.locator("tr").all_inner_texts()]
    assert table[0][:3] == ["action", "shop (logged)", "model"]
    assert {row[0] for row in table[1:]} == set(hard_reports.ARMS)
    for action, logged, model, *_ in table[1:]:
        expected = [100 * (log[column] == action).mean() for column in ("action", "plan")]
        assert [float(share.rstrip("%")) for share in (logged, model)] == pytest.approx(expected, abs=0.06)


def test_gains_by_segment_and_trends_by_week(shop):
    log = shop.made.assign(week=shop.made["time"].dt.to_period("W"))
    means = log[log["country"] == "US"].groupby(["action", "week"])["reward"].mean()
    france, states = plotted(shop, "#estimates")
    assert (states["name"], states["y"]) == ("country=US", pytest.approx((means["sms"] - means["email"]).tolist()))
    assert france["y"] == pytest.approx([0, 0, 0])
    assert f"country=US, week=2026-11-09 +{states['y'][1]:.4g}" in " ".join(rows(shop, ".estimate"))
    assert "Of 6 segments, its gain over all_email is above 0 in 3, too close to call in 3" in shop.inner_text(".tally")
    assert shop.inner_text(".loss.lesser").startswith("all_sms loses to all_email in country=FR, week=")
    assert plotted(shop, "#trends")[0]["y"] == pytest.approx(log.groupby("week")["reward"].mean().tolist())


def test_leaders_and_failures_come_first_and_the_rest_are_named(crowded):
    assert is_on_first_screen(crowded, "#failed-checks")
    assert WINNER in crowded.inner_text("#failed-checks")
    assert crowded.locator("[data-dataset]").first.get_attribute("data-dataset") == WINNER
    for section in ("distributions", "episodes"):
        assert crowded.locator(f"#{section} h3").first.text_content() == WINNER
    assert "Left out: policy0, policy1, smoke." in crowded.inner_text("#left-out")
    assert rows(crowded, "#answer")[-1] == "smoke 500 not ranked: one episode"
    assert "off the chart" in crowded.locator("#answer .row.doubted").inner_text()


def test_values_are_whole_and_lie_within_their_rounded_intervals(crowded):
    first, second, third, *_ = rows(crowded, "#answer")
    assert (first.split()[:2], third.split()[0]) == ([WINNER, "89.45"], TWIN)
    _, value, low, _, high = second.split()
    assert float(low) < float(value) < float(high) < float(low) + 0.001


def test_checkpoints_are_neither_rounded_nor_hidden(swept):
    [curve] = [line for line in plotted(swept, "#curves") if line.get("name") == TWIN]
    assert (curve["x"], curve["y"]) == ([0.5, 1, 1.5, 2], pytest.approx([0.6, 1.1, 1.6, 2.1]))
    assert all(note.endswith("3 runs") for note in curve["hovertext"])
    assert swept.inner_text("h1").endswith("at different checkpoints")
    assert f"{TWIN} at 2; {WINNER} at 40." in swept.inner_text(".finding .caution")


def test_a_method_has_one_style_and_a_rates_band_stays_in_range(swept):
    def series(where):
        figures = swept.eval_on_selector_all(f"{where} script", "all => all.map(one => JSON.parse(one.textContent))")
        return [line for figure in figures for line in figure["data"]]

    lines = [line for line in series("#curves") + series("#answer") if "dash" in line["line"]]
    styles = {(line["name"], line["line"]["color"], line["line"]["dash"]) for line in lines}
    assert len(lines) > 6
    assert len(styles) == len({style[1:] for style in styles}) == 3
    assert {TWIN, WINNER} <= set(swept.locator("#curves .legend .name:visible").all_inner_texts())
    heights = [y for line in series("#curves .panel:has(h3:text('success_rate'))") for y in line["y"]]
    assert (min(heights) >= 0, max(heights)) == (True, 1)


def test_a_grid_is_a_heat_map(swept):
    assert swept.locator("#grids th").all_inner_texts() == ["g", "wind=0", "wind=1", "5", "10", "20"]
    assert swept.locator("#grids .value").all_inner_texts() == ["-5", "-6", "-10", "-11", "-20", "-21"]
    colors = swept.eval_on_selector_all("#grids td", "all => all.map(one => getComputedStyle(one).backgroundColor)")
    strengths = [float(color.rstrip(")").split()[-1]) for color in colors]
    assert strengths == sorted(set(strengths), reverse=True)


def test_a_wide_heat_map_is_one_table_where_there_is_room(shop):
    assert shop.locator(".actions table:visible").count() == 2
    shop.set_viewport_size({"width": 1200, "height": 800})
    shown = shop.locator(".actions table:visible").count(), shop.locator(".actions thead th:visible").count()
    shop.set_viewport_size(PHONE)
    assert shown == (1, 7)


def test_a_race_shows_its_winner_and_where_each_candidate_stopped(race):
    stop = race.made["stop"]["pick"]
    counts = [stop["episodes"][f"coin/step={step}"] for step in (2, 1, 3)]
    assert race.inner_text("h1") == "coin/step=2 won the race"
    assert "coin has a mean" not in race.inner_text("#answer")  # That would be of its last checkpoint, which lost.
    shown = rows(race, "#answer")
    assert [(row.split()[0], int(row.split()[-2])) for row in shown] == list(
        zip(("coin/step=2", "coin/step=1", "coin/step=3"), counts, strict=True)
    )
    assert "beaten by coin/step=2" in shown[-1]
    assert sorted(line["x"][-1] for line in plotted(race, "#answer")) == sorted(counts)
    fresh = np.mean([episode["reward"].sum() for episode in rb.open_dataset(race.folder / "runs", "pick.confirm")])
    assert f"On 20 fresh episodes, coin/step=2 scores {fresh:.4g}" in race.inner_text(".finding")
    assert race.locator("#distributions h3").all_inner_texts()[:2] == ["coin/step=2", "pick.confirm"]


def test_a_stopped_dataset_has_wider_intervals_everywhere(race, cli):
    store, name = race.folder / "runs", "coin/step=3"
    returns = [episode["reward"].sum() for episode in rb.open_dataset(store, name)]
    fixed = np.ptp(stats.ttest_1samp(returns, 0).confidence_interval())
    texts = rows(race, "#answer")[-1], race.inner_text(f"td:has([data-dataset='{name}']) >> nth=0")
    ends = [list(map(float, re.search(r"(\S+) to (\S+)", text).groups())) for text in texts]
    ends.append(rb.compare(store, name, "coin/step=2")["sides"][name]["interval"])
    cell = json.loads(cli("table", store, "coin", "--rows", "step", "--json").stdout)["cells"]
    [cell] = [each for each in cell if each["row"] == "3"]
    assert all(high - low > 1.1 * fixed for low, high in [*ends, cell["interval"]])
    assert "Intervals allow for stopping early." in cli("table", store, "coin", "--rows", "step").stdout


def test_a_table_after_a_race_has_the_winner_as_confirmed(race, cli):
    store = race.folder / "runs"
    fresh = [episode["reward"].sum() for episode in rb.open_dataset(store, "pick.confirm")]
    [cell] = json.loads(cli("table", store, "coin", "--json").stdout)["cells"]
    assert (cell["value"], cell["units"], cell["checkpoints"]) == (pytest.approx(np.mean(fresh)), 20, [2])
    caption = cli("table", store, "coin").stdout
    assert "coin/step=2 won its race, and stands for its training run, as confirmed on 20 fresh episodes." in caption
    assert "last checkpoint" not in caption


def test_a_race_does_not_hide_a_ranking_by_another_metric(race):
    names = [f"coin/step={step}" for step in (1, 2, 3)]
    content = rb.report(race.folder / "runs", *names, metric="length", output=race.folder / "other.html")
    assert ["race" in finding for finding in content["findings"]] == [True, False]


def test_a_subset_shows_its_conditions_and_its_warning(race):
    card = race.locator(".finding", has_text="dry has a mean").inner_text()
    assert "a subset of plain, where info.weather is dry or foggy" in card
    for text in (card, race.inner_text("#metrics"), race.inner_text("#passed-checks")):
        assert text.count("is foggy") == 1
    assert repr(race.made).count("Warning, on the 2 gates above") == 1
    simulated = sum(own["episodes"] for name, own in race.made["datasets"].items() if name != "dry")
    assert f"{simulated} episodes" in race.inner_text("header")


def test_a_losing_segment_is_named_first_and_stands_out(losing):
    means = losing.made.groupby(["country", "action"])["reward"].mean()
    assert losing.inner_text("h1").endswith("; model loses in country=ZA")
    over_old, over_behavior = losing.locator(".finding .loss").all_inner_texts()
    assert over_old.startswith(f"model loses to old in country=ZA: {means['ZA', 'sms'] - means['ZA', 'email']:.4g} (")
    assert over_behavior.startswith("model loses to the policy behind shop in country=ZA: -")
    gates = losing.locator("#failed-checks .line:visible")
    assert ["country=ZA" in text for text in gates.all_inner_texts()] == [True, False]
    assert is_on_first_screen(losing, "#failed-checks .loss")
    first, second, *_, last = losing.locator("[aria-label='Gains of launch/model by segment'] .name").all()
    assert (first.inner_text(), last.inner_text()) == ("country=ZA", "country=AI")
    color = "one => getComputedStyle(one).color"
    assert first.evaluate(color) == gates.first.evaluate(color) != second.evaluate(color)


def test_a_baseline_does_not_hide_a_loss_to_the_behavior(losing):
    france = losing.made[losing.made["country"] == "FR"]
    loss = france["reward"][france["action"] == "push"].mean() - france["reward"].mean()
    [row] = [row for row in rows(losing, "[aria-label='Gains of launch/bold by segment']") if "country=FR" in row]
    assert row.startswith("country=FR +")
    assert f"below the behavior: {loss:.4g} (" in row


def test_each_target_has_its_gain_over_the_baseline(losing):
    means = losing.made.groupby("action")["reward"].mean()
    gains = [f"+{means[action] - means['email']:.4g} (" for action in ("sms", "push")]
    *ranked, old = rows(losing, "#answer")
    for gain, row, card in zip(gains, ranked, losing.locator(".estimate .gain").all_inner_texts(), strict=True):
        assert f"gain over old: {gain}" in row
        assert f"Its gain over old is {gain}" in card
    assert old.endswith("the baseline")


def test_a_grid_of_three_keys_is_in_order_and_names_the_cells_that_break(cube, cli):
    [finding] = cube.locator(".finding:visible").all_inner_texts()
    assert "The mean return of sail is lowest at tilt=10, p=0.1, wind=1" in finding
    assert "2 cells failed, and could be worse: tilt=0.25, p=0.9, wind=-1; tilt=0.25, p=0.1, wind=-1." in finding
    labels = [f"{tilt}, {p}" for tilt in (0.25, 0.5, 2, 10) for p in (0.1, 0.9)]
    assert cube.locator("#grids tbody th").all_inner_texts() == labels
    *failed, worst = cube.locator("#grids .alarming .value").all_inner_texts()
    assert (failed, float(worst)) == (["failed", "failed"], pytest.approx(0.1 - 10 - 50, abs=0.2))
    assert "OSError: the <mast> snapped" in cube.inner_text("#grids .caution")
    done = cli("table", cube.folder / "runs", "sail/p=0.9", "--rows", "tilt", "--columns", "wind")
    assert "| 0.25 | failed | 0." in done.stdout
    assert ("p=0.9,wind=-1 failed: " in done.stderr, "p=0.1" in done.stderr) == (True, False)


def listed(page):
    return page.locator(".listing tbody tr:visible th").all_inner_texts()


def test_all_datasets_sort_and_filter_by_what_differs(cube):
    heads = ["Dataset", "tilt", "p", "wind", "return", "Episodes", "Steps", "Version"]
    assert (cube.locator(".listing thead th").all_inner_texts(), len(listed(cube))) == (heads, 14)
    cube.fill(".listing input", "wind=1 P=0.9")
    cube.click(".listing thead >> text=tilt")
    assert listed(cube) == [f"sail/tilt={tilt},p=0.9,wind=1" for tilt in (0.25, 0.5, 2, 10)]
    cube.fill(".listing input", "tilt=2")
    for _ in range(2):
        cube.click(".listing thead >> text=return")
    assert listed(cube) == [f"sail/tilt=2,p={p},wind={wind}" for wind in (-1, 1) for p in (0.9, 0.1)]
    for text in (".*", "(", "<img src=x onerror=alert(1)>"):
        cube.fill(".listing input", text)
        assert (listed(cube), cube.inner_text(".count output")) == ([], "0 of 14 match.")
    cube.fill(".listing input", "")


def test_a_setting_that_differs_has_a_column_and_long_tables_unfold(three, swept):
    assert three.locator(".listing thead th").all_inner_texts()[:3] == ["Dataset", "policy.kwargs.gain", "return"]
    assert three.locator(".listing tbody td:nth-child(2)").all_inner_texts() == ["1.0", "1.1", "1.5"]
    assert len(listed(swept)) == 15
    swept.click("text=Show all")
    assert len(listed(swept)) == 30


def test_three_policies_print_on_at_most_six_full_sheets(three):
    printed(three, three.folder / "report.pdf")
    *full, _ = sheets(three.folder / "report.pdf")
    assert len(full) < 6
    assert min(full) > 0.6


def test_a_hover_keeps_its_numbers_on_a_phone(swept):
    point = swept.locator("#curves .chart:visible").first.locator(".scatterlayer .point").last
    point.scroll_into_view_if_needed()
    point.hover(force=True)
    hover = swept.locator(".hover")
    assert hover.inner_text().splitlines() == [WINNER, "checkpoint 40: 40.1 (39.85 to 40.35), 3 runs"]
    assert faults_of_layout(swept) == []
    swept.mouse.move(0, 0)


def test_the_dark_theme_is_dark_and_its_text_light(swept):
    def brightness(selector, key):
        color = swept.locator(selector).first.evaluate(f"one => getComputedStyle(one).{key}")
        return sum(map(int, re.findall(r"\d+", color)[:3])) / 765

    swept.emulate_media(color_scheme="dark")
    assert brightness(".card", "backgroundColor") < 0.2
    assert min(brightness("h1", "color"), brightness("#curves .xtick text", "fill")) > 0.6
    swept.emulate_media(color_scheme="light")
    assert brightness(".card", "backgroundColor") == 1


@pytest.mark.parametrize("name", STUDIES)
def test_nothing_is_cut_on_a_phone_and_all_of_it_prints(name, request):
    page = request.getfixturevalue(name)
    assert faults_of_layout(page) == []
    text, faults = printed(page, page.folder / "report.pdf")
    assert faults == []
    unprinted = ":not(.roomy *, .cramped *, .aside *, [hidden] *, .episode:not(.chosen) *)"
    wanted = page.locator(f":is(h1, h2, h4, .value, .line, [data-metric], .replay code){unprinted}").all_text_contents()
    drawn = ".chart:not(.chosen-on-paper > :not(.chosen) *)"
    titles = page.eval_on_selector_all(f"{drawn} script", "all => all.map(one => JSON.parse(one.textContent).layout)")
    wanted += [layout["xaxis"]["title"]["text"] for layout in titles]
    # A page may end within a paragraph, and then a table's header or the next column comes between its lines.
    words = [word for each in wanted for word in re.findall(r"[\w.]+", each)]
    assert {word for word in set(words) if text.count(word) < words.count(word)} == set()
    assert page.locator(f"{drawn} .main-svg:first-child").count() == len(titles)
    assert page.locator("#answer details[open]").count() == 0
