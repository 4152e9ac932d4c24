"""A dataset's unit: what was drawn independently, if not each episode. A job declares it, or a search finds it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce
from typing import Any, Literal, Protocol, TypedDict

import numpy as np

from ...storage.batch import Array, Batch, Floats, Ints, dimension, root_of
from ...storage.layout import SAMPLING_WEIGHT, TASK_COLUMN, Layout
from ...storage.manifest import Manifest, Part
from ...storage.spaces import is_continuous, leaves
from ..statistics.clustering import (
    Clustering,
    Coded,
    ColumnSums,
    Episodes,
    column_sums,
    is_plainly_mixed,
    merge_column_sums,
    run_starts,
)
from ..statistics.groups import hashed_keys
from .columns import episode_values, find_column, follows_action, named_columns, stored_column, unit_keys

_PEOPLE = "user|customer|client|patient|subject|account|member|visitor|household|student|player|participant|person"
_TRIALS = "session|task|seed|run|game|match|scene|scenario|problem|prompt|question"
_ID = "id|uid|uuid|guid|key|hash"
_NAME = re.compile(
    rf"(.* )?({_ID}|seed)|id .*|(.* )?({_PEOPLE}|{_TRIALS})( ?({_ID}|name|no|number|index|idx))?"
    r"|(device|cookie|driver|vehicle|robot|store|shop)id"
)
_GLANCE = 2048  # Episodes that usually suffice to rule a column out.


class Readable(Protocol):
    """Some episodes that can be read more than once, such as a manifest's `Part`."""

    def read(self, columns: Iterable[str] | None = None) -> Batch: ...


@dataclass(frozen=True)
class Unit:
    """Episodes that begin with the same value of `column` are not independent.

    Attributes:
        column: As the job names it until it is `bound`, and then as it is stored.
        reason: How that is known. Whole groups were `assigned` one action, or their outcomes are `alike`, or actions
            came in `runs` over time, or simulated episodes share a `start`. Or they are tries of a `task`, from a list
            that stands for others or is `fixed`.
        edges: With `runs`, the times at which a new unit begins.
    """

    column: str
    reason: Literal["declared", "assigned", "alike", "runs", "start", "task", "fixed"] = "declared"
    edges: tuple[float, ...] = ()

    def bound(self, layout: Layout, key: str) -> "Unit":
        return replace(self, column=find_column(layout, self.column, key, features=True))

    def keys(self, batch: Batch) -> Ints:
        """[episode] a hash. Where the column has no value, a declared unit is refused, and else it stands alone."""
        if self.reason != "runs":
            return unit_keys(batch, self.column, required=self.reason == "declared")
        time, present = episode_values(batch, self.column)
        return hashed_keys(np.where(present, np.searchsorted(self.edges, time, "right"), -1 - batch.index))

    @property
    def tasks(self) -> Literal["sampled", "fixed"] | None:
        """See `Sample.tasks`."""
        return "sampled" if self.reason == "task" else "fixed" if self.reason == "fixed" else None

    @staticmethod
    def of_tasks(layout: Layout) -> "Unit | None":
        """That of a dataset which went through a list of tasks."""
        note = layout.notes.get("tasks")
        return Unit(TASK_COLUMN, "fixed" if note.get("fixed") else "task") if note else None

    def to_json(self) -> Any:
        return self.column if self.reason == "declared" else asdict(self)

    @staticmethod
    def from_json(data: Any) -> "Unit":
        return Unit(data) if isinstance(data, str) else Unit(data["column"], data["reason"], tuple(data["edges"]))


def keys_of(batch: Batch, unit: Unit | None) -> Ints:
    """[episode] the hashed key of its unit, which with none is the episode itself."""
    return unit_keys(batch, None) if unit is None else unit.keys(batch)


def id_columns(layout: Layout) -> list[str]:
    """A log's columns that are named like an id, a person, a task, a seed or a run."""
    columns = _before_action(layout) if "import" in layout.notes else {}
    return [column for name, column in columns.items() if _NAME.fullmatch(words_in(name))]


def names_people(column: str) -> bool:
    return re.search(rf"\b({_PEOPLE})", words_in(column)) is not None


def _before_action(layout: Layout) -> dict[str, str]:
    """By their names, the columns of one value a row that are not known to follow the action or to name the episode."""
    return {
        name: column
        for name, column in named_columns(layout).items()
        if root_of(stored_column(column)) in ("info", "episode", "obs", "seed")
        if column not in ("episode.id", SAMPLING_WEIGHT, layout.time) and not follows_action(layout, column)
    }


def words_in(name: str) -> str:
    """`info.userId` as "user id"."""
    name = re.sub(r"^(info|episode|obs)\.", "", name)
    return " ".join(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


class SearchSums(TypedDict):
    """Of some shards.

    Attributes:
        columns: None for one that is ruled out. One with no value so far is absent.
        episodes, in_runs: How many there are, and how many in shards whose actions seem to come in runs.
    """

    columns: dict[str, ColumnSums | None]
    episodes: int
    in_runs: int


def merge_searches(*parts: SearchSums) -> SearchSums:
    columns: dict[str, ColumnSums | None] = {}
    for name in dict.fromkeys(name for part in parts for name in part["columns"]):
        found = [part["columns"][name] for part in parts if name in part["columns"]]
        kept = [sums for sums in found if sums is not None]
        columns[name] = reduce(merge_column_sums, kept) if len(kept) == len(found) else None
    episodes, in_runs = sum(part["episodes"] for part in parts), sum(part["in_runs"] for part in parts)
    return SearchSums(columns=columns, episodes=episodes, in_runs=in_runs)


@dataclass(frozen=True)
class UnitSearch:
    """The search of one log.

    Attributes:
        ids: Columns that are the unit if whole groups of them were given one action, or if their outcomes are alike.
        others: Those that are only for the first reason. Data cannot tell a sampled user from a fixed country.
        time: The column in which runs of one action are looked for.
        outcomes: The columns that are being measured.
    """

    ids: tuple[str, ...]
    others: tuple[str, ...]
    time: str | None
    outcomes: tuple[str, ...]
    actions: tuple[str, ...]
    is_discrete: bool
    has_chances: bool

    @staticmethod
    def of(layout: Layout, outcomes: Iterable[str], by: Iterable[str | None]) -> "UnitSearch | None":
        """None if there is nothing to search. A column that results are split `by` is fixed, and so no unit."""
        stored = layout.columns
        measured = [name for name in dict.fromkeys(outcomes) if name in stored and dimension(name) != "report"]
        numbers = tuple(name for name in measured if not (stored[name].is_text or stored[name].shape))
        if "import" not in layout.notes or not numbers:
            return None
        spaces = leaves(layout.spaces["action"], "action") if "action" in layout.spaces else {}
        is_discrete = not any(map(is_continuous, spaces.values()))
        has_chances = is_discrete and "log_prob" in stored
        left_out = {*measured, *by}
        ids = tuple(column for column in id_columns(layout) if column not in left_out)
        others = tuple(
            column
            for column in (_before_action(layout).values() if spaces else ())
            if column in stored and column not in left_out and column not in ids
            if stored[column].is_text or stored[column].numpy_dtype.kind in "iu" or column in layout.times
            # A policy may go by a feature. Only its probabilities tell that from a feature that was assigned.
            if has_chances or root_of(column) != "obs"
        )
        time = layout.time if spaces and layout.time and not stored[layout.time].is_text else None
        search = UnitSearch(ids, others, time, numbers, tuple(spaces), is_discrete, has_chances)
        return search if ids or others or time else None

    @property
    def columns(self) -> list[str]:
        """All that it reads."""
        return [*self._shared_columns, *map(stored_column, (*self.ids, *self.others))]

    @property
    def _shared_columns(self) -> list[str]:
        return [*self.outcomes, *self.actions, *["log_prob"] * self.has_chances, *filter(None, [self.time])]

    def sums(self, shard: Readable) -> SearchSums:
        batch = _finished(shard.read(self.columns))
        if not len(batch):
            return merge_searches()
        episodes = _episodes(*self._arrays(batch))
        columns: dict[str, ColumnSums | None] = {}
        for name in (*self.ids, *self.others):
            values, present = episode_values(batch, name)
            if not len(rows := np.flatnonzero(present)):
                continue
            labels, first = batch.labels.get(name), rows[:_GLANCE]
            if name in self.others and is_plainly_mixed(_coded(values[first]), episodes.action.select(first)):
                columns[name] = None
            elif len(rows) == len(batch):
                columns[name] = column_sums(_coded(values, labels), episodes)
            else:
                columns[name] = column_sums(_coded(values[rows], labels), episodes.select(rows))
        in_runs = self.time is not None and _may_have_runs(_times(batch, self.time), episodes)
        return SearchSums(columns=columns, episodes=len(batch), in_runs=len(batch) * in_runs)

    def conclude(self, sums: SearchSums, shards: Sequence[Readable]) -> Unit | None:
        """Of several units, the one that best allows for what each of the others shows."""
        columns = {name: Clustering(own) for name, own in sums["columns"].items() if own is not None}
        # Where each of many stores drew a price of its own, the price tells the store, and yet does not decide it.
        follows = {name for name, own in columns.items() if own.follows_action and (self.is_discrete or own.is_few)}
        columns = {name: own for name, own in columns.items() if name not in follows}
        # Some columns differ only among the treated, as the kind of a coupon does.
        assigned = [name for name, own in columns.items() if own.is_assigned(fewest_actions=1 + (name in self.others))]
        found: dict[Unit, Clustering] = {}
        if coarsest := min(assigned, key=lambda name: columns[name].values, default=None):
            found[Unit(coarsest, "assigned")] = columns[coarsest]
        if self.time and 2 * sums["in_runs"] > sums["episodes"]:
            found |= self._runs(self.time, shards)
        alike = (name for name in self.ids if name in columns and name not in assigned and columns[name].is_alike)
        found |= {Unit(name, "alike"): columns[name] for name in alike}
        if not found:
            return None
        effects = np.maximum([own.design_effects for own in found.values()], 1)
        return list(found)[int((effects / effects.max(axis=0)).min(axis=1).argmax())]

    def run(self, shards: Sequence[Readable]) -> Unit | None:
        """The whole search, on this thread."""
        return self.conclude(reduce(merge_searches, map(self.sums, shards), merge_searches()), shards)

    def _arrays(self, batch: Batch) -> tuple[Array, Floats, Floats]:
        """[episode] what stands for its first action, and that action's chance; and [outcome, episode] totals."""
        parts = [part for name in self.actions for part in batch[name][batch.first_row].reshape(len(batch), -1).T]
        action = reduce(lambda a, b: hashed_keys(hashed_keys(a)) ^ hashed_keys(b), parts or [0 * batch.length])
        chance = np.zeros(len(batch))
        if self.has_chances:
            log_prob, present = episode_values(batch, "log_prob")
            chance = np.exp(log_prob) * present
        return action, np.nan_to_num(chance), np.array([_totals(batch, name) for name in self.outcomes])

    def _runs(self, column: str, shards: Sequence[Readable]) -> Mapping[Unit, Clustering]:
        """Shards may overlap in time, so this takes all episodes at once."""
        batches = (_finished(shard.read(self._shared_columns)) for shard in shards)
        parts = [(_times(batch, column), *self._arrays(batch)) for batch in batches if len(batch)]
        time, *arrays = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        rows = np.flatnonzero(~np.isnan(time))
        time, episodes = time[rows], _episodes(*arrays).select(rows)
        if (edges := run_starts(time, episodes.action, episodes.chance)) is None or not len(edges):
            return {}
        runs = _coded(np.searchsorted(edges, time, "right"))
        return {Unit(column, "runs", tuple(edges.tolist())): Clustering(column_sums(runs, episodes))}


def _finished(batch: Batch) -> Batch:
    return batch if batch.finished.all() else batch.select(batch.finished)


def _episodes(action: Array, chance: Floats, outcomes: Floats) -> Episodes:
    return Episodes(_coded(action), chance, outcomes)


def _totals(batch: Batch, name: str) -> Floats:
    """[episode] of the finite values."""
    values = np.where(batch.present(name) & np.isfinite(batch[name]), batch[name], 0).astype(np.float64, copy=False)
    has_steps = dimension(name) == "step" and batch.steps > len(batch)
    return np.add.reduceat(values, batch.first_row) if has_steps else values


def _times(batch: Batch, name: str) -> Floats:
    values, present = episode_values(batch, name)
    return np.where(present, values, np.nan)


def _may_have_runs(time: Floats, episodes: Episodes) -> bool:
    """By the episodes around the middle time."""
    rows = np.flatnonzero(~np.isnan(time))
    if len(rows) > _GLANCE:
        start = (len(rows) - _GLANCE) // 2
        rows = rows[np.argpartition(time[rows], [start, start + _GLANCE])[start : start + _GLANCE]]
    return len(rows) > 0 and run_starts(time[rows], episodes.action.select(rows), episodes.chance[rows]) is not None


def _coded(values: Array, labels: Sequence[str] | None = None) -> Coded:
    if labels is not None:
        return Coded(hashed_keys(np.array(labels, dtype=object)), values.astype(np.int64))
    if values.dtype.kind == "i" and (span := int(values.max()) - (least := int(values.min()))) < 2 * len(values):
        return Coded(hashed_keys(least + np.arange(span + 1)), values.astype(np.int64) - least)  # This spares a sort.
    return Coded(*np.unique(hashed_keys(values), return_inverse=True))


def start_column(manifest: Manifest) -> str | None:
    """For a simulation, the column that episodes share if they began together or from one scenario."""
    columns = manifest.layout.columns
    if "import" in manifest.layout.notes:
        return None
    if "seed" in columns and "has.seed" not in columns:
        return "seed"
    return "env_episode" if "env_episode" in columns else None


def shared_starts(shards: Iterable[tuple[Part, int]], column: str) -> Unit | None:
    """A simulation's unit, if some of these episodes began from one start. Each shard comes with how many to read."""
    starts = np.concatenate([part.read([column], slice(count))[column] for part, count in shards])
    return Unit(column, "start") if are_shared(starts) else None


def are_shared(starts: Array) -> bool:
    """Whether some episodes began from one start, and not all did."""
    return 1 < len(np.unique(starts)) < len(starts)
