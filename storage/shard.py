"""A shard: immutable episodes as one Zarr v3 group in an uncompressed ZIP."""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeAlias

import numpy as np

from . import arrays
from .batch import Array, Batch, Ints, dimension, ragged_rows, with_companions
from .errors import DamageError, RunError
from .keys import content_key
from .layout import Layout
from .notes import Notes
from .remembering import SMALL_BYTES
from .store import FORMAT, Store

Ranges: TypeAlias = tuple[tuple[int, int], ...]
# By name, columns that are compressed already, as `arrays.encode` would give them.
Encoded: TypeAlias = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Entry:
    """Some episodes of one shard, as a manifest lists them.

    Attributes:
        digest: SHA-256 of the file.
        listing: A hash of the members' names and CRCs. It ties a read of a few columns to this
            entry, where checking `digest` would need the whole file.
        group: "" for the shard's root, or an agent's name.
        select: Ascending half-open ranges of the group's episodes; None for all of them.
        episodes, steps, unfinished: Counts over the selection.
        reports: Rows that the selection has in each `report.` column.
    """

    key: str
    digest: str
    size: int
    listing: str
    layout: Layout
    group: str = ""
    select: Ranges | None = None
    episodes: int = 0
    steps: int = 0
    unfinished: int = 0
    reports: Mapping[str, int] = field(default_factory=dict)

    def rows(self, column: str) -> int:
        """How many rows the selection has in a column."""
        return {"episode": self.episodes, "step": self.steps}.get(dimension(column), self.reports.get(column, 0))

    @property
    def memory_bytes(self) -> int:
        """The size of all its columns once read."""
        columns = self.layout.columns.items()
        return sum(self.rows(name) * c.row_bytes for name, c in columns)


def shard_path(key: str) -> str:
    return f"shards/{key}.zarr.zip"


def write_shard(
    store: Store, key: str, groups: Mapping[str, Batch], notes: Notes | None = None, encoded: Encoded | None = None
) -> dict[str, Entry]:
    """Publish episodes under `key`, and describe each group that the store then holds there.

    If another task was first, its shard stands: simulators are not always deterministic.
    """
    layouts = {group: Layout.of(batch, notes or {}) for group, batch in groups.items()}
    data = _archive(groups, layouts, encoded or {})
    if not store.objects.create(shard_path(key), data):
        return describe_shard(store, key)
    digest, listing = hashlib.sha256(data).hexdigest(), _listing(zipfile.ZipFile(io.BytesIO(data)))
    return {
        group: _counted(Entry(key, digest, len(data), listing, layouts[group], group), batch)
        for group, batch in groups.items()
    }


def describe_shard(store: Store, key: str) -> dict[str, Entry]:
    """Check a stored shard against its own checksums, and describe each of its groups."""
    with _damage_named(store, key):
        data = store.objects.get(shard_path(key))
        archive = zipfile.ZipFile(io.BytesIO(data))
        listing, digest = _listing(archive), hashlib.sha256(data).hexdigest()
        if member := archive.testzip():
            raise ValueError(f"{member} does not match its checksum")
        layouts = json.loads(archive.read("zarr.json"))["attributes"]["rollbook"]["groups"]
        entries = [Entry(key, digest, len(data), listing, Layout.from_json(v), g) for g, v in layouts.items()]
    return {entry.group: select_episodes(store, entry, None) for entry in entries}


def select_episodes(store: Store, entry: Entry, select: Ranges | None) -> Entry:
    """The entry for another selection of the same group's episodes."""
    chosen = replace(entry, select=select)
    counts = [name for name in entry.layout.columns if name.startswith("count.")]
    return _counted(chosen, read_shard(store, chosen, counts))


def read_shard(store: Store, entry: Entry, columns: Iterable[str] | None = None, within: slice | None = None) -> Batch:
    """Read an entry's episodes, or a slice of them, in the shard's own types and codes.

    Of a large shard, only the chunks needed are fetched. `columns` that the shard lacks are left out.
    """
    return shard_reader(store, entry, within)(entry.layout.columns if columns is None else columns)


def shard_reader(store: Store, entry: Entry, within: slice | None = None) -> Callable[[Iterable[str]], Batch]:
    """`read_shard` for one set of columns after another. What a set shares with the last is not read again."""
    known = entry.layout.columns
    with _damage_named(store, entry.key):
        read = _column_reader(store, entry)
        length = read("length", slice(None))
        chosen = np.arange(len(length)) if entry.select is None else expand_ranges(entry.select)
        chosen = chosen[within or slice(None)]
        first, last = (int(chosen[0]), int(chosen[-1]) + 1) if len(chosen) else (0, 0)
        steps = slice(int(length[:first].sum()), int(length[:last].sum()))
    spans = {"episode": slice(first, last), "step": steps}
    found = {"length": length[first:last]}

    def batch_of(columns: Iterable[str]) -> Batch:
        nonlocal found
        names = with_companions(columns, known)
        found = {name: values for name, values in found.items() if name in names}
        with _damage_named(store, entry.key):
            for name in names:
                if dimension(name) == "report" and name not in found:
                    count = read(f"count.{name}", slice(steps.stop))
                    found[f"count.{name}"] = count[steps]
                    found[name] = read(name, slice(int(count[: steps.start].sum()), int(count.sum())))
            found |= {name: read(name, spans[dimension(name)]) for name in names if name not in found}
            labels = {name: table for name in found if (table := known[name].labels) is not None}
            batch = Batch(found, labels, entry.layout.spaces)
        return batch if len(chosen) == len(batch) else replace(batch.select(chosen - first), positions=None)

    return batch_of


def read_steps(store: Store, entry: Entry, column: str, episode: int, steps: Iterable[int]) -> Iterator[Array]:
    """Single rows of one of the entry's episodes, for a column too large to read whole, such as a camera's."""
    with _damage_named(store, entry.key):
        read = _column_reader(store, entry)
        place = episode if entry.select is None else int(expand_ranges(entry.select)[episode])
        first = int(read("length", slice(place)).sum())
        for step in steps:
            yield read(column, slice(first + step, first + step + 1))[0]


def _column_reader(store: Store, entry: Entry) -> Callable[[str, slice], Array]:
    archive = zipfile.ZipFile(_opened(store, entry))
    if _listing(archive) != entry.listing:
        raise ValueError("its contents are not those that the manifest lists")

    def read(name: str, rows: slice) -> Array:
        folder = _folder(entry.group) + arrays.array_name(name)
        return arrays.decode(lambda member: archive.read(f"{folder}/{member}"), rows)

    return read


def expand_ranges(ranges: Ranges) -> Ints:
    starts, stops = np.array(ranges, dtype=np.int64).reshape(-1, 2).T
    return ragged_rows(starts, stops - starts)


def as_ranges(places: Ints) -> Ranges:
    """Ascending places as the fewest ranges."""
    starts = places[np.diff(places, prepend=-2) > 1]
    stops = places[np.diff(places, append=places[-1:] + 2) > 1] + 1
    return tuple(zip(starts.tolist(), stops.tolist(), strict=True))


def _counted(entry: Entry, batch: Batch) -> Entry:
    counts = (name for name in batch.columns if name.startswith("count.report."))
    reports = {name.removeprefix("count."): int(batch[name].sum()) for name in counts}
    unfinished = int((~batch.finished).sum())
    return replace(entry, episodes=len(batch), steps=batch.steps, unfinished=unfinished, reports=reports)


def _folder(group: str) -> str:
    return f"{arrays.array_name(group)}/" if group else ""


def _archive(groups: Mapping[str, Batch], layouts: Mapping[str, Layout], encoded: Encoded) -> bytes:
    """The same episodes give the same bytes: members have a fixed order and no real timestamps."""
    buffer = io.BytesIO()
    empty_group = {"zarr_format": 3, "node_type": "group", "attributes": {}}
    nodes: dict[str, Any] = {}
    with zipfile.ZipFile(buffer, "w") as archive:
        for group, batch in groups.items():
            if group:
                nodes[arrays.array_name(group)] = empty_group
                archive.writestr(zipfile.ZipInfo(f"{_folder(group)}zarr.json"), json.dumps(empty_group))
            for name in sorted(batch.columns):
                if batch[name].nbytes > arrays.MAX_ARRAY_BYTES:
                    raise RunError(f"{name} is above the limit of {arrays.MAX_ARRAY_BYTES:,} bytes in one shard.")
                folder = _folder(group) + arrays.array_name(name)
                members = encoded.get(name) or arrays.encode(name, batch[name], batch.labels.get(name))
                nodes[folder] = json.loads(members["zarr.json"])
                for path, data in members.items():
                    archive.writestr(zipfile.ZipInfo(f"{folder}/{path}"), data)
        ours = {"format": FORMAT, "groups": {group: layout.to_json() for group, layout in layouts.items()}}
        consolidated = {"kind": "inline", "must_understand": False, "metadata": nodes}
        root = {**empty_group, "attributes": {"rollbook": ours}, "consolidated_metadata": consolidated}
        archive.writestr(zipfile.ZipInfo("zarr.json"), json.dumps(root, allow_nan=False))
    return buffer.getvalue()


def _listing(archive: zipfile.ZipFile) -> str:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 0x61 for member in members):
        raise ValueError("it has a compressed or encrypted member")
    return content_key([(member.filename, member.file_size, member.CRC) for member in members])


@contextmanager
def _damage_named(store: Store, key: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise damaged(store, key, "is missing") from error
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, EOFError, NotImplementedError) as error:
        raise damaged(store, key, f"is damaged ({error})") from error


def damaged(store: Store, key: str, fault: str) -> DamageError:
    """The error for a shard that cannot be read as data."""
    return DamageError(
        f"{store.location}/{shard_path(key)} {fault}. Run `rollbook verify {store.location} --repair`, "
        "then the job, to make it again."
    )


def _opened(store: Store, entry: Entry) -> IO[bytes]:
    """One request for all of a small shard is quicker than several for its parts."""
    if entry.size <= SMALL_BYTES:
        return io.BytesIO(store.objects.get(shard_path(entry.key)))
    return io.BufferedReader(_RangedFile(store, entry), 1 << 16)


class _RangedFile(io.RawIOBase):
    """A stored shard as a seekable file, so that `zipfile` fetches only what it reads."""

    def __init__(self, store: Store, entry: Entry) -> None:
        self._objects, self._path, self._size, self._place = store.objects, shard_path(entry.key), entry.size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = max(offset + (0, self._place, self._size)[whence], 0)
        return self._place

    def readinto(self, buffer: Any) -> int:
        stop = min(self._place + len(buffer), self._size)
        data = self._objects.get(self._path, self._place, stop) if stop > self._place else b""
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)
