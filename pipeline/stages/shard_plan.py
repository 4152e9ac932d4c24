"""Which episodes go in which shard.

The plan is saved before work starts, so a killed run resumes on a cluster of any size. Each
numbered version lists all shard boundaries and only ever appends to the one before.
"""

import math
from itertools import pairwise

from ...storage.errors import InputError
from ...storage.store import Store
from ...tasks.rollout.task import Produced

MAX_SHARDS = 100_000
SHARD_BYTES = 64 << 20
SHARD_SECONDS = 16.0
_SET_UP_SECONDS = 0.1


class ShardPlan:
    def __init__(self, store: Store, recipe_key: str) -> None:
        self._store, self._folder = store, f"plans/{recipe_key}"
        self._load()

    def _load(self) -> None:
        self._version = max(self._store.versions(self._folder), default=0)
        saved = self._store.get_document(f"{self._folder}/{self._version}.json") if self._version else {}
        self._stops: list[int] = saved.get("stops", [])
        self.largest: int | None = saved.get("largest")

    @property
    def end(self) -> int:
        return self._stops[-1] if self._stops else 0

    def ranges(self, episodes: int) -> list[range]:
        """The planned shards that hold any of the first `episodes`."""
        return [range(start, stop) for start, stop in pairwise([0, *self._stops]) if start < episodes]

    def extend(self, episodes: int, size: int, *, largest: int | None = None) -> None:
        """Plan up to `episodes`, in shards of `size`. The loser of a race builds on the winner's plan.

        Args:
            largest: The most episodes that a shard should hold, remembered for later growth.
        """
        while self.end < episodes:
            check_shard_count(len(self._stops) + math.ceil((episodes - self.end) / size))
            stops = [*self._stops, *range(self.end + size, episodes, size), episodes]
            document = {"stops": stops, "largest": largest or self.largest}
            self._store.put_document(f"{self._folder}/{self._version + 1}.json", document)
            self._load()


def check_shard_count(count: int) -> None:
    if count > MAX_SHARDS:
        raise InputError(f"this needs {count:,} shards, above the limit of {MAX_SHARDS:,}. Raise episodes_per_shard.")


def pilot_size(episodes: int, observation_bytes: int) -> int:
    """Few enough not to keep workers waiting, or to fill memory with images."""
    return max(min(math.ceil(episodes / 64), 32, (64 << 10) // max(observation_bytes, 1)), 1)


def largest_shard(pilot: Produced, episodes: int, *, timed: bool) -> int:
    """The most episodes for a shard, from what a pilot of `episodes` took in memory and time."""
    size = sum(entry.memory_bytes for entry in pilot.entries.values())
    most = SHARD_BYTES * episodes / size
    if timed and pilot.run_seconds:
        seconds = max(SHARD_SECONDS, 10 * pilot.start_seconds)
        # Part of a quick pilot's time is set-up, which does not grow with a shard.
        taken = max(pilot.run_seconds - _SET_UP_SECONDS, pilot.run_seconds / 4)
        # A power of two, so that the noise in a timing seldom changes the plan.
        most = min(most, 2 ** round(math.log2(seconds * episodes / taken)))
    return max(int(most), 1)


def even_size(episodes: int, largest: int, simulators: int) -> int:
    """A shard size that gives each simulator the same number of shards: two or more, to even out their ends."""
    rounds = max(math.ceil(episodes / largest / simulators), min(simulators, 2))
    return math.ceil(episodes / (rounds * simulators))
