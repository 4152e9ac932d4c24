"""The report's charts, as Plotly figures in JSON. Each tells series apart by more than color."""

import html
import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from ..display.text import counted, number, printable, span
from .wording import percent

Figure: TypeAlias = dict[str, Any]

_INK, _MUTED, _GRID, _BLUE, _ORANGE = "#1c2430", "#5b6675", "#e7eaef", "#1f63a8", "#b8520f"
_COLORS = (_BLUE, _ORANGE, "#14795c", "#8a4a9c", "#5b6675", "#a3315a", "#7a6a00")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down")
_LEGEND = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"}
_MAX_LABEL = 44


def label(text: object) -> str:
    """A name as Plotly must be given it, since it reads some HTML in all text. A long one loses its middle."""
    shown = printable(text)
    if len(shown) > _MAX_LABEL:
        shown = f"{shown[: _MAX_LABEL // 2]}…{shown[1 - _MAX_LABEL // 2 :]}"
    return html.escape(shown, quote=False)


def _figure(data: list[Any], height: int, x: Mapping[str, Any], y: Mapping[str, Any], **layout: Any) -> Figure:
    axis = {"fixedrange": True, "automargin": True, "zeroline": False, "gridcolor": _GRID, "exponentformat": "SI"}
    common = {
        "height": height,
        "margin": {"l": 8, "r": 16, "t": 8, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": _MUTED},
        "xaxis": {**axis, **x},
        "yaxis": {**axis, **y},
        "showlegend": False,
        "hovermode": "closest",
    }
    return {"data": data, "layout": common | layout}


def _title(text: str) -> dict[str, Any]:
    return {"title": {"text": label(text), "standoff": 8, "font": {"size": 12}}}


def _upright(x: float) -> dict[str, Any]:
    line = {"color": _MUTED, "width": 1.5, "dash": "dash"}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def intervals(rows: Mapping[str, Mapping[str, Any]], title: str = "", *, shares: bool = False) -> Figure:
    """A dot and a bar for each row's `value` and `interval`. Names sit above them, so that phones lose no width."""
    data, names = [], []
    for place, (name, row) in enumerate(rows.items()):
        value, doubted = row["value"], row.get("doubted", False)
        color, shown = _MUTED if doubted else _BLUE, percent(value) if shares else number(value)
        ends = [end for end in row["interval"] or () if end is not None]
        line = {"color": color, "width": 2 if doubted else 3, "dash": "dot" if doubted else "solid"}
        data.append({"x": ends, "y": [place] * 2, "mode": "lines", "line": line, "hoverinfo": "skip"})
        marker = {"color": "white" if doubted else color, "size": 9, "line": {"color": color, "width": 1.5}}
        bounds = " to ".join(map(percent, ends)) if shares else span(row["interval"])
        hover = {"hovertext": f"{shown} ({bounds})", "hoverinfo": "text"}
        data.append({"x": [value], "y": [place], "mode": "markers", "marker": marker, "name": label(name), **hover})
        text = label(name) + row.get("remark", f"  <b>{shown}</b>")
        at = {"xref": "paper", "x": 0, "xanchor": "left", "y": place, "yshift": 16, "showarrow": False}
        names.append(
            {"text": text, "font": {"size": 13, "color": color if doubted else _INK}, "bgcolor": "white", **at}
        )
    x = _title(title)
    if shares:  # From zero, and up to 100% unless that would hide a rare outcome.
        top = min(1.5 * max(max(row["interval"] or [1]) for row in rows.values()), 1)
        x |= {"range": [-0.03 * top, 1.03 * top], "tickformat": ".3~%", "nticks": 6}
    y = {"range": [len(rows) - 0.6, -0.65], "showticklabels": False, "tickvals": list(range(len(rows)))}
    return _figure(data, 44 * len(rows) + (56 if title else 36), x, y, annotations=names)


def estimates(estimators: Mapping[str, Mapping[str, Any]]) -> Figure:
    """The axis fits the behavior value and the trusted intervals, which a wild estimate would squeeze to a point."""
    rows = {}
    for name, found in estimators.items():
        doubted = found["verdict"] != "trusted"
        remark = " (unreliable)" if doubted else ""
        rows[name] = {"value": found["v_target"], "interval": found["interval"], "doubted": doubted, "remark": remark}
    figure = intervals(rows, "value of the target policy")
    behavior = next((found["v_behavior"] for found in estimators.values() if found["v_behavior"] is not None), None)
    if behavior is not None:
        layout = figure["layout"]
        note = {"x": behavior, "yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False}
        layout["annotations"].append({"text": f"behavior {number(behavior)}", **note})
        layout |= {"shapes": [_upright(behavior)], "margin": layout["margin"] | {"t": 24}}
        trusted = [end for row in rows.values() if not row["doubted"] for end in row["interval"] or ()]
        seen = [behavior, *(trusted or [row["value"] for row in rows.values() if row["value"] is not None])]
        if room := 0.3 * (max(seen) - min(seen)):
            layout["xaxis"]["range"] = [min(seen) - room, max(seen) + room]
    return figure


def histogram(edges: Sequence[float], counts: Sequence[int], title: str, mark: float) -> Figure:
    """Shares of episodes, with a dashed line at `mark`."""
    bounds, total = np.array(edges), sum(counts) or 1
    bars = {
        "type": "bar",
        "x": ((bounds[1:] + bounds[:-1]) / 2).tolist(),
        "y": [count / total for count in counts],
        "width": (0.92 * np.diff(bounds)).tolist(),
        "marker": {"color": _BLUE},
        "hovertext": [f"{span(edges[k : k + 2])}: {counted(count, 'episode')}" for k, count in enumerate(counts)],
        "hoverinfo": "text",
    }
    x = _title(title) | {"showgrid": False, "range": [edges[0], edges[-1]]}
    return _figure([bars], 170, x, {"tickformat": ".3~%", "nticks": 5, "ticksuffix": " "}, shapes=[_upright(mark)])


def weights(log_edges: Sequence[float], counts: Sequence[int]) -> Figure:
    """On a logarithmic axis that spans the weights seen, and 1."""
    figure = histogram(log_edges, counts, "an episode's weight, where it is not 0", 0)
    seen = [log_edges[place + candidate] for place, count in enumerate(counts) if count for candidate in (0, 1)]
    low, high = math.floor(min([-1, *seen])), math.ceil(max([1, *seen]))
    powers = [power for power in range(low, high + 1) if power % math.ceil((high - low) / 5) == 0]
    ticks = {"tickvals": powers, "ticktext": [f"{10.0**power:g}" for power in powers]}
    figure["layout"]["xaxis"] |= {"range": [low - 0.1, high + 0.1], **ticks}
    figure["data"][0]["hovertext"] = [counted(count, "episode") for count in counts]
    return figure


def _lines(series: Mapping[str, Mapping[str, Any]], x_title: str, y_title: str, shape: str, mode: str) -> Figure:
    """Each series has `x`, `y`, and `low` and `high` for a band."""
    data = []
    for (name, own), color, dash, symbol in zip(series.items(), cycle(_COLORS), cycle(_DASHES), cycle(_SYMBOLS)):
        line, group = {"color": color, "dash": dash, "shape": shape}, {"legendgroup": label(name)}
        edge = {"x": own["x"], "mode": "lines", "line": {"width": 0, "shape": shape}, "hoverinfo": "skip", **group}
        data.append({**edge, "y": own["low"], "showlegend": False})
        data.append({**edge, "y": own["high"], "showlegend": False, "fill": "tonexty", "fillcolor": f"{color}22"})
        drawn = {"x": own["x"], "y": own["y"], "mode": mode, "line": line, "marker": {"symbol": symbol, "size": 7}}
        data.append({**drawn, **group, "name": label(name), "hovertext": own.get("notes", "")})
    return _figure(data, 320, _title(x_title), _title(y_title), showlegend=True, legend=_LEGEND)


def curve(series: Mapping[str, Sequence[Mapping[str, Any]]], title: str) -> Figure:
    def columns(points: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        low, high = zip(*(point["interval"] or [point["value"]] * 2 for point in points), strict=True)
        notes = [f"{span(point['interval'])}, {counted(point['runs'], 'run')}" for point in points]
        x, y = [point["step"] for point in points], [point["value"] for point in points]
        return {"x": x, "y": y, "low": low, "high": high, "notes": notes}

    return _lines({name: columns(own) for name, own in series.items()}, "checkpoint", title, "linear", "lines+markers")


def profiles(candidates: Mapping[str, Mapping[str, Any]], title: str) -> Figure:
    def columns(profile: Mapping[str, Any]) -> dict[str, Any]:
        low, high = profile["band"] or [profile["share_above"]] * 2
        return {"x": profile["thresholds"], "y": profile["share_above"], "low": low, "high": high}

    series = {name: columns(candidate["profile"]) for name, candidate in candidates.items() if "profile" in candidate}
    figure = _lines(series, title, "share of runs above it", "hv", "lines")
    figure["layout"]["yaxis"]["tickformat"] = ".0%"
    return figure


def traces(episodes: Sequence[Mapping[str, Any]], signal: str) -> Figure:
    """The low episodes are dashed. Each line ends in a marker of its own, so that one step shows too."""
    data = []
    for episode, symbol in zip(episodes, cycle(_SYMBOLS)):
        trace, color = episode["traces"][signal], _ORANGE if episode["is_low"] else _BLUE
        ends = {"selectedpoints": [len(trace["step"]) - 1], "unselected": {"marker": {"opacity": 0}}}
        data.append(
            {
                "x": trace["step"],
                "y": trace["value"],
                "name": f"{episode['episode']} ({episode['end']})",
                "mode": "lines+markers",
                "line": {"color": color, "width": 1.5, "dash": "dash" if episode["is_low"] else "solid"},
                "marker": {"symbol": symbol, "size": 9},
                **ends,
            }
        )
    return _figure(data, 320, _title("step"), _title(signal), showlegend=True, legend=_LEGEND)
