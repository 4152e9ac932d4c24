"""Finds manifests that were deleted by other means than `prune`, from the versions that runs recorded."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from ...storage.errors import DamageError
from ...storage.manifest import dataset_versions
from ...storage.store import Store
from ..results.runs import load_run, new_run_id, run_ids


def note_dropped(store: Store, names: Collection[str]) -> None:
    """Say that these datasets are removed on purpose, so that what earlier runs recorded of them is void."""
    store.put_document(f"dropped/{new_run_id(store)}.json", {"datasets": sorted(names)})


def deleted_manifests(store: Store, names: Collection[str] | None = None) -> dict[str, int]:
    """The version of each dataset that its last run used, where the store has neither that nor a newer one.

    Given `names`, it reads no further back than their last runs.
    """
    recorded: dict[str, int] = {}
    for versions in _history(store):
        recorded = versions | recorded
        if names is not None and recorded.keys() >= set(names):
            break
    stored = dataset_versions(store)  # After the records: a run publishes its manifests before its record.
    return {
        name: version
        for name, version in sorted(recorded.items())
        if version > max(stored.get(name, [0])) and (names is None or name in names)
    }


def _history(store: Store) -> Iterator[dict[str, int]]:
    """The versions that each run or drop left, newest first. A drop leaves version 0."""
    matches = (re.fullmatch(r"dropped/(\d{8}T[^/]+)\.json", stat.path) for stat in store.objects.list("dropped"))
    drops = {match[1] for match in matches if match}
    for event in sorted({*run_ids(store), *drops}, reverse=True):
        with suppress(DamageError, FileNotFoundError):
            if event in drops:
                yield dict.fromkeys(store.get_document(f"dropped/{event}.json")["datasets"], 0)
            else:
                yield {name: own.version for name, own in load_run(store, event).result.datasets.items()}
