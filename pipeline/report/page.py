"""Turns a report's content into one HTML file that needs nothing else."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ...storage.errors import InputError
from ...storage.outputs import replacing
from ..display.text import counted, number, printable, span
from . import charts
from .wording import percent, short, signed

_SCOPES = ("PERFORMANCE", "SAFETY", "STATISTIC", "DEBUG")


def write_page(content: Mapping[str, Any], path: Path) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html.")
    page = render(content)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def render(content: Mapping[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {f.__name__: f for f in (number, counted, percent, short, signed, span, summary)}
    templates.filters |= {"grouped": "{:,}".format, "indented": indented, "breakable": breakable}
    templates.globals["charts"] = charts
    own = resources.files(__package__) / "templates"
    library = resources.files("plotly") / "package_data" / "plotly.min.js"
    scripts = [file.read_text(encoding="utf-8") for file in (library, own / "page.js")]
    # The page's policy lets only these two scripts run, and lets nothing reach the network.
    hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    shown = {name: content["datasets"][name] for name in content["detailed"]}
    page = templates.get_template("page.html")
    return page.render(content, scripts=scripts, hashes=hashes, shown=shown, scopes=_by_scope(shown))


def _by_scope(datasets: Mapping[str, Any]) -> dict[str, list[str]]:
    """The metrics that any of the datasets has."""
    scopes: dict[str, list[str]] = {scope: [] for scope in _SCOPES}
    for metric in dict.fromkeys(metric for dataset in datasets.values() for metric in dataset["counts"]):
        if any(f"{metric}_mean" in dataset["metrics"] for dataset in datasets.values()):
            scopes.setdefault(metric.partition("/")[0], []).append(metric)
    return {scope: metrics for scope, metrics in scopes.items() if metrics}


def summary(value: Any) -> str:
    """A number, a vector, or a histogram's counts."""
    return number(value.get("counts") if isinstance(value, Mapping) else value)


def breakable(name: str) -> Markup:
    """A name that may wrap between its parts."""
    return Markup("<wbr>").join(re.split(r"(?<=[/,\[])", printable(name)))


def indented(value: Any, most: int = 20_000) -> str:
    """JSON to read. A job may list a seed for each episode, so a long one is cut."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]}\n… and {len(text) - most:,} more characters"
