"""Turns a report's content into one HTML file that needs nothing else."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ....storage.errors import InputError
from ....storage.outputs import replacing
from ....tasks.batches.segments import label_order
from ...job.metric_names import scope_of, without_scope
from ...results.estimates import ranked_groups
from ...results.outcomes import GateResult
from ...results.summaries import Series
from ...words import counted, number, percent, printable, signed_with_interval, span, with_interval
from ..wording import comparisons, estimates
from ..wording.metrics import says_nothing
from . import across_tasks, estimate_views, views
from .charts import Chart
from .content import ShownDataset
from .plotly_figures import plotly_figure

_SCOPES = ("PERFORMANCE", "SAFETY", "STATISTIC", "DEBUG")


def write_page(content: Mapping[str, Any], path: Path) -> list[Chart]:
    """Returns the charts that the page has."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html.")
    charts: list[Chart] = []
    page = _templates(charts).get_template("page.html").render(content, **_scripts(), **_arranged(content))
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
    return charts


def _templates(charts: list[Chart]) -> jinja2.Environment:
    def keep(chart: Chart) -> str:
        """Add it to `charts`, and name its kind."""
        charts.append(chart)
        return type(chart).__name__

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters: tuple[Any, ...]
    filters = number, counted, percent, without_scope, span, summary, indented, breakable, side_by_side, plotly_figure
    filters += amount, gate_warnings
    templates.filters |= {each.__name__: each for each in filters} | {"grouped": "{:,}".format}
    templates.globals |= {
        "views": views,
        "across_tasks": across_tasks,
        "estimate_views": estimate_views,
        "words": estimates,
        "comparisons": comparisons,
    }
    templates.globals |= {each.__name__: each for each in (keep, with_interval, signed_with_interval)}
    return templates


def _scripts() -> dict[str, list[str]]:
    """The page's policy lets only these two scripts run, and lets nothing reach the network."""
    library = resources.files("plotly") / "package_data" / "plotly.min.js"
    own = resources.files(__package__) / "templates" / "page.js"
    scripts = [file.read_text(encoding="utf-8") for file in (library, own)]
    hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    return {"scripts": scripts, "hashes": hashes}


def _arranged(content: Mapping[str, Any]) -> dict[str, Any]:
    """Parts of the content, as the page's sections take them."""
    shown = {name: content["datasets"][name] for name in content["detailed"]}
    said = {warning for finding in content["findings"] for warning in finding.warnings}
    said |= {f"{where}: {error}" for failure in content["failures"] for where, error in failure.errors.items()}
    return {
        "shown": shown,
        "scopes": _by_scope(shown),
        "styles": views.styles(content),
        "trends": list(views.metric_trends(shown)),
        "telling_rates": {metric: rows for metric, rows in content["rates"].items() if _is_telling(metric, shown)},
        "estimate_groups": ranked_groups(content["estimate_details"]),
        "segments": estimate_views.segments(content["estimate_details"]),
        "other_warnings": [warning for warning in content["warnings"] if warning not in said],
    }


def _is_telling(name: str, datasets: Mapping[str, ShownDataset]) -> bool:
    having = ((own.summary.series.get(name), own.summary) for own in datasets.values())
    return any(series and "mean" in series.results and not says_nothing(series, summary) for series, summary in having)


def _by_scope(datasets: Mapping[str, ShownDataset]) -> dict[str, list[Series]]:
    """The series that say something about any of the datasets. Each metric is followed by its groups, in order."""
    every = {name: series for own in datasets.values() for name, series in own.summary.series.items()}
    metrics = list(dict.fromkeys(series.metric for series in every.values()))
    scopes: dict[str, list[Series]] = {scope: [] for scope in _SCOPES}
    for series in sorted(
        every.values(), key=lambda own: (metrics.index(own.metric), *map(label_order, own.segment.values()))
    ):
        if _is_telling(series.name, datasets):
            scopes.setdefault(scope_of(series.metric), []).append(series)
    return {scope: own for scope, own in scopes.items() if own}


def gate_warnings(gates: Sequence[GateResult]) -> list[str]:
    """Each once, though every segment of a gate has it."""
    named = ((gate.dataset, warning) for gate in gates for warning in gate.warnings)
    return list(dict.fromkeys(f"{name}: {warning}" if name else warning for name, warning in named))


def amount(count: float | None) -> str:
    """A count that need not be whole."""
    return f"{count:,.0f}" if count is not None and count >= 1000 else number(count)


def side_by_side(columns: Sequence[str], most: int) -> list[Sequence[str]]:
    """Columns split evenly among tables that each fit a sheet of paper."""
    size = math.ceil(len(columns) / math.ceil(len(columns) / most))
    return [columns[start : start + size] for start in range(0, len(columns), size)]


def summary(value: Any) -> str:
    """A number, a vector, or a histogram's counts."""
    return number(value.get("counts") if isinstance(value, Mapping) else value)


def breakable(name: str) -> Markup:
    """A name that may wrap between its parts."""
    return Markup("<wbr>").join(re.split(r"(?<=[/,\[_])", printable(name)))


def indented(value: Any, most: int = 20_000) -> str:
    """JSON to read. A job may list a seed for each episode, so a long one is cut."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]}\n… and {len(text) - most:,} more characters"
