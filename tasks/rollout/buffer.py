"""Collects values in the order that a rollout makes them, and lays them out by episode once."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Ints, root_of
from ...storage.layout import encode_text
from ...storage.spaces import Space

_MOST_PIECES = 2048  # A small array costs over 100 bytes, so long episodes join theirs now and then.
_SMALL_BYTES = 1024
_LOG_PROB_BITS = 30
_FORGOTTEN = -1
# Their text is not coded: an observation and the next may lie in different columns, whose codes would differ.
_PARTS_OF_SPACES = ("obs", "final_obs", "action")


class Columns:
    """Columns whose rows arrive in any order, or not at all. Arrays handed in must not change later."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[tuple[Ints, Array]]] = {}
        self._joined: dict[str, list[tuple[Ints, Array]]] = {}
        self.skipped: dict[str, str] = {}

    def add(self, name: str, rows: Ints, values: Array) -> None:
        """Record one value for each of `rows`."""
        if name in self.skipped:
            return
        if values.dtype.kind == "O":
            self.skip(name, "it is not a number, a text or a regular array for each row")
            return
        pieces = self._pieces.setdefault(name, [])
        if earlier := pieces or self._joined.get(name):
            last = earlier[-1][1]
            if last.shape[1:] != values.shape[1:]:
                self.skip(name, "its shape varies")
                return
            if (last.dtype.kind == "T") != (values.dtype.kind == "T"):
                self.skip(name, "it is sometimes text and sometimes a number")
                return
        pieces.append((rows, values))
        if len(pieces) > _MOST_PIECES and values.nbytes < _SMALL_BYTES:
            self._joined.setdefault(name, []).append(_join(pieces))
            pieces.clear()

    def add_values(self, name: str, rows: Ints, values: Sequence[Any]) -> None:
        """Copy in Python values: numbers, arrays, strings, or dicts of them. None means absent."""
        if name in self.skipped:
            return
        if type(values[0]) is dict and all(type(value) is dict for value in values):
            self._add_dicts(name, rows, values)
            return
        try:
            array = np.array(values)
        except (ValueError, TypeError, RuntimeError):
            array = np.empty(0, dtype=object)
        if array.dtype.kind in "biuf":
            self.add(name, rows, array if array.itemsize <= 8 else array.astype(np.float64))
        elif all(isinstance(value, str) for value in values) or (len(values) == 1 and array.dtype.kind == "U"):
            self.add(name, rows, array.astype(np.dtypes.StringDType()))
        elif len(values) > 1:
            self._add_mixed(name, rows, values)
        elif isinstance(values[0], Mapping):
            self.add_values(name, rows, [dict(values[0])])
        elif values[0] is not None:
            self.skip(name, f"a {type(values[0]).__name__} like this is no number, text or regular array")

    def _add_dicts(self, name: str, rows: Ints, values: Sequence[dict[Any, Any]]) -> None:
        keys: Iterable[Any] = values[0].keys()
        if not all(value.keys() == keys for value in values):
            keys = dict.fromkeys(key for value in values for key in value)
        for key in keys:
            self.add_values(f"{name}.{key}", rows, [value.get(key) for value in values])

    def _add_mixed(self, name: str, rows: Ints, values: Sequence[Any]) -> None:
        present = [place for place, value in enumerate(values) if value is not None]
        for places in [[place] for place in present] if len(present) == len(values) else [present]:
            if places:
                self.add_values(name, rows[places], [values[place] for place in places])

    def skip(self, name: str, reason: str) -> None:
        """Leave a whole column out, since part of one would bias whatever is computed from it."""
        self.skipped[name] = reason
        self._pieces.pop(name, None)
        self._joined.pop(name, None)

    def forget(self, rows: Ints) -> None:
        """Drop all that was recorded for these rows."""
        for name in list(self._pieces):
            pieces = self._joined.pop(name, []) + self._pieces.pop(name)
            others = ((own, values, ~np.isin(own, rows)) for own, values in pieces)
            if kept := [(own[keep], values[keep]) for own, values, keep in others if keep.any()]:
                self._pieces[name] = kept

    def finish(self, places: Ints, size: int | None = None) -> tuple[dict[str, Array], dict[str, tuple[str, ...]]]:
        """The columns, with row r at `places[r]` and masks for absent rows, and their labels.

        Args:
            size: How many rows there are, if some have been forgotten.
        """
        size = len(places) if size is None else size
        columns: dict[str, Array] = {}
        labels: dict[str, tuple[str, ...]] = {}
        for name in sorted(self._pieces):
            pieces = self._joined.pop(name, []) + self._pieces.pop(name)
            dtype = np.result_type(*{values.dtype for _, values in pieces})
            column = np.zeros((size, *pieces[0][1].shape[1:]), dtype)
            partial = sum(len(rows) for rows, _ in pieces) < size
            present = np.full(size, not partial)
            if column.nbytes < _SMALL_BYTES * len(pieces):  # Placing so small a piece costs more than joining it.
                pieces = [_join(pieces)]
            target = _as_items(column)
            while pieces:  # Freeing each piece as it is placed halves the peak for images.
                rows, values = pieces.pop()
                where = places.take(rows)
                target[where] = _as_items(np.ascontiguousarray(values, dtype))
                if partial:
                    present[where] = True
            if dtype.kind == "T" and root_of(name) not in _PARTS_OF_SPACES:
                column, table = encode_text(column, present)
                labels |= {} if table is None else {name: table}
            columns |= {name: column, f"has.{name}": present} if partial else {name: column}
        return columns, labels


def _join(pieces: Sequence[tuple[Ints, Array]]) -> tuple[Ints, Array]:
    return np.concatenate([rows for rows, _ in pieces]), np.concatenate([values for _, values in pieces])


def _as_items(values: Array) -> Array:
    """A view with each row as one item, which NumPy scatters several times faster."""
    size = math.prod(values.shape[1:])
    if values.ndim == 1 or not size or values.dtype.kind == "T":
        return values
    return values.reshape(len(values), size).view(f"V{size * values.itemsize}")[:, 0]


class RolloutBuffer:
    """One shard's episodes while they run. Episodes are numbered from 0 here.

    Attributes:
        steps: Step columns, by the rows that `add_step` returns.
        episodes: Per-episode columns, by episode.
    """

    def __init__(self) -> None:
        self.steps, self.episodes = Columns(), Columns()
        self._episode_of_row, self._time_of_row = bytearray(), bytearray()  # Growing arrays of int32.
        self._count = 0

    def add_step(self, episode: Ints, time: Ints, columns: Mapping[str, Array]) -> Ints:
        """Record step `time` of each `episode`, and return the rows that those steps got."""
        rows = np.arange(self._count, self._count + len(episode))
        self._count += len(episode)
        self._episode_of_row += episode.astype(np.int32).tobytes()
        self._time_of_row += time.astype(np.int32).tobytes()
        for name, values in columns.items():
            self.steps.add(name, rows, values)
        return rows

    def forget(self, episode: int) -> None:
        """Drop all that was recorded of an episode, so that it can run again."""
        episode_of_row = np.frombuffer(self._episode_of_row, np.int32)
        rows = np.flatnonzero(episode_of_row == episode)
        episode_of_row[rows] = _FORGOTTEN
        self.steps.forget(rows)
        self.episodes.forget(np.array([episode]))

    @property
    def skipped(self) -> dict[str, str]:
        return self.steps.skipped | self.episodes.skipped

    def finish(self, spaces: Mapping[str, Space]) -> Batch:
        """All that was recorded. Every episode from 0 to the last must have a step."""
        episode = np.frombuffer(self._episode_of_row, np.int32)
        length = np.bincount(episode[episode != _FORGOTTEN])
        places = (np.cumsum(length) - length).take(episode)
        places += np.frombuffer(self._time_of_row, np.int32)
        steps, step_labels = self.steps.finish(places, int(length.sum()))
        episodes, episode_labels = self.episodes.finish(np.arange(len(length)))
        applied = [name for name in steps if name.startswith("applied_")]
        if all(np.array_equal(steps[name], steps[name.removeprefix("applied_")]) for name in applied):
            steps = {name: values for name, values in steps.items() if name not in applied}
        if "log_prob" in steps:
            steps["log_prob"] = round_log_prob(steps["log_prob"])
        return Batch({"length": length, **steps, **episodes}, step_labels | episode_labels, spaces)


def round_log_prob(log_prob: Array) -> Array:
    """Keep 30 bits, a relative error below 1e-9.

    The last bits of a float64 matrix product depend on the batch's size, and compress badly.
    """
    dropped = np.uint64(52 - _LOG_PROB_BITS)
    bits = np.ascontiguousarray(log_prob, dtype=np.float64).view(np.uint64)
    rounded: Array = bits + (np.uint64(1) << (dropped - np.uint64(1)))
    rounded &= ~np.uint64(0) << dropped
    return rounded.view(np.float64)
