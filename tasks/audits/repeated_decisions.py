"""One decision in several rows that are no exact copies, as a join or a table of each row's versions leaves it.

Rows that share an id may well be the items of one page, and the id is then just their unit. They are doubted only
where that does not settle it: where counting each decision once would give another mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...storage.batch import Batch, Floats, Ints
from ...storage.doubts import NOTABLE_BIAS, Doubt, Spoils
from ...storage.logs.ingest.roles import is_id_name, words_of
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from ..statistics.groups import hashed_keys
from ..support.splitmix import mix
from .audit import Tally, action_keys, extra_columns, own_name, times
from .copies import row_hashes, sampling_rate

_DECISIONS = {"request", "req", "decision", "impression", "exposure", "assignment", "event", "auction"}
_MOST_IDS, _MOST_CLOCKS = 3, 2
_FEWEST_REPEATS = 10
_BEYOND_CHANCE = 3.5  # Standard errors.


@dataclass(frozen=True)
class RepeatedDecisions:
    """Of a log with one row an episode.

    Attributes:
        ids: The columns that may name a decision: alone if they are named so, or else with the log's time.
        time, per_second: The log's own time, and how many of its units make a second.
        clocks: Its other times, any of which may say when a row was last changed.
        one_in: One decision in this many is sampled.
    """

    codes: ClassVar = ("repeated decisions",)

    ids: tuple[str, ...]
    time: str | None
    per_second: float
    clocks: tuple[str, ...]
    one_in: int

    @staticmethod
    def of(manifest: Manifest) -> "RepeatedDecisions | None":
        layout, told = manifest.layout, manifest.layout.notes["import"]
        is_by_row = manifest.steps == manifest.episodes and "episode" not in told["columns"]
        if not is_by_row or "reward" not in layout.columns or told.get("duplicates") == "keep":
            return None
        time = layout.time if layout.time in layout.times else None
        ids = [name for name in extra_columns(layout) if is_id_name(own_name(name))]
        ids = sorted((name for name in ids if time or _names_decision(name)), key=_names_decision, reverse=True)
        clocks = tuple(name for name in extra_columns(layout) if name in layout.times and name != time)[:_MOST_CLOCKS]
        per_second = layout.notes["times"][time] if time else 1
        one_in = sampling_rate(manifest.episodes)
        return RepeatedDecisions(tuple(ids[:_MOST_IDS]), time, per_second, clocks, one_in) if ids else None

    @property
    def columns(self) -> list[str]:
        return [*self.ids, *filter(None, [self.time]), *self.clocks, "action", "reward"]

    def tally(self, batch: Batch) -> Tally:
        """For each id, the rows of a sample of its decisions."""
        seconds = times(batch, self.time) / self.per_second if self.time else np.zeros(len(batch))
        actions, clocks, tally = action_keys(batch), [times(batch, name) for name in self.clocks], {}
        for name in self.ids:
            keys, is_known = row_hashes(batch, name, 0), batch.present(name) & batch.finished
            if not _names_decision(name):  # A user may have many decisions in one minute, but hardly in one second.
                keys, is_known = mix(keys + hashed_keys(seconds).view(np.uint64)), is_known & (seconds % 60 > 0)
            rows = np.flatnonzero(is_known & np.isfinite(batch["reward"]) & (keys & np.uint64(self.one_in - 1) == 0))
            numbers = [batch["reward"][rows].astype(np.float64), *(clock[rows] for clock in clocks)]
            tally[name] = {"keys": np.stack([keys[rows].view(np.int64), actions[rows]]), "numbers": np.stack(numbers)}
        return tally

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        for name in self.ids:
            keys, actions = np.concatenate([tally[name]["keys"] for tally in tallies], axis=1)
            rewards, *clocks = np.concatenate([tally[name]["numbers"] for tally in tallies], axis=1)
            if (once := self._counted_once(keys, actions, rewards, clocks)) is not None:
                shared = repr(own_name(name)) + ("" if _names_decision(name) else " and the very time")
                text = (
                    f"some rows share {shared} with others, as after a join or in a table of each row's versions, "
                    f"and each counts as a decision. The mean reward is {rewards.mean():.3g} by row, and {once}. "
                    "Export one row for each decision. If each row is one, set `duplicates: keep` under `source`."
                )
                return noted([Doubt(self.codes[0], text, Spoils.DECISIONS)])
        return {}

    def _counted_once(self, keys: Ints, actions: Ints, rewards: Floats, clocks: Sequence[Floats]) -> str | None:
        """The mean of the decisions, in words, if it is notably another than that of the rows."""
        _, first, owner, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        repeats = len(keys) - len(sizes)
        if (sizes > 1).sum() < _FEWEST_REPEATS or (actions != actions[first][owner]).sum() > repeats / 20:
            return None  # Rows with actions of their own are decisions of their own.
        means = np.bincount(owner, rewards) / sizes
        by_row = (means - rewards.mean()) * sizes / sizes.mean()  # Each decision's share of the rows' error.
        readings = {"by decision": means}
        for name, clock in zip(self.clocks, clocks, strict=True):
            order, ends = np.lexsort((clock, owner)), np.cumsum(sizes)
            is_later = clock[order[ends - 1]] > clock[order[ends - sizes]]
            readings[f"in each one's latest row by {own_name(name)!r}"] = np.where(
                is_later, rewards[order[ends - 1]], means
            )
        for how, own in reversed(readings.items()):
            gap, root = abs(own.mean() - rewards.mean()), np.sqrt(len(sizes))
            if gap > max(_BEYOND_CHANCE * (own - by_row).std(), NOTABLE_BIAS * by_row.std()) / root + 1e-12:
                return f"{own.mean():.3g} {how}"
        return None


def _names_decision(column: str) -> bool:
    return not _DECISIONS.isdisjoint(words_of(own_name(column))[-2:])
