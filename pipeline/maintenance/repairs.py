"""What `verify --repair` sets aside, and how a run finishes the repair.

`damaged/<key>.<id>` holds a shard's bytes, or none if it was missing. While it exists, a run makes
that shard again instead of reporting it. Other files go to `damaged/documents/<path>.<id>`.
"""

import re
import uuid
from collections.abc import Sequence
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


def settle_repairs(store: Store, manifests: Sequence[Manifest]) -> list[str]:
    """Remove the markers that these newly published manifests make good, so that none hides later damage.

    Returns a warning for each dataset that a repair has changed.
    """
    aside = SetAside.read(store)
    keys = aside.keys
    remade = {entry.key: entry.digest for manifest in manifests for entry in manifest.entries if entry.key in keys}
    warnings = [warning for manifest in manifests if remade and (warning := _change(store, manifest, keys))]
    outdated: set[str] = set()
    for name, versions in dataset_versions(store).items() if remade else ():
        with suppress(DamageError):  # Another dataset may share a shard, and has yet to learn its new digest.
            entries = load_manifest(store, name, versions[-1]).entries
            outdated |= {entry.key for entry in entries if remade.get(entry.key, entry.digest) != entry.digest}
    names = {manifest.name for manifest in manifests}
    for marker in aside.markers:
        if marker.dataset in names or (marker.key in remade and marker.key not in outdated):
            store.objects.delete(marker.stat.path)
    return warnings


def _change(store: Store, manifest: Manifest, keys: set[str]) -> str | None:
    earlier = [version for version in dataset_versions(store)[manifest.name] if version < manifest.version]
    try:
        before = {e.key: e.digest for e in load_manifest(store, manifest.name, earlier[-1]).entries} if earlier else {}
    except DamageError:
        return None
    changed = {e.key for e in manifest.entries if e.key in keys and before.get(e.key, e.digest) != e.digest}
    if not changed:
        return None
    return (
        f"{manifest.name}: {len(changed)} repaired shard(s) differ from the lost ones, so this is a new version, "
        f"{manifest.version}, and version {earlier[-1]} can no longer be read. A simulator that does not repeat "
        "from its seed causes this."
    )
