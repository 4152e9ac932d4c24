"""The four kinds of chart, as values. The page and `--figures` each draw them in their own way."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from ...words import number

# Each of these stands out from white and from the dark theme's ground alike.
COLORS = ("#3580cf", "#cf6a1f", "#23966f", "#a263b8", "#7d8896", "#cf5079", "#948300")
_DASHES = ((), (6, 3), (2, 2), (6, 2, 2, 2), (11, 3))
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down")


@dataclass(frozen=True)
class Style:
    """Series differ by more than color. The three lists differ in length, so 210 series pass before one repeats."""

    color: str
    dashes: tuple[int, ...]
    symbol: str

    @staticmethod
    def numbered(place: int) -> "Style":
        return Style(COLORS[place % len(COLORS)], _DASHES[place % len(_DASHES)], _SYMBOLS[place % len(_SYMBOLS)])


@dataclass(frozen=True)
class Dot:
    """A value with its interval. A doubted one is drawn hollow, and its `remark` says why. A loss is red."""

    name: str
    value: float | None
    interval: Sequence[float] | None
    text: str
    ends: str
    remark: str = ""
    doubted: bool = False
    is_loss: bool = False


@dataclass(frozen=True)
class Dots:
    """A row for each dot, along one axis. `mark` is a dashed line, with its name."""

    title: str
    axis: str
    dots: Sequence[Dot]
    mark: tuple[str, float] | None = None
    is_share: bool = False

    @cached_property
    def limits(self) -> tuple[float, float]:
        """They fit the trusted intervals, which one wild estimate would squeeze to a point."""
        fitted = [dot for dot in self.dots if not dot.doubted]
        seen = [x for dot in fitted for x in (dot.value, *(dot.interval or ())) if x is not None]
        seen = seen or [dot.value for dot in self.dots if dot.value is not None] or [0.0]
        seen += [self.mark[1]] if self.mark else []
        if self.is_share:  # From zero, and up to 100% unless that would hide a rare outcome.
            top = min(1.5 * max(seen), 1) or 1
            return -0.03 * top, 1.03 * top
        spread, size = max(seen) - min(seen), max(map(abs, seen))
        room = 0.12 * spread if spread > 1e-7 * size else 0.1 * size or 1
        return min(seen) - room, max(seen) + room

    @cached_property
    def ticks(self) -> dict[float, str]:
        """Up to five round numbers, or three if they are long."""
        low, high = self.limits
        for most in (5, 3):
            power = 10 ** math.floor(math.log10((high - low) / most))
            step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if (high - low) / (power * factor) < most)
            places = [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
            ticks = {x: f"{100 * x:g}%" if self.is_share else number(x, 9) for x in places}
            if all(len(text) <= 6 for text in ticks.values()):
                break
        return ticks

    def percent(self, x: float) -> float:
        """How far along the axis a value is. One that is off the chart is put at its edge."""
        low, high = self.limits
        return round(100 * min(max((x - low) / (high - low), 0), 1), 2)


@dataclass(frozen=True)
class Line:
    """`y` may hold None, which leaves a gap. `notes` give each point in words. `seeds` are the runs behind it."""

    name: str
    style: Style
    x: Sequence[float]
    y: Sequence[float | None]
    intervals: Sequence[Sequence[float] | None] | None = None
    notes: Sequence[str] = ()
    seeds: Sequence["Line"] = ()

    @property
    def ends(self) -> tuple[list[Any], list[Any]]:
        """The low ends and the high ends. A point with no interval is its own."""
        pairs = [interval or (y, y) for y, interval in zip(self.y, self.intervals or (), strict=True)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


@dataclass(frozen=True)
class Lines:
    """Lines on one pair of axes.

    Attributes:
        markers: On "all" points, on each line's "last", or on "none".
        whiskers: Whether intervals are drawn as bars, and not as a band.
        is_stepped: Whether a value holds until the next point.
        level: The height of a dashed line.
        is_curve: Whether the page gives it zoom, log axes and a table of its values.
    """

    title: str
    x_axis: str
    y_axis: str
    lines: Sequence[Line]
    markers: str = "all"
    whiskers: bool = False
    is_stepped: bool = False
    is_share: bool = False
    level: float | None = None
    ticks: Mapping[float, str] = field(default_factory=dict)
    height: int = 280
    is_curve: bool = False


@dataclass(frozen=True)
class Bars:
    """Shares of episodes, with a dashed line at `mark`. The bins in `open_bins` also hold all that lies beyond."""

    title: str
    axis: str
    edges: Sequence[float]
    counts: Sequence[float]
    mark: float
    limits: tuple[float, float]
    notes: Sequence[str]
    ticks: Mapping[float, str] = field(default_factory=dict)
    open_bins: Sequence[int] = ()
    height: int = 170

    @property
    def shares(self) -> list[float]:
        return [count / (sum(self.counts) or 1) for count in self.counts]


@dataclass(frozen=True)
class Cell:
    """One with no value has only its `text`, such as "failed". An alarming one is outlined in red."""

    value: float | None
    text: str
    ends: str = ""
    is_alarming: bool = False
    note: str = ""


@dataclass(frozen=True)
class HeatMap:
    """A table whose higher values are shaded more strongly. Shares are shaded from 0, so near ones look alike."""

    title: str
    row_axis: str
    rows: Sequence[str]
    columns: Sequence[str]
    cells: Mapping[tuple[str, str], Cell]
    is_share: bool = False
    is_shaded_by_row: bool = False

    @cached_property
    def _ranges(self) -> dict[str, tuple[float, float]]:
        """By row."""
        rows: dict[str, list[float]] = {}
        for (row, _), cell in self.cells.items():
            if cell.value is not None:
                rows.setdefault(row if self.is_shaded_by_row else "", []).append(cell.value)
        return {row: (0 if self.is_share else min(values), max(values)) for row, values in rows.items()}

    def shade(self, row: str, cell: Cell) -> float:
        """From 0 to 1."""
        if cell.value is None:
            return 0
        low, high = self._ranges[row if self.is_shaded_by_row else ""]
        return round((cell.value - low) / (high - low or 1), 3)


Chart: TypeAlias = Dots | Lines | Bars | HeatMap
