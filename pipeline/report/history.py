"""The runs that still speak for a store: their failures, and the results that those failures left behind."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from ...storage.manifest import Manifest
from ...storage.names import family
from ..engine.records import load_run, run_ids
from .sources import Sources


def latest_runs(sources: Sources) -> Iterator[tuple[Mapping[str, Any], set[str]]]:
    """Newest first, each run that was the last to ask for some datasets, with the job's names for those."""
    stored, seen = set(map(family, sources.manifests)), set[str]()
    for run_id in reversed(run_ids(sources.store)):
        run = load_run(sources.store, run_id)
        asked = {*(run["job"] or {}).get("datasets", ()), *map(family, run["result"]["datasets"])}
        if asked - seen:
            yield run, asked - seen
        seen |= asked
        if stored <= seen:
            return


def failures(sources: Sources, covered: Collection[str]) -> list[dict[str, Any]]:
    """Each with its errors, and under "older" the covered datasets that it gave no result for."""
    found, is_whole_store = [], len(covered) == len(sources.manifests)
    for run, asked in latest_runs(sources):
        own = [name for name in covered if family(name) in asked]
        if run["result"]["errors"] and (own or is_whole_store):
            found.append(
                {
                    "run": run["id"],
                    "ended": run["ended"],
                    "errors": run["result"]["errors"],
                    "older": [name for name in own if name not in run["result"]["datasets"]],
                    "checks_not_run": max(
                        len((run["job"] or {}).get("require", ())) - len(run["result"]["require"]), 0
                    ),
                }
            )
    return found


def older_results(sources: Sources, manifests: Iterable[Manifest]) -> list[str]:
    """A warning for each failed run that should have replaced some of these datasets."""
    failed = failures(sources, [manifest.name for manifest in manifests])
    return [
        f"The latest run failed, so these are from before it: {', '.join(f['older'])}." for f in failed if f["older"]
    ]
