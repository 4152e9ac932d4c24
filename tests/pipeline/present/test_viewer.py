"""The episode viewer in a browser, at 390 px and in print."""

import base64
import io
import shlex

import numpy as np
import pytest
from browsing import PHONE, faults_of_layout, printed, visiting
from hard_reports import spread
from lotteries import HOSTILE, put
from PIL import Image
from watched import Camera, camera, chat

import rollbook as rb
from rollbook.pipeline.present.page import render

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rollbook.RollbookWarning")]

SHOWN = "#episodes .episode:visible"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("viewed") / "runs"
    wrapped = {
        "id": "CartPole-v1",
        "wrappers": [{"factory": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.5}}],
    }
    datasets = {
        "robot": camera() | {"episodes_per_shard": 5},
        "agent": chat(),
        "safe": camera(risk=0),
        "lucky": camera(risk=0.1),
        "wrapped": {"env": wrapped, "policy": "random", "episodes": 4},
        "live": {"env": lambda: Camera(), "policy": "random", "episodes": 4},
    }
    rb.run({"datasets": datasets}, store=store)
    rb.report(store, output=store.with_name("report.html"))
    return store


@pytest.fixture(scope="module")
def opened(browser, store):
    with visiting(browser, store.with_name("report.html"), viewport=PHONE) as page:
        yield page


def viewing(page, dataset):
    page.select_option("#episodes select", dataset)
    return page


def picture(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")).astype(int)


def at_cursor(page):
    """The step that the camera's picture was drawn at, and each signal's value."""
    shown = picture(page.get_attribute(f"{SHOWN} .screens img", "src"))
    assert shown[2, 2].min() > 230
    names, values = (page.locator(f"{SHOWN} .signal {part}").all_text_contents() for part in (".name", "output"))
    return round(shown[30, 30, 0] / 10), dict(zip(names, values, strict=True))


def test_frames_and_signals_follow_one_cursor(opened, store):
    page, data = viewing(opened, "robot"), rb.open_dataset(store, "robot")
    lengths = np.array([len(episode["reward"]) for episode in data])
    for row, number in enumerate(np.argsort(lengths, kind="stable")[:2]):
        page.locator("#episodes .choices:visible tbody tr").nth(row).click()
        assert page.inner_text(f"{SHOWN} .about").startswith(
            f"Episode {number} (worst) · terminated after {lengths[number]}"
        )
        page.fill(f"{SHOWN} .time input", "2")
        frame, signals = at_cursor(page)
        assert (frame, signals["obs.arm[0]"], signals["return so far"]) == (2, "4", "3")
        assert signals["action"] == str(data[number]["action"][2])
    page.locator(f"{SHOWN} .strip button:visible").last.click()
    frame, signals = at_cursor(page)
    assert (frame, signals["obs.arm[1]"]) == (lengths[number], str(-lengths[number]))  # The final observation.
    assert page.inner_text(f"{SHOWN} .time output") == "the end"
    page.locator(f"{SHOWN} .signal svg").first.click(position={"x": 2, "y": 10})
    assert at_cursor(page)[0] == 0
    assert len(set(page.eval_on_selector_all(f"{SHOWN} .cursor", "all => all.map(one => one.getAttribute('d'))"))) == 1
    page.click(f"{SHOWN} .play")
    page.wait_for_selector(f"{SHOWN} .time output:text('the end')")
    assert (at_cursor(page)[0], faults_of_layout(page)) == (lengths[number], [])


def test_a_transcript_stays_text_and_follows_the_cursor(opened):
    page = viewing(opened, "agent")
    question = HOSTILE.replace("\x1b", "\\x1b")
    texts = page.locator(f"{SHOWN} .turns pre").all_text_contents()
    assert texts[1:4] == ["Answer 0\n  on two lines", f"Question 1: {question}", "Answer 1\n  on two lines"]
    assert (len(texts), "travel agent" in texts[0], page.locator(".turns :is(img, b, script)").count()) == (7, True, 0)
    page.fill(f"{SHOWN} .time input", "1")
    assert "Question 1" in page.inner_text(f"{SHOWN} .turns .now")
    page.click(f"{SHOWN} .turns >> text=Answer 0")
    assert (page.inner_text(f"{SHOWN} .time output"), faults_of_layout(page)) == ("step 0", [])


def test_episodes_that_tie_with_the_best_are_not_called_worst(opened, store):
    falls = sum(len(episode["reward"]) < 20 for episode in rb.open_dataset(store, "lucky"))
    names = viewing(opened, "lucky").inner_text("#episodes .choices:visible")
    assert (names.count("worst"), names.count("best"), 0 < falls < 3) == (falls, 3, True)
    assert f"{12 - falls} of 12 episodes tie at the best return, 20." in opened.inner_text("#episodes")
    text = viewing(opened, "safe").inner_text("#episodes .viewer:visible")
    assert ("All 12 episodes have the same return, 20." in text, "worst" in text, "best" in text) == (
        True,
        False,
        False,
    )


def test_paper_has_each_datasets_worst_episode(opened, store):
    text, faults = printed(opened, store.with_name("report.pdf"))
    assert faults == []
    assert (text.count("rollbookreplay"), text.count("obs.arm[0]"), "Question3:</script>" in text) == (5, 4, True)
    assert b"/Subtype /Image" in store.with_name("report.pdf").read_bytes()


def test_an_older_pages_command_replays_its_own_episode(opened, store, cli):
    commands = {name: viewing(opened, name).inner_text(f"{SHOWN} code") for name in ("robot", "wrapped", "live")}
    seed = viewing(opened, "robot").inner_text(f"{SHOWN} .about").split()[-1]
    rb.run({"datasets": {"robot": camera(risk=0.5) | {"seed": 9}}}, store=store)
    robot, wrapped = (cli(*shlex.split(commands[name])[1:]) for name in ("robot", "wrapped"))
    assert (robot.returncode, wrapped.returncode, f"seed {seed}," in robot.stdout) == (0, 0, True)
    assert eval(commands["live"], {"rb": rb, "your_environment": Camera})["matches"]


@pytest.mark.parametrize(
    "arranged",
    [
        lambda rgb: np.moveaxis(rgb, -1, 1),
        lambda rgb: rgb.astype(np.float32) / 255,
        lambda rgb: np.stack([255 - rgb, rgb], axis=1),
        lambda rgb: np.concatenate([rgb, np.full_like(rgb[..., :1], 255)], axis=-1),
    ],
    ids=["channels first", "floats", "a stack", "opaque"],
)
def test_pictures_are_read_however_they_are_laid_out(arranged, folder):
    rgb = np.zeros((2, 32, 64, 3), np.uint8)
    rgb[:, :, :32, 0], rgb[:, :, 32:, 2] = 255, 255
    put("runs", "seen", [0.0, 1.0], obs=arranged(rgb))
    rb.report("runs")
    url = (folder / "report.html").read_text(encoding="utf-8").split('<img src="data:image/webp')[1].partition('"')[0]
    assert picture(url)[16, [8, 56]] == pytest.approx(rgb[0, 16, [8, 56]], abs=12)


def test_the_page_is_under_10_mb_with_noisy_cameras_and_endless_talk(folder):
    datasets = {f"camera{seed}": camera(6, size=128, is_noisy=True, steps=40) | {"seed": seed} for seed in range(6)}
    datasets |= {f"talk{seed}": chat(padding=200_000) | {"seed": seed} for seed in range(6)}
    rb.run({"datasets": datasets}, store="runs")
    shown = rb.report("runs")["extremes"]
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert (len(page.encode()) < 10e6, "too-large" in page, "characters left out" in page) == (True, False, True)
    for episode in shown["camera0"]["episodes"]:
        steps = episode["films"][0]["steps"]
        assert (steps[0], steps[-1], len(steps) > 3) == (0, episode["steps"], True)


def test_a_part_that_would_pass_the_limit_is_left_out_and_says_so(folder, browser, monkeypatch):
    put("runs", "seen", spread(0, 6), obs=np.random.default_rng(0).integers(0, 256, (6, 200, 200, 3), np.uint8))
    rb.report("runs")
    monkeypatch.setattr(render, "MAX_BYTES", (folder / "report.html").stat().st_size - 1)
    rb.report("runs")
    assert (folder / "report.html").stat().st_size <= render.MAX_BYTES
    with visiting(browser, folder / "report.html", viewport=PHONE) as page:
        assert page.locator(".too-large").count() == page.locator("#episodes .too-large").count() == 1


def test_no_return_is_called_both_worst_and_best(folder):
    put("runs", "few", [1.0, 0, 1, 2, 1, 0])
    shown = rb.report("runs")["extremes"]["few"]["episodes"]
    assert [(own["value"], own["end"]) for own in shown] == [(0, "worst"), (0, "worst"), (2, "best")]
