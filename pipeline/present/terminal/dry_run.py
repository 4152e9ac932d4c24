"""What a run would do, for a terminal."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType

from .text import plain, table


def show_dry_run(answer: Mapping[str, Any]) -> RenderableType:
    datasets, estimates = table(["dataset", "episodes", "metrics"], []), table(["estimate", "value"], [])
    for name, decision in answer["datasets"].items():
        limit = "up to " if decision.get("at_most") else ""
        counts = ", ".join(f"{verb} {limit}{decision[verb]:,}" for verb in ("simulate", "reuse") if decision.get(verb))
        work = "choose" if decision.get("subset") else "import what is new"
        episodes = counts or ("reuse" if decision["episodes"] == "reuse" else work)
        datasets.add_row(*map(plain, (name, episodes, decision["metrics"])))
    for name, decision in answer["estimates"].items():
        estimates.add_row(plain(name), decision)
    closing = plain(f"\nThis was a dry run: nothing was written to {answer['store']}.", "dim")
    return Group(datasets, Group("", estimates) if answer["estimates"] else Group(), closing)
