"""A whole result for a terminal."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from rich.console import Group, RenderableType

from .estimates import show_estimates
from .metrics import show_dataset
from .stopping import show_stops
from .text import plain


def show_result(result: Mapping[str, Any]) -> RenderableType:
    return Group(*_sections(result))


def _checks(checks: Iterable[Mapping[str, Any]]) -> Iterator[RenderableType]:
    """Neighbors with the same warnings, such as one gate's segments, have them once."""
    for warnings, group in groupby(checks, lambda check: check.get("warnings", [])):
        alike = list(group)
        for check in alike:
            word, style = ("passed", "green") if check["passed"] else ("FAILED", "bold red")
            yield plain(f"{word}  {check['check']} ({check['found']})", style)
        label = "Warning" if len(alike) == 1 else f"Warning, on the {len(alike):,} checks above"
        yield from (plain(f"  {label}: {warning}", "yellow") for warning in warnings)


def _sections(result: Mapping[str, Any]) -> Iterator[RenderableType]:
    for name, dataset in result.get("datasets", {}).items():
        yield from (*show_dataset(name, dataset), "")
    yield from show_stops(result)
    yield from show_estimates(result)
    yield from _checks(result.get("require", ()))
    work = {kind: counts for kind, counts in result.get("work", {}).items() if counts["computed"] or counts["reused"]}
    if work:
        parts = (
            f"{kind} {counts['computed']:,}/{counts['computed'] + counts['reused']:,}" for kind, counts in work.items()
        )
        yield plain(f"Shards computed, the rest reused: {', '.join(parts)}", "dim")
