"""Reads the columns of a table of results, and groups its rows by them."""

import re

import numpy as np

from ...storage.batch import Array, Bools, Floats, Ints, root_of
from ...storage.errors import InputError
from ...storage.logs.ingest.roles import fold
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.batches.columns import decoded, episode_values, find_column, resolve_column


class TableColumns:
    """A table's columns of one value a row, by their own names."""

    def __init__(self, manifest: Manifest, store: Store) -> None:
        self.manifest, self._parts = manifest, manifest.parts(store)
        self.stored = {
            fold(name.partition(".")[2]): name
            for name, column in manifest.layout.columns.items()
            if root_of(name) in ("info", "episode") and not column.shape and name != "episode.id"
        }

    def given(self, name: str, option: str) -> str | None:
        """None if it is absent, since another dataset may have it."""
        try:
            resolve_column(self.manifest.layout, name, option)
        except InputError:
            return None
        self.stored[name] = find_column(self.manifest.layout, name, option)
        return name

    def named(self, usual: re.Pattern[str]) -> list[str]:
        return [name for name in self.stored if usual.fullmatch(name)]

    def read(self, column: str) -> Array | None:
        """None if it is empty in some rows."""
        values, present = self._with_gaps(column)
        return values if present.all() else None

    def _with_gaps(self, column: str) -> tuple[Array, Bools]:
        found = []
        for part in self._parts:
            values, present = episode_values(batch := part.read([column]), column)
            found.append((decoded(batch, column, values), present))
        return np.concatenate([values for values, _ in found]), np.concatenate([present for _, present in found])

    def numbers(self, column: str) -> Floats | None:
        known = self.manifest.layout.columns.get(column)
        values = None if known is None or known.is_text else self.read(column)
        return None if values is None else values.astype(np.float64)

    def returns(self) -> Floats:
        batches = (part.read(["reward"]) for part in self._parts)
        return np.concatenate([np.add.reduceat(batch["reward"], batch.first_row) for batch in batches])

    def lengths(self) -> Ints:
        return np.concatenate([part.read(["length"]).length for part in self._parts])

    def first_values(self, column: str) -> Array:
        """Each episode's: text, or a float. Where it has none, that is "" or infinity."""
        values, present = self._with_gaps(column)
        return np.where(present, values, "" if self.manifest.layout.columns[column].is_text else np.inf)

    def labels(self, name: str, option: str) -> Array:
        if (values := self.read(self.stored[name])) is None:
            raise InputError(
                f"{self.manifest.name}: {name!r} is empty in some rows. Fill it in, or decline it with {option} false."
            )
        return _labels(values)

    def few_labels(self, name: str, most: int) -> Array | None:
        """An empty cell has the label "none". None if the column has only one label, or more than `most`."""
        values, present = self._with_gaps(self.stored[name])
        if not 1 < len(np.unique(values[present])) + (not present.all()) <= most:
            return None
        return np.where(present, _labels(values), "none")


def _labels(values: Array) -> Array:
    distinct, codes = np.unique(values, return_inverse=True)
    return np.array([label_of(value) for value in distinct.tolist()], dtype=object)[codes]


def label_of(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def row_groups(columns: list[Array], count: int) -> list[Ints]:
    """The rows of each combination of values, in the order of their first rows."""
    found: dict[tuple[object, ...], list[int]] = {}
    for row, key in enumerate(zip(*columns, strict=True)):
        found.setdefault(key, []).append(row)
    return [np.array(rows) for rows in found.values()] or [np.arange(count)]
