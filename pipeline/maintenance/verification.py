"""`verify`: checks every shard's digest and every document's checksum."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...storage.dataset_folders import dataset_folder
from ...storage.errors import DamageError
from ...storage.manifest import dataset_versions, load_manifest, shard_sizes
from ...storage.overlap import overlapped
from ...storage.shard import describe_shard, shard_path
from ...storage.store import Store
from .deletions import deleted_manifests
from .repairs import SetAside, set_aside

_BLOCK_BYTES = 16 << 20
_READERS = 4


@dataclass(frozen=True)
class Use:
    """One version of a dataset lists a shard with this digest."""

    dataset: str
    version: int
    is_newest: bool
    digest: str
    size: int


@dataclass
class Faults:
    """Each list holds {"path", "problem", "datasets"}.

    Attributes:
        damaged: Files that differ from what was written, or are missing.
        pending: Those set aside by a repair, which a run has yet to make again.
        lost: Shards that only older versions lack. No run makes those again.
    """

    damaged: list[dict[str, Any]] = field(default_factory=list)
    pending: list[dict[str, Any]] = field(default_factory=list)
    lost: list[dict[str, Any]] = field(default_factory=list)


def verify_store(store: Store, *, repair: bool = False) -> dict[str, Any]:
    """Read the whole store but its cache, which mends itself. `ok` is false while a run is still needed."""
    findings, aside = Faults(), SetAside.read(store)
    versions = dataset_versions(store)  # Before the shards are listed: a manifest is published after its shards.
    uses = _uses(store, versions, findings)
    findings.damaged += _damaged_documents(store)
    for name, version in deleted_manifests(store).items():
        if version > aside.manifests.get(name, 0):
            findings.damaged.append(_finding(f"{dataset_folder(store, name)}/{version}.json", "it is missing", [name]))
    for name, version in aside.manifests.items():
        if version > max(versions.get(name, [0])):
            findings.pending.append(
                _finding(f"{dataset_folder(store, name)}/{version}.json", "it was set aside", [name])
            )
    sizes, keys_aside = shard_sizes(store), aside.keys
    found = overlapped(lambda key: _digest(store, key, sizes[key]), sizes, width=_READERS)
    digests = dict(zip(sizes, found, strict=True))
    for key in sorted(uses.keys() | sizes.keys()):
        _judge(store, key, uses.get(key, []), digests.get(key), sizes.get(key, 0), key in keys_aside, findings)
    if repair:
        for finding in findings.damaged:
            set_aside(store, finding["path"])
    checked = {"manifests": sum(map(len, versions.values())), "shards": len(sizes), "bytes": sum(sizes.values())}
    return {"ok": not findings.damaged and not findings.pending, "repaired": repair, **checked, **vars(findings)}


def _finding(path: str, problem: str, datasets: list[str]) -> dict[str, Any]:
    return {"path": path, "problem": problem, "datasets": datasets}


def _uses(store: Store, versions: Mapping[str, list[int]], findings: Faults) -> dict[str, list[Use]]:
    uses: dict[str, list[Use]] = defaultdict(list)
    for name, numbers in versions.items():
        for number in numbers:
            try:
                entries = load_manifest(store, name, number).entries
            except DamageError:
                path = f"{dataset_folder(store, name)}/{number}.json"
                findings.damaged.append(_finding(path, "this manifest is not what was written", [name]))
                continue
            for entry in entries:
                uses[entry.key].append(Use(name, number, number == numbers[-1], entry.digest, entry.size))
    return uses


def _damaged_documents(store: Store) -> Iterator[dict[str, Any]]:
    for stat in (stat for top in ("plans", "runs", "dropped", "looks") for stat in store.objects.list(top)):
        if re.fullmatch(r"(plans/\w+/\d+|looks/\w+)\.json|(runs|dropped)/\d{8}T[^/]+\.(json|started)", stat.path):
            try:
                store.get_document(stat.path)
            except DamageError:
                yield _finding(stat.path, "it does not match its checksum", [])


def _digest(store: Store, key: str, size: int) -> str | None:
    digest = hashlib.sha256()
    try:
        for start in range(0, size, _BLOCK_BYTES):
            digest.update(store.objects.get(shard_path(key), start, min(start + _BLOCK_BYTES, size)))
    except FileNotFoundError:
        return None
    return digest.hexdigest()


def _judge(
    store: Store, key: str, uses: list[Use], digest: str | None, size: int, is_aside: bool, findings: Faults
) -> None:
    """A repair can give a key new contents, so each version's digest is compared by itself."""
    unmet = [use for use in uses if use.digest != digest]
    current = [use for use in unmet if use.is_newest]

    def add(to: list[dict[str, Any]], problem: str) -> None:
        names = dict.fromkeys(
            use.dataset if use.is_newest else f"{use.dataset} (version {use.version})" for use in unmet
        )
        to.append(_finding(shard_path(key), problem, list(names)))

    if digest is not None and len(unmet) == len(uses) and (is_aside or not uses):
        # No manifest vouches for it yet, and the next run would take it as it is.
        try:
            describe_shard(store, key)
        except DamageError:
            return add(findings.damaged, "it does not match its own checksums")
    if not unmet:
        return None
    if is_aside:
        return add(findings.pending if current else findings.lost, "it was set aside")
    if digest is None:
        return add(findings.damaged, "it is missing")
    if not current and len(unmet) < len(uses):
        return add(findings.lost, "a repair replaced it with other episodes")
    wrong_size = size != unmet[-1].size
    return add(
        findings.damaged, f"it has {size:,} bytes, not {unmet[-1].size:,}" if wrong_size else "its digest is wrong"
    )
