"""The shards of one generation of a simulated dataset: which are planned, which are stored, and what they hold."""

from collections.abc import Sequence

from ...storage.keys import content_key
from ...storage.manifest import Manifest, check_shards, set_aside_keys, shard_sizes
from ...storage.shard import Entry
from ...storage.store import Store
from ...tasks.rollout.spot_check.sample import StoredShard
from ...tasks.rollout.stepper import TIME_LIMIT
from ...tasks.rollout.task import Produced
from .shard_plan import ShardPlan


class Generation:
    """Where a method takes `count`, it is about only that many first episodes.

    Attributes:
        known: By key, the shards that this run has made or has a description of.
    """

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self.plan = ShardPlan(store, key)
        self.known: dict[str, Produced] = {}
        self.is_recalled = False

    def shard_key(self, episodes: range) -> str:
        return content_key(self._key, episodes.start, episodes.stop)

    def stored(self, count: int) -> list[range]:
        sizes = shard_sizes(self._store)
        return [episodes for episodes in self.plan.ranges(count) if self.shard_key(episodes) in sizes]

    def missing(self, count: int) -> list[range]:
        """The episodes still to simulate: planned shards, then any that are not yet planned."""
        stored = set(self.stored(count))
        planned = [episodes for episodes in self.plan.ranges(count) if episodes not in stored]
        return [episodes for episodes in (*planned, range(self.plan.end, count)) if episodes]

    def timed(self, count: int) -> dict[range, Produced]:
        """The shards that this run has simulated, in order."""
        shards = {episodes: self.known.get(self.shard_key(episodes)) for episodes in self.plan.ranges(count)}
        return {episodes: shard for episodes, shard in shards.items() if shard and shard.run_seconds}

    def to_check(self, count: int) -> list[StoredShard]:
        """The first and the last of the shards that are there.

        One that was cut at the default time limit stands in for the last, as the real limit may be known by now.
        """
        ranges = self.stored(count)
        cut = [episodes for episodes in ranges if self._was_cut(episodes)]
        shards = []
        for episodes in (ranges[0], (cut or ranges)[-1]):
            key, taken = self.shard_key(episodes), range(episodes.start, min(episodes.stop, count))
            shards.append(StoredShard(key, episodes, taken, self.known[key].entries if key in self.known else None))
        return shards

    def _was_cut(self, episodes: range) -> bool:
        shard = self.known.get(self.shard_key(episodes), Produced({}))
        return any(TIME_LIMIT in entry.layout.notes.get("warnings", {}) for entry in shard.entries.values())

    def recall(self, previous: Sequence[Manifest], count: int, *, may_grow: bool) -> None:
        """Take the descriptions of shards from the last manifests, which spares reading them."""
        self.is_recalled = True
        if not previous:
            return
        # Of a shard that the earlier `episodes` cut short, the manifests know only that part.
        earlier, set_aside = previous[0].recipe["episodes"], set_aside_keys(self._store)
        ranges = {self.shard_key(episodes): episodes for episodes in self.plan.ranges(count)}
        listed = [e for manifest in previous for e in manifest.entries if e.key in ranges and e.key not in set_aside]
        check_shards(self._store, listed)
        whole: dict[str, dict[str, Entry]] = {}
        for entry in listed:
            if (earlier == count and not may_grow) or ranges[entry.key].stop <= earlier:
                whole.setdefault(entry.key, {})[entry.group] = entry
        self.known |= {key: Produced(entries) for key, entries in whole.items()}
