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
from ....storage.logs.source import LogFile, Settings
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
from .log_files import files_of, find_logs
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
        where = f"datasets.{name}"
        resolver = session.resolver.within(where, section.key, section.depends_on)
        self._user_reader = section.source.reader(resolver, f"{where}.source")
        self._settings_key = _settings_key(self.settings, self._user_reader)
        any_name = self._user_reader is not None
        self._paths = find_logs(section.source.path, resolver, f"{where}.source.path", any_name=any_name)
        self._earlier: dict[str, Manifest] = {}
        self._ledger: Ledger | None = None  # Set once there is something to publish.
        self._standing: dict[str, list[Entry]] = {}
        self._made: list[tuple[str, Entry]] = []
        self._indexes: list[str] = []
        self._scratch = Scratch(session.store, shared=session.options.cluster is not None)

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        imports = self._earlier_imports()
        self._earlier = imports[0] if imports else {}
        if not (ready := self._settled_paths()):
            return
        self._hash_files(ready)
        self._earlier = next((found for found in imports if _recipe(found)["key"] == self._key), self._earlier)
        is_whole = self._earlier_is_whole()
        if is_whole and _recipe(self._earlier)["key"] == self._key:
            return
        self._warn_of_lost_files()
        try:
            yield from self._import(Ledger.load(self.session.store, self._earlier) if is_whole else None)
        except BaseException:
            self._scratch.discard()
            raise

    def _settled_paths(self) -> dict[str, Path]:
        """The logs that are not being written. There are none while one that was imported before is."""
        is_settled = self.session.is_settled
        waiting = {name for name, path in self._paths.items() if not all(map(is_settled, _files_at(path)))}
        if any(waiting & manifest.recipe["files"].keys() for manifest in self._earlier.values()):
            return {}
        return {name: path for name, path in self._paths.items() if name not in waiting}

    def _hash_files(self, paths: Mapping[str, Path]) -> None:
        self._members = {name: files_of(path, self.session.resolver) for name, path in paths.items()}
        self._digests = {
            name: content_key([(os.path.relpath(file.path, paths[name]), file.digest) for file in files])
            for name, files in self._members.items()
        }
        self._key = content_key(self._settings_key, self._digests)

    def _earlier_is_whole(self) -> bool:
        """Whether there is an earlier import, with none of its shards set aside as damaged."""
        store = self.session.store
        entries = [entry for manifest in self._earlier.values() for entry in manifest.entries]
        sizes, set_aside = shard_sizes(store), set_aside_keys(store)
        sound = [entry for entry in entries if entry.key not in set_aside]
        check_shards(store, sound, sizes)
        return bool(entries) and len(sound) == len(entries)

    def _warn_of_lost_files(self) -> None:
        imported = _recipe(self._earlier)["files"] if self._earlier else ()
        if gone := [name for name in imported if name not in self._paths]:
            which = f"{gone[0]} is" if len(gone) == 1 else f"{gone[0]} and {len(gone) - 1:,} more are"
            self.session.warn(
                f"{self.name}: {which} no longer among the logs, so the dataset loses those rows. "
                "Its earlier version keeps them until `rollbook prune` deletes it."
            )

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
        numbers = self._numbers(before)
        logs = {name: self._log(name, order, numbers) for order, name in enumerate(self._digests)}
        kept = {name: log for name, log in logs.items() if known.get(name) == self._digests[name]}
        added = [log for name, log in logs.items() if name not in kept]

        reads = yield from self._read(added)
        schemas = dict(before.schemas) if before else {}
        for read in reads:
            schemas |= read.schemas
        ledger = Ledger(numbers, {name: schemas[name] for name in logs})

        stale = None if before is None else (yield from self._find_stale(before, ledger, added, kept))
        if before is None or stale is None:
            reads += yield from self._read(list(kept.values()))
            self._indexes = [log.index for log in logs.values()]
        else:
            reads += yield from self._read([kept[name] for name in stale.reread], only_stale=True)
            self._indexes, self._standing = [log.index for log in added], stale.entries
            for agent, noted in before.noted.items():
                ledger.note(agent, {kind: own[~tasks.is_among(own, stale.sort_keys)] for kind, own in noted.items()})

        lineage = content_key(self._key, numbers, None if stale is None else Ledger.key(self._earlier))
        fault = yield from self._stitch(reads, ledger.merged, ledger, lineage)
        self._ledger = replace(ledger, fault=fault or (before.fault if before else ""))
        if not self._made and not any(self._standing.values()):
            cause = f"all were skipped as bad. One fault found: {fault}" if fault else "no row has a step."
            raise InputError(f"{', '.join(list(logs)[:3])}: there are no episodes, as {cause}")

    def _numbers(self, before: Ledger | None) -> dict[str, int]:
        """A number for each file and folder. Those that were imported before keep theirs."""
        numbers = dict(before.numbers) if before else {}
        for name in self._digests:
            for numbered in (name, f"{os.path.dirname(name)}/"):
                numbers.setdefault(numbered, len(numbers) + 1)
        return numbers

    def _find_stale(
        self, before: Ledger, now: Ledger, added: Sequence[Log], kept: Mapping[str, Log]
    ) -> Plan[Stale | None]:
        """What stands of the earlier import. None if nothing does, as when a column's type has changed."""
        shared_agents = before.merged.keys() & now.merged.keys()
        if not all(now.merged[agent].extends(before.merged[agent]) for agent in shared_agents):
            return None
        imported = _recipe(self._earlier)["files"]
        work = self._work(
            tasks.find_stale,
            self.session.store,
            self._scratch.store,
            {agent: manifest.entries for agent, manifest in self._earlier.items()},
            added=[log.index for log in added],
            gone=[self._index(name, digest, now.numbers) for name, digest in imported.items() if name not in kept],
            kept={name: log.index for name, log in kept.items()},
            idle=self.settings.idle,
            newest=(_newest(before.merged), _newest(now.merged)),
        )
        stale: Stale | None = (yield [work])[0]
        return stale

    def _index(self, name: str, digest: str, numbers: Mapping[str, int]) -> str:
        return content_key("places", self._settings_key, digest, numbers[name], self._scope(name, numbers))

    def _scope(self, name: str, numbers: Mapping[str, int]) -> int:
        return {"per_file": numbers[name], "per_folder": numbers[f"{os.path.dirname(name)}/"]}.get(self.settings.ids, 0)

    def _log(self, name: str, order: int, numbers: Mapping[str, int]) -> Log:
        file = LogFile(name, self._paths[name], order, numbers[name], self._scope(name, numbers))
        return Log(file, self._members[name], self._index(name, self._digests[name], numbers))

    def _read(self, logs: Sequence[Log], *, only_stale: bool = False) -> Plan[list[Read]]:
        is_carried = sum(file.size for log in logs for file in log.members) <= MAX_SHIPPED_BYTES
        works = []
        for group in _grouped(logs):
            files = tuple(file for log in group for file in log.members)
            carrier = Code(self._key, f"datasets.{self.name}.source", None, files=files) if is_carried else None
            options = {"carrier": carrier, "user_reader": self._user_reader, "only_stale": only_stale}
            works.append(self._work(tasks.read_logs, self._scratch.store, group, self.settings, **options))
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


def _settings_key(settings: Settings, user_reader: Code | None) -> str:
    """Stored imports are found by this key, so a setting that a job leaves out must not change it."""
    order_of_columns = list(map(str, settings.columns.values()))
    reader = [] if user_reader is None else [user_reader.key]
    return content_key(REVISION, asdict(settings), order_of_columns, *reader)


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
