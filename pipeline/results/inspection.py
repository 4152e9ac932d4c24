"""What a store holds, read from its manifests and run records alone."""

from typing import Any

from ...storage.manifest import Manifest, dataset_versions, load_manifest
from ...storage.store import Store
from .runs import RunResult, newest_runs
from .sources import estimates_on, runs_by_dataset
from .summaries import Summary


def _counts(manifest: Manifest) -> dict[str, Any]:
    sizes = {"shards": len(manifest.entries), "bytes": sum(entry.size for entry in manifest.entries)}
    return manifest.counts() | sizes | {"recipe": manifest.recipe}


def list_store(location: str) -> dict[str, Any]:
    store = Store.at(location, must_exist=True)
    versions = dataset_versions(store)
    return {"datasets": {n: _counts(load_manifest(store, n, v[-1])) | {"versions": v} for n, v in versions.items()}}


def describe_stored(location: str, name: str, version: int | None) -> tuple[dict[str, Any], Summary | None]:
    """A dataset's recipe and columns, and its summary from the last run that used this version."""
    store = Store.at(location, must_exist=True)
    manifest = load_manifest(store, name, version)
    recorded = filter(None, (run.result.datasets.get(name) for run in newest_runs(store)))
    summary = next((each for each in recorded if each.version == manifest.version), None)
    layout = manifest.layout.to_json()
    return {"name": name, **_counts(manifest), "columns": layout["columns"], "spaces": layout["spaces"]}, summary


def latest_results(location: str) -> RunResult:
    """For each dataset's newest version, the last summary of it, with the estimates made on it."""
    runs = runs_by_dataset(Store.at(location, must_exist=True))
    summaries = {name: run.result.datasets[name] for name, run in runs.items()}
    return RunResult(run="", datasets=summaries, estimates=estimates_on(runs))
