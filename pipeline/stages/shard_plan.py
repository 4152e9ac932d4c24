"""Which episodes go in which shard.

The plan is saved before work starts, so a killed run resumes on a cluster of any size. Each
numbered version lists all shard boundaries and only ever appends to the one before.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from ...storage.errors import InputError
from ...storage.store import Store
from ...tasks.rollout.costs import FULLEST_BATCH, Costs
from ...tasks.rollout.task import Produced

MAX_SHARDS = 100_000
SHARD_BYTES = 64 << 20
SHARD_SECONDS = 16.0

_SET_UP_SECONDS = 0.1
_SMALLEST_SHARD_SECONDS = 0.75
_WORK_OVER_FIXED = 4  # A shard's episodes should take this many times its fixed cost.
_SLOW_SHARD_FACTOR = 4  # To fill a slow policy's batch, a shard may take this many times `SHARD_BYTES`.
_LARGEST_PILOT = 128
_USUAL_STEPS = 1000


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

    def extend(self, episodes: int, size: int) -> None:
        """Plan up to `episodes`, in shards of `size`."""
        self.extend_by(episodes, _equal_sizes(episodes - self.end, size))

    def extend_by(self, episodes: int, sizes: Sequence[int], *, largest: int | None = None) -> None:
        """Plan up to `episodes`, in shards of these sizes. The loser of a race builds on the winner's plan.

        Args:
            largest: The most episodes that a shard should hold, remembered for later growth.
        """
        while self.end < episodes:
            ends = (self.end + taken for taken in accumulate(sizes))
            stops = [*self._stops, *(end for end in ends if end < episodes), episodes]
            check_shard_count(len(stops))
            document = {"stops": stops, "largest": largest or self.largest}
            self._store.put_document(f"{self._folder}/{self._version + 1}.json", document)
            self._load()


def check_shard_count(count: int) -> None:
    if count > MAX_SHARDS:
        raise InputError(f"this needs {count:,} shards, above the limit of {MAX_SHARDS:,}. Raise episodes_per_shard.")


def pilot_size(episodes: int, costs: Costs) -> int:
    """Few enough not to keep workers waiting, or to fill memory with images. But a slow policy gets a full batch."""
    step_bytes = max(costs.observation_bytes, 1)
    few = min(math.ceil(episodes / 64), 32, (64 << 10) // step_bytes)
    fitting = _SLOW_SHARD_FACTOR * SHARD_BYTES // (step_bytes * (costs.longest_episode or _USUAL_STEPS))
    full = min(costs.full_batch, fitting, _LARGEST_PILOT)
    if full <= few:
        return max(few, 1)
    return math.ceil(episodes / math.ceil(episodes / full))  # So that the rest makes whole batches too.


@dataclass(frozen=True)
class ShardCost:
    """A shard's time, in the part that it takes however few its episodes, and the part for each episode."""

    fixed_seconds: float
    seconds_each: float
    cpu_seconds_each: float

    @staticmethod
    def of(shard: Produced, episodes: int, costs: Costs) -> "ShardCost":
        """From a shard of this many episodes that has just been made."""
        # The first calls, which were timed, are often slower than a loop's. So the shard's own times set a limit.
        calls = min(shard.calls * costs.call_seconds, shard.run_seconds - shard.cpu_seconds + shard.acting_seconds)

        def each(seconds: float, set_up_seconds: float, in_calls: float) -> float:
            seconds = max(seconds - set_up_seconds, seconds / 4)
            # Even if the calls took all the time, episodes beyond the fullest batch need calls of their own.
            return max((seconds - in_calls) / episodes, seconds / max(episodes, FULLEST_BATCH))

        cpu_each = each(shard.cpu_seconds, shard.build_seconds, min(calls, shard.acting_seconds))
        # On the clock, a quick shard's time may be mostly set-up, or a wait for a busy machine.
        seconds_each = max(each(shard.run_seconds, _SET_UP_SECONDS, calls), cpu_each)
        return ShardCost(calls * min(shard.width / episodes, 1) + shard.build_seconds, seconds_each, cpu_each)


def largest_shard(pilot: Produced, episodes: int, costs: Costs, *, timed: bool) -> int:
    """The most episodes for a shard, from what a pilot of `episodes` took in memory and time."""
    size = sum(entry.memory_bytes for entry in pilot.entries.values())
    most = SHARD_BYTES * episodes / size
    most = max(most, min(costs.full_batch, _SLOW_SHARD_FACTOR * most))
    if timed and pilot.run_seconds:
        cost = ShardCost.of(pilot, episodes, costs)
        seconds = max(SHARD_SECONDS, 10 * pilot.start_seconds, _WORK_OVER_FIXED * cost.fixed_seconds)
        # A power of two, so that the noise in a timing seldom changes the plan.
        most = min(most, 2 ** round(math.log2(seconds / cost.seconds_each)))
    return max(int(most), 1)


def even_sizes(episodes: int, largest: int, simulators: int) -> list[int]:
    """Equal shards, and the same number for each simulator: two or more, to even out their ends."""
    rounds = max(math.ceil(episodes / largest / simulators), min(simulators, 2))
    return _equal_sizes(episodes, math.ceil(episodes / (rounds * simulators)))


def _equal_sizes(episodes: int, size: int) -> list[int]:
    check_shard_count(count := math.ceil(episodes / size))
    return [size] * count


def tapering_sizes(episodes: int, largest: int, processes: int, cost: ShardCost) -> list[int]:
    """Shards that shrink, so that processes which start at different times finish together.

    Each round shares two thirds of what is left, until a shard would be too small for its fixed cost.
    """
    check_shard_count(math.ceil(episodes / largest))
    least_seconds = max(_SMALLEST_SHARD_SECONDS, _WORK_OVER_FIXED * cost.fixed_seconds)
    smallest = math.ceil(least_seconds / cost.seconds_each)
    sizes: list[int] = []
    while episodes:
        share = math.ceil(episodes / processes)
        size = min(2 * share // 3 if share >= 3 * smallest else share, largest)
        for _ in range(min(processes, math.ceil(episodes / size))):
            sizes.append(min(size, episodes))
            episodes -= sizes[-1]
    return sizes
