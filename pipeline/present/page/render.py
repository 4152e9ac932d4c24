"""Turns a report's content into one HTML file that needs nothing else."""

import base64
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from ....storage.errors import InputError
from ....storage.outputs import replacing
from ....tasks.batches.segments import label_order
from ....tasks.support.strict_json import strict_json
from ...decide.across_tasks import listed
from ...job.metric_names import scope_of, without_scope
from ...results.estimates import ranked_groups
from ...results.outcomes import GateResult
from ...results.summaries import Series
from ...words import counted, number, percent, printable, signed_with_interval, span, with_interval
from ..wording import comparisons, estimates, explanations
from ..wording.metrics import proxy_remark, says_nothing
from . import across_tasks, estimate_views, views
from .charts import Chart, HeatMap
from .content import ShownDataset
from .episodes import Viewed
from .plotly_figures import plotly_figure
from .wrapping import widest_word, with_breaks

MAX_BYTES = 9_900_000
_LONGEST_TEXT = 30_000
_SCOPES = ("PERFORMANCE", "SAFETY", "STATISTIC", "DEBUG")
_PHONE_CHARACTERS = 46  # Across a table.
# For each part after the answer: its template, its title, and the value without which it has nothing to show.
_SECTIONS = (
    ("curves", "Checkpoints", "has_curves"),
    ("findings", "More findings", "has_more_findings"),
    ("tasks", "Tasks by policies", "tasks_by_policies"),
    ("grids", "Grids", "grids"),
    ("proxies", "Proxies", "proxied"),
    ("failures", "Where failures lie", "has_explanations"),
    ("datasets", "Datasets", "datasets"),
    ("metrics", "Metrics", "scopes"),
    ("trends", "Trends", "trends"),
    ("distributions", "Distributions", "distributions"),
    ("rates", "Outcome rates", "telling_rates"),
    ("estimates", "Estimates", "estimates"),
    ("episodes", "Best and worst episodes", "extremes"),
    ("provenance", "Provenance", "runs"),
)


def write_page(content: Mapping[str, Any], path: Path) -> list[Chart]:
    """Returns the charts that the page has. Its largest parts are left out, until it is under `MAX_BYTES`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: a report's name must end in .html.")
    charts: list[Chart] = []
    templates, values = _templates(charts), {**content, **_arranged(content)}
    titles = {name: title for name, title, needs in _SECTIONS if values[needs]}
    parts = {name: with_breaks(templates.get_template(f"{name}.html").render(values)) for name in ("answer", *titles)}
    while True:
        page = templates.get_template("page.html").render(values, **_scripts(), titles=titles, parts=parts)
        if len(data := page.encode(errors="backslashreplace")) <= MAX_BYTES or not any(parts.values()):
            break
        parts[max(parts, key=lambda name: len(parts[name]))] = ""
    with replacing(path) as draft:
        draft.write_bytes(data)
    return charts


def _as_text(value: Any) -> Any:
    """Whatever a template prints, unless it is markup."""
    if isinstance(value, Markup):
        return value
    text = str(value)
    more = f" … and {len(text) - _LONGEST_TEXT:,} more characters" if len(text) > _LONGEST_TEXT else ""
    return printable(text[:_LONGEST_TEXT]) + more


def _templates(charts: list[Chart]) -> jinja2.Environment:
    def keep(chart: Chart) -> str:
        """Add it to `charts`, and name its kind."""
        charts.append(chart)
        return type(chart).__name__

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    filters: tuple[Any, ...]
    filters = number, counted, percent, without_scope, span, summary, indented, side_by_side, plotly_figure
    filters += amount, gate_warnings, columns_on_a_phone, signal_data, listed
    templates.filters |= {each.__name__: each for each in filters} | {"grouped": "{:,}".format}
    templates.globals |= {
        "views": views,
        "across_tasks": across_tasks,
        "estimate_views": estimate_views,
        "words": estimates,
        "explained": explanations,
        "comparisons": comparisons,
    }
    templates.globals |= {each.__name__: each for each in (keep, proxy_remark, with_interval, signed_with_interval)}
    return templates


def _scripts() -> dict[str, list[str]]:
    """The page's policy lets only these two scripts run, and lets nothing reach the network."""
    library = resources.files("plotly") / "package_data" / "plotly.min.js"
    own = (
        resources.files(__package__) / "templates" / f"{name}.js" for name in ("charts", "viewer", "listing", "page")
    )
    scripts = [library.read_text(encoding="utf-8"), "\n".join(file.read_text(encoding="utf-8") for file in own)]
    hashes = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    return {"scripts": scripts, "hashes": hashes}


def _arranged(content: Mapping[str, Any]) -> dict[str, Any]:
    """Parts of the content, as the page's sections take them."""
    shown = {name: content["datasets"][name] for name in content["detailed"]}
    said = {warning for finding in content["findings"] for warning in finding.warnings}
    said |= {f"{where}: {error}" for failure in content["failures"] for where, error in failure.errors.items()}
    styles, findings = views.styles(content), content["findings"]
    overall = [chart for own in across_tasks.answers(content) for chart in across_tasks.learning_curves(own, styles)]
    has_curves = bool(overall or content["curves"])
    others = [gate for gate in content["require"] if gate.passed], content["roles"], set(content["warnings"]) - said
    return {
        "has_curves": has_curves,
        "has_more_findings": has_curves and bool(findings[1:] or any(others)),
        "overall_curves": overall,
        "has_explanations": bool(content["explanations"] or content["explanation_remarks"]),
        "proxied": [
            (name, series)
            for name, own in content["datasets"].items()
            for series in own.summary.series.values()
            if series.proxy
        ],
        "shown": shown,
        "scopes": _by_scope(shown),
        "styles": styles,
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


def columns_on_a_phone(chart: HeatMap) -> int:
    """How many fit side by side with no word broken."""
    texts = [*chart.columns, *(text for cell in chart.cells.values() for text in (cell.text, cell.ends))]
    room = _PHONE_CHARACTERS - max(map(widest_word, [chart.row_axis, *chart.rows]))
    return min(max(room // (max(map(widest_word, texts)) + 2), 1), 4)


def signal_data(own: Viewed) -> dict[str, Any]:
    """For viewer.js."""
    traces = [[episode.traces[signal] for signal in own.signals] for episode in own.episodes]
    return {"signals": list(map(printable, own.signals)), "reference": own.reference, "traces": strict_json(traces)}


def indented(value: Any, most: int = 20_000) -> str:
    """JSON to read. A job may list a seed for each episode, so a long one is cut."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return text if len(text) <= most else f"{text[:most]}\n… and {len(text) - most:,} more characters"
