"""Reads logs and stitches their episodes, all in a scratch area. Only what has changed is read."""

import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ....storage.errors import InputError
from ....storage.keys import content_key
from ....storage.logs.ingest.schema import LogSchema
from ....storage.logs.source import LogFile, Settings, units_per_second
from ....storage.manifest import Manifest
from ....storage.shard import Entry
from ....storage.store import Store
from ....tasks import ingest as tasks
from ....tasks.ingest import Log, Made, Read, Remote, Stale
from ....tasks.usercode.code import MAX_SHIPPED_BYTES, Code
from ...engine.graph import Plan, Work
from .ledger import Ledger
from .log_files import Logs

_TASK_BYTES, _TASK_FILES = 16 << 20, 256


@dataclass(frozen=True)
class Draft:
    """An import that is ready to be published.

    Attributes:
        standing: By agent, what remains of the earlier import.
        made: Each new shard in the scratch area, with its agent.
        indexes: The keys of the new files' indexes there.
    """

    ledger: Ledger
    standing: Mapping[str, Sequence[Entry]]
    made: list[tuple[str, Entry]]
    indexes: list[str]


@dataclass(frozen=True)
class Drafting:
    """One import's inputs.

    Attributes:
        key: A hash of the settings and of all files.
        rewards: The files of late rewards, if the job names any.
        earlier: By agent, the import that this one follows.
    """

    name: str
    settings: Settings
    settings_key: str
    key: str
    logs: Logs
    rewards: Logs | None
    user_reader: Code | None
    earlier: Mapping[str, Manifest]
    store: Store
    scratch: Store

    def draft(self, before: Ledger | None) -> Plan[Draft]:
        """Read what has changed since the import that left `before`, and stitch the episodes that it touches."""
        digests, numbers = self.logs.digests, self._numbered(before.numbers if before else {})
        known = {name: seen.digest for name, seen in before.files.items()} if before else {}
        kept = [name for name in digests if known.get(name) == digests[name]]
        added = [name for name in digests if known.get(name) != digests[name]]

        yield from self._read_rewards()
        reads = yield from self._read(added, numbers)
        schemas = dict(before.schemas) if before else {}
        newest = {name: before.newest[name] for name in kept if name in before.newest} if before else {}
        for name, own in (pair for read in reads for pair in read.schemas.items()):
            schemas[name] = own
            if times := [schema.newest for schema in own.values() if schema.newest is not None]:
                newest[name] = max(times)
        ledger = Ledger(numbers, {name: schemas[name] for name in digests}, self.logs.seen, newest)

        stale = None if before is None else (yield from self._find_stale(before, ledger, added))
        if before is None or stale is None:
            reads += yield from self._read(kept, numbers)
            standing, added = {}, list(digests)
        else:
            reads += yield from self._reread(kept, stale, before, ledger)
            standing = stale.entries

        merged = yield from self._check_rewards(reads, ledger)
        lineage = content_key(self.key, numbers, None if stale is None else Ledger.key(self.earlier))
        made, fault = yield from self._stitch(reads, merged, ledger, lineage)
        if not made and not any(standing.values()):
            cause = f"all were skipped as bad. One fault found: {fault}" if fault else "no row has a step."
            raise InputError(f"{', '.join(list(digests)[:3])}: there are no episodes, as {cause}")
        ledger.fault = fault or (before.fault if before else "")
        return Draft(ledger, standing, made, [self._index(name, digests[name], numbers) for name in added])

    def _numbered(self, earlier: Mapping[str, int]) -> dict[str, int]:
        """A number for each file and folder."""
        numbers = dict(earlier)
        for name in (name for name in self.logs.digests if name not in earlier):
            for numbered in (name, f"{os.path.dirname(name)}/"):
                numbers.setdefault(numbered, len(numbers) + 1)
        return numbers

    def _find_stale(self, before: Ledger, now: Ledger, added: Sequence[str]) -> Plan[Stale | None]:
        """What stands of the earlier import. None if nothing does, as when a column's type has changed."""
        for agent in before.merged.keys() & now.merged.keys():
            if not now.merged[agent].extends(before.merged[agent]):
                return None
        digests = self.logs.digests
        gone = {name: seen.digest for name, seen in before.files.items() if digests.get(name) != seen.digest}
        work = own_work(
            tasks.find_stale,
            self.store,
            self.scratch,
            {agent: manifest.entries for agent, manifest in self.earlier.items()},
            added=[self._index(name, digests[name], now.numbers) for name in added],
            gone=[self._index(name, digest, now.numbers) for name, digest in gone.items()],
            idle=self.settings.idle,
            newest=(_newest(before.merged), _newest(now.merged)),
        )
        stale: Stale | None = (yield [work])[0]
        return stale

    def _reread(self, kept: Sequence[str], stale: Stale, before: Ledger, ledger: Ledger) -> Plan[list[Read]]:
        """The unchanged files' rows of stale episodes. No file has any, unless such an episode was met before."""
        was_met = any(tuple(stale.entries[agent]) != manifest.entries for agent, manifest in self.earlier.items())
        for agent, noted in before.noted.items():
            left = {kind: own[~tasks.is_among(own, stale.sort_keys)] for kind, own in noted.items()}
            was_met |= any(len(left[kind]) < len(own) for kind, own in noted.items())
            ledger.note(agent, left)
        if not was_met:
            return []
        indexes = {name: self._index(name, self.logs.digests[name], ledger.numbers) for name in kept}
        [names] = yield [own_work(tasks.files_with_episodes, self.store, indexes, stale.sort_keys)]
        return (yield from self._read(names, ledger.numbers, only_stale=True))

    def _index(self, name: str, digest: str, numbers: Mapping[str, int]) -> str:
        return content_key("places", self.settings_key, digest, numbers[name], self._scope(name, numbers))

    def _scope(self, name: str, numbers: Mapping[str, int]) -> int:
        return {"per_file": numbers[name], "per_folder": numbers[f"{os.path.dirname(name)}/"]}.get(self.settings.ids, 0)

    def _read(self, names: Sequence[str], numbers: Mapping[str, int], *, only_stale: bool = False) -> Plan[list[Read]]:
        if not names:
            return []
        order = {name: place for place, name in enumerate(self.logs.digests)}
        logs = []
        for name in names:
            log = _log(self.logs, name)
            file = replace(log.file, order=order[name], number=numbers[name], scope=self._scope(name, numbers))
            logs.append(replace(log, file=file, index=self._index(name, self.logs.digests[name], numbers)))
        options = {"user_reader": self.user_reader, "only_stale": only_stale}
        is_carried = _fit_in_a_message(logs)
        reads: list[Read] = yield [
            own_work(
                tasks.read_logs, self.scratch, group, self.settings, carrier=self._carrier(group, is_carried), **options
            )
            for group in _grouped(logs)
        ]
        return reads

    def _carrier(self, logs: Sequence[Log], is_carried: bool) -> Code | None:
        """What brings the files to a worker that cannot see them."""
        files = tuple(file for log in logs for file in log.members)
        return Code(self.key, f"datasets.{self.name}.source", None, files=files) if is_carried and files else None

    def _read_rewards(self) -> Plan[None]:
        if self.rewards is not None:
            logs = [_log(self.rewards, name) for name in self.rewards.digests]
            carrier = self._carrier(logs, _fit_in_a_message(logs))
            yield [own_work(tasks.read_rewards, self.scratch, logs, self.settings, carrier=carrier)]

    def _check_rewards(self, reads: Sequence[Read], ledger: Ledger) -> Plan[Mapping[str, LogSchema]]:
        """Note the join's doubts. Gives the schemas, whose latest time is then that of the log or of its rewards."""
        claims = [key for read in reads for key in read.claims]
        if not claims:
            return ledger.merged
        newest = _newest(ledger.merged)
        unit = units_per_second(newest or 0)
        in_seconds = None if newest is None else newest / unit
        earlier: Mapping[str, Any] = next((own.recipe.get("reward_files", {}) for own in self.earlier.values()), {})
        work = own_work(tasks.check_rewards, self.scratch, claims, self.settings, in_seconds, earlier)
        [(joined, ledger.reward_files, ledger.lost_rewards)] = yield [work]
        ledger.doubts += joined.doubts
        ledger.wait = joined.wait
        newest = None if newest is None else max(newest, joined.reach * unit)
        return {agent: replace(schema, newest=newest, wait=joined.wait) for agent, schema in ledger.merged.items()}

    def _stitch(
        self, reads: Sequence[Read], schemas: Mapping[str, LogSchema], ledger: Ledger, lineage: str
    ) -> Plan[tuple[list[tuple[str, Entry]], str]]:
        """Make the new shards, and add what they left out to `ledger`. Also gives one skipped fault."""
        from ....storage.logs.ingest.external_sort import cut

        files = dict(enumerate(self.logs.digests))
        works: list[tuple[str, Work]] = []
        for agent, schema in schemas.items():
            pieces = [piece for read in reads for piece in read.pieces if piece.agent == agent]
            for span in cut(pieces) if pieces else ():
                own = [piece.within(*span) for piece in pieces if piece.blocks(*span)]
                task = partial(tasks.stitch_shard, self.scratch, content_key(lineage, agent, span))
                works.append((agent, own_work(task, own, span, schema, self.settings, files)))
        shards: list[Made] = yield [work for _, work in works]
        entries = []
        for (agent, _), made in zip(works, shards, strict=True):
            entries += [] if made.entry is None else [(agent, made.entry)]
            ledger.note(agent, made.noted)
        faults = [*(fault for read in reads for fault in read.faults), *(made.first_fault for made in shards)]
        return entries, next(filter(None, faults), "")


def own_work(task: Callable[..., Any], *args: object, **options: object) -> Work:
    """A work that no other is like, since it reads or writes this import's own scratch area."""
    return Work(uuid.uuid4().hex, partial(task, *args, **options))


def _log(logs: Logs, name: str) -> Log:
    location = logs.locations[name]
    if isinstance(location, Remote):
        return Log(LogFile(name, Path(location.stat.path)), (), remote=location)
    return Log(LogFile(name, Path(location)), logs.files(name))


def _fit_in_a_message(logs: Sequence[Log]) -> bool:
    return sum(file.size for log in logs for file in log.members) <= MAX_SHIPPED_BYTES


def _newest(schemas: Mapping[str, LogSchema]) -> float | None:
    return next((schema.newest for schema in schemas.values()), None)


def _grouped(logs: Sequence[Log]) -> Iterator[list[Log]]:
    """Neighboring small files share a task."""
    group: list[Log] = []
    size = 0
    for log in logs:
        group.append(log)
        size += log.size
        if size >= _TASK_BYTES or len(group) == _TASK_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group
