"""Lines and bars as Plotly's JSON. The page draws their legends and hovers itself, where a long name can wrap."""

import html
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, TypeAlias

from ...words import printable
from .charts import COLORS, Bars, Line, Lines

Figure: TypeAlias = dict[str, Any]

_GRAY, _CLEAR = "#7d8896", "rgba(0,0,0,0)"  # The page's style sheet recolors text and grid lines for its theme.
_DASHED = {"type": "line", "line": {"color": _GRAY, "width": 1.5, "dash": "dash"}}
_LONGEST_TITLE = 34


def plotly_figure(chart: Lines | Bars) -> Figure:
    return _lines(chart) if isinstance(chart, Lines) else _bars(chart)


def _text(text: str) -> str:
    """Plotly reads some HTML in all text."""
    return html.escape(printable(text), quote=False)


def _axis(title: str, ticks: Mapping[float, str], **others: Any) -> dict[str, Any]:
    axis = {"fixedrange": True, "automargin": True, "zeroline": False, "exponentformat": "SI", **others}
    if ticks:
        axis |= {"tickvals": list(ticks), "ticktext": list(map(_text, ticks.values()))}
    return axis | {"title": {"text": _text(title), "standoff": 8, "font": {"size": 12}}}


def _figure(data: list[Any], height: int, **layout: Any) -> Figure:
    common = {
        "height": height,
        "margin": {"l": 8, "r": 16, "t": 8, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _GRAY},
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "showlegend": False,
        "hovermode": "closest",
    }
    return {"data": data, "layout": common | layout}


def _bars(chart: Bars) -> Figure:
    bars = {
        "type": "bar",
        "x": [(left + right) / 2 for left, right in pairwise(chart.edges)],
        "y": chart.shares,
        "width": [0.92 * (right - left) for left, right in pairwise(chart.edges)],
        "marker": {"color": [COLORS[1] if k in chart.open_bins else COLORS[0] for k in range(len(chart.counts))]},
        "hovertext": list(chart.notes),
        "hoverinfo": "none",
    }
    return _figure(
        [bars],
        chart.height,
        xaxis=_axis(chart.axis, chart.ticks, showgrid=False, range=chart.limits, tickangle=0, automargin=False),
        yaxis=_axis("", {}, tickformat=".3~%", nticks=5, ticksuffix=" ", rangemode="nonnegative"),
        margin={"l": 8, "r": 16, "t": 8, "b": 42},  # Left to itself, Plotly never settles on one for a narrow chart.
        shapes=[_DASHED | {"x0": chart.mark, "x1": chart.mark, "yref": "paper", "y0": 0, "y1": 1}],
    )


def _lines(chart: Lines) -> Figure:
    """A trace's `meta` is the place of its line in the legend. Plotly never shows a name or a hover's text."""
    level = _DASHED | {"y0": chart.level, "y1": chart.level, "xref": "paper", "x0": 0, "x1": 1}
    title = chart.y_axis if len(chart.y_axis) <= _LONGEST_TITLE else ""  # The page puts a long one above the chart.
    own = [trace | {"meta": place} for place, line in enumerate(chart.lines) for trace in _traces(line, chart)]
    seeds = [_seed(seed) | {"meta": place} for place, line in enumerate(chart.lines) for seed in line.seeds]
    return _figure(
        [*own, *seeds],
        chart.height,
        xaxis=_axis(chart.x_axis, chart.ticks, fixedrange=not chart.is_curve),
        yaxis=_axis(title, {}, tickformat=".0%" if chart.is_share else "", fixedrange=not chart.is_curve),
        shapes=[] if chart.level is None else [level],
    )


def _seed(line: Line) -> dict[str, Any]:
    look = {
        "mode": "lines" if line.x[1:] else "markers",
        "line": {"color": line.style.color, "width": 1},
        "opacity": 0.45,
    }
    return {"x": line.x, "y": line.y, "name": printable(line.name), "legendgroup": "seeds", "hoverinfo": "none", **look}


def _traces(line: Line, chart: Lines) -> Iterator[dict[str, Any]]:
    style, shape = line.style, "hv" if chart.is_stepped else "linear"
    dash = ",".join(f"{length}px" for length in style.dashes) or "solid"
    trace = {
        "x": line.x,
        "y": line.y,
        "name": printable(line.name),
        "hoverinfo": "none",
        "mode": "lines" if chart.markers == "none" else "lines+markers",
        "line": {"color": style.color, "dash": dash, "shape": shape, "width": 1.8},
        "marker": {"symbol": style.symbol, "size": 8},
    }
    if line.notes:
        trace["hovertext"] = list(map(printable, line.notes))
    if chart.markers == "last":
        trace |= {"selectedpoints": [len(line.x) - 1], "unselected": {"marker": {"opacity": 0}}}
    if line.intervals and (chart.whiskers or len(line.x) == 1):
        below, above = (
            [None if y is None else abs(end - y) for y, end in zip(line.y, ends, strict=True)] for ends in line.ends
        )
        trace["error_y"] = {"array": above, "arrayminus": below, "thickness": 1.2, "width": 3, "color": style.color}
    elif line.intervals:
        edge = {"x": line.x, "mode": "lines", "line": {"width": 0, "shape": shape}, "hoverinfo": "skip"}
        yield edge | {"y": line.ends[0]}
        yield edge | {"y": line.ends[1], "fill": "tonexty", "fillcolor": f"{style.color}2a"}
    yield trace
