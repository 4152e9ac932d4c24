"""A whole result for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from rich.console import RenderableType, group

from ...results.outcomes import GateResult, StopResult
from ...results.runs import RunResult
from ...words import level, with_interval
from ..wording import stops
from .estimates import show_estimates
from .sweeps import show_datasets, show_overall
from .text import plain, table, warnings


@group()
def show_result(result: RunResult) -> Iterator[RenderableType]:
    yield from show_datasets(result.datasets)
    yield from show_overall(result.overall or {}, result.datasets)
    for name, stop in (result.stop or {}).items():
        yield from (*_show_stop(name, stop), "")
    yield from show_estimates(result.estimates)
    yield from _show_gates(result.require)
    if work := {kind: (own["computed"], sum(own.values())) for kind, own in result.work.items() if any(own.values())}:
        parts = (f"{kind} {computed:,}/{total:,}" for kind, (computed, total) in work.items())
        yield plain(f"Shards computed, the rest reused: {', '.join(parts)}", "dim")


def _show_stop(name: str, stop: StopResult) -> Iterator[RenderableType]:
    yield plain(f"{name}: {stops.headline(stop)}.", "bold")
    rows = table(["dataset", "status"], ["episodes", "mean", f"{level(stop.confidence)} interval"])
    for candidate in stop.longest_first:
        own = stop.candidates[candidate]
        cells = candidate, own.status, f"{stop.episodes[candidate]:,}", *with_interval(own.mean, own.interval)
        rows.add_row(*map(plain, cells))
    yield rows
    yield from map(plain, stops.lines(stop))
    yield from warnings(stop.warnings)


def show_gate(gate: GateResult) -> RenderableType:
    word, style = ("passed", "green") if gate.passed else ("FAILED", "bold red")
    return plain(f"{word}  {gate.check} ({gate.found})", style)


def _show_gates(gates: Iterable[GateResult]) -> Iterator[RenderableType]:
    """Neighbors with the same warnings, such as one gate's segments, have them once."""
    for texts, own in groupby(gates, lambda gate: gate.warnings):
        yield from (lines := list(map(show_gate, own)))
        yield from warnings(texts, "  Warning" if len(lines) == 1 else f"  Warning, on the {len(lines):,} gates above")
