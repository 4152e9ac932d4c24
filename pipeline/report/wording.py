"""A comparison's outcome in plain words."""

from collections.abc import Mapping
from typing import Any

from ..display.estimate_words import rounded_count
from ..display.text import counted, number, span
from .candidates import Candidate

TOO_CLOSE = "too close to call"


def signed(value: float | None) -> str:
    return ("+" if value and value > 0 else "") + number(value)


def percent(share: float | None) -> str:
    """Never rounds to all or none."""
    if share is None:
        return "-"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{100 * share:.1f}".removesuffix(".0") + "%"


def short(metric: str) -> str:
    """A metric's name without its scope."""
    return metric.partition("/")[2] or metric


def sentence(a: Candidate, b: Candidate, metric: str, row: Mapping[str, Any], confidence: float) -> str:
    """Say how B stands to A, and on what evidence."""
    unit, (count_a, count_b) = a.unit if a.is_method else b.unit, row["units"]
    if a.unit != b.unit or count_a != count_b:
        basis = f"{counted(count_b, b.unit)} against {counted(count_a, a.unit)}"
    else:
        basis = counted(count_a, f"paired {unit}") if row["paired"] else f"{counted(count_a, unit)} each"
    tie = f"{b.name} and {a.name} are {TOO_CLOSE}"
    if row["interval"] is None:
        return f"{tie}: {basis} cannot give an interval, which takes at least 2 {unit}s each."
    what = f"mean {short(metric)}"
    if len(a.tasks) > 1:
        what, basis = f"scaled {short(metric)} (interquartile mean over {len(a.tasks)} tasks)", f"{basis} a task"
    evidence = f"{what} {signed(row['difference'])} ({confidence * 100:g}% interval {span(row['interval'])}; {basis})"
    if row["verdict"] != TOO_CLOSE:
        return f"{b.name} is {row['verdict']} than {a.name}: {evidence}."
    if row["more_needed"] is None:
        return f"{tie}: {evidence}. There is no sign of a difference."
    more = counted(rounded_count(row["more_needed"]), f"more {unit}")
    return f"{tie}: {evidence}. About {more} each would settle it, if the difference is this large."
