"""What a store holds, read from its manifests and run records alone."""

from pathlib import Path
from typing import Any

from ...storage.manifest import Manifest, dataset_versions, load_manifest
from ...storage.store import Store
from .history import Failure, failures, left_their_job, older_results
from .runs import RunResult, newest_runs
from .sources import Sources
from .summaries import Summary


def _counts(manifest: Manifest) -> dict[str, Any]:
    sizes = {"shards": len(manifest.entries), "bytes": sum(entry.size for entry in manifest.entries)}
    return manifest.counts() | sizes | {"recipe": manifest.recipe}


def list_store(location: str) -> dict[str, Any]:
    store = Store.at(location, must_exist=True)
    versions = dataset_versions(store)
    return {"datasets": {n: _counts(load_manifest(store, n, v[-1])) | {"versions": v} for n, v in versions.items()}}


def open_version(location: str | Path, name: str, version: int | None) -> Sources:
    """One version of one dataset, with its summary from the last run that used that version."""
    store = Store.at(location, must_exist=True)
    manifest = load_manifest(store, name, version)
    recorded = filter(None, (run.result.datasets.get(name) for run in newest_runs(store)))
    summary = next((each for each in recorded if each.version == manifest.version), None)
    return Sources(store, {name: manifest}, {name: summary} if summary else {})


def describe_stored(location: str, name: str, version: int | None) -> tuple[dict[str, Any], Summary | None]:
    """A dataset's recipe and columns, and its summary."""
    sources = open_version(location, name, version)
    manifest = sources.manifests[name]
    layout = manifest.layout.to_json()
    about = {"name": name, **_counts(manifest), "columns": layout["columns"], "spaces": layout["spaces"]}
    return about, sources.summaries.get(name)


def latest_results(location: str) -> tuple[RunResult, list[Failure]]:
    """For each dataset's newest version, its last summary and its estimates; and the runs that failed to renew them."""
    sources = Sources.open(location)
    warnings = left_their_job(sources, sources.manifests.values())
    result = RunResult(run="", datasets=sources.summaries, estimates=dict(sources.estimates), warnings=warnings)
    return result, failures(sources, sources.manifests)


def doubts_of_age(location: str, name: str) -> list[str]:
    """Why a dataset's newest result may be out of date."""
    sources = Sources.open(location)
    return older_results(sources, [sources.manifests[name]])
