"""Datasets imported from logs. Only new and changed files are read, and those whose episodes they touch."""

import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from ....storage.errors import InputError
from ....storage.keys import content_key
from ....storage.logs.ingest.schema import LogSchema
from ....storage.logs.source import LogFile
from ....storage.manifest import (
    Manifest,
    check_shards,
    dataset_versions,
    load_manifest,
    publish_manifest,
    set_aside_keys,
    shard_sizes,
)
from ....storage.names import members
from ....storage.shard import Entry
from ....tasks import ingest as tasks
from ....tasks.ingest import Log, Made, Read, Stale
from ....tasks.policies.policy import PolicySpec
from ....tasks.usercode.code import MAX_SHIPPED_BYTES, Code
from ...engine.graph import Plan, Work
from ...engine.records import describe
from ...engine.session import Session
from ...job.datasets import DatasetSection
from .ledger import Ledger, dataset_manifest, summary
from .log_files import find_logs
from .scratch import Scratch

REVISION = 1  # Raised when the same files and settings would give other episodes.

_TASK_BYTES, _TASK_FILES = 16 << 20, 256


class Import:
    """`check` does all the reading, into a scratch area, and `produce` publishes what it made."""

    recipe = None

    def __init__(self, name: str, section: DatasetSection, session: Session) -> None:
        assert section.source is not None
        self.name, self.section, self.session = name, section, session
        self.settings = section.source.settings()
        self._settings_key = content_key(
            REVISION, asdict(self.settings), list(map(str, self.settings.columns.values()))
        )
        self._paths = find_logs(section.source.path, session.resolver, f"datasets.{name}.source.path")
        self._earlier: dict[str, Manifest] = {}
        self._ledger: Ledger | None = None  # Set once there is something to publish.
        self._standing: dict[str, list[Entry]] = {}
        self._made: list[tuple[str, Entry]] = []
        self._indexes: list[str] = []
        self._scratch = Scratch(session.store, shared=session.options.cluster is not None)

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        store, resolver = self.session.store, self.session.resolver
        candidates = self._earlier_imports()
        self._earlier = candidates[0] if candidates else {}
        waiting = {name for name, path in self._paths.items() if not all(map(self.session.is_settled, _files_at(path)))}
        if waiting == self._paths.keys() or any(waiting & m.recipe["files"].keys() for m in self._earlier.values()):
            return
        self._members = {name: tuple(resolver.files(path)) for name, path in self._paths.items() if name not in waiting}
        self._digests = {
            name: content_key([(os.path.relpath(file.path, self._paths[name]), file.digest) for file in files])
            for name, files in self._members.items()
        }
        self._key = content_key(self._settings_key, self._digests)
        self._earlier = next((c for c in candidates if _recipe(c)["key"] == self._key), self._earlier)
        entries = [entry for manifest in self._earlier.values() for entry in manifest.entries]
        sizes = shard_sizes(store)
        set_aside = set_aside_keys(store)
        check_shards(store, (entry for entry in entries if entry.key not in set_aside), sizes)
        is_whole = bool(entries) and not any(entry.key in set_aside for entry in entries)
        if is_whole and _recipe(self._earlier)["key"] == self._key:
            return
        if gone := [name for name in (_recipe(self._earlier)["files"] if entries else ()) if name not in self._paths]:
            which = f"{gone[0]} is" if len(gone) == 1 else f"{gone[0]} and {len(gone) - 1:,} more are"
            self.session.warn(
                f"{self.name}: {which} no longer among the logs, so the dataset loses those rows. "
                "Its earlier version keeps them until `rollbook prune` deletes it."
            )
        try:
            yield from self._import(Ledger.load(store, self._earlier) if is_whole else None)
        except BaseException:
            self._scratch.discard()
            raise

    def produce(self) -> Plan[list[Manifest]]:
        store = self.session.store
        if self._ledger is None:
            self.session.count("import", (entry.key for m in self._earlier.values() for entry in m.entries))
            return list(self._earlier.values())
        stored = shard_sizes(store)
        works = [
            Work(
                entry.key,
                partial(tasks.publish_shard, self._scratch.store, store, entry),
                kind=None if entry.key in stored else "import",
            )
            for _, entry in self._made
        ]
        try:
            *published, _ = yield [*works, self._work(tasks.publish_indexes, self._scratch.store, store, self._indexes)]
        finally:
            self._scratch.discard()
        entries = {agent: list(group) for agent, group in self._standing.items()}
        for (agent, _), entry in zip(self._made, published, strict=True):
            entries.setdefault(agent, []).append(entry)
        manifests = self._manifests({agent: group for agent, group in sorted(entries.items()) if group}, self._ledger)
        listed = [entry for manifest in manifests.values() for entry in manifest.entries]
        self.session.count("import", (entry.key for entry in listed))
        self._ledger.save(store, manifests)
        check_shards(store, listed)
        return [publish_manifest(store, manifest) for manifest in manifests.values()]

    def _earlier_imports(self) -> list[dict[str, Manifest]]:
        """The newest manifests that these settings made, by agent, for each import of which all were published."""
        store, found = self.session.store, dict[str, dict[str, Manifest]]()
        versions = dataset_versions(store)
        for name in members(versions, self.name):
            manifest = load_manifest(store, name, versions[name][-1])
            if manifest.recipe.get("settings") == self._settings_key:
                found.setdefault(manifest.recipe["key"], {})[name[len(self.name) + 1 :]] = manifest
        return [dict(sorted(group.items())) for group in found.values() if sorted(group) == _recipe(group)["agents"]]

    def _import(self, before: Ledger | None) -> Plan[None]:
        """Read what has changed since the import that left `before`, and stitch the episodes that it touches."""
        known: Mapping[str, str] = _recipe(self._earlier)["files"] if before else {}
        numbers = dict(before.numbers) if before else {}
        for name in self._digests:
            for numbered in (name, f"{os.path.dirname(name)}/"):
                numbers.setdefault(numbered, len(numbers) + 1)
        logs = {
            name: self._log(name, digest, order, numbers) for order, (name, digest) in enumerate(self._digests.items())
        }
        kept = {name: log for name, log in logs.items() if known.get(name) == self._digests[name]}
        added = [log for name, log in logs.items() if name not in kept]
        reads = yield from self._read(added)
        schemas = (before.schemas if before else {}) | {
            name: own for read in reads for name, own in read.schemas.items()
        }
        ledger = Ledger(numbers, {name: schemas[name] for name in logs})
        merged = ledger.merged
        stale: Stale | None = None
        if before and all(merged[agent].extends(schema) for agent, schema in before.merged.items() if agent in merged):
            [stale] = yield [
                self._work(
                    tasks.find_stale,
                    self.session.store,
                    self._scratch.store,
                    {agent: manifest.entries for agent, manifest in self._earlier.items()},
                    added=[log.index for log in added],
                    gone=[self._index(name, digest, numbers) for name, digest in known.items() if name not in kept],
                    kept={name: log.index for name, log in kept.items()},
                    idle=self.settings.idle,
                    newest=(_newest(before.merged), _newest(merged)),
                )
            ]
        if stale is None or before is None:
            reads += yield from self._read(list(kept.values()))
            self._indexes = [log.index for log in logs.values()]
        else:
            reads += yield from self._read([kept[name] for name in stale.reread], only_stale=True)
            self._indexes, self._standing = [log.index for log in added], stale.entries
            for agent, noted in before.noted.items():
                ledger.note(agent, {kind: own[~tasks.is_among(own, stale.sort_keys)] for kind, own in noted.items()})
        lineage = content_key(self._key, numbers, stale and Ledger.key(self._earlier))
        fault = yield from self._stitch(reads, merged, ledger, lineage)
        self._ledger = replace(ledger, fault=fault or (before.fault if before else ""))
        if not self._made and not any(self._standing.values()):
            cause = f"all were skipped as bad. One fault found: {fault}" if fault else "no row has a step."
            raise InputError(f"{', '.join(list(logs)[:3])}: there are no episodes, as {cause}")

    def _index(self, name: str, digest: str, numbers: Mapping[str, int]) -> str:
        return content_key("places", self._settings_key, digest, numbers[name], self._scope(name, numbers))

    def _scope(self, name: str, numbers: Mapping[str, int]) -> int:
        return {"per_file": numbers[name], "per_folder": numbers[f"{os.path.dirname(name)}/"]}.get(self.settings.ids, 0)

    def _log(self, name: str, digest: str, order: int, numbers: Mapping[str, int]) -> Log:
        file = LogFile(name, self._paths[name], order, numbers[name], self._scope(name, numbers))
        return Log(file, self._members[name], self._index(name, digest, numbers))

    def _read(self, logs: Sequence[Log], *, only_stale: bool = False) -> Plan[list[Read]]:
        is_carried = sum(file.size for log in logs for file in log.members) <= MAX_SHIPPED_BYTES
        works = []
        for group in _grouped(logs):
            files = tuple(file for log in group for file in log.members)
            carrier = Code(self._key, f"datasets.{self.name}.source", None, files=files) if is_carried else None
            works.append(
                self._work(tasks.read_logs, self._scratch.store, group, self.settings, carrier, only_stale=only_stale)
            )
        reads: list[Read] = yield works
        return reads

    def _stitch(
        self, reads: Sequence[Read], schemas: Mapping[str, LogSchema], ledger: Ledger, lineage: str
    ) -> Plan[str]:
        """Make the new shards, and add what they left out to `ledger`. Gives one of the faults that were skipped."""
        from ....storage.logs.ingest.external_sort import cut

        files = dict(enumerate(self._digests))
        works: list[tuple[str, Work]] = []
        for agent, schema in schemas.items():
            pieces = [piece for read in reads for piece in read.pieces if piece.agent == agent]
            for span in cut(pieces) if pieces else ():
                own = [piece.within(*span) for piece in pieces if piece.blocks(*span)]
                task = partial(tasks.stitch_shard, self._scratch.store, content_key(lineage, agent, span))
                works.append((agent, self._work(task, own, span, schema, self.settings, files)))
        shards: list[Made] = yield [work for _, work in works]
        for (agent, _), made in zip(works, shards, strict=True):
            self._made += [] if made.entry is None else [(agent, made.entry)]
            ledger.note(agent, made.noted)
        faults = [*(fault for read in reads for fault in read.faults), *(made.first_fault for made in shards)]
        return next(filter(None, faults), "")

    def _manifests(self, entries: Mapping[str, Sequence[Entry]], ledger: Ledger) -> dict[str, Manifest]:
        recipe = describe(self.section) | {"key": self._key, "settings": self._settings_key, "files": self._digests}
        recipe["agents"], manifests = list(entries), {}
        for agent, own in entries.items():
            name = f"{self.name}/{agent}" if agent else self.name
            manifests[agent] = dataset_manifest(
                name, recipe, own, self.settings, ledger, agent, self._earlier.get(agent)
            )
            for line in summary(manifests[agent], self.settings):
                self.session.note(f"{name}: {line}")
        return manifests

    @staticmethod
    def _work(task: Callable[..., Any], *args: object, **options: object) -> Work:
        """A work that no other is like, since it reads or writes this import's own scratch area."""
        return Work(uuid.uuid4().hex, partial(task, *args, **options))


def _recipe(manifests: Mapping[str, Manifest]) -> Mapping[str, Any]:
    return next(iter(manifests.values())).recipe


def _newest(schemas: Mapping[str, LogSchema]) -> float | None:
    return next((schema.newest for schema in schemas.values()), None)


def _files_at(path: Path) -> Iterator[Path]:
    return (file for file in path.rglob("*") if file.is_file()) if path.is_dir() else iter([path])


def _grouped(logs: Sequence[Log]) -> Iterator[list[Log]]:
    """Neighboring small files share a task."""
    group: list[Log] = []
    size = 0
    for log in logs:
        group.append(log)
        size += sum(file.size for file in log.members)
        if size >= _TASK_BYTES or len(group) == _TASK_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group
