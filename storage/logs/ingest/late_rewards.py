"""Rewards that arrive later than the decisions, in a table of their own, and their join to the log's rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Array, Floats, Ints, ragged_rows
from ...errors import InputError, suggest
from ..arrow.convert import is_text, shown, to_numpy
from ..source import Cells, LateRewards, Settings, units_per_second
from .coerce import Values
from .roles import USUAL, find_column


@dataclass(frozen=True)
class RewardTable:
    """The rows of all files of rewards, in order of key.

    Attributes:
        keys: [key] each distinct key, as text.
        counts: [key] how many rows have it.
        value: [row]
        time: [row] in seconds, or NaN if the table has no times.
    """

    keys: Array
    counts: Ints
    value: Floats
    time: Floats

    @staticmethod
    def of(chunks: Iterable[tuple[str, Values]], settings: Settings) -> "RewardTable":
        """`chunks` are the files' columns, each with its file's name."""
        parts = [_reward_rows(values, settings, file) for file, values in chunks]
        coded = pa.chunked_array([keys for keys, _, _ in parts], pa.string()).combine_chunks().dictionary_encode()
        codes = to_numpy(coded.indices)
        order = np.argsort(codes, kind="stable")
        value, time = (np.concatenate([np.zeros(0), *(part[k] for part in parts)])[order] for k in (1, 2))
        return RewardTable(
            np.array(coded.dictionary.to_pylist(), np.dtypes.StringDType()), np.bincount(codes), value, time
        )

    @cached_property
    def newest(self) -> float:
        return float(np.fmax.reduce(self.time, initial=-np.inf))

    @cached_property
    def _key_cells(self) -> Cells:
        return pa.array(self.keys.tolist(), pa.string())

    def join(self, keys: Cells, time: Floats | None, late: LateRewards) -> tuple[Floats, Ints]:
        """Each decision's reward, and the rows of this table that have its key.

        A row that came too early or too late to count is given as `-1 - row`.
        """
        code = to_numpy(pc.index_in(keys.cast(pa.string()), self._key_cells), -1)
        found = np.flatnonzero(code >= 0)
        sizes = self.counts[code[found]]
        rows = ragged_rows((np.cumsum(self.counts) - self.counts)[code[found]], sizes)
        decision = np.repeat(found, sizes)
        counts = np.ones(len(rows), dtype=bool)
        if late.within is not None and time is not None:
            delay = self.time[rows] - time[decision]
            counts = ~((delay < 0) | (delay > late.within))
        total = np.bincount(decision[counts], self.value[rows[counts]], len(code))
        is_rewarded = np.bincount(decision[counts], minlength=len(code)) > 0
        return np.where(is_rewarded, total, late.default), np.where(counts, rows, -1 - rows)

    def _repeats(self, key_of: Ints) -> int:
        """How many rows equal an earlier one. Times that are only dates cannot tell two events from a copy."""
        import pandas as pd

        rows = pd.DataFrame({"key": key_of, "time": self.time, "value": self.value})
        return int(rows[self.time % 86400 > 0].duplicated().sum())

    def check_join(self, claims: Sequence[Ints], settings: Settings, log_newest: float | None) -> dict[str, str]:
        """Refuse a join that cannot be right, and give its doubts. `claims` are what `join` gave for the whole log."""
        late, rows = settings.late_rewards, np.concatenate([np.zeros(0, np.int64), *claims])
        counted = np.bincount(rows[rows >= 0], minlength=len(self.value))
        has_key = (counted > 0) | (np.bincount(-1 - rows[rows < 0], minlength=len(self.value)) > 0)
        key_of = np.repeat(np.arange(len(self.keys)), self.counts)
        if len(self.value) and not has_key.any():
            raise InputError(f"no {late.key!r} among the rewards, such as {self.keys[0]!r}, is in the log.")
        if (counted > 1).any() and "outcome" not in settings.named:
            raise InputError(
                f"the reward for {late.key} {self.keys[key_of[counted.argmax()]]!r} fits {counted.max()} rows "
                "of the log, and would count for each. Join on a key that names one decision. "
                "If the key names an episode, name the rewards' column as `columns.outcome`."
            )
        doubts = {}
        total = f"of {len(self.value):,} rewards"
        if (strays := int((~has_key).sum())) > 0.05 * len(self.value):
            example = self.keys[key_of[has_key.argmin()]]
            doubts["stray rewards"] = f"{strays:,} {total} have a {late.key!r} that the log lacks, such as {example!r}."
        if (untimely := int((has_key & (counted == 0)).sum())) > 0.5 * len(self.value):
            doubts["untimely rewards"] = (
                f"{untimely:,} {total} came before their decision or after `within`, and do not count. "
                "Check that both tables use one time zone."
            )
        if repeats := self._repeats(key_of):
            doubts["repeated rewards"] = f"{repeats:,} {total} repeat another's key, time and value. Each copy counts."
        if late.within is not None and log_newest is not None and -np.inf < self.newest < log_newest - late.within:
            doubts["old rewards"] = (
                f"the rewards stop {(log_newest - self.newest) / 86400:.1f} days before the log does. If their table "
                f"is out of date, later decisions wrongly get the default of {late.default:g}."
            )
        return doubts


def _reward_rows(values: Values, settings: Settings, file: str) -> tuple[Cells, Floats, Floats]:
    """Each row's key, value and time."""
    late, names = settings.late_rewards, list(values.columns)
    key = key_column(names, late, file)
    time = find_column([late.time] if late.time else [settings.named.get("time", ""), *USUAL["time"].split()], names)
    time = time or (None if late.time else next((n for n in names if n != key and values.holds_times(n)), None))
    if late.time and time is None:
        raise InputError(f"{file}: there is no column {late.time!r} for `rewards.time`. {suggest(late.time, names)}")
    seconds = np.full(len(values.chunk.rows), np.nan)
    if time is not None and late.within is not None:
        seconds = to_numpy(values.order(time, counts=False), np.nan)
        values.faults.add(np.isnan(seconds), time, lambda _: "it is empty, and `within` needs a time.", fatal=True)
        seconds = seconds / units_per_second(seconds.max())
    others = [name for name in names if name not in (key, time)]
    return values.ids(key).cast(pa.string()), _reward_values(values, settings, others, file), seconds


def _reward_values(values: Values, settings: Settings, names: list[str], file: str) -> Floats:
    """A table of keys and times alone lists events, such as clicks, of which each counts 1."""
    named = settings.named.get(joined_role(settings))
    name = find_column([named] if named else USUAL["reward"].split(), names)
    if name is None and not named and all(is_text(values.extra(other)) for other in names):
        return np.ones(len(values.chunk.rows))
    if name is None:
        raise InputError(
            f"{file}: there is no column {named or 'reward'!r}. Name the one that holds the rewards with "
            f"`columns.{joined_role(settings)}`. {suggest(named or 'reward', names)}"
        )
    value = to_numpy(values.floats(name), np.nan if settings.missing_reward is None else settings.missing_reward)
    cells = values.columns[name]
    values.faults.add(
        ~np.isfinite(value), name, lambda row: f"found {shown(cells, row)}, but expected a finite reward.", fatal=True
    )
    return value


def joined_role(settings: Settings) -> str:
    """The role that the table of rewards fills."""
    return next((role for role in ("reward", "outcome", "cost") if role in settings.named), "reward")


def key_column(names: list[str], late: LateRewards, file: str) -> str:
    if (key := find_column([late.key], names)) is None:
        raise InputError(f"{file}: there is no column {late.key!r} for `rewards.key`. {suggest(late.key, names)}")
    return key
