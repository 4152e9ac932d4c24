"""Hands episodes to slots, and collects what each slot does in the shard that its episode belongs to."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Bools, Ints
from ...storage.doubts import Doubt
from ...storage.notes import Notes, merged, noted
from ..environments.innermost import CHANGED_REWARDS, same_rewards
from ..environments.simulator import Simulator
from ..policies.acting import TimeStep
from .buffer import Columns, RolloutBuffer
from .callbacks import EpisodeCallbacks
from .failures import Failures, with_filler_unmasked, zeros
from .frames import Compressor, Frames
from .omission import without_omitted
from .recipe import Recipe
from .report_buffer import EpisodeReports, ReportBuffer
from .scenarios import Values
from .seeding import noise_streams
from .stepper import GLOBAL_GENERATOR, Answer, Seen, global_generator_state


@dataclass(frozen=True)
class Finished:
    """A shard's episodes. Of the columns in `frames`, the batch has only the shape and the type."""

    episodes: range
    batch: Batch
    notes: Notes
    frames: Mapping[str, Frames]


@dataclass
class _Shard:
    """One whose episodes have not all ended. They are numbered from 0 here."""

    episodes: range
    seeds: list[int]
    values: list[Values]
    streams: list[int]
    reports: ReportBuffer
    failures: Failures
    running: int
    buffer: RolloutBuffer = field(default_factory=RolloutBuffer)
    frames: dict[str, Frames] = field(default_factory=dict)
    custom_metrics: Columns = field(default_factory=Columns)
    doubts: set[Doubt] = field(default_factory=set)


class Recorder:
    """Episodes start in order, whatever their shard, so a batch may span many shards.

    Args:
        first: An instance that says what all are like. It may have been closed.
        deliver: Is given each shard as soon as its last episode has ended.
        compressor: With one, large observations are compressed as they come.

    Attributes:
        time, streams: [slot] the steps that its episode has taken, and the key of that episode's noise.
        seconds, cpu_seconds: What the environments have taken so far.
    """

    def __init__(
        self,
        recipe: Recipe,
        shards: Sequence[range],
        first: Simulator,
        width: int,
        deliver: Callable[[Finished], None],
        compressor: Compressor | None = None,
    ) -> None:
        self._recipe, self._first, self._deliver, self._compressor = recipe, first, deliver, compressor
        self.spaces = first.spaces
        self._unopened, self._open = deque(enumerate(shards)), dict[int, _Shard]()
        self._waiting = deque[tuple[int, int]]()  # Episodes, each as its shard and its number within that.
        self._shard, self._episode, self.time = (np.zeros(width, np.int64) for _ in range(3))
        self.streams = np.zeros(width, np.uint64)
        self.seconds = self.cpu_seconds = 0.0
        self.describe_acting: Callable[[], str] = str
        self.skipped: dict[str, str] = {}
        self._callbacks: EpisodeCallbacks | None = None
        self._generator = global_generator_state() if width > 1 else None

    @property
    def is_done(self) -> bool:
        return not (self._open or self._unopened)

    def number(self, slot: int) -> int:
        """The dataset's number for a slot's episode."""
        shard, episode = self._place(slot)
        return shard.episodes[episode]

    def locate(self, slot: int) -> str:
        shard, episode = self._place(slot)
        return f"episode {shard.episodes[episode]} (seed {shard.seeds[episode]}), step {self.time[slot]}"

    def begin(self, slots: Sequence[int]) -> dict[int, int]:
        """Give the first of these slots the next episodes, while there are any. Returns their seeds."""
        seeds = {}
        for slot in slots:
            if not self._waiting and not self._open_next():
                break
            number, episode = self._waiting.popleft()
            shard = self._open[number]
            self._shard[slot], self._episode[slot], self.time[slot] = number, episode, 0
            self.streams[slot], seeds[slot] = shard.streams[episode], shard.seeds[episode]
        return seeds

    def values(self, slots: Iterable[int]) -> dict[int, Values]:
        """The tasks and drawn values of these slots' episodes, if the recipe has any."""
        places = {slot: self._place(slot) for slot in slots} if self._recipe.scenarios else {}
        return {slot: shard.values[episode] for slot, (shard, episode) in places.items()}

    def withdraw(self, slot: int) -> None:
        """Forget what a slot's episode has done, and make it the next to start."""
        shard, episode = self._place(slot)
        shard.buffer.forget(episode)
        for frames in shard.frames.values():
            frames.forget(episode)
        self._waiting.appendleft((int(self._shard[slot]), episode))

    def note(self, answer: Answer) -> None:
        self.seconds += answer.seconds
        self.cpu_seconds += answer.cpu_seconds
        for slot, doubt in answer.doubts:
            self._place(slot)[0].doubts.add(doubt)

    def add_starts(self, starts: Seen) -> None:
        if any(starts.infos):
            for shard, rows in self._by_shard(starts.slots):
                episodes = self._episode[starts.slots[rows]]
                shard.buffer.episodes.add_values("reset_info", episodes, _items(starts.infos, rows))

    def add_steps(self, slots: Ints, columns: Mapping[str, Array], infos: Sequence[Any]) -> None:
        columns, has_infos = self._kept(columns), any(infos)
        large = self._compressor.takes(columns) if self._compressor else []
        episodes, time = self._episode[slots], self.time[slots]
        for shard, rows in self._by_shard(slots):
            small = {name: values[rows] for name, values in columns.items() if name not in large}
            places = shard.buffer.add_step(episodes[rows], time[rows], small)
            if has_infos:
                shard.buffer.steps.add_values("info", places, _items(infos, rows))
            for name in large:
                if self._compressor and name not in shard.frames:
                    shard.frames[name] = Frames(name, columns[name][0], self._compressor)
                for row in np.arange(len(slots))[rows].tolist():
                    shard.frames[name].add(int(episodes[row]), columns[name][row])
        self.time[slots] = time + 1

    def add_reports(self, slot: int, reports: EpisodeReports) -> None:
        shard, episode = self._place(slot)
        shard.reports.add(episode, reports)

    def add_custom_metrics(self, slot: int, metrics: dict[str, Any], callbacks: EpisodeCallbacks) -> None:
        shard, episode = self._place(slot)
        shard.custom_metrics.add_values("episode", np.array([episode]), [metrics])
        self._callbacks = callbacks

    def end(self, slots: Ints, obs: Mapping[str, Array], terminated: Bools, truncated: Bools) -> None:
        columns = {f"final_{name}": values for name, values in self._kept(obs).items()}
        columns |= {"terminated": terminated, "truncated": truncated}
        for shard, rows in self._by_shard(slots):
            episodes = self._episode[slots[rows]]
            for name, values in columns.items():
                shard.buffer.episodes.add(name, episodes, values[rows])
            shard.running -= len(episodes)
            if not shard.running:
                del self._open[int(self._shard[slots[rows][0]])]
                self._deliver(self._finish(shard))

    def end_as_failed(self, slot: int, message: str, now: TimeStep | None, chosen: Mapping[str, Array]) -> None:
        """Its last step has no reward, and changes nothing. Zeros stand in for whatever was never given."""
        shard, episode = self._place(slot)
        shard.failures.add(episode, message)
        obs = zeros(self.spaces["obs"], "obs", 1) if now is None else now.obs
        rewards = {name: np.zeros(1) for name in ["reward", *(["raw_reward"] if self._first.watcher else [])]}
        infos = now.infos if now is not None and now.time[0] else [{}]
        slots, no = np.array([slot]), np.zeros(1, bool)
        self.add_steps(slots, {**obs, **(chosen or zeros(self.spaces["action"], "action", 1)), **rewards}, infos)
        self.end(slots, obs, no, no)

    def _place(self, slot: int) -> tuple[_Shard, int]:
        return self._open[int(self._shard[slot])], int(self._episode[slot])

    def _kept(self, columns: Mapping[str, Array]) -> Mapping[str, Array]:
        """Omitted observations are large, so they go at once."""
        if not self._recipe.omit:
            return columns
        return {
            name: values
            for name, values in columns.items()
            if not (name.startswith("obs") and self._recipe.omits(name))
        }

    def _by_shard(self, slots: Ints) -> Iterator[tuple[_Shard, Ints | slice]]:
        """Each shard that these slots work for, and their rows."""
        if len(self._open) == 1:
            yield next(iter(self._open.values())), slice(None)
            return
        numbers = self._shard[slots]
        for number in sorted(set(numbers.tolist())):
            yield self._open[number], np.flatnonzero(numbers == number)

    def _open_next(self) -> bool:
        if not self._unopened:
            return False
        number, episodes = self._unopened.popleft()
        seeds = self._recipe.reset_seeds(episodes).tolist()
        if self._recipe.seeds is None:
            seeds = list(map(self._first.reset_seed, episodes, seeds))
        streams = noise_streams(self._recipe.seed, np.arange(episodes.start, episodes.stop)).tolist()
        failures, values = Failures(episodes, seeds), self._recipe.values(episodes)
        self._open[number] = _Shard(episodes, seeds, values, streams, ReportBuffer(episodes), failures, len(episodes))
        self._waiting.extend((number, episode) for episode in range(len(episodes)))
        return True

    def _finish(self, shard: _Shard) -> Finished:
        batch = shard.buffer.finish(self.spaces).with_columns({"seed": np.array(shard.seeds, np.uint64)})
        batch = batch.with_columns({name: frames.outline(batch.steps) for name, frames in shard.frames.items()})
        if self._recipe.records_errors:
            batch = with_filler_unmasked(shard.failures.added_to(batch))
        doubts = [*sorted(shard.doubts, key=lambda doubt: doubt.code), *shard.failures.doubts]
        if "raw_reward" in batch and not same_rewards(batch["reward"], batch["raw_reward"]):
            doubts.insert(0, CHANGED_REWARDS)
        if self._generator not in (None, global_generator_state()):
            doubts.append(GLOBAL_GENERATOR)
        skipped = shard.buffer.skipped | self.skipped
        notes = noted(doubts) | {"skipped": skipped, "acting": {"summary": self.describe_acting()}}
        batch, notes = shard.reports.finish(batch, notes)
        if self._callbacks:
            batch, notes = self._callbacks.finish(shard.custom_metrics, batch, notes)
        batch, notes = without_omitted(self._first.amend(batch), notes, self._recipe.omit)
        if scenarios := self._recipe.scenarios:
            batch = scenarios.added_to(batch, np.array(shard.episodes), self._recipe.reset_seeds(shard.episodes))
        return Finished(shard.episodes, batch, merged(notes, self._first.notes, scenarios.notes), shard.frames)


def _items(values: Sequence[Any], rows: Ints | slice) -> Sequence[Any]:
    return values if isinstance(rows, slice) else [values[row] for row in rows.tolist()]
