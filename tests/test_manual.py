"""Runs every example in the README and the manual, a page at a time, in an empty folder.

A fenced block with `title="name"` is saved as that file. Of the others, `python` blocks run in
one process and `sh` blocks in a shell, in the page's order.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?[^\n]*\n(.*?)^```', re.MULTILINE | re.DOTALL)

READER = """
import json, pathlib, subprocess, sys
steps, sys.argv = json.loads(sys.argv[1]), ["-"]
for _language, _title, _text in steps:
    if _title:
        pathlib.Path(_title).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(_title).write_text(_text, encoding="utf-8")
    elif _language == "sh":
        __import__("subprocess").run(["bash", "-ec", _text], check=True)
    else:
        exec(compile(_text, "<example>", "exec"))
"""


def examples(page):
    return [
        block for block in BLOCK.findall(page.read_text(encoding="utf-8")) if block[1] or block[0] in ("sh", "python")
    ]


@pytest.mark.manual
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, folder):
    env = os.environ | {"PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    line = [sys.executable, "-c", READER, json.dumps(examples(page))]
    done = subprocess.run(line, capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_anchors_name_a_heading(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+\.md)?#([^)]+)\)", BLOCK.sub("", page.read_text(encoding="utf-8"))):
        text = BLOCK.sub("", (page.parent / (target or page.name)).read_text(encoding="utf-8"))
        headings = re.findall(r"(?m)^#+ (.*)", text)
        assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
