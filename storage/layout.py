"""Which columns a shard or a dataset has, and how differing shards read as one dataset."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from .batch import Array, Batch, Bools, Floats, dimension, root_of
from .doubts import Doubt, Spoils
from .errors import InputError
from .notes import Notes, doubts_in, merged
from .spaces import Space

TEXT = "text"
MAX_LABELS = 4096
# Labels are listed in every manifest, so long text is stored as text.
MAX_LABEL_BYTES, MAX_LABEL_TABLE_BYTES = 1024, 256 << 10
SAMPLING_WEIGHT = "episode.sampling_weight"  # How many episodes each one stands for.
TASK_COLUMN = "episode.task"
_REQUIRED = frozenset({"obs", "final_obs", "action", "reward"})


@dataclass(frozen=True)
class Column:
    """One row's type.

    Attributes:
        dtype: A NumPy name, or "text" for strings too varied or too long for a label table, such as ids.
        labels: For a column of codes, the text of each code.
    """

    dtype: str
    shape: tuple[int, ...] = ()
    labels: tuple[str, ...] | None = None

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        return np.dtypes.StringDType() if self.dtype == TEXT else np.dtype(self.dtype)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * self.numpy_dtype.itemsize

    @property
    def is_text(self) -> bool:
        return self.dtype == TEXT or self.labels is not None

    def __str__(self) -> str:
        return f"{TEXT if self.is_text else self.dtype} of shape {self.shape}"

    def widen(self, other: "Column") -> "Column | None":
        """The type that holds both, keeping this one's codes; None if there is none."""
        if self.shape != other.shape or self.is_text != other.is_text:
            return None
        if TEXT in (self.dtype, other.dtype):
            return Column(TEXT, self.shape)
        dtype = np.result_type(self.dtype, other.dtype).name
        if self.labels is None or other.labels is None:
            return Column(dtype, self.shape)
        return Column(dtype, self.shape, tuple(dict.fromkeys(self.labels + other.labels)))

    def convert(self, values: Array, labels: tuple[str, ...] | None) -> Array:
        """Bring a shard's values, coded by its own `labels`, to this type."""
        if not labels or (self.labels is not None and self.labels[: len(labels)] == labels):
            return values.astype(self.numpy_dtype, copy=False)
        codes = {label: code for code, label in enumerate(self.labels or ())}
        table = labels if self.labels is None else [codes[label] for label in labels]
        converted: Array = np.array(table, dtype=self.numpy_dtype)[values]
        return converted


@dataclass(frozen=True)
class Layout:
    """All that is known about some episodes without reading them."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    spaces: Mapping[str, Space] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)

    @staticmethod
    def of(batch: Batch, notes: Notes) -> "Layout":
        columns = {
            name: Column(TEXT if rows.dtype.kind in "TU" else rows.dtype.name, rows.shape[1:], batch.labels.get(name))
            for name, rows in sorted(batch.columns.items())
        }
        return Layout(columns, batch.spaces, notes)

    def to_json(self) -> dict[str, Any]:
        columns = {
            name: {"dtype": column.dtype, "shape": list(column.shape)}
            | ({} if column.labels is None else {"labels": list(column.labels)})
            for name, column in self.columns.items()
        }
        return {"columns": columns, "spaces": self.spaces, "notes": self.notes}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Layout":
        columns = {
            name: Column(c["dtype"], tuple(c["shape"]), tuple(c["labels"]) if "labels" in c else None)
            for name, c in data["columns"].items()
        }
        return Layout(columns, data["spaces"], data["notes"])

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """For each column of codes, the text of each code."""
        return {name: column.labels for name, column in self.columns.items() if column.labels is not None}

    @property
    def doubts(self) -> list[Doubt]:
        """Those that were found when these episodes were made."""
        skipped = self.notes.get("skipped", {}).items()
        left_out = (Doubt(f"skipped {name}", f"{name} is not stored: {why}.", Spoils.NOTHING) for name, why in skipped)
        return [*doubts_in(self.notes), *left_out]

    @property
    def max_steps(self) -> int | None:
        """The time limit of a simulation, if it has one."""
        return self.notes.get("limits", {}).get("max_steps")

    @property
    def times(self) -> list[str]:
        """The columns that hold times. `seconds` reads them."""
        return [name for name in self.notes.get("times", {}) if name in self.columns]

    @property
    def time(self) -> str | None:
        """The one of `times` that says when each step happened, if there is one."""
        name = self.notes.get("import", {}).get("time")
        return name if name in self.times else None

    def seconds(self, batch: Batch, name: str) -> Floats:
        """A column of `times` in seconds since 1970 UTC, with NaN where it is empty."""
        values = batch[name]
        if self.columns[name].is_text:  # Some stored imports have ISO 8601 times as their text.
            import pandas as pd

            labels = batch.labels.get(name)
            texts = values.tolist() if labels is None else list(labels)
            parsed = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
            since_1970 = (parsed - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()
            values = since_1970 if labels is None else since_1970[values]
        return np.where(batch.present(name), values / self.notes["times"][name], np.nan)

    def conform(self, batch: Batch, names: Iterable[str]) -> Batch:
        """Give one shard's episodes the columns `names`, typed and coded as this layout says."""
        rows = {"episode": len(batch), "step": batch.steps, "report": 0}
        columns = {}
        for name in names:
            column = self.columns[name]
            if name in batch:
                columns[name] = column.convert(batch[name], batch.labels.get(name))
            elif name.startswith("applied_") and name.removeprefix("applied_") in batch:
                columns[name] = batch[name.removeprefix("applied_")]  # No action here was changed.
            elif name.startswith("has."):
                columns[name] = np.full(rows[dimension(name)], name.removeprefix("has.") in batch)
            else:
                columns[name] = np.zeros((rows[dimension(name)], *column.shape), column.numpy_dtype)
        labels = {name: table for name in columns if (table := self.columns[name].labels) is not None}
        return Batch(columns, labels, self.spaces, batch.positions)


def format_time(seconds: float) -> str:
    """A time in ISO 8601 and UTC. Midnight is shown as its date alone."""
    moment = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return moment.isoformat().removesuffix("T00:00:00")


def are_labels(texts: Collection[str]) -> bool:
    """Whether distinct texts are few and short enough for a label table."""
    if len(texts) > MAX_LABELS:
        return False
    return max(map(len, texts), default=0) <= MAX_LABEL_BYTES and sum(map(len, texts)) <= MAX_LABEL_TABLE_BYTES


def encode_text(values: Array, present: Bools) -> tuple[Array, tuple[str, ...] | None]:
    """Strings as codes in order of first appearance, or unchanged unless they `are_labels`."""
    texts = values[present].ravel().tolist()
    table = {label: code for code, label in enumerate(dict.fromkeys(texts))}
    if not are_labels(table):
        return values, None
    codes = np.zeros(values.shape, np.int32)
    codes[present] = np.reshape([table[text] for text in texts], (-1, *values.shape[1:]))
    return codes, tuple(table)


def with_varied_as_text(layout: Layout) -> Layout:
    """Where shards' labels together are too many for one table, the column reads as text. Spaces keep their codes."""
    varied = {
        name: Column(TEXT, column.shape)
        for name, column in layout.columns.items()
        if column.labels and root_of(name) not in _REQUIRED and not are_labels(column.labels)
    }
    return replace(layout, columns={**layout.columns, **varied})


def unify(layouts: Iterable[Layout], *, labels: Mapping[str, tuple[str, ...]] | None = None) -> Layout:
    """The layout of a dataset whose shards have these layouts.

    Types widen, label tables join in order of appearance after the given `labels`, and a column
    that some shards lack gains a mask. An optional column that no one type can hold is skipped.
    """
    parts = list({id(layout): layout for layout in layouts}.values())
    notes = merged(*(part.notes for part in reversed(parts)))
    skipped = dict(notes.get("skipped", {}))
    columns: dict[str, Column] = {}
    for part in parts:
        for name, column in part.columns.items():
            if name not in columns and column.labels is not None:
                columns[name] = Column(column.dtype, column.shape, (labels or {}).get(name, ()))
            if (wider := columns.setdefault(name, column).widen(column)) is not None:
                columns[name] = wider
                continue
            clash = f"it is {columns[name]} in some episodes and {column} in others"
            if root_of(name) in _REQUIRED:
                raise InputError(f"{name} cannot be stored: {clash}.")
            skipped.setdefault(name, clash)
    if skipped:
        notes["skipped"] = skipped
    for name in skipped:
        for companion in (name, f"has.{name}", f"count.{name}"):
            columns.pop(companion, None)
    columns |= _masks_needed(columns, parts)
    return Layout(dict(sorted(columns.items())), parts[0].spaces if parts else {}, notes)


def _masks_needed(names: Iterable[str], parts: list[Layout]) -> dict[str, Column]:
    """A mask for each column that some of the shards lack."""
    maskable = (name for name in names if not name.startswith(("has.", "count.", "report.", "applied_")))
    return {f"has.{name}": Column("bool") for name in maskable if any(name not in part.columns for part in parts)}
