"""Manifests: each numbered, immutable version of a dataset, as an ordered list of shards."""

import bisect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from .batch import Batch, Ints, with_companions
from .dataset_folders import caseless_folder, dataset_folder, differs_in_case, manifest_at, stored_versions
from .dataset_folders import manifest_folder as manifest_folder
from .errors import DamageError, InputError, suggest
from .keys import content_key
from .layout import Layout, unify
from .objects import CaseClash, Listing
from .shard import Entry, Ranges, damaged, expand_ranges, shard_reader
from .store import Store

# A whole dataset's number for the first episode that it has of a shard, and which of the shard's it has.
Origin: TypeAlias = tuple[int, Ranges | None]


@dataclass(frozen=True)
class Part:
    """One shard's share of a dataset: all that a task needs to read it.

    Attributes:
        layout: The dataset's, to which the shard's columns are brought.
        first: The dataset's number for the first episode here.
        origin: If given, episodes have the numbers of the dataset that they were chosen from.
    """

    store: Store
    entry: Entry
    layout: Layout
    first: int
    origin: Origin | None = None

    def numbers(self) -> Ints:
        """[episode]"""
        first, whole = self.origin or (self.first, self.entry.select)
        if self.entry.select is None or self.entry.select == whole:
            return first + np.arange(self.entry.episodes)
        places = expand_ranges(self.entry.select)
        return first + (places if whole is None else np.searchsorted(expand_ranges(whole), places))

    def read(self, columns: Iterable[str] | None = None, within: slice | None = None) -> Batch:
        """Read some columns (see `with_companions`) of all its episodes, or of a slice of them."""
        return self.reader(within)(columns)

    def reader(self, within: slice | None = None) -> Callable[[Iterable[str] | None], Batch]:
        """`read` for one set of columns after another, with the shard opened once."""
        read = shard_reader(self.store, self.entry, within)
        positions = self.numbers()[within or slice(None)]

        def conformed(columns: Iterable[str] | None) -> Batch:
            names = self._names(columns)
            return self.layout.conform(replace(read(names), positions=positions), names)

        return conformed

    def identity(self, columns: Iterable[str] | None = None) -> str:
        """A hash of what `read(columns)` returns, apart from the episodes' numbers."""
        types = {name: vars(self.layout.columns[name]) for name in self._names(columns)}
        return content_key(self.entry.digest, self.entry.group, self.entry.select, types, self.layout.spaces)

    def _names(self, columns: Iterable[str] | None) -> list[str]:
        return list(self.layout.columns) if columns is None else with_companions(columns, self.layout.columns)


@dataclass(frozen=True)
class Manifest:
    """What a dataset is.

    Attributes:
        name: `name`, or `name/member` for one agent or checkpoint.
        recipe: How the episodes were made, as JSON. It is a record, and is never run.
        tags: Labels for the whole dataset, such as a checkpoint's step.
        version: 0 until it is published.
        origins: For a subset, each entry's place in the whole dataset.
    """

    name: str
    recipe: Mapping[str, Any]
    entries: tuple[Entry, ...]
    layout: Layout
    tags: Mapping[str, str] = field(default_factory=dict)
    version: int = 0
    origins: tuple[Origin, ...] = ()

    @staticmethod
    def of(name: str, recipe: Mapping[str, Any], entries: Sequence[Entry]) -> "Manifest":
        return Manifest(name, recipe, tuple(entries), unify(entry.layout for entry in entries))

    @property
    def episodes(self) -> int:
        return sum(entry.episodes for entry in self.entries)

    @property
    def steps(self) -> int:
        return sum(entry.steps for entry in self.entries)

    @property
    def unfinished(self) -> int:
        return sum(entry.unfinished for entry in self.entries)

    @property
    def fuller_version(self) -> int | None:
        """The last version that had rows or rewards which this log's files have since lost."""
        return self.layout.notes.get("import", {}).get("fuller_version")

    def counts(self) -> dict[str, Any]:
        """How a result introduces the dataset."""
        sizes = {"episodes": self.episodes, "steps": self.steps, "unfinished": self.unfinished}
        return {**sizes, "version": self.version, "tags": self.tags}

    def parts(self, store: Store) -> list[Part]:
        firsts = np.cumsum([0, *(entry.episodes for entry in self.entries)]).tolist()
        return [Part(store, entry, self.layout, first) for entry, first in zip(self.entries, firsts, strict=False)]

    @property
    def numbering(self) -> Sequence[Origin]:
        """Each entry's place in the whole dataset, which is this one unless it is a subset."""
        firsts = np.cumsum([0, *(entry.episodes for entry in self.entries)]).tolist()
        return self.origins or [(first, entry.select) for first, entry in zip(firsts, self.entries, strict=False)]

    def steady_parts(self, store: Store) -> list[Part]:
        """`parts` whose episodes keep their numbers when a subset's window moves."""
        parts = self.parts(store)
        return [replace(p, origin=at) for p, at in zip(parts, self.origins, strict=True)] if self.origins else parts

    def to_json(self) -> dict[str, Any]:
        """All but the version. Most shards share a layout, so each distinct one is listed once."""
        layouts: dict[str, tuple[int, dict[str, Any]]] = {}
        numbers: dict[int, int] = {}
        for layout in {id(entry.layout): entry.layout for entry in self.entries}.values():
            data = layout.to_json()
            numbers[id(layout)] = layouts.setdefault(content_key(data), (len(layouts), data))[0]
        return {
            "name": self.name,
            "recipe": self.recipe,
            "tags": self.tags,
            "layout": self.layout.to_json(),
            "shard_layouts": [data for _, data in layouts.values()],
            "shards": [{**vars(entry), "layout": numbers[id(entry.layout)]} for entry in self.entries],
        } | ({"origins": self.origins} if self.origins else {})

    @staticmethod
    def from_json(data: Mapping[str, Any], version: int) -> "Manifest":
        layouts = [Layout.from_json(layout) for layout in data["shard_layouts"]]

        def entry(fields: Mapping[str, Any]) -> Entry:
            if not re.fullmatch(r"\w[\w.-]*", fields["key"]):
                raise ValueError(f"{fields['key']!r} is not a shard's key")
            return Entry(**{**fields, "layout": layouts[fields["layout"]], "select": _ranges(fields["select"])})

        entries = tuple(map(entry, data["shards"]))
        origins = tuple((first, _ranges(select)) for first, select in data.get("origins", ()))
        layout = Layout.from_json(data["layout"])
        return Manifest(data["name"], data["recipe"], entries, layout, data["tags"], version, origins)


def part_with(parts: Sequence[Part], episode: int) -> Part:
    return parts[bisect.bisect_right(parts, episode, key=lambda part: part.first) - 1]


def read_episode(parts: Sequence[Part], episode: int, columns: Iterable[str] | None = None) -> Batch:
    """A batch of one episode, by its number in the dataset."""
    part = part_with(parts, episode)
    return part.read(columns, slice(episode - part.first, episode - part.first + 1))


def _ranges(pairs: Iterable[Sequence[int]] | None) -> Ranges | None:
    return None if pairs is None else tuple((start, stop) for start, stop in pairs)


def dataset_versions(store: Store) -> Mapping[str, list[int]]:
    """Every dataset's name, with its version numbers in ascending order."""
    return store.parsed_listing("datasets", _versions_by_name)


def latest_manifest(store: Store, name: str) -> Manifest | None:
    folder, versions = stored_versions(store, name)
    manifests = (_read(store, folder, version) for version in reversed(versions))
    # On a disk that ignores case, the first release gave two such names one folder.
    return next((manifest for manifest in manifests if not differs_in_case(manifest.name, name)), None)


def load_manifest(store: Store, name: str, version: int | None = None) -> Manifest:
    """One version of a dataset, by default its newest."""
    if version is None:
        if (manifest := latest_manifest(store, name)) is None:
            raise InputError(f"{store.location} has no dataset {name!r}. {suggest(name, dataset_versions(store))}")
        return manifest
    with suppress(FileNotFoundError, DamageError):  # Nearly always, this spares a listing.
        if (manifest := _read(store, manifest_folder(name), version)).name == name:
            return manifest
    folder, versions = stored_versions(store, name)
    with suppress(FileNotFoundError):
        if version in versions:
            return _read(store, folder, version)
    raise InputError(f"dataset {name!r} has no version {version}. Its versions are {versions}.")


def publish_manifest(store: Store, manifest: Manifest) -> Manifest:
    """Make `manifest` its dataset's newest version, unless it is that already."""
    data, folder = manifest.to_json(), dataset_folder(store, manifest.name)
    while True:  # The loser of a race looks at the winner's, and usually finds its own.
        newest = max(store.versions(folder), default=0)
        if newest and content_key((latest := _read(store, folder, newest)).to_json()) == content_key(data):
            return latest
        try:
            if store.put_document(f"{folder}/{newest + 1}.json", data):
                return replace(manifest, version=newest + 1)
        except CaseClash:  # With a folder that no listing showed: an empty one, or one that is being made.
            if folder == caseless_folder(manifest.name):
                raise
            folder = caseless_folder(manifest.name)


def shard_sizes(store: Store) -> Mapping[str, int]:
    """The size of every stored shard, by key."""
    return store.parsed_listing("shards", _sizes_by_key)


def set_aside_keys(store: Store) -> frozenset[str]:
    """The shards that a repair has moved to `damaged/<key>.<anything>`, for a run to make again."""
    return store.parsed_listing("damaged", _keys_set_aside)


def check_shards(store: Store, entries: Iterable[Entry], sizes: Mapping[str, int] | None = None) -> None:
    """Raise DamageError unless every shard exists at its size. Reads none of them."""
    sizes = shard_sizes(store) if sizes is None else sizes
    if not (doubtful := [entry for entry in entries if sizes.get(entry.key) != entry.size]):
        return
    store.forget_listings()  # Another run may have written them since the listing.
    sizes = shard_sizes(store)
    for entry in doubtful:
        if entry.key not in sizes:
            raise damaged(store, entry.key, "is missing")
        if sizes[entry.key] != entry.size:
            raise damaged(store, entry.key, f"is damaged ({sizes[entry.key]:,} bytes, not {entry.size:,})")


def _read(store: Store, folder: str, version: int) -> Manifest:
    path = f"{folder}/{version}.json"
    try:
        return Manifest.from_json(store.get_document(path), version)
    except (LookupError, TypeError, ValueError) as error:
        raise DamageError(f"{store.location}/{path} is not a valid manifest ({error}).") from error


def _versions_by_name(listing: Listing) -> dict[str, list[int]]:
    found: dict[str, set[int]] = {}
    for name, version in filter(None, (manifest_at(stat.path) for stat in listing)):
        found.setdefault(name, set()).add(version)
    return {name: sorted(versions) for name, versions in sorted(found.items())}


def _sizes_by_key(listing: Listing) -> dict[str, int]:
    stats = (stat for stat in listing if stat.path.endswith(".zarr.zip"))
    return {stat.path.removeprefix("shards/").removesuffix(".zarr.zip"): stat.size for stat in stats}


def _keys_set_aside(listing: Listing) -> frozenset[str]:
    return frozenset(stat.path.removeprefix("damaged/").partition(".")[0] for stat in listing)
