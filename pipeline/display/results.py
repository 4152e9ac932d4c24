"""A whole result for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Group, RenderableType

from .estimates import show_estimates
from .metrics import show_dataset
from .stopping import show_stops
from .text import plain


def show_result(result: Mapping[str, Any]) -> RenderableType:
    return Group(*_sections(result))


def _sections(result: Mapping[str, Any]) -> Iterator[RenderableType]:
    for name, dataset in result.get("datasets", {}).items():
        yield from (*show_dataset(name, dataset), "")
    yield from show_stops(result)
    yield from show_estimates(result)
    for check in result.get("require", ()):
        word, style = ("passed", "green") if check["passed"] else ("FAILED", "bold red")
        yield plain(f"{word}  {check['check']} ({check['found']})", style)
        yield from (plain(f"  Warning: {warning}", "yellow") for warning in check.get("warnings", ()))
    work = {kind: counts for kind, counts in result.get("work", {}).items() if counts["computed"] or counts["reused"]}
    if work:
        parts = (
            f"{kind} {counts['computed']:,}/{counts['computed'] + counts['reused']:,}" for kind, counts in work.items()
        )
        yield plain(f"Shards computed, the rest reused: {', '.join(parts)}", "dim")
