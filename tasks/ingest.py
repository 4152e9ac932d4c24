"""The tasks of an import: read files, find what they change, stitch shards, publish them.

All but the last write only to a scratch area, so a log that proves bad leaves the store as it was.
Beside each file and each shard goes an index of its episodes' sort keys (see `storage.logs.ingest.normalize`),
which is how a later import finds the episodes that a new or changed file touches.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..storage import cache
from ..storage.batch import Bools, Ints, root_of
from ..storage.errors import RunError
from ..storage.keys import content_key
from ..storage.logs.ingest.schema import LogSchema, merge_schemas
from ..storage.logs.source import LogFile, Settings
from ..storage.shard import Entry, describe_shard, select_episodes, shard_path, write_shard
from ..storage.store import Store
from .support.heartbeat import heartbeat
from .usercode.code import Code, File

if TYPE_CHECKING:
    from ..storage.logs.ingest.external_sort import Piece

STALE = "stale"  # The scratch key of the sort keys that must be stitched again.


@dataclass(frozen=True)
class Log:
    """A file to read. `members` is that file, or those in its folder; `index` is the key of its index."""

    file: LogFile
    members: tuple[File, ...]
    index: str


@dataclass(frozen=True)
class Read:
    """Some files' rows, set aside, and each file's schema by agent."""

    pieces: list["Piece"] = field(default_factory=list)
    schemas: dict[str, dict[str, LogSchema]] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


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
    size = 0

    def release(agents: Sequence[str]) -> None:
        done.pieces.extend(external_sort.write_piece(scratch, agent, held.pop(agent)) for agent in agents)

    for log in logs:
        located = str(log.file.path) if carrier is None else carrier.locate(str(log.file.path))
        originals = log.members if located == str(log.file.path) else ()
        reader, schemas = RowReader(replace(log.file, path=Path(located)), settings), dict[str, LogSchema]()
        sort_keys = _Distinct()
        _check_unchanged(originals)
        for agent, table, schema in read_rows(reader, read):
            heartbeat()
            schemas[agent] = merge_schemas([schemas.get(agent, schema), schema])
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
        _check_unchanged(originals)
        done.schemas[log.file.name] = schemas
        done.faults.extend(filter(None, [reader.first_fault]))
        if wanted is None:
            cache.save(scratch, log.index, sort_keys.spans())
    release(list(held))
    return done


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
    """What stands of an earlier import: its entries by agent, less the episodes at `sort_keys`.

    `reread` names the unchanged files that hold rows of those episodes.
    """

    entries: dict[str, list[Entry]]
    sort_keys: Ints
    reread: list[str]


def find_stale(
    store: Store,
    scratch: Store,
    entries: Mapping[str, Sequence[Entry]],
    *,
    added: Sequence[str],
    gone: Sequence[str],
    kept: Mapping[str, str],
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
                stale.add(_changed_episodes(_ShardIndex.load(store, entry), removed, idle, newest))
        spans = cache.save(scratch, STALE, stale.spans())
        standing = {agent: list(_without_episodes(store, group, spans)) for agent, group in entries.items()}
        indexes = ((name, cache.load(store, key)) for name, key in kept.items())
        return Stale(standing, spans, [name for name, own in indexes if is_among(own[:, 0], spans, own[:, 1]).any()])
    except KeyError:
        return None


@dataclass(frozen=True)
class _ShardIndex:
    """[episode] for those of a shard that its entry selects: the position in the shard, sort key and last time."""

    positions: Ints
    sort_keys: Ints
    last_time: Any

    @staticmethod
    def load(store: Store, entry: Entry) -> "_ShardIndex":
        index = cache.load(store, shard_index(entry.key))
        positions = np.concatenate([np.arange(*span) for span in entry.select or [(0, len(index["places"]))]])
        last_time = None if index["last_time"] is None else index["last_time"][positions]
        return _ShardIndex(positions, index["places"][positions], last_time)


def _changed_episodes(
    index: _ShardIndex, removed: Ints, idle: float | None, newest: tuple[float | None, float | None]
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
        index = _ShardIndex.load(store, entry)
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
    from ..storage.logs.ingest.external_sort import gather
    from ..storage.logs.ingest.stitch import stitch

    done = stitch(gather(scratch, pieces, *span, schema), schema, settings, files)
    if done.batch is None:
        return Made(None, done.noted, done.first_fault)
    features = {name: rows for name, rows in done.batch.columns.items() if root_of(name) == "obs"}
    gaps = (name for name, rows in features.items() if rows.dtype.kind == "f" and np.isnan(rows).any())
    warnings = {f"gaps in {name}": f"{name} has empty cells, which a policy is given as NaN." for name in gaps}
    entry = write_shard(scratch, key, {"": done.batch}, {"skipped": schema.skipped, "warnings": warnings})[""]
    cache.save(
        scratch, shard_index(key), {"places": done.sort_keys, "last_time": done.last_time if settings.idle else None}
    )
    heartbeat(len(done.batch), done.batch.steps)
    return Made(entry, done.noted, done.first_fault)


def publish_shard(scratch: Store, store: Store, entry: Entry) -> Entry:
    """Copy a shard and its index into the store. If another run was first, its shard stands."""
    publish_indexes(scratch, store, [shard_index(entry.key)])
    if store.objects.create(shard_path(entry.key), scratch.objects.get(shard_path(entry.key))):
        return entry
    return describe_shard(store, entry.key)[""]


def publish_indexes(scratch: Store, store: Store, keys: Sequence[str]) -> None:
    for path in map(cache.derived_path, keys):
        store.objects.create(path, scratch.objects.get(path), durable=False)
