"""Datasets imported from logs: which earlier import still holds, and how a new one is published."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ....storage.keys import content_key
from ....storage.logs.source import Settings
from ....storage.manifest import (
    Manifest,
    check_shards,
    dataset_versions,
    load_manifest,
    publish_manifest,
    set_aside_keys,
    shard_sizes,
)
from ....storage.names import members, natural_order
from ....storage.shard import Entry
from ....tasks import imported_shards
from ....tasks import ingest as tasks
from ....tasks.policies.policy import PolicySpec
from ....tasks.support.placeholders import PLACEHOLDER
from ....tasks.usercode.code import Code
from ...engine.graph import Plan, Work
from ...engine.session import Session
from ...job.datasets import DatasetSection
from ...job.describing import describe
from ...job.sweeps import expand_sweep
from .audits import audited
from .drafting import Draft, Drafting, own_work
from .ledger import REVISION, Ledger
from .log_files import Location, Logs, find_logs, paths_at
from .lost_rows import loss_doubts, lost_log_files, unread_doubts
from .manifests import dataset_manifest, joined_layout, summary
from .scratch import Scratch

_LISTED_FILES = 64  # A manifest names the last of its files, and the ledger all.


def imports_of(name: str, section: DatasetSection, session: Session) -> dict[str, "Import"]:
    """Captures in a path, as in `results/{method}/{task}.csv`, make a sweep, with an import for each match."""
    assert section.source is not None
    patterns = [path for path in section.source.path if PLACEHOLDER.search(path) and "://" not in path]
    if all(session.resolver.path(pattern).exists() for pattern in patterns):
        return {name: Import(name, section, session)}
    sweep = expand_sweep(name, section, session.resolver)
    return {member: Import(member, own, session, tags) for member, (own, tags) in sweep.items()}


class Import:
    """`check` does all the reading, into a scratch area, and `produce` publishes what it made."""

    recipe = None

    def __init__(
        self, name: str, section: DatasetSection, session: Session, tags: Mapping[str, str] | None = None
    ) -> None:
        assert section.source is not None
        self._tags = tags or {}
        self.name, self.section, self.session = name, section, session
        source, where = section.source, f"datasets.{name}"
        self.settings = source.settings()
        resolver = session.resolver.within(where, section.key, section.depends_on)
        self._user_reader = source.reader(resolver, f"{where}.source")
        self._settings_key = _settings_key(self.settings, self._user_reader, section.key)
        late = find_logs(source.rewards.path if source.rewards else (), resolver, f"{where}.source.rewards.path")
        found = find_logs(source.path, resolver, f"{where}.source.path", any_name=self._user_reader is not None)
        self._reward_paths, paths = late.logs, found.logs
        self._unread = sorted({*found.unread, *late.unread} - {*paths, *late.logs})
        self._rotated = [*found.rotated, *late.rotated]
        rewards = set(self._reward_paths.values())
        self._paths = {name: path for name, path in paths.items() if path not in rewards} if rewards else paths
        self._earlier: dict[str, Manifest] = {}
        self._draft: Draft | None = None  # Set once there is something to publish.
        self._recipe: Mapping[str, Any] = {}
        self._stored_keys: set[str] = set()  # The shards that the store had before this import.
        self._scratch = Scratch(session.store, shared=session.options.cluster is not None)

    def check(self, targets: Sequence[PolicySpec]) -> Plan[None]:
        imports, store = self._earlier_imports(), self.session.store
        self._earlier = imports[0] if imports else {}
        before = Ledger.load(store, self._earlier) if self._earlier else None
        if not (ready := self._settled_paths(before)):
            return
        logs = Logs(ready, self.session.resolver, before.files if before else {})
        rewards = Logs(self._reward_paths, self.session.resolver, {}) if self._reward_paths else None
        key = content_key(self._settings_key, logs.digests, *([rewards.digests] if rewards else []))
        if self._unread or self._rotated:
            key = content_key(key, self._unread, self._rotated)
        same = next((found for found in imports if _recipe(found)["key"] == key), None)
        if same is not None and same is not self._earlier:
            self._earlier, before = same, Ledger.load(store, same)
        is_whole = self._earlier_is_whole()
        if is_whole and _recipe(self._earlier).get("revision") != REVISION:
            self.session.note(f"{self.name}: its logs are read again, since this Rollbook reads or checks them anew.")
        elif is_whole and same is not None:
            return
        self._recipe = describe(self.section) | {"key": key, "settings": self._settings_key, "revision": REVISION}
        self._recipe |= {"files": dict(list(logs.digests.items())[-_LISTED_FILES:]), "file_count": len(logs.digests)}
        drafting = Drafting(
            self.name,
            self.settings,
            self._settings_key,
            key,
            logs,
            rewards,
            self._user_reader,
            self._earlier,
            store,
            self._scratch.store,
        )
        try:
            # A late reward may belong to any row, so with them all files are read.
            self._draft = yield from drafting.draft(before if is_whole and rewards is None else None)
        except BaseException:
            self._scratch.discard()
            raise
        self._note_missing_rows(before, self._draft.ledger)

    def _imported_names(self, before: Ledger | None) -> Mapping[str, object]:
        return before.files if before else _recipe(self._earlier)["files"] if self._earlier else {}

    def _settled_paths(self, before: Ledger | None) -> Mapping[str, Location]:
        """The logs that are not being written. There are none while one that was imported before is, or a reward's."""
        if not self.session.options.settle:
            return self._paths
        everything = {**self._paths, **self._reward_paths}
        waiting = {name for name, path in everything.items() if not all(map(self.session.is_settled, paths_at(path)))}
        if waiting & {*self._imported_names(before), *self._reward_paths}:
            return {}
        return {name: path for name, path in self._paths.items() if name not in waiting}

    def _earlier_is_whole(self) -> bool:
        """Whether there is an earlier import, with none of its shards set aside as damaged."""
        store = self.session.store
        entries = [entry for manifest in self._earlier.values() for entry in manifest.entries]
        sizes, set_aside = shard_sizes(store), set_aside_keys(store)
        self._stored_keys = set(sizes)
        sound = [entry for entry in entries if entry.key not in set_aside]
        check_shards(store, sound, sizes)
        return bool(entries) and len(sound) == len(entries)

    def _note_missing_rows(self, before: Ledger | None, ledger: Ledger) -> None:
        if before is not None:
            lost = lost_log_files(before, ledger)
        else:
            listed = _recipe(self._earlier)["files"] if self._earlier else {}
            digests = {seen.digest for seen in ledger.files.values()}
            lost = [name for name, digest in listed.items() if name not in ledger.files and digest not in digests]
        ledger.doubts += loss_doubts(lost, ledger)
        ledger.doubts += unread_doubts(self._unread, self._rotated)
        known = _recipe(self._earlier).get("lost_rewards", ()) if self._earlier else ()
        ledger.has_lost_rows = bool(lost or set(ledger.lost_rewards).difference(known))
        if ledger.reward_files:
            spans = {name: list(span) for name, span in ledger.reward_files.items()}
            self._recipe = {**self._recipe, "reward_files": spans, "lost_rewards": list(ledger.lost_rewards)}

    def produce(self) -> Plan[list[Manifest]]:
        store, draft = self.session.store, self._draft
        if draft is None:
            self.session.count("import", (entry.key for m in self._earlier.values() for entry in m.entries))
            return list(self._earlier.values())
        entries = _by_agent(draft.standing, (yield from self._publish_shards(draft)))
        self.session.count("import", (entry.key for own in entries.values() for entry in own))
        if draft.standing and draft.made:
            entries = yield from self._merge_small_shards(entries, draft.ledger)
        if not draft.standing:  # A store that this run made has had no lease to keep `prune` away.
            check_shards(store, [entry for own in entries.values() for entry in own])
        checked = yield from audited(list(self._manifests(entries, draft.ledger).values()), store)
        manifests = dict(zip(entries, checked, strict=True))
        for manifest in manifests.values():
            for line in summary(manifest, self.settings):
                self.session.note_on(manifest.name, line)
        draft.ledger.save(store, manifests)
        published = [publish_manifest(store, manifest) for manifest in manifests.values()]
        if (
            self._earlier and len(draft.ledger.files) > _LISTED_FILES
        ):  # All ledgers together would grow as files squared.
            Ledger.discard(store, self._earlier, keep=manifests)
        return published

    def _publish_shards(self, draft: Draft) -> Plan[list[tuple[str, Entry]]]:
        store, scratch = self.session.store, self._scratch.store
        stored = self._stored_keys
        works = [
            Work(
                content_key(entry.key, entry.digest) if entry.key in stored else entry.key,
                partial(tasks.publish_shard, scratch, store, entry),
                kind=None if entry.key in stored else "import",
            )
            for _, entry in draft.made
        ]
        try:
            *published, _ = yield [*works, own_work(tasks.publish_indexes, scratch, store, draft.indexes)]
        finally:
            self._scratch.discard()
        self.session.count("import", (entry.key for entry in published if entry.key not in stored), computed=True)
        return [(agent, entry) for (agent, _), entry in zip(draft.made, published, strict=True)]

    def _merge_small_shards(self, entries: dict[str, list[Entry]], ledger: Ledger) -> Plan[dict[str, list[Entry]]]:
        """Earlier versions go on listing the small shards, until `prune` deletes both."""
        tails = {agent: tail for agent, own in entries.items() if (tail := imported_shards.tail_to_merge(own))}
        if not tails:
            return entries
        layouts = {
            agent: joined_layout(tail, ledger.merged[agent], self.settings, None) for agent, tail in tails.items()
        }
        merged = yield [own_work(imported_shards.merge_shards, self.session.store, tails[a], layouts[a]) for a in tails]
        shorter = {
            agent: [*entries[agent][: -len(tails[agent])], one] for agent, one in zip(tails, merged, strict=True)
        }
        return entries | shorter

    def _earlier_imports(self) -> list[dict[str, Manifest]]:
        """The newest manifests that these settings made, by agent, for each import of which all were published."""
        store, found = self.session.store, dict[str, dict[str, Manifest]]()
        versions = dataset_versions(store)
        for name in members(versions, self.name):
            manifest = load_manifest(store, name, versions[name][-1])
            if manifest.recipe.get("settings") == self._settings_key:
                found.setdefault(manifest.recipe["key"], {})[name[len(self.name) + 1 :]] = manifest
        whole = (group for group in found.values() if set(group) == set(_recipe(group)["agents"]))
        return [{agent: group[agent] for agent in _recipe(group)["agents"]} for group in whole]

    def _manifests(self, entries: Mapping[str, Sequence[Entry]], ledger: Ledger) -> dict[str, Manifest]:
        recipe, manifests = {"agents": list(entries), **self._recipe}, {}
        for agent, own in entries.items():
            name = f"{self.name}/{agent}" if agent else self.name
            made = dataset_manifest(name, recipe, own, self.settings, ledger, agent, self._earlier.get(agent))
            manifests[agent] = replace(made, tags={**self._tags, **made.tags})
        return manifests


def _settings_key(settings: Settings, user_reader: Code | None, users_key: str | None) -> str:
    """Stored imports are found by this key. No revision may change it, nor a setting that a job leaves out."""
    order_of_columns = list(map(str, settings.columns.values()))
    extra = users_key if user_reader is None else user_reader.key  # A reader's key holds the user's.
    return content_key(1, settings.for_key(), order_of_columns, *([] if extra is None else [extra]))


def _recipe(manifests: Mapping[str, Manifest]) -> Mapping[str, Any]:
    return next(iter(manifests.values())).recipe


def _by_agent(standing: Mapping[str, Sequence[Entry]], made: Sequence[tuple[str, Entry]]) -> dict[str, list[Entry]]:
    """The entries of each agent that has any."""
    entries = {agent: list(own) for agent, own in standing.items()}
    for agent, entry in made:
        entries.setdefault(agent, []).append(entry)
    return {agent: entries[agent] for agent in sorted(entries, key=natural_order) if entries[agent]}
