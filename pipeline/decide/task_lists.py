"""What is to be said of comparing two datasets that each went through a list of tasks."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from ...storage.layout import TASK_COLUMN
from ...storage.manifest import Manifest
from ...tasks.reducers.proxies import first_values
from ..results.sources import Sources
from .across_tasks import listed


def unlike_lists(sources: Sources, manifests: Sequence[Manifest], *, are_runs: bool) -> list[str]:
    """Why they cannot be compared, if their lists differ and cannot be cut to the tasks that they share."""
    notes = [manifest.layout.notes.get("tasks", {}) for manifest in manifests]
    if not all(notes) or (odd := next((k for k, note in enumerate(notes) if note["key"] != notes[0]["key"]), 0)) == 0:
        return []
    both = f"{manifests[0].name} and {manifests[odd].name} went through different lists of tasks"
    if are_runs:
        return [f"{both}. Give all runs the same `tasks`."]
    if not all(note["named"] for note in notes):
        return [f"{both}, which have no names to match them by. Give each row a `task`."]
    return [] if _names(sources, manifests[0]) & _names(sources, manifests[odd]) else [f"{both}, and share none."]


def left_out(sources: Sources, manifests: Sequence[Manifest]) -> Iterator[str]:
    """Names the tasks that only one side of a pair has."""
    named = [manifest for manifest in manifests if manifest.layout.notes.get("tasks", {}).get("named")]
    if len({manifest.layout.notes["tasks"]["key"] for manifest in named}) < 2:
        return
    names = {manifest.name: _names(sources, manifest) for manifest in named}
    for one, other in permutations(names, 2):
        if (own := names[one] - names[other]) and own != names[one]:
            yield f"{other} lacks these tasks of {one}, so they are left out of that pair: {listed(sorted(own))}."


def _names(sources: Sources, manifest: Manifest) -> set[str]:
    return set(map(str, first_values(sources.store, manifest, TASK_COLUMN)[0].tolist()))
