"""The runs that still speak for a store: those that failed or did not finish, and the results that they left behind."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from ...storage import leases
from ...storage.manifest import Manifest
from ...storage.names import family, labels_in
from ...storage.store import Store
from .outcomes import StopResult
from .record import Record
from .runs import Run, load_run, run_ids, unended_ids
from .sources import Sources


class Failure(Record):
    """A job's latest run, which has no whole result. `older` has the datasets that it gave none for."""

    run: str
    state: Literal["failed", "did not finish", "is still running"]
    started: str
    ended: str | None
    errors: dict[str, str]
    older: list[str]
    checks_not_run: int

    @property
    def sentence(self) -> str:
        older = f", so these are from before it: {', '.join(self.older)}" if self.older else ""
        return f"The latest run {self.state}{older}."


def _all_runs(store: Store) -> Iterator[Run]:
    """Newest first, with those that have not ended."""
    unended = set(unended_ids(store))
    for run_id in sorted({*run_ids(store), *unended}, reverse=True):
        with suppress(FileNotFoundError):  # It has ended meanwhile.
            yield load_run(store, run_id, has_ended=run_id not in unended)


def latest_runs(sources: Sources) -> list[tuple[Run, set[str]]]:
    """Newest first, each job's last run, with the job's names for the datasets that no later run asked for.

    A job is known by its file. One that has none is known by the stored datasets that it asks for.
    """
    if sources.latest is None:
        sources.latest = list(_latest_runs(sources))
    return sources.latest


def _latest_runs(sources: Sources) -> Iterator[tuple[Run, set[str]]]:
    stored, seen, files = set(map(family, sources.manifests)), set[str](), set[str | None]()
    for run in _all_runs(sources.store):
        asked = {*(run.job or {}).get("datasets", ()), *map(family, run.result.datasets)}
        if run.job is None:  # It could not be read. It stands for what its file made, or else for all.
            made = {family(name) for name, own in sources.runs.items() if own.job_file in (run.job_file, None)}
            asked = made or stored
        is_replaced = run.job_file in files if run.job_file else bool(asked & stored) and asked & stored <= seen
        if asked - seen and not is_replaced:
            yield run, asked - seen
        files.add(run.job_file)
        seen |= asked
        if stored <= seen:
            return


def failures(sources: Sources, covered: Collection[str]) -> list[Failure]:
    """Those that bear on the `covered` datasets."""
    found, is_whole_store = [], len(covered) == len(sources.manifests)
    for run, asked in latest_runs(sources):
        own = [name for name in covered if family(name) in asked]
        if (run.result.errors or run.ended is None) and (own or is_whole_store):
            failure = Failure(
                run=run.id,
                state=_state(run, sources.store),
                started=run.started,
                ended=run.ended,
                errors=run.result.errors,
                older=[name for name in own if name not in run.result.datasets],
                checks_not_run=max(len((run.job or {}).get("require", ())) - len(run.result.require), 0),
            )
            found.append(failure)
    return found


def failed_members(sources: Sources, manifests: Sequence[Manifest]) -> Iterator[tuple[Manifest, str]]:
    """The sweep members that belong among these datasets and that the latest run could not make, each with its error.

    A failed one has no manifest, so it gets that of a fellow member, with its own name and tags.
    """
    for failure in failures(sources, [manifest.name for manifest in manifests]):
        for where, error in failure.errors.items():
            section, _, name = where.partition(".")
            labels, fellows = labels_in(name), [each for each in manifests if family(each.name) == family(name)]
            if section != "datasets" or not labels or not fellows:
                continue
            every = [each for each in sources.manifests.values() if family(each.name) == family(name)]
            given, stored = ({key: {each.tags.get(key) for each in own} for key in labels} for own in (fellows, every))
            if all(labels[key] in given[key] or given[key] == stored[key] for key in labels):
                yield replace(fellows[0], name=name, tags={**fellows[0].tags, **labels}), error


def current_stops(sources: Sources, covered: Collection[str]) -> Iterator[tuple[str, StopResult]]:
    """By name, each rule whose datasets are all `covered`, and are still as it left them."""
    for run, _ in latest_runs(sources):
        current = {each for each in covered if each in sources.runs and sources.runs[each].id == run.id}
        for name, stop in (run.result.stop or {}).items():
            if stop.finished and current.issuperset(stop.finished):
                yield name, stop


def _state(run: Run, store: Store) -> Literal["failed", "did not finish", "is still running"]:
    if run.ended is None and any(holder.id == run.id and holder.is_live for holder in leases.holders(store)):
        return "is still running"
    return "failed" if run.is_finished else "did not finish"


def older_results(sources: Sources, manifests: Iterable[Manifest]) -> list[str]:
    """A warning for each run that should have replaced some of these datasets, and for those that left their job."""
    manifests = list(manifests)
    failed = failures(sources, [manifest.name for manifest in manifests])
    return [*(failure.sentence for failure in failed if failure.older), *left_their_job(sources, manifests)]


def left_their_job(sources: Sources, manifests: Iterable[Manifest]) -> list[str]:
    left = [manifest.name for manifest in manifests if sources.has_left(manifest)]
    more = f" and {len(left) - 5:,} more" if left[5:] else ""
    return [f"A later run of the same job no longer has {', '.join(left[:5])}{more}."] if left else []
