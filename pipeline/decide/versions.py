"""The version that `gain_over: {version: previous}` holds a dataset to: the last one that passed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ...storage.errors import InputError
from ...storage.manifest import Manifest, dataset_versions, load_manifest
from ...storage.store import Store
from ..results.origins import environment, is_simulated
from ..results.runs import Run, newest_runs
from ..results.summaries import Summary
from .candidates import have_unlike_opponents
from .result_tables import entries_of
from .table_columns import TableColumns


def last_passed(store: Store, current: Manifest, summary: Summary) -> Manifest | None:
    """None if it has no such version. It is `current` itself once `{version: N}` has accepted that.

    A version that shares episodes with this one is the same policy, run for longer or for less long. It is
    passed over, unless it was accepted. But one of a log serves where no other does, for the episodes that it lacks.
    """
    stored, own = dataset_versions(store)[current.name], {entry.key for entry in current.entries}
    overlapping = None
    for found, is_accepted in _standards(newest_runs(store), current.name, current.version):
        if found.version == current.version:
            return current
        if "env" not in current.recipe and found.metrics == summary.metrics:  # The same log, read once more.
            continue
        if found.version not in stored and overlapping:
            break
        if found.version not in stored:
            raise InputError(
                f"version {found.version} of {current.name} was the last to pass, and has been pruned. To make this "
                f"one the standard, run once with `gain_over: {{version: {current.version}}}`."
            )
        manifest = load_manifest(store, current.name, found.version)
        if own.isdisjoint(entry.key for entry in manifest.entries):
            return manifest
        if is_accepted and is_simulated(current):
            return current
        if not is_simulated(current) and _without_shards_of(current, manifest).entries:
            overlapping = overlapping or manifest
    return overlapping


def new_episodes(store: Store, current: Manifest, earlier: Manifest) -> Manifest | None:
    """Of a log that has grown, or whose window has moved on. Beside all its old episodes, a loss would not show."""
    if is_simulated(current):
        return None
    if current.layout.time and earlier.layout.time and (newer := _after_the_end(store, current, earlier)):
        return newer
    newer = _without_shards_of(current, earlier)
    return newer if 0 < len(newer.entries) < len(current.entries) else None


def latest_episodes(store: Store, log: Manifest, fewest: int) -> Manifest:
    """Whole times, or else whole shards. Beside all of a log's past, the loss of a recent gain would not show."""
    if log.layout.time and fewest < log.episodes:
        columns = TableColumns(log, store)
        times = columns.first_values(log.layout.time)
        entries = entries_of(log, columns.lengths(), np.flatnonzero(times >= np.sort(times)[-fewest]))
    else:
        counts = np.cumsum([entry.episodes for entry in reversed(log.entries)])
        entries = log.entries[-1 - int(np.searchsorted(counts, fewest)) :]
    return replace(log, entries=entries, origins=())


def _after_the_end(store: Store, current: Manifest, earlier: Manifest) -> Manifest | None:
    """None unless the episodes up to then are the same in both."""
    own, old = TableColumns(current, store), TableColumns(earlier, store)
    times, old_times = own.first_values(str(current.layout.time)), old.first_values(str(earlier.layout.time))
    end = old_times.max(initial=-np.inf)  # The earlier export may have only a part of this day or second.
    is_still_there = (old_times >= times.min(initial=np.inf)) & (old_times < end)
    now, then = np.sort(own.returns()[times < end]), np.sort(old.returns()[is_still_there])
    rows = np.flatnonzero(times > end)
    has_grown = len(rows) and len(now) and np.array_equal(now, then, equal_nan=True)
    return replace(current, entries=entries_of(current, own.lengths(), rows), origins=()) if has_grown else None


def _without_shards_of(current: Manifest, earlier: Manifest) -> Manifest:
    shared = {entry.key for entry in earlier.entries}
    return replace(current, entries=tuple(entry for entry in current.entries if entry.key not in shared), origins=())


def changed_circumstance(current: Manifest, earlier: Manifest) -> str | None:
    """What else than the policy differs between two versions."""
    if is_simulated(current) and environment(current) != environment(earlier):
        return "the environment"
    return "another agent's policy" if have_unlike_opponents(current, earlier) else None


def _standards(runs: Iterable[Run], name: str, current: int) -> Iterator[tuple[Summary, bool]]:
    """Versions that may serve, the fittest first, and whether `{version: N}` accepted each.

    Each is judged by its newest record. Those that passed every gate on the dataset come first. Then come those that
    a whole run made, and that no gate on a version failed.
    """
    judged, fallbacks = set[int](), dict[int, Summary]()
    for run in runs:
        summary = run.result.datasets.get(name)
        if summary is None or summary.version > current or summary.version in judged:
            continue
        gates = [gate for gate in run.result.require if gate.dataset == name]
        on_versions = [gate for gate in gates if gate.held_to is not None]
        judged |= {summary.version} if gates else set()
        is_accepted = any(gate.passed and gate.held_to == summary.version for gate in on_versions)
        if summary.version == current:
            yield from [(summary, True)] if is_accepted else []
        elif gates and all(gate.passed for gate in gates):
            yield summary, is_accepted
        elif not all(gate.passed for gate in on_versions):
            fallbacks.pop(summary.version, None)
        elif not run.result.errors:
            fallbacks.setdefault(summary.version, summary)
    yield from ((fallbacks[version], False) for version in sorted(fallbacks, reverse=True))


def versions_in_use(store: Store) -> set[tuple[str, int]]:
    """For `prune`: what each dataset's newest gates on a version were held to, and what the next will be."""
    newest = {name: versions[-1] for name, versions in dataset_versions(store).items()}
    runs, kept, seen = list(newest_runs(store)), set[tuple[str, int]](), set[str]()
    for run in runs:
        gates = [gate for gate in run.result.require if gate.held_to is not None and gate.dataset not in seen]
        kept |= {(gate.dataset, gate.held_to) for gate in gates if gate.dataset and gate.held_to}
        seen |= {gate.dataset for gate in gates if gate.dataset}
    for name in seen & newest.keys():
        if standard := next(_standards(runs, name, newest[name] + 1), None):
            kept.add((name, standard[0].version))
    return kept
