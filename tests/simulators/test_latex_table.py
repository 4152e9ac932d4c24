"""`rollbook table --format latex` compiles, and names come out as they went in."""

import subprocess

import pytest
from hard_reports import spread
from lotteries import put

pytestmark = pytest.mark.simulators

NAMES = {r"\input{gone}&50%#1": 123456.0, "[x]$a$<b>|--c": 1e-7, "*star_ε=0.1~^é": -2.0}
PAPER = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"


def test_the_table_compiles(cli, folder):
    for name, mean in NAMES.items():
        put("runs", name, spread(mean, scale=abs(mean) / 10))
    (folder / "table.tex").write_text(cli("table", "runs", "--format", "latex").stdout, encoding="utf-8")
    (folder / "paper.tex").write_text(PAPER)
    latex = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    compiled = subprocess.run(latex, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout
    text = subprocess.run(["pdftotext", "-raw", "paper.pdf", "-"], capture_output=True, text=True, check=True).stdout
    for wanted in (r"\input{gone}&50%#1123,456(", "[x]$a$<b>|--c1×10−7(", "*star", "=0.1", "−2("):
        assert wanted in "".join(text.split())
