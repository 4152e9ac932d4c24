"""The tasks of an import: read files, find what they change, stitch shards, publish them.

All but the last write only to a scratch area, so a log that proves bad leaves the store as it was.
Beside each file and each shard goes an index of its episodes' sort keys (see `storage.logs.ingest.normalize`),
which is how a later import finds the episodes that a new or changed file touches.
"""

import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..storage import cache
from ..storage.batch import Bools, Ints
from ..storage.errors import RunError
from ..storage.keys import content_key
from ..storage.logs.ingest.schema import LogSchema, merge_schemas
from ..storage.logs.source import LogFile, Settings
from ..storage.notes import Notes, noted
from ..storage.objects import Stat
from ..storage.shard import Entry, describe_shard, select_episodes, shard_path, write_shard
from ..storage.store import Store
from .support.heartbeat import heartbeat
from .usercode.code import Code
from .usercode.counted_files import File

if TYPE_CHECKING:
    from ..storage.logs.ingest.external_sort import Piece
    from ..storage.logs.ingest.late_rewards import Joined, RewardTable, Span

STALE = "stale"  # The scratch key of the sort keys that must be stitched again.
REWARDS = "rewards"  # That of the table of late rewards.


@dataclass(frozen=True)
class Remote:
    """An object on S3, as it was listed. `bucket` is a URL."""

    bucket: str
    stat: Stat


@dataclass(frozen=True)
class Log:
    """A file to read. `members` is that file, or those in its folder; `index` is the key of its index."""

    file: LogFile
    members: tuple[File, ...]
    index: str = ""
    remote: Remote | None = None

    @property
    def size(self) -> int:
        return self.remote.stat.size if self.remote else sum(file.size for file in self.members)


@dataclass(frozen=True)
class Read:
    """Some files' rows, set aside, and each file's schema by agent. `claims` are scratch keys: see `RowReader`."""

    pieces: list["Piece"] = field(default_factory=list)
    schemas: dict[str, dict[str, LogSchema]] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    claims: list[str] = field(default_factory=list)


def read_logs(
    scratch: Store,
    logs: Sequence[Log],
    settings: Settings,
    *,
    carrier: Code | None,
    user_reader: Code | None,
    only_stale: bool,
) -> Read:
    """Sort files' rows into pieces.

    Args:
        carrier: Brings the files to a worker that cannot see them.
        user_reader: The user's function, in place of a built-in format.
        only_stale: Keep only the rows of the episodes that `find_stale` found.
    """
    from ..storage.logs.ingest import external_sort
    from ..storage.logs.ingest.normalize import RowReader
    from ..storage.logs.reading import read_rows
    from .usercode.log_reader import read_with

    done, held = Read(), dict[str, list[Any]]()
    wanted = cache.load(scratch, STALE) if only_stale else None
    read = None if user_reader is None else partial(read_with, user_reader)
    late = None if settings.rewards is None else _load_rewards(scratch)
    size = 0

    def release(agents: Sequence[str]) -> None:
        done.pieces.extend(external_sort.write_piece(scratch, agent, held.pop(agent)) for agent in agents)

    for log, file in _at_hand(logs, carrier):
        reader, schemas, sort_keys = RowReader(file, settings, late), dict[str, LogSchema](), _Distinct()
        for agent, table, schema in read_rows(reader, read):
            heartbeat()
            schemas[agent] = merge_schemas([schemas[agent], schema]) if agent in schemas else schema
            if wanted is None:
                sort_keys.add(table["sort_key"].to_numpy())
            elif not len(table := table.filter(is_among(table["sort_key"].to_numpy(), wanted))):
                continue
            if agent in held and held[agent][0].schema != table.schema:
                release([agent])
            held.setdefault(agent, []).append(table)
            if (size := size + table.nbytes) >= external_sort.PIECE_BYTES:
                release(list(held))
                size = 0
        if reader.claims:
            done.claims.append(uuid.uuid4().hex)
            cache.save(scratch, done.claims[-1], reader.claims)
        done.schemas[log.file.name] = schemas
        done.faults.extend(filter(None, [reader.first_fault]))
        if wanted is None:
            cache.save(scratch, log.index, sort_keys.spans())
    release(list(held))
    return done


def _at_hand(logs: Sequence[Log], carrier: Code | None) -> Iterator[tuple[Log, LogFile]]:
    """Each log with a file that this process can open, for as long as the next is not asked for."""
    for log in logs:
        if log.remote is not None:
            from ..storage.s3 import open_s3

            with tempfile.TemporaryDirectory(prefix="rollbook-") as folder:
                copy = Path(folder, f"log-{log.file.path.name[-100:]}")
                open_s3(log.remote.bucket, where=log.file.name).download(log.remote.stat, copy)
                yield log, replace(log.file, path=copy)
            continue
        located = str(log.file.path) if carrier is None else carrier.locate(str(log.file.path))
        originals = log.members if located == str(log.file.path) else ()
        _check_unchanged(originals)
        yield log, replace(log.file, path=Path(located))
        _check_unchanged(originals)


def read_rewards(scratch: Store, logs: Sequence[Log], settings: Settings, *, carrier: Code | None) -> None:
    """Set the files of late rewards aside as one table."""
    from ..storage.logs.ingest.late_rewards import RewardTable
    from ..storage.logs.reading import read_columns

    own = replace(settings, format=None, sheet=None, skip_bad_episodes=False)
    chunks = ((file.name, values) for _, file in _at_hand(logs, carrier) for values in read_columns(file, own))
    cache.save(scratch, REWARDS, asdict(RewardTable.of(chunks, settings)))


def _load_rewards(scratch: Store) -> "RewardTable":
    from ..storage.logs.ingest.late_rewards import RewardTable

    return RewardTable(**cache.load(scratch, REWARDS))


def check_rewards(
    scratch: Store, claims: Sequence[str], settings: Settings, log_newest: float | None, earlier: Mapping[str, Any]
) -> tuple["Joined", dict[str, "Span"], list[str]]:
    """What the join of late rewards shows, and `RewardTable.spans`, given those of the `earlier` import."""
    from ..storage.logs.ingest.late_rewards import Span

    table = _load_rewards(scratch)
    joined = table.check_join([each for key in claims for each in cache.load(scratch, key)], settings, log_newest)
    return joined, *table.spans({name: Span(*span) for name, span in earlier.items()}, joined.oldest)


def _check_unchanged(files: Sequence[File]) -> None:
    if changed := next((file for file in files if not file.is_here()), None):
        raise RunError(f"{changed.path} has changed since the run began, or cannot be seen from this worker.")


class _Distinct:
    """A growing set of sort keys, kept as [span, 2] inclusive ranges, since most logs number their episodes in runs."""

    def __init__(self) -> None:
        self._parts: list[Ints] = [np.zeros((0, 2), np.int64)]

    def add(self, sort_keys: Ints) -> None:
        ordered = np.sort(sort_keys[np.append(True, sort_keys[1:] != sort_keys[:-1])] if len(sort_keys) else sort_keys)
        self.add_spans(np.stack([ordered, ordered], axis=1), is_sorted=True)

    def add_spans(self, spans: Ints, *, is_sorted: bool = False) -> None:
        self._parts.append(_joined(spans) if is_sorted else spans)
        if sum(map(len, self._parts[1:])) > len(self._parts[0]):
            self.spans()

    def spans(self) -> Ints:
        spans = np.concatenate(self._parts)
        self._parts = [_joined(spans[np.argsort(spans[:, 0], kind="stable")])]
        return self._parts[0]


def _joined(spans: Ints) -> Ints:
    """Join ranges, sorted by their starts, that overlap or touch."""
    if not len(spans):
        return spans
    low, reach = spans[:, 0], np.maximum.accumulate(spans[:, 1])
    starts = np.flatnonzero(np.append(True, (low[1:] > reach[:-1]) & (low[1:] - 1 > reach[:-1])))
    return np.stack([low[starts], reach[np.append(starts[1:], len(low)) - 1]], axis=1)


def is_among(sort_keys: Ints, spans: Ints, up_to: Ints | None = None) -> Bools:
    """Whether each sort key, or any from it `up_to` another, lies in one of the sorted ranges."""
    return np.searchsorted(spans[:, 0], sort_keys if up_to is None else up_to, "right") > np.searchsorted(
        spans[:, 1], sort_keys
    )


def shard_index(key: str) -> str:
    return content_key("places", key)


@dataclass(frozen=True)
class Stale:
    """What stands of an earlier import: its entries by agent, less the episodes at `sort_keys`."""

    entries: dict[str, list[Entry]]
    sort_keys: Ints


def find_stale(
    store: Store,
    scratch: Store,
    entries: Mapping[str, Sequence[Entry]],
    *,
    added: Sequence[str],
    gone: Sequence[str],
    idle: float | None,
    newest: tuple[float | None, float | None],
) -> Stale | None:
    """Compare files by their indexes' keys. None if an index has been deleted.

    `newest` is the log's latest time before and after, which decides the episodes that count as `idle`.
    """
    every_entry = [entry for group in entries.values() for entry in group]
    stale, lost = _Distinct(), _Distinct()
    try:
        for key in added:
            stale.add_spans(cache.load(scratch, key))
        for key in gone:
            lost.add_spans(cache.load(store, key))
        stale.add_spans(removed := lost.spans())
        if gone or idle:
            for entry in every_entry:
                stale.add(_changed_episodes(ShardIndex.load(store, entry), removed, idle, newest))
        spans = cache.save(scratch, STALE, stale.spans())
        standing = {agent: list(_without_episodes(store, group, spans)) for agent, group in entries.items()}
        return Stale(standing, spans)
    except KeyError:
        return None


def files_with_episodes(store: Store, indexes: Mapping[str, str], sort_keys: Ints) -> list[str]:
    """The files that may hold rows of these episodes, given the key of each file's index."""

    def may_hold(index: str) -> bool:
        try:
            own = cache.load(store, index)
        except KeyError:
            return True
        return bool(is_among(own[:, 0], sort_keys, own[:, 1]).any())

    return [name for name, index in indexes.items() if may_hold(index)]


@dataclass(frozen=True)
class ShardIndex:
    """[episode] for those of a shard that its entry selects: the position in the shard, sort key and last time."""

    positions: Ints
    sort_keys: Ints
    last_time: Any

    @staticmethod
    def load(store: Store, entry: Entry) -> "ShardIndex":
        index = cache.load(store, shard_index(entry.key))
        positions = np.concatenate([np.arange(*span) for span in entry.select or [(0, len(index["places"]))]])
        last_time = None if index["last_time"] is None else index["last_time"][positions]
        return ShardIndex(positions, index["places"][positions], last_time)


def _changed_episodes(
    index: ShardIndex, removed: Ints, idle: float | None, newest: tuple[float | None, float | None]
) -> Ints:
    """The sort keys of a shard's episodes that lose rows, or that become idle or cease to be."""
    from ..storage.logs.ingest.stitch import is_idle

    if is_among(index.sort_keys, removed).any():  # All of it goes, so that no label or action outlives its rows.
        return index.sort_keys
    if not idle:
        return index.sort_keys[:0]
    before, after = (is_idle(index.last_time, time, idle) for time in newest)
    changed: Ints = index.sort_keys[before != after]
    return changed


def _without_episodes(store: Store, entries: Sequence[Entry], spans: Ints) -> Iterator[Entry]:
    """The entries, less the episodes whose sort keys lie in `spans`."""
    for entry in entries:
        heartbeat()
        index = ShardIndex.load(store, entry)
        left = index.positions[~is_among(index.sort_keys, spans)]
        if len(left) == len(index.positions):
            yield entry
        elif len(left):
            runs = _joined(np.stack([left, left], axis=1)).tolist()
            yield select_episodes(store, entry, tuple((low, high + 1) for low, high in runs))


@dataclass(frozen=True)
class Made:
    """A shard in the scratch area, or None if all its episodes were left out. See `Stitched` for the rest."""

    entry: Entry | None
    noted: dict[str, Ints]
    first_fault: str


def stitch_shard(
    scratch: Store,
    key: str,
    pieces: Sequence["Piece"],
    span: tuple[int, int],
    schema: LogSchema,
    settings: Settings,
    files: Mapping[int, str],
) -> Made:
    """Make a shard of the episodes whose sort keys are in `span`."""
    from ..storage.logs.ingest.doubts import shard_doubts
    from ..storage.logs.ingest.external_sort import gather
    from ..storage.logs.ingest.stitch import stitch

    done = stitch(gather(scratch, pieces, *span, schema), schema, settings, files)
    if done.batch is None:
        return Made(None, done.noted, done.first_fault)
    notes = Notes(skipped=schema.skipped) | noted(shard_doubts(done.batch, schema, settings))
    entry = write_shard(scratch, key, {"": done.batch}, notes)[""]
    cache.save(
        scratch, shard_index(key), {"places": done.sort_keys, "last_time": done.last_time if settings.idle else None}
    )
    heartbeat(len(done.batch), done.batch.steps)
    return Made(entry, done.noted, done.first_fault)


def publish_shard(scratch: Store, store: Store, entry: Entry) -> Entry:
    """Copy a shard and its index into the store.

    An earlier revision may have stored other episodes under its key. Old versions need those, so it then takes another.
    """
    data, key = scratch.objects.get(shard_path(entry.key)), entry.key
    if not store.objects.create(shard_path(key), data) and describe_shard(store, key)[""].digest != entry.digest:
        key = content_key(entry.key, entry.digest)
        store.objects.create(shard_path(key), data)
    _publish_index(scratch.objects.get(cache.derived_path(shard_index(entry.key))), store, shard_index(key))
    return replace(entry, key=key)


def publish_indexes(scratch: Store, store: Store, keys: Sequence[str]) -> None:
    for key in keys:
        _publish_index(scratch.objects.get(cache.derived_path(key)), store, key)


def _publish_index(data: bytes, store: Store, key: str) -> None:
    """An earlier revision's index gives way."""
    path = cache.derived_path(key)
    with suppress(FileNotFoundError):  # Another run is replacing it too.
        if not store.objects.create(path, data, durable=False) and store.objects.get(path) != data:
            store.objects.delete(path)
            store.objects.create(path, data, durable=False)
