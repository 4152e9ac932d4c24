"""The one type that carries episodes: flat step-major columns plus episode lengths."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError, suggest
from .spaces import Space, nest

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]

_EPISODE_COLUMNS = frozenset(
    {"length", "seed", "terminated", "truncated", "final_obs", "reset_info", "episode", "env_episode"}
)


def root_of(name: str) -> str:
    """What a column is part of: `obs` for `obs.lidar`."""
    return name.partition(".")[0]


def dimension(name: str) -> str:
    """What a column has one row for: "episode", "step", or "report" for a reporter's values."""
    root = root_of(name.removeprefix("has."))
    if root in _EPISODE_COLUMNS:
        return "episode"
    return "report" if root == "report" else "step"


def with_companions(wanted: Iterable[str], known: Iterable[str]) -> list[str]:
    """The known columns that `wanted` names, with their leaves, masks and report counts.

    `obs` stands for `obs.lidar` too. The episode lengths and end flags are always included.
    """
    roots = {*wanted, "length", "terminated", "truncated"}
    roots |= {root.removeprefix("applied_") for root in roots}  # What stands in where nothing was clipped.
    prefixes = tuple(f"{root}." for root in roots)
    bare = ((name, name.removeprefix("has.").removeprefix("count.")) for name in known)
    return [name for name, of in bare if name in roots or of in roots or of.startswith(prefixes)]


def ragged_rows(starts: Ints, sizes: Ints) -> Ints:
    """All rows of the ranges [start, start + size), in order."""
    rows: Ints = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    return rows


@dataclass(frozen=True, eq=False)
class Batch:
    """Whole episodes, each at least one step long.

    Attributes:
        columns: Arrays by name; `dimension(name)` says what their rows are. Step rows run through
            the first episode, then the second. `length` is the only column that must exist.
            Where `has.<name>` is false, `<name>` holds filler that must not be read as a value.
        labels: For a column of codes, the text that each code stands for.
        spaces: The spaces of "obs" and "action", where known.
        positions: Each episode's number in its dataset. None means 0, 1, 2, ...
    """

    columns: Mapping[str, Array]
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    spaces: Mapping[str, Space] = field(default_factory=dict)
    positions: Ints | None = None

    def __post_init__(self) -> None:
        if (self.length < 1).any():
            raise InputError(f"episode {self.index[np.argmin(self.length)]} has no steps.")
        rows = {"episode": len(self), "step": self.steps}
        for name, values in self.columns.items():
            kind = dimension(name)
            expected = rows[kind] if kind in rows else int(self[f"count.{name}"].sum())
            if values.shape[:1] != (expected,):
                raise InputError(
                    f"column {name!r} has shape {values.shape}, but needs {expected} rows, one for each {kind}."
                )

    def __len__(self) -> int:
        return len(self.length)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Array:
        if name not in self.columns:
            raise InputError(f"there is no column {name!r}. {suggest(name, self.columns)}")
        return self.columns[name]

    @cached_property
    def length(self) -> Ints:
        """[episode] number of steps."""
        return self.columns["length"].astype(np.int64, copy=False)

    @cached_property
    def steps(self) -> int:
        """Number of steps in all episodes."""
        return int(self.length.sum())

    @cached_property
    def index(self) -> Ints:
        """[episode] number in the dataset."""
        return np.arange(len(self)) if self.positions is None else self.positions

    @cached_property
    def first_row(self) -> Ints:
        """[episode] row of the first step."""
        return np.cumsum(self.length) - self.length

    @cached_property
    def last_row(self) -> Ints:
        """[episode] row of the last step."""
        return self.first_row + self.length - 1

    @cached_property
    def time(self) -> Ints:
        """[step] number of the step within its episode, from 0."""
        return np.arange(self.steps) - np.repeat(self.first_row, self.length)

    @cached_property
    def owner(self) -> Ints:
        """[step] which of this batch's episodes the step belongs to."""
        return np.repeat(np.arange(len(self)), self.length)

    @cached_property
    def finished(self) -> Bools:
        """[episode] false where a log stops before the episode does."""
        ended: Bools = self["terminated"] | self["truncated"]
        return ended

    def present(self, name: str) -> Bools:
        """Which rows of a column hold a value."""
        mask = self.columns.get(f"has.{name}")
        return np.ones(len(self[name]), dtype=bool) if mask is None else mask

    def report_sizes(self, name: str) -> Ints:
        """[episode] number of rows that each episode has in the column `report.<...>`."""
        return np.add.reduceat(self[f"count.{name}"], self.first_row, dtype=np.int64)

    def nested(self, name: str) -> Any:
        """`obs`, `final_obs`, `action` or `applied_action` as the dicts and tuples of its space."""
        space = self.spaces.get(name.removeprefix("final_").removeprefix("applied_"))
        return self[name] if space is None or name in self else nest(space, name, self.columns)

    def locate(self, row: int) -> str:
        """Name a step row for a message: "episode 12, step 3"."""
        return f"episode {self.index[self.owner[row]]}, step {self.time[row]}"

    def with_columns(self, columns: Mapping[str, Array]) -> "Batch":
        """A batch with these columns added or replaced."""
        return replace(self, columns={**self.columns, **columns})

    def select(self, episodes: ArrayLike | slice) -> "Batch":
        """A copy of some episodes, chosen by a slice, a mask or their places in this batch."""
        chosen = np.arange(len(self))[episodes if isinstance(episodes, slice) else np.asarray(episodes)]
        rows = {"episode": chosen, "step": ragged_rows(self.first_row[chosen], self.length[chosen])}

        def rows_of(name: str) -> Ints:
            if (kind := dimension(name)) in rows:
                return rows[kind]
            sizes = self.report_sizes(name)
            return ragged_rows((np.cumsum(sizes) - sizes)[chosen], sizes[chosen])

        columns = {name: values[rows_of(name)] for name, values in self.columns.items()}
        return replace(self, columns=columns, positions=self.index[chosen])

    def episode(self, place: int) -> dict[str, Array]:
        """A copy of one episode's columns. Per-episode columns lose their first axis."""
        columns = {}
        for name, values in self.columns.items():
            if (kind := dimension(name)) == "episode":
                columns[name] = values[place : place + 1 or None].copy()[0]
            else:
                starts, stops = self._spans[kind if kind == "step" else name]
                columns[name] = values[starts[place] : stops[place]].copy()
        return columns

    @cached_property
    def _spans(self) -> dict[str, tuple[Ints, Ints]]:
        """Where each episode's rows start and stop: under "step", and for each report column."""
        sizes = {name: self.report_sizes(name) for name in self.columns if dimension(name) == "report"}
        sizes["step"] = self.length
        return {name: (np.cumsum(size) - size, np.cumsum(size)) for name, size in sizes.items()}

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        """Join batches that have the same columns and labels, such as those of one dataset."""
        first = batches[0]
        if any(b.columns.keys() != first.columns.keys() or b.labels != first.labels for b in batches):
            raise InputError("these batches differ in their columns or labels, so they cannot be joined.")
        columns = {name: np.concatenate([b[name] for b in batches]) for name in first.columns}
        numbered = all(b.positions is not None for b in batches)
        positions = np.concatenate([b.index for b in batches]) if numbered else None
        return replace(first, columns=columns, positions=positions)
