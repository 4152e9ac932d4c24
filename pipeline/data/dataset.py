"""A stored dataset, as users hold it."""

import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

from ...storage.batch import Array, Batch, with_companions
from ...storage.errors import InputError, RollbookWarning, suggest
from ...storage.manifest import Manifest, Part, latest_manifest, part_with, publish_manifest, read_episode
from ...storage.store import Store

if TYPE_CHECKING:
    import pandas
    import xarray

_HELD_BYTES = 128 << 20


class Dataset:
    """One version of a dataset. Nothing is read until it is asked for.

    `len(data)` counts episodes, and `data[3]` is one episode's columns as NumPy arrays.
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self._manifest = store, manifest
        self._parts: list[Part] = manifest.parts(store)
        self._held: dict[int, Batch] = {}  # By their first episodes.
        self._last_asked: Part | None = None

    @property
    def name(self) -> str:
        return self._manifest.name

    @property
    def version(self) -> int:
        return self._manifest.version

    @property
    def store(self) -> str:
        return self._store.location

    @property
    def steps(self) -> int:
        return self._manifest.steps

    @property
    def columns(self) -> list[str]:
        return list(self._manifest.layout.columns)

    @property
    def labels(self) -> Mapping[str, tuple[str, ...]]:
        """For each column of codes, the text that each code stands for."""
        return self._manifest.layout.labels

    def __len__(self) -> int:
        return self._manifest.episodes

    def __getitem__(self, episode: int) -> dict[str, Array]:
        if not isinstance(episode, SupportsIndex):
            raise TypeError(
                f"a dataset is indexed by one episode's number, as in data[3]['reward'], but was given {episode!r}. "
                "For whole columns, use to_xarray() or to_pandas()."
            )
        if not -len(self) <= operator.index(episode) < len(self):
            raise IndexError(f"{self.name} has {len(self):,} episodes, so there is no episode {episode}.")
        episode = operator.index(episode) % len(self)
        part = part_with(self._parts, episode)
        if (shard := self._held_shard(part)) is None:
            return read_episode(self._parts, episode).episode(0)
        return shard.episode(episode - part.first)

    def _held_shard(self, part: Part) -> Batch | None:
        """A small dataset keeps every shard that it reads. A large one keeps one, if it is asked for twice in a row."""
        is_asked_again, self._last_asked = part is self._last_asked, part
        if (shard := self._held.get(part.first)) is not None:
            return shard
        if not self._is_small:
            if not is_asked_again or part.entry.memory_bytes > _HELD_BYTES:
                return None
            self._held.clear()
        shard = self._held[part.first] = part.read()
        return shard

    @cached_property
    def _is_small(self) -> bool:
        return sum(part.entry.memory_bytes for part in self._parts) <= _HELD_BYTES

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (batch.episode(place) for batch in self.batches() for place in range(len(batch)))

    def batches(self, columns: Iterable[str] | None = None) -> Iterator[Batch]:
        """The episodes in order, a shard at a time, with all columns or the named ones."""
        names = None if columns is None else list(columns)
        for name in names or ():
            if not any(
                found == name or found.startswith(f"{name}.") for found in with_companions([name], self.columns)
            ):
                raise InputError(f"{self.name} has no column {name!r}. {suggest(name, self.columns)}")
        return (part.read(names) for part in self._parts)

    def load(self, columns: Iterable[str] | None = None) -> Batch:
        """All episodes as one batch in memory."""
        return Batch.concatenate(list(self.batches(columns)))

    def subset(
        self,
        *,
        where: Mapping[str, Any] | None = None,
        window: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> "Dataset":
        """The episodes whose first step meets the conditions, as a job gives them. No step is copied.

        Args:
            name: Keeps the subset in the store under this name, so that `compare` and `report` can find it.
        """
        from ...tasks.subsets import own_doubts, select_subset
        from ..job.base import validate
        from ..job.subsets import NamedSubset

        asked = validate(NamedSubset, {"where": where, "window": window, "name": name})
        manifest = select_subset(name or f"{self.name} subset", asked.resolve_subset(), self._manifest, self._parts)
        for doubt in own_doubts(manifest, self._manifest):
            warnings.warn(f"{manifest.name}: {doubt.text}", RollbookWarning, 2)
        if name is None:
            return Dataset(self._store, manifest)
        if (taken := latest_manifest(self._store, name)) and "subset" not in taken.recipe:
            raise InputError(f"name: the store has a dataset {name!r} that is not a subset. Choose another name.")
        return Dataset(self._store, publish_manifest(self._store, manifest))

    def to_xarray(self) -> "xarray.Dataset":
        """A lazy view over all shards. Where `has.<name>` is false, `<name>` holds no value."""
        from .lazy_view import lazy_view

        return lazy_view(self._manifest, self._parts)

    def to_pandas(self, columns: Iterable[str] | None = None, *, per: str = "step") -> "pandas.DataFrame":
        """A table in memory with a row for each "step" or each "episode".

        A vector takes a column for each element, codes become their labels, and absent values are missing.
        Times are in UTC.
        Without `columns`, arrays of over 256 elements, such as images, are left out.
        """
        from ...storage.logs.export_tables import as_timestamps, dated_columns
        from .frames import dataset_frame, default_columns

        if per not in ("step", "episode"):
            raise InputError(f'per must be "step" or "episode", but it is {per!r}.')
        given = default_columns(self._manifest.layout, per) if columns is None else columns
        names = [given] if isinstance(given, str) else list(given)
        frame = dataset_frame(self.load(names), names, per)
        for name in frame.columns.intersection(dated_columns(self._manifest.layout)):
            frame[name] = as_timestamps(frame[name].to_numpy()).to_pandas().array
        return frame

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r} version {self.version}: {len(self):,} episodes, {self.steps:,} steps>"

    def _repr_html_(self) -> str:
        from .frames import columns_html

        title = f"{self.name}, version {self.version}: {len(self):,} episodes, {self.steps:,} steps"
        return columns_html(title, self._manifest.layout)


def unwrap(dataset: Dataset) -> tuple[Store, Manifest]:
    """What stands behind a dataset, for Rollbook's own use."""
    if not isinstance(dataset, Dataset):
        raise InputError(f"expected a dataset from rollout() or open_dataset(), but found a {type(dataset).__name__}.")
    return dataset._store, dataset._manifest
