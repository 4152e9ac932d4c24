"""Charts as SVG, PDF or PNG files, drawn by Matplotlib. A file holds the same numbers and remarks as the page."""

import math
import re
import textwrap
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ....storage.extras import require
from ....storage.outputs import replacing
from ...words import printable
from .charts import COLORS, Bars, Chart, Dots, HeatMap, Lines

_GRAY, _WIDTH = "#5b6675", 6.0
_LONGEST_STEM = 160  # Bytes. A disk allows about 255 in a name.
_MARKERS = {"circle": "o", "square": "s", "diamond": "D", "triangle-up": "^", "cross": "P", "triangle-down": "v"}
_SETTINGS = {
    "text.parse_math": False,  # Names are not formulas.
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "savefig.dpi": 300,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def write_figures(charts: Sequence[Chart], folder: Path, suffix: str) -> list[str]:
    """A file is named after its chart's title. Returns the files."""
    matplotlib = require("matplotlib", "figures", "Writing figures")
    figures = require("matplotlib.figure", "figures", "Writing figures")
    written: list[str] = []
    with matplotlib.rc_context(_SETTINGS):
        for chart in charts:
            stem = _file_stem(chart.title)
            path, copies = folder / f"{stem}.{suffix}", 1
            while str(path) in written:
                path = folder / f"{stem}-{(copies := copies + 1)}.{suffix}"
            figure = figures.Figure(figsize=(_WIDTH, 3.2))
            _DRAW[type(chart)](chart, figure.add_subplot())
            with replacing(path) as draft:
                figure.savefig(draft, bbox_inches="tight")
            written.append(str(path))
    return written


def _file_stem(title: str) -> str:
    """Letters of any script are kept, since they may be all that tells two datasets apart."""
    words = re.sub(r"[\W_]+", "-", title.casefold())
    return words.encode()[:_LONGEST_STEM].decode(errors="ignore").strip("-")


def _wrapped(text: str, width: int = 40) -> str:
    return textwrap.fill(printable(text), width)


def _draw_dots(chart: Dots, axes: Any) -> None:
    names = [_wrapped(dot.name) + (f"\n({_wrapped(dot.remark)})" if dot.remark else "") for dot in chart.dots]
    lines = max(name.count("\n") + 1 for name in names)
    axes.figure.set_figheight(0.5 + len(names) * (0.16 + 0.17 * lines))
    low, high = chart.limits
    for row, dot in enumerate(chart.dots):
        color = _GRAY if dot.doubted else COLORS[1] if dot.is_loss else COLORS[0]
        if dot.interval and None not in dot.interval:
            axes.plot(dot.interval, [row, row], color=color, linestyle=":" if dot.doubted else "-", linewidth=2)
        if dot.value is not None:
            marker = "<" if dot.value < low else ">" if dot.value > high else "o"
            face = "white" if dot.doubted else color
            axes.plot(np.clip(dot.value, low, high), row, marker, color=color, markerfacecolor=face, clip_on=False)
            text = dot.text if dot.ends == "-" else f"{dot.text} ({dot.ends})"
            axes.text(
                1.02,
                row,
                text,
                transform=axes.get_yaxis_transform(),
                va="center",
                color=_GRAY if dot.doubted else "black",
            )
    if chart.mark:
        axes.axvline(chart.mark[1], color=_GRAY, linestyle="--", linewidth=1)
        axes.text(chart.mark[1], 1.01, chart.mark[0], transform=axes.get_xaxis_transform(), ha="center", color=_GRAY)
    axes.set_yticks(range(len(names)), names)
    axes.set_xticks(list(chart.ticks), chart.ticks.values())
    axes.set(xlim=(low, high), ylim=(len(names) - 0.5, -0.5), xlabel=_wrapped(chart.axis, 70))


def _draw_lines(chart: Lines, axes: Any) -> None:
    drawn = []
    for line in chart.lines:
        style, y = line.style, np.array(line.y, float)
        drawn += axes.plot(
            line.x,
            y,
            color=style.color,
            linestyle=(0, style.dashes) if style.dashes else "-",
            marker=None if chart.markers == "none" else _MARKERS[style.symbol],
            markersize=4,
            markevery=[-1] if chart.markers == "last" and len(y) else None,
            drawstyle="steps-post" if chart.is_stepped else "default",
        )
        if line.intervals and (chart.whiskers or len(line.x) == 1):
            axes.vlines(line.x, *np.array(line.ends, float), color=style.color, linewidth=1)
        elif line.intervals:
            step = "post" if chart.is_stepped else None
            axes.fill_between(line.x, *np.array(line.ends, float), color=style.color, alpha=0.16, lw=0, step=step)
    if chart.level is not None:
        axes.axhline(chart.level, color=_GRAY, linestyle="--", linewidth=1)
    if chart.ticks:
        axes.set_xticks(list(chart.ticks), chart.ticks.values())
    names = [_wrapped(line.name) for line in chart.lines]
    axes.legend(drawn, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(xlabel=_wrapped(chart.x_axis, 70), ylabel=_wrapped(chart.y_axis))


def _draw_bars(chart: Bars, axes: Any) -> None:
    colors = [COLORS[1] if place in chart.open_bins else COLORS[0] for place in range(len(chart.counts))]
    middles = [(left + right) / 2 for left, right in pairwise(chart.edges)]
    axes.bar(middles, chart.shares, 0.92 * np.diff(chart.edges), color=colors)
    axes.axvline(chart.mark, color=_GRAY, linestyle="--", linewidth=1)
    if chart.ticks:
        axes.set_xticks(list(chart.ticks), chart.ticks.values())
    axes.set(xlim=chart.limits, xlabel=_wrapped(chart.axis, 70), ylabel="share of episodes")


def _draw_heat_map(chart: HeatMap, axes: Any) -> None:
    axes.figure.set_size_inches(0.5 + 1.6 * len(chart.columns), 0.4 + 0.55 * len(chart.rows))
    shades = np.full((len(chart.rows), len(chart.columns)), math.nan)
    for (row, column), cell in chart.cells.items():
        y, x = chart.rows.index(row), chart.columns.index(column)
        shades[y, x] = chart.shade(row, cell)
        axes.text(x + 0.5, y + 0.5, f"{cell.text}\n{cell.ends}".strip(), ha="center", va="center", fontsize=8)
    axes.pcolormesh(shades, cmap="Blues", vmin=-0.1, vmax=1.8)
    axes.set_xticks(np.arange(len(chart.columns)) + 0.5, [_wrapped(column, 16) for column in chart.columns])
    axes.set_yticks(np.arange(len(chart.rows)) + 0.5, list(map(_wrapped, chart.rows)))
    axes.set(ylabel=_wrapped(chart.row_axis), title=_wrapped(chart.title, 60), ylim=(len(chart.rows), 0))


_DRAW: dict[type, Any] = {Dots: _draw_dots, Lines: _draw_lines, Bars: _draw_bars, HeatMap: _draw_heat_map}
