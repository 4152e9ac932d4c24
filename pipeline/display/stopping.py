"""How each rule under `stop:` ended, for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType

from .text import counted, number, plain, span, table


def show_stops(result: Mapping[str, Any]) -> Iterator[RenderableType]:
    for name, stop in result.get("stop", {}).items():
        yield plain(f"{name}: {_headline(stop)}", "bold")
        yield _candidates(stop)
        yield from (plain(line) for line in _remarks(stop))
        yield from (plain(f"Warning: {warning}", "yellow") for warning in stop["warnings"])
        yield ""


def _headline(stop: Mapping[str, Any]) -> str:
    best, metric = stop["best"], f"mean {stop['metric'].partition('/')[2] or stop['metric']}"
    if stop["until"] == "half_width":
        known = "is" if stop["outcome"] == "precise" else "is not yet"
        return f"the {metric} {known} known to within {number(stop['half_width'])} either way."
    extreme = f"the {'lowest' if stop['better'] == 'lower' else 'highest'} {metric}"
    if stop["outcome"] == "decided":
        return f"{best} has {extreme}."
    if stop["outcome"] == "tied":
        tied = sum(about["status"] == "tied" for about in stop["candidates"].values())
        return f"{best} and {counted(tied - 1, 'other')} are tied for {extreme}, within {number(stop['margin'])}."
    return "undecided." if best is None else f"undecided. So far {best} has {extreme}, which may be luck."


def longest_first(stop: Mapping[str, Any]) -> list[str]:
    """The leader, then the other candidates by how long they lasted."""
    return sorted(stop["candidates"], key=lambda name: (name != stop["best"], -stop["episodes"][name]))


def _candidates(stop: Mapping[str, Any]) -> RenderableType:
    rows = table(["dataset", "status"], ["episodes", "mean", f"{stop['confidence'] * 100:g}% interval"])
    for name in longest_first(stop):
        about = stop["candidates"][name]
        cells = name, about["status"], f"{stop['episodes'][name]:,}", number(about["mean"]), span(about["interval"])
        rows.add_row(*map(plain, cells))
    return rows


def _remarks(stop: Mapping[str, Any]) -> Iterator[str]:
    yield f"It took {sum(stop['episodes'].values()):,} of at most {counted(sum(stop['most'].values()), 'episode')}."
    if confirmed := stop.get("confirmed"):
        yield (
            f"On {counted(confirmed['episodes'], 'fresh episode')}, {stop['best']} has a mean of "
            f"{number(confirmed['mean'])} ({span(confirmed['interval'])}). Quote this one."
        )
    elif stop["best"]:
        yield "The leader's mean is likely too good, since it was picked for that. `confirm` measures it afresh."
    if "no_unseen_tail" in stop["assumes"]:
        yield "This assumes that no rare, extreme episode went unseen. A `range` on the metric allows for one."
