"""`prune`: finds what no kept manifest needs, and deletes it when told to."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from ...storage import leases
from ...storage.dataset_folders import manifest_at
from ...storage.errors import DamageError, InputError, suggest
from ...storage.manifest import dataset_versions, load_manifest
from ...storage.names import members
from ...storage.objects import Stat
from ...storage.shard import shard_path
from ...storage.store import Store
from ..decide.versions import versions_in_use
from ..results.runs import new_run_id
from .deletions import deleted_manifests, note_dropped
from .repairs import SetAside


def prune_store(
    store: Store, *, keep: int = 1, drop: Sequence[str] = (), cache: bool = False, delete: bool = False
) -> dict[str, Any]:
    """What can go, by kind. While a run is live, that is nothing: it may adopt any shard that it finds.

    Args:
        keep: How many of each dataset's newest versions stay, besides those that a gate holds it to.
        drop: Datasets to remove altogether, with their members.
        cache: Also remove all cached results.
    """
    with ExitStack() as exits:
        if delete:
            own = f"prune-{new_run_id()}"
            exits.callback(leases.Lease(store, own, lambda: {"kind": "prune"}).release)
            running = [holder.id for holder in leases.live_holders(store, "run", besides=own)]
        else:
            running = [h.id for h in leases.holders(store) if h.about["kind"] == "run" and h.is_live]
        dropped, unneeded = _unneeded(store, keep, drop, cache)
        if delete and not running:
            for stats in unneeded.values():  # Manifests go first, so that none ever lists a deleted shard.
                list(store.overlap(store.objects.delete, [stat.path for stat in stats]))
            if dropped:  # Last, since a full disk has room only now.
                note_dropped(store, dropped)
    files = [{"kind": kind, "path": s.path, "bytes": s.size} for kind, stats in unneeded.items() for s in stats]
    files = [] if running else files
    size = sum(stat.size for stats in unneeded.values() for stat in stats if not running)
    return {"deleted": delete and not running, "running": running, "bytes": size, "files": files}


def _unneeded(store: Store, keep: int, drop: Sequence[str], cache: bool) -> tuple[set[str], dict[str, list[Stat]]]:
    """The datasets to drop, with their members, and the files to remove."""
    versions, aside = dataset_versions(store), SetAside.read(store)
    absent = deleted_manifests(store) | aside.manifests
    known: dict[str, Any] = {**absent, **versions}
    for name in drop:
        if not members(known, name):
            raise InputError(f"--drop: {store.location} has no dataset {name!r}. {suggest(name, known)}")
    dropped = {member for name in drop for member in members(known, name)}
    for name, version in absent.items():
        if name not in dropped and version > max(versions.get(name, [0])):
            raise DamageError(
                f"the newest manifest of {name} is missing or was set aside, so the shards that it needs are unknown. "
                f"Run its job first, or give it up with --drop {name}."
            )
    kept = {(name, number) for name, numbers in versions.items() if name not in dropped for number in numbers[-keep:]}
    kept |= {(name, n) for name, n in versions_in_use(store) if name not in dropped and n in versions.get(name, ())}
    manifests = list(store.overlap(lambda version: load_manifest(store, *version), kept))
    for manifest in [manifest for manifest in manifests if manifest.version == versions[manifest.name][-1]]:
        if manifest.fuller_version in versions[manifest.name]:  # It may be the only copy of rows that a log has lost.
            manifests.append(load_manifest(store, manifest.name, manifest.fuller_version))
            kept.add((manifest.name, manifests[-1].version))
    needed = {entry.key for manifest in manifests for entry in manifest.entries}
    needed_paths = set(map(shard_path, needed))
    old = {(name, number) for name, numbers in versions.items() for number in numbers} - kept
    dead = "|".join(re.escape(holder.id) for holder in leases.holders(store) if not holder.is_live)

    def matching(folder: str, pattern: str) -> list[Stat]:
        """Only names that Rollbook gives, since a store may share its folder with the user's files."""
        return [stat for stat in store.objects.list(folder) if re.fullmatch(f"{folder}/{pattern}", stat.path)]

    return dropped, {
        "manifests": [stat for stat in store.objects.list("datasets") if manifest_at(stat.path) in old],
        "shards": [stat for stat in matching("shards", r"[^/]+\.zarr\.zip") if stat.path not in needed_paths],
        "damaged": [marker.stat for marker in aside.markers if marker.key not in needed],
        "temporary": matching("tmp", "[0-9a-f]{32}|import-[0-9a-f]{32}/.+")
        + matching("leases", r"[0-9a-f]{32}\.clock")
        + (matching("leases", rf"({dead})\.\d+\.json") if dead else []),
        "cache": matching("derived", r".+\.msgpack") if cache else [],
    }
