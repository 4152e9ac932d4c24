"""Which episodes go in which shard.

The plan is saved before work starts, so a killed run resumes on a cluster of any size. Each
numbered version lists all shard boundaries and only ever appends to the one before.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from ...storage.errors import InputError
from ...storage.store import Store
from ...tasks.rollout.arrangement import MOST_WAITING_HOSTS, full_batch
from ...tasks.rollout.costs import FULLEST_BATCH, Costs
from ...tasks.rollout.frames import FRAME_BYTES
from ...tasks.rollout.task import Produced

MAX_SHARDS = 100_000
SHARD_BYTES = 64 << 20
SHARD_SECONDS = 16.0

_SET_UP_SECONDS = 0.1
_BYTES_A_STEP = 64  # About what an action, its probability and a reward take.
_WORK_OVER_FIXED = 4  # A shard's episodes should take this many times its fixed cost.
_SLOW_SHARD_FACTOR = 4  # To fill a slow policy's batch, a shard may take this many times `SHARD_BYTES`.
_LARGEST_PILOT = 128
_TINY_JOB_EPISODES, _TINY_JOB_STEPS = 32, 8000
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
    if costs.unlike_slots:  # Each slot is to give as many as the others, and to show how it restarts.
        return 2 * costs.unlike_slots
    step_bytes = max(costs.step_bytes, 1)
    few = min(math.ceil(episodes / 64), 32, (64 << 10) // step_bytes)
    fitting = _SLOW_SHARD_FACTOR * SHARD_BYTES // (step_bytes * (costs.longest_episode or _USUAL_STEPS))
    full = min(_rows_a_shard(costs), fitting, _LARGEST_PILOT)
    if full <= few:
        return max(few, 1)
    return math.ceil(episodes / math.ceil(episodes / full))  # So that the rest makes whole batches too.


def _rows_a_shard(costs: Costs) -> int:
    """What a shard must hold to fill a slow policy's batch. A plain environment's batch may span many shards."""
    return 0 if costs.is_plain else full_batch(costs, costs.step_seconds)


def largest_without_pilot(episodes: int, costs: Costs) -> int | None:
    """The most episodes for a shard, where a pilot would cost more than it tells: in a tiny job, or a slow one."""
    if costs.trial is None:
        return None
    steps = costs.longest_episode or _USUAL_STEPS
    episode_bytes = (costs.stored_bytes + _BYTES_A_STEP) * steps
    seconds = costs.step_seconds + costs.row_seconds
    if not costs.is_costly:
        is_tiny = costs.longest_episode and episodes <= _TINY_JOB_EPISODES and episodes * steps <= _TINY_JOB_STEPS
        return episodes if is_tiny and episodes * episode_bytes <= SHARD_BYTES else None
    if costs.stored_bytes >= FRAME_BYTES and 4 * episode_bytes > SHARD_BYTES:
        return 1  # Its frames are then stored as they were compressed.
    at_once = MOST_WAITING_HOSTS if costs.waits else 1
    in_time = SHARD_SECONDS * at_once / max(seconds * costs.likely_steps, 1e-9)
    return max(int(min(SHARD_BYTES / episode_bytes, 2 ** round(math.log2(in_time)))), 1)


def tasks_of(shards: Sequence[range], costs: Costs, simulators: int, num_envs: int | None) -> list[Sequence[range]]:
    """Share shards among workers. A task takes only what a full batch needs, and each of `simulators` gets one."""
    batch = num_envs or max(full_batch(costs, costs.step_seconds), MOST_WAITING_HOSTS if costs.waits else 1)
    count = min(max(sum(map(len, shards)) // (2 * batch), simulators), len(shards))
    if not costs.is_plain:
        count = len(shards)
    return [shards[len(shards) * task // count : len(shards) * (task + 1) // count] for task in range(count)]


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
    most = max(most, min(_rows_a_shard(costs), _SLOW_SHARD_FACTOR * most))
    if timed and pilot.run_seconds:
        cost = ShardCost.of(pilot, episodes, costs)
        seconds = max(SHARD_SECONDS, 10 * pilot.start_seconds, _WORK_OVER_FIXED * cost.fixed_seconds)
        # A power of two, so that the noise in a timing seldom changes the plan.
        most = min(most, 2 ** round(math.log2(seconds / cost.seconds_each)))
    return max(int(most), 1)


def as_measured(costs: Costs, made: Mapping[range, Produced]) -> Costs:
    """With what these shards of a plain environment have shown."""
    timed = [shard for shard in made.values() if shard.stepping_seconds]
    if not timed:
        return costs
    steps, episodes = (sum(getattr(shard.entries[""], count) for shard in timed) for count in ("steps", "episodes"))
    cpu_seconds = sum(shard.stepping_cpu_seconds for shard in timed) / steps
    # A whole run's waits include those for a busy machine, which a trial's do not.
    waiting = costs.step_seconds - costs.step_cpu_seconds
    seconds = cpu_seconds + waiting if costs.trial else sum(shard.stepping_seconds for shard in timed) / steps
    return replace(costs, episode_steps=steps / episodes, step_seconds=seconds, step_cpu_seconds=cpu_seconds)


def even_sizes(episodes: int, largest: int, simulators: int) -> list[int]:
    """Equal shards, and the same number for each simulator: two or more, to even out their ends."""
    rounds = max(math.ceil(episodes / largest / simulators), min(simulators, 2))
    return _equal_sizes(episodes, math.ceil(episodes / (rounds * simulators)))


def _equal_sizes(episodes: int, size: int) -> list[int]:
    check_shard_count(count := math.ceil(episodes / size))
    return [size] * count


def whole_rounds(episodes: int, largest: int, slots: int) -> list[int]:
    """Equal shards that give each of a native environment's slots equally many episodes."""
    size = math.ceil(even_sizes(episodes, largest, 1)[0] / slots) * slots
    return _equal_sizes(episodes, size)
