"""Which stored episodes a spot check looks at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....storage.batch import Batch, Ints, dimension
from ....storage.notes import Notes
from ....storage.shard import Entry, describe_shard, read_shard
from ....storage.store import Store

_FEWEST_EPISODES, _MOST_EPISODES = 2, 16
_FEWEST_STEPS, _MOST_STEPS = 100, 4000
_OPENING_STEPS, _MOST_DEPTH = 8, 256


@dataclass(frozen=True)
class Budget:
    """How much a check may replay. The defaults are for episodes whose speed is not known.

    Attributes:
        depth: How far into an episode a policy is followed where that is costly: step by step, or on omitted columns.
    """

    episodes: int = 12
    steps: int = 1000
    depth: int = 16

    @staticmethod
    def within(episodes: float, steps: float, depth: float) -> "Budget":
        """The nearest to these numbers that is worth a check, and no more than one needs."""
        return Budget(
            int(min(max(episodes, _FEWEST_EPISODES), _MOST_EPISODES)),
            int(min(max(steps, _FEWEST_STEPS), _MOST_STEPS)),
            int(min(max(depth, Budget.depth), _MOST_DEPTH)),
        )

    @property
    def opening(self) -> int:
        """The steps that are checked of every episode. At least half of all are left for whole episodes."""
        return min(max(self.steps // (2 * self.episodes), 1), _OPENING_STEPS)


@dataclass(frozen=True)
class StoredShard:
    """A shard's key, the episodes that it was made for, and the episodes of it that the dataset takes.

    Attributes:
        entries: By group, if they are known without reading it.
    """

    key: str
    episodes: range
    taken: range
    entries: Mapping[str, Entry] | None = None

    def whole(self, store: Store) -> "StoredShard":
        """With entries for all its episodes, which takes reading it."""
        return replace(self, entries=describe_shard(store, self.key))


@dataclass(frozen=True)
class Excerpt:
    """Consecutive episodes of one shard.

    Attributes:
        groups: The episodes by agent, or under "" if there is one agent.
        steps: For each episode's number, how many of its steps to check.
    """

    groups: Mapping[str, Batch]
    steps: Mapping[int, int]
    notes: Notes


@dataclass(frozen=True)
class Excerpts:
    """The end of the last shard, which ran on instances that had run before, and the start of the first shard."""

    store: Store
    first_shard: StoredShard
    last_shard: StoredShard
    excerpts: Sequence[Excerpt]
    budget: Budget

    @staticmethod
    def read(store: Store, shards: Sequence[StoredShard], budget: Budget) -> "Excerpts":
        first, last = _described(store, shards[0]), _described(store, shards[-1])
        late = last.taken[-((budget.episodes + 1) // 2) :]
        early = range(first.taken.start, min(first.taken.stop, late.start))[: budget.episodes - len(late)]
        if last.key != first.key:  # A small first shard leaves more to the last.
            late = last.taken[-(budget.episodes - len(early)) :]
        excerpts, spare = [], budget.steps - budget.opening * (len(late) + len(early))
        for shard, episodes in ((last, late), (first, early)):
            groups, steps = _without_failed(read_episodes(store, shard, episodes)), {}
            if not groups:
                continue
            for episode in sorted({number for batch in groups.values() for number in batch.index.tolist()}):
                # Each has its opening checked. What is spare goes to whole episodes.
                lengths = [batch.length[batch.index == episode].sum() for batch in groups.values()]
                agents = max(int(np.count_nonzero(lengths)), 1)
                steps[episode] = budget.opening + max(spare, 0) // agents
                spare -= max(int(sum(lengths)) - budget.opening, 0)
            excerpts.append(Excerpt(groups, steps, next(iter(_entries(shard).values())).layout.notes))
        return Excerpts(store, first, last, excerpts, budget)


def read_episodes(store: Store, shard: StoredShard, episodes: range) -> dict[str, Batch]:
    """Some of a shard's episodes by group, without reporters' values, and without agents that were not in them."""
    groups = {}
    for group, entry in _entries(shard).items():
        if group:
            numbers = read_shard(store, entry, ["env_episode"])["env_episode"]
        else:
            numbers = np.arange(shard.episodes.start, shard.episodes.stop)
        start, stop = np.searchsorted(numbers, [episodes.start, episodes.stop]).tolist()
        if start < stop:
            columns = [name for name in entry.layout.columns if not name.startswith(("report.", "count.", "episode."))]
            batch = read_shard(store, entry, columns, slice(start, stop))
            groups[group] = replace(batch, positions=numbers[start:stop])
    return groups


def _without_failed(groups: Mapping[str, Batch]) -> dict[str, Batch]:
    """A simulated episode is unfinished only if its simulator failed."""
    return {
        group: batch if batch.finished.all() else batch.select(batch.finished)  # Images are slow to copy.
        for group, batch in groups.items()
        if batch.finished.any()
    }


def beginnings(batch: Batch, steps: Ints) -> Batch:
    """The first `steps` of each episode. Its last observation and end flags then mean nothing."""
    kept = batch.time < steps[batch.owner]
    columns = {name: rows[kept] if dimension(name) == "step" else rows for name, rows in batch.columns.items()}
    return replace(batch, columns=columns | {"length": np.minimum(batch.length, steps)})


def _described(store: Store, shard: StoredShard) -> StoredShard:
    return shard if shard.entries else shard.whole(store)


def _entries(shard: StoredShard) -> Mapping[str, Entry]:
    assert shard.entries is not None
    return shard.entries
