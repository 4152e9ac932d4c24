"""What a store holds, read from its manifests and run records alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...storage.manifest import Manifest, dataset_versions, load_manifest
from ...storage.store import Store
from ..engine.records import load_run, run_ids


def _counts(manifest: Manifest) -> dict[str, Any]:
    sizes = {"shards": len(manifest.entries), "bytes": sum(entry.size for entry in manifest.entries)}
    return manifest.counts() | sizes | {"recipe": manifest.recipe}


def list_store(location: str) -> dict[str, Any]:
    store = Store.at(location, must_exist=True)
    versions = dataset_versions(store)
    return {"datasets": {n: _counts(load_manifest(store, n, v[-1])) | {"versions": v} for n, v in versions.items()}}


def describe_stored(location: str, name: str, version: int | None) -> dict[str, Any]:
    """A dataset's recipe and columns, with the metrics of the last run that used this version."""
    store = Store.at(location, must_exist=True)
    manifest = load_manifest(store, name, version)
    recorded = (result["datasets"].get(name, {}) for result in _results(store))
    summary: Mapping[str, Any] = next((entry for entry in recorded if entry.get("version") == manifest.version), {})
    layout = manifest.layout.to_json()
    return {"name": name, **summary, **_counts(manifest), "columns": layout["columns"], "spaces": layout["spaces"]}


def latest_results(location: str) -> dict[str, Any]:
    """For each dataset's newest version, the last result that has it, with the estimates made on it."""
    store = Store.at(location, must_exist=True)
    newest = {name: versions[-1] for name, versions in dataset_versions(store).items()}
    merged: dict[str, Any] = {"datasets": {}, "estimates": {}}
    for result in _results(store):
        current = {name for name, entry in result["datasets"].items() if entry["version"] == newest.get(name)}
        if not (fresh := current - merged["datasets"].keys()):
            continue
        merged["datasets"] |= {name: entry for name, entry in result["datasets"].items() if name in fresh}
        for name, about in result.get("estimate_details", {}).items():
            if about["dataset"] in fresh and name not in merged["estimates"]:
                merged["estimates"][name] = result["estimates"][name]
                merged.setdefault("estimate_details", {})[name] = about
        if len(merged["datasets"]) == len(newest):
            break
    return merged


def _results(store: Store) -> Iterator[Mapping[str, Any]]:
    """Newest first."""
    return (load_run(store, run_id)["result"] for run_id in reversed(run_ids(store)))
