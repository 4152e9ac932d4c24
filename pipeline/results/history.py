"""The runs that still speak for a store: their failures, and the results that those failures left behind."""

from collections.abc import Collection, Iterable, Iterator

from ...storage.manifest import Manifest
from ...storage.names import family
from .record import Record
from .runs import Run, newest_runs
from .sources import Sources


class Failure(Record):
    """A job's latest run, which failed. `older` has the datasets that it gave no result for."""

    run: str
    ended: str
    errors: dict[str, str]
    older: list[str]
    checks_not_run: int


def latest_runs(sources: Sources) -> Iterator[tuple[Run, set[str]]]:
    """Newest first, each run that was the last to ask for some datasets, with the job's names for those."""
    stored, seen = set(map(family, sources.manifests)), set[str]()
    for run in newest_runs(sources.store):
        asked = {*(run.job or {}).get("datasets", ()), *map(family, run.result.datasets)}
        if asked - seen:
            yield run, asked - seen
        seen |= asked
        if stored <= seen:
            return


def failures(sources: Sources, covered: Collection[str]) -> list[Failure]:
    """Those that bear on the `covered` datasets."""
    found, is_whole_store = [], len(covered) == len(sources.manifests)
    for run, asked in latest_runs(sources):
        own = [name for name in covered if family(name) in asked]
        if run.result.errors and (own or is_whole_store):
            older = [name for name in own if name not in run.result.datasets]
            unjudged = max(len((run.job or {}).get("require", ())) - len(run.result.require), 0)
            found.append(
                Failure(run=run.id, ended=run.ended, errors=run.result.errors, older=older, checks_not_run=unjudged)
            )
    return found


def older_results(sources: Sources, manifests: Iterable[Manifest]) -> list[str]:
    """A warning for each failed run that should have replaced some of these datasets."""
    failed = failures(sources, [manifest.name for manifest in manifests])
    return [f"The latest run failed, so these are from before it: {', '.join(f.older)}." for f in failed if f.older]
