"""What `verify --repair` sets aside, and how a run finishes the repair.

`damaged/<key>.<id>` holds a shard's bytes, or none if it was missing. While it exists, a run makes
that shard again instead of reporting it. Other files go to `damaged/documents/<path>.<id>`.
"""

import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import unquote

from ...storage.errors import DamageError
from ...storage.manifest import Manifest, dataset_versions, load_manifest
from ...storage.objects import Stat
from ...storage.store import Store


@dataclass(frozen=True)
class Marker:
    """One file under `damaged/`. It stands for the shard `key`, a version of `dataset`, or neither."""

    stat: Stat
    key: str | None = None
    dataset: str | None = None
    version: int = 0


@dataclass(frozen=True)
class SetAside:
    markers: Sequence[Marker] = field(default_factory=list)

    @staticmethod
    def read(store: Store) -> "SetAside":
        markers = []
        for stat in store.objects.list("damaged"):
            if match := re.fullmatch(r"damaged/documents/datasets/(.+)/(\d+)\.json\.\w+", stat.path):
                markers.append(Marker(stat, dataset=unquote(match[1]), version=int(match[2])))
            elif match := re.fullmatch(r"damaged/(?:documents/.+|([^/]+))\.[0-9a-f]{32}", stat.path):
                markers.append(Marker(stat, key=match[1]))
        return SetAside(markers)

    @property
    def keys(self) -> set[str]:
        return {marker.key for marker in self.markers if marker.key}

    @property
    def manifests(self) -> dict[str, int]:
        """The highest version of each dataset that was set aside."""
        return {m.dataset: m.version for m in sorted(self.markers, key=lambda m: m.version) if m.dataset}


def set_aside(store: Store, path: str) -> None:
    """Move a shard or a document out of the way, and keep whatever is left of it."""
    shard = re.fullmatch(r"shards/(.+)\.zarr\.zip", path)
    try:
        data = store.objects.get(path)
    except FileNotFoundError:
        data = b""
    store.objects.create(f"damaged/{shard[1] if shard else f'documents/{path}'}.{uuid.uuid4().hex}", data)
    store.objects.delete(path)


class Repairs:
    """The repairs that wait for a run. Make this before the run's datasets, and `settle` it after."""

    def __init__(self, store: Store) -> None:
        self._store, self._aside = store, SetAside.read(store)
        self._keys = self._aside.keys
        self._before = dataset_versions(store) if self._keys else {}

    def settle(self, manifests: Sequence[Manifest]) -> list[str]:
        """Remove the markers that these manifests make good, so that none hides later damage.

        Returns a warning for each dataset that a repair has changed.
        """
        remade = {e.key: e.digest for manifest in manifests for e in manifest.entries if e.key in self._keys}
        done = remade.keys() - self._outdated(remade)
        names = {manifest.name for manifest in manifests}
        for marker in self._aside.markers:
            if marker.dataset in names or marker.key in done:
                self._store.objects.delete(marker.stat.path)
        return [warning for manifest in manifests if (warning := self._change(manifest))]

    def _outdated(self, remade: Mapping[str, str]) -> set[str]:
        """Another dataset may share a shard, and have yet to learn its new digest."""
        keys: set[str] = set()
        for name, versions in dataset_versions(self._store).items() if remade else ():
            with suppress(DamageError):
                entries = load_manifest(self._store, name, versions[-1]).entries
                keys |= {entry.key for entry in entries if remade.get(entry.key, entry.digest) != entry.digest}
        return keys

    def _change(self, manifest: Manifest) -> str | None:
        if (version := self._before.get(manifest.name, [manifest.version])[-1]) == manifest.version:
            return None
        earlier = load_manifest(self._store, manifest.name, version)
        digests = {entry.digest for entry in manifest.entries}
        lost = {entry.key for entry in earlier.entries if entry.key in self._keys and entry.digest not in digests}
        if not lost or earlier.recipe.get("key") != manifest.recipe.get("key"):
            return None
        return (
            f"{manifest.name}: {len(lost)} of the repaired shards came out differently, so this is a new version, "
            f"{manifest.version}, and version {version} can no longer be read."
        )
