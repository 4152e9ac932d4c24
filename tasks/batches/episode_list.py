"""Episodes as a list that users' code can edit, and as the one batch that kernels work on."""

from collections.abc import Iterable, Iterator, KeysView, Mapping, MutableSequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Ints, dimension, ragged_rows, root_of
from ...storage.errors import InputError
from ...storage.spaces import Space


def cut(batch: Batch, start: Ints, stop: Ints) -> Batch:
    """Steps [start, stop) of each episode. One cut short is truncated, at the observation it had reached."""
    rows, early = ragged_rows(batch.first_row + start, stop - start), stop < batch.length
    columns = {}
    for name, values in batch.columns.items():
        if dimension(name) == "report":
            counts = batch[f"count.{name}"].astype(np.int64)
            columns[name] = values[ragged_rows((np.cumsum(counts) - counts)[rows], counts[rows])]
        elif dimension(name) == "step":
            columns[name] = values[rows]
        elif "reset_info" not in name or not start.any():
            columns[name] = values
    for name in (name for name in batch.columns if root_of(name) == "obs" and early.any()):
        final, obs = f"final_{name}", batch[name]
        columns[final] = batch[final].copy() if final in batch else np.zeros((len(batch), *obs.shape[1:]), obs.dtype)
        columns[final][early] = obs[(batch.first_row + stop)[early]]
        columns[f"has.{final}"] = early | (batch.present(final) if final in batch else False)
    columns |= {"length": stop - start, "terminated": batch["terminated"] & ~early}
    return replace(batch, columns=columns | {"truncated": batch["truncated"] | early})


@dataclass(eq=False)
class Episode:
    """One episode's columns by name. `len(episode)` counts steps, and `episode[:5]` cuts it."""

    columns: dict[str, Any]
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    spaces: Mapping[str, Space] = field(default_factory=dict)
    position: int | None = None

    def __len__(self) -> int:
        steps = (len(v) for name, v in self.columns.items() if dimension(name) == "step" and not name.startswith("obs"))
        return next(steps, 0) or int(self.columns.get("length") or len(self.columns["obs"]))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def keys(self) -> KeysView[str]:
        return self.columns.keys()

    def __getitem__(self, key: str | slice) -> Any:
        if isinstance(key, str):
            return self.columns[key]
        start, stop, stride = key.indices(len(self))
        if stride != 1 or start >= stop:
            raise InputError(f"a cut must keep a run of one or more of the {len(self)} steps, and {key} does not.")
        return split(cut(join([self]), np.array([start]), np.array([stop])))[0]

    def __setitem__(self, name: str, values: Any) -> None:
        self.columns[name] = values


def split(batch: Batch) -> list[Episode]:
    """A copy of each episode."""

    def parts(name: str, values: Array) -> Iterable[Any]:
        if dimension(name) == "episode":
            return values
        return np.split(values, np.cumsum(batch.length if dimension(name) == "step" else batch.report_sizes(name)))

    columns = [parts(name, values.copy()) for name, values in batch.columns.items()]
    return [
        Episode(dict(zip(batch.columns, values, strict=True)), batch.labels, batch.spaces, position)
        for position, *values in zip(batch.index.tolist(), *columns, strict=False)
    ]


def join(episodes: Iterable[Any], like: Batch | None = None) -> Batch:
    """One batch of episodes, each an Episode, a dict of columns, or an object with `buffers` and `cursor`."""
    items = [_as_episode(item) for item in episodes]
    if not items:
        if like is None:
            raise InputError("there are no episodes.")
        return like.select(slice(0))
    defaults = {"terminated": False, "truncated": False}
    rows = [{**defaults, **item.columns, "length": len(item)} for item in items]
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values: list[Any] = [row.get(name) for row in rows]
        if name.startswith("has.final_"):  # Cutting an episode adds these.
            values = [row.get(name, name.removeprefix("has.") in row) for row in rows]
        elif name.startswith("final_") and any(value is None for value in values):
            filler = np.zeros_like(next(value for value in values if value is not None))
            columns[f"has.{name}"] = np.array([row.get(f"has.{name}", name in row) for row in rows])
            values = [filler if value is None else value for value in values]
        elif any(value is None for value in values):
            if "reset_info" in name:
                continue
            raise InputError(f"some of these episodes have the column {name!r}, and some do not.")
        columns[name] = np.array(values) if dimension(name) == "episode" else np.concatenate(values)
    described = items[0] if like is None else like
    numbered = all(item.position is not None for item in items)
    positions = np.array([item.position for item in items], dtype=np.int64) if numbered else None
    return Batch(columns, described.labels, described.spaces, positions)


def _as_episode(item: Any) -> Episode:
    if isinstance(item, Episode):
        return item
    if isinstance(item, Mapping):
        return _from_columns(item)
    if not _is_buffered(item):
        raise InputError(
            f"an episode is a dict of columns or has `buffers` and `cursor`, and this is a {type(item).__name__}."
        )
    columns = {"length": item.cursor}
    for name, values in buffer_columns(item).items():
        is_flag = name in ("terminated", "truncated")
        columns[name] = np.ravel(values)[: item.cursor][-1] if is_flag else np.asarray(values[: item.cursor])
        if root_of(name) == "obs" and len(values) > item.cursor:
            columns[f"final_{name}"] = np.asarray(values[item.cursor])
    return Episode(columns)


def _from_columns(given: Mapping[str, Any]) -> Episode:
    """End flags may come for each step, and observations may include the final one."""
    columns, steps = dict(given), len(Episode(dict(given)))
    for name, values in given.items():
        if name in ("terminated", "truncated") and np.ndim(values):
            columns[name] = np.ravel(values)[-1]
        elif root_of(name) == "obs" and len(values) == steps + 1 and f"final_{name}" not in given:
            columns[name], columns[f"final_{name}"] = values[:-1], values[-1]
    return Episode(columns)


def buffer_columns(trajectory: Any) -> dict[str, Any]:
    """Its `buffers`, with dicts of columns and dict observations opened into dotted names."""

    def opened(name: str, rows: Any) -> dict[str, Any]:
        if isinstance(rows, Mapping):
            parts = dict(rows)
        elif root_of(name) == "obs" and len(rows) and isinstance(rows[0], Mapping):
            filled = [row for row in rows[: trajectory.cursor + 1] if row is not None]
            parts = {key: [row[key] for row in filled] for key in rows[0]}
        else:
            return {name: rows}
        return {leaf: values for key, part in parts.items() for leaf, values in opened(f"{name}.{key}", part).items()}

    return {leaf: values for name, rows in trajectory.buffers.items() for leaf, values in opened(name, rows).items()}


def _steps(item: Any) -> int:
    return int(item.cursor) if _is_buffered(item) else len(_as_episode(item) if isinstance(item, Mapping) else item)


def _copy(item: Any) -> Episode:
    episode = _as_episode(item)
    return replace(episode, columns={name: np.array(values) for name, values in episode.columns.items()})


def _is_buffered(item: Any) -> bool:
    return hasattr(item, "buffers") and hasattr(item, "cursor")


class Episodes(MutableSequence[Any]):
    """What connector pieces share. Edit it as a list of episodes, or read and assign `data`, which is faster."""

    def __init__(self, source: Any) -> None:
        """`source` is a Batch, a dataset, or episodes. It is never changed."""
        if isinstance(source, Episodes):
            source = source._batch if source._items is None else source._items
        elif hasattr(source, "batches"):
            source = source.load()
        elif isinstance(source, Mapping | Episode) or _is_buffered(source):
            source = [source]
        self._batch: Batch | None = source if isinstance(source, Batch) else None
        self._items: list[Any] | None = None
        if self._batch is None:
            self._items = [_copy(item) if isinstance(item, Mapping | Episode) else item for item in source]

    @property
    def data(self) -> Batch:
        """All the episodes as one batch."""
        if self._items is not None or self._batch is None:
            self._batch, self._items = join(self._items or (), self._batch), None
        return self._batch

    @data.setter
    def data(self, batch: Batch) -> None:
        self._batch, self._items = batch, None

    @property
    def steps(self) -> int:
        """The sum of the episodes' lengths."""
        if self._items is None:
            return self.data.steps
        return sum(map(_steps, self._items))

    @property
    def buffered(self) -> bool:
        """Whether these are all objects with `buffers` and `cursor`."""
        return bool(self._items) and all(map(_is_buffered, self._list))

    @property
    def _list(self) -> list[Any]:
        if self._items is None:
            self._items = split(self.data)
        return self._items

    def __len__(self) -> int:
        return len(self.data if self._items is None else self._items)

    def __getitem__(self, place: Any) -> Any:
        return self._list[place]

    def __setitem__(self, place: Any, value: Any) -> None:
        self._list[place] = value

    def __delitem__(self, place: Any) -> None:
        del self._list[place]

    def insert(self, index: int, value: Any) -> None:
        self._list.insert(index, value)
