"""Reports in a real browser."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
PHONE = {"width": 390, "height": 800}

_ALL_DRAWN = """() => [...document.querySelectorAll('.chart')].every(chart => !chart.checkVisibility()
    || chart.querySelector('.main-svg')?.getAttribute('width') == chart.clientWidth)"""

# Text that leaves its card or cell, words and numbers broken over two lines, and figures that lie on one another.
_FAULTS_OF_LAYOUT = """() => {
    const faults = [], shown = selector => [...document.querySelectorAll(selector)].filter(e => e.checkVisibility());
    if (document.documentElement.scrollWidth > innerWidth) faults.push('the page scrolls sideways');
    const texts = document.createTreeWalker(document.querySelector('main'), NodeFilter.SHOW_TEXT), range = new Range();
    for (let text; text = texts.nextNode();) {
        const owner = text.parentElement;
        if (!text.data.trim() || !owner.checkVisibility() || owner.closest('pre, select')) continue;
        range.selectNode(text);
        const box = range.getBoundingClientRect();
        const frame = owner.closest('td, th, .card, main').getBoundingClientRect();
        if (box.width && (box.left < frame.left - 1 || box.right > frame.right + 1)) faults.push('cut: ' + text.data);
        const words = owner.closest('.long') ? []
            : text.data.matchAll(/(?<![\\w.])-?\\d[\\d.,e+-]*\\d|[a-z]{2,}/gi);
        for (const word of words) {
            range.setStart(text, word.index), range.setEnd(text, word.index + word[0].length);
            const tops = [...range.getClientRects()].filter(part => part.width).map(part => part.top);
            if (new Set(tops).size > 1) faults.push('broken: ' + word[0]);
        }
    }
    const boxes = shown('.main-svg:first-child, .dots, table').map(e => e.getBoundingClientRect());
    const overlap = (a, b) =>
        a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    boxes.forEach((a, place) => boxes.slice(0, place).some(b => overlap(a, b)) && faults.push('overlap at ' + a.top));
    return faults;
}"""


@contextmanager
def chromium():
    if (path := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def visiting(browser, file, **options):
    """The page, once it is drawn. Any console message, error, dialog or request then fails the test."""
    page, faults, address = browser.new_page(**options), [], file.as_uri()
    page.set_default_timeout(120_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on("request", lambda request: request.url == address or faults.append(request))
    page.goto(address)
    page.wait_for_function(_ALL_DRAWN)
    yield page
    page.close()
    assert not faults, faults


def faults_of_layout(page):
    page.wait_for_function(_ALL_DRAWN)
    return page.evaluate(_FAULTS_OF_LAYOUT)


def plotted(page, selector):
    """The series of a chart, once it is drawn."""
    return page.locator(f"{selector} .js-plotly-plot:visible").first.evaluate("plot => plot.data")


def rows(page, selector):
    """The text of each row of a chart of dots."""
    return [" ".join(text.split()) for text in page.locator(f"{selector} .row > p").all_inner_texts()]


def sheets(file):
    """For each sheet of a PDF, the share of its height down to its last word."""
    boxes = subprocess.run(["pdftotext", "-bbox", file, "-"], capture_output=True, text=True, check=True).stdout
    return [max(map(float, re.findall(r'yMax="([\d.]+)"', sheet))) / 842 for sheet in boxes.split("<page")[1:]]


def printed(page, file):
    """Prints to A4. Returns the PDF's text without its spaces, and the faults of the layout that was printed."""
    if shutil.which("pdftotext") is None:
        pytest.skip("pdftotext is not on PATH")
    page.set_viewport_size({"width": 718, "height": 1000})  # A4 within its margins.
    page.evaluate(f"addEventListener('beforeprint', () => window.faults = ({_FAULTS_OF_LAYOUT})(), {{once: true}})")
    page.pdf(path=file, format="A4")
    page.set_viewport_size(PHONE)
    text = subprocess.run(["pdftotext", "-raw", file, "-"], capture_output=True, text=True, check=True).stdout
    return "".join(text.split()), page.evaluate("faults")
