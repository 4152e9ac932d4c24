"""Rewards that arrive later than the decisions, in a table of their own, and their join to the log's rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Array, Floats, Ints, ragged_rows
from ...doubts import Doubt, Spoils
from ...errors import InputError, suggest
from ..arrow.convert import is_text, shown, to_numpy
from ..source import Cells, LateRewards, Settings, units_per_second
from .coerce import Values
from .roles import USUAL, find_column
from .schema import check_one_currency

_DAY = 86_400
_LONGEST_LULL = 30 * _DAY


class Timing(IntEnum):
    """When a reward came, beside a decision with its key. "Just" is by less than a day."""

    COUNTS = 0
    PERHAPS_LATE = 1  # Just late for a decision whose time of day is not known.
    JUST_LATE = 2
    JUST_EARLY = 3
    OUTSIDE = 4
    NO_DECISION = 5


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
        currencies: dict[str, str] = {}
        parts = [_reward_rows(values, settings, file, currencies) for file, values in chunks]
        check_one_currency(currencies)
        coded = pa.chunked_array([keys for keys, _, _ in parts], pa.string()).combine_chunks().dictionary_encode()
        codes = to_numpy(coded.indices)
        order = np.argsort(codes, kind="stable")
        value, time = (np.concatenate([np.zeros(0), *(part[k] for part in parts)])[order] for k in (1, 2))
        return RewardTable(
            np.array(coded.dictionary.to_pylist(), np.dtypes.StringDType()), np.bincount(codes), value, time
        )

    @cached_property
    def _key_cells(self) -> Cells:
        return pa.array(self.keys.tolist(), pa.string())

    @cached_property
    def _has_only_dates(self) -> bool:
        return bool((self.time % _DAY == 0).all() and (self.time > _DAY).all())

    def join(self, keys: Cells, time: Floats | None, late: LateRewards) -> tuple[Floats, Ints]:
        """Each decision's reward, and [claim, 2] the rows of this table that have its key, each with its `Timing`."""
        code = to_numpy(pc.index_in(keys.cast(pa.string()), self._key_cells), -1)
        found = np.flatnonzero(code >= 0)
        sizes = self.counts[code[found]]
        rows = ragged_rows((np.cumsum(self.counts) - self.counts)[code[found]], sizes)
        decision = np.repeat(found, sizes)
        timing = np.full(len(rows), Timing.COUNTS)
        if late.within is not None and time is not None and len(rows):
            timing = self._timing(rows, time[decision], late.within)
        counts = timing == Timing.COUNTS
        total = np.bincount(decision[counts], self.value[rows[counts]], len(code))
        is_rewarded = np.bincount(decision[counts], minlength=len(code)) > 0
        return np.where(is_rewarded, total, late.default), np.stack([rows, timing], axis=1)

    def _timing(self, rows: Ints, decided: Floats, within: float) -> Ints:
        """Rewards that have only dates are set against the decision's date, or those of its own day would be lost."""
        if self._has_only_dates and within < _DAY:
            raise InputError("the rewards have dates and no times of day, so `rewards.within` must be at least 1d.")
        delay = self.time[rows] - (decided - decided % _DAY if self._has_only_dates else decided)
        has_no_hour = (decided % _DAY == 0).all() and not self._has_only_dates
        cases = {
            Timing.OUTSIDE: (delay <= -_DAY) | (delay >= within + _DAY),
            Timing.JUST_EARLY: delay < 0,
            Timing.PERHAPS_LATE if has_no_hour else Timing.JUST_LATE: delay > within,
        }
        return np.select(list(cases.values()), list(cases), Timing.COUNTS)

    def _repeats(self, key_of: Ints) -> int:
        """How many rows equal an earlier one. Times that are only dates cannot tell two events from a copy."""
        import pandas as pd

        rows = pd.DataFrame({"key": key_of, "time": self.time, "value": self.value})
        return int(rows[self.time % _DAY > 0].duplicated().sum())

    def check_join(self, claims: Sequence[Ints], settings: Settings, log_newest: float | None) -> Iterator[Doubt]:
        """Refuse a join that cannot be right, and give its doubts. `claims` are what `join` gave for the whole log."""
        late, (rows, timings) = settings.late_rewards, np.concatenate([np.zeros((0, 2), np.int64), *claims]).T
        counted = np.bincount(rows[timings == Timing.COUNTS], minlength=len(self.value))
        timing = np.full(len(self.value), Timing.NO_DECISION)
        np.minimum.at(timing, rows, timings)
        has_key = timing != Timing.NO_DECISION
        key_of = np.repeat(np.arange(len(self.keys)), self.counts)
        if len(self.value) and not has_key.any():
            raise InputError(f"no {late.key!r} among the rewards, such as {self.keys[0]!r}, is in the log.")
        if (counted > 1).any() and "outcome" not in settings.named:
            raise InputError(
                f"the reward for {late.key} {self.keys[key_of[counted.argmax()]]!r} fits {counted.max()} rows "
                "of the log, and would count for each. Join on a key that names one decision. "
                "If the key names an episode, name the rewards' column as `columns.outcome`."
            )
        if not len(self.value):
            text = f"the table of rewards has no rows, so every decision gets {late.default:g}."
            yield Doubt("no rewards", text, Spoils.DECISIONS)
            return
        total = f"of {len(self.value):,} rewards"
        if (strays := int((~has_key).sum())) > 0.05 * len(self.value):
            example = self.keys[key_of[has_key.argmin()]]
            text = f"{strays:,} {total} have a {late.key!r} that the log lacks, such as {example!r}."
            yield Doubt("stray rewards", text, Spoils.NOTHING)
        if repeats := self._repeats(key_of):
            text = f"{repeats:,} {total} repeat another's key, time and value. Each copy counts."
            yield Doubt("repeated rewards", text, Spoils.NOTHING)
        if late.within is not None and log_newest is not None:
            yield from _timing_doubts(timing)
            yield from self._coverage_doubts(late, late.within, log_newest)

    def newest(self, log_newest: float | None, within: float | None) -> float:
        """How far the table reaches. A date far past all others, such as 2099-12-31, would end every wait."""
        times = np.unique(self.time[~np.isnan(self.time)])
        if log_newest is not None:
            gaps = times - np.maximum(np.append(-np.inf, times[:-1]), log_newest)
            times = times[~np.logical_or.accumulate(gaps > max(within or 0, _LONGEST_LULL))]
        return float(times.max(initial=-np.inf))

    def _coverage_doubts(self, late: LateRewards, within: float, log_newest: float) -> Iterator[Doubt]:
        """The doubts about whether the table covers the log's time."""
        if np.isnan(self.time).all():
            yield Doubt(
                "untimed rewards",
                "the rewards have no times, so each counts however late it came, and `within` only makes recent "
                "decisions wait. If they have a column of times, name it with `rewards.time`.",
                Spoils.NOTHING,
            )
            return
        newest = self.newest(log_newest, within)
        if far := int((self.time > newest).sum()):
            yield Doubt(
                "far rewards",
                f"{far:,} of the rewards are dated long after all the rest, and do not count.",
                Spoils.NOTHING,
            )
        lulls = np.diff(np.unique(self.time[self.time <= newest]))
        usual = max(2 * lulls.max(), within / 4) if len(lulls) >= 10 else within
        if np.isfinite(newest) and log_newest - newest > min(usual, within):
            yield Doubt(
                "old rewards",
                f"the rewards stop {(log_newest - newest) / _DAY:.1f} days before the log does. If their table "
                f"is out of date, later decisions wrongly get the default of {late.default:g}.",
                Spoils.DECISIONS,
            )


def _timing_doubts(timing: Ints) -> Iterator[Doubt]:
    """`timing` is that of each reward, beside the decision that it fits best."""
    total, count = f"of {len(timing):,} rewards", np.bincount(timing, minlength=len(Timing))
    if (untimely := count[Timing.PERHAPS_LATE : Timing.NO_DECISION].sum()) > 0.5 * len(timing):
        yield Doubt(
            "untimely rewards",
            f"{untimely:,} {total} came before their decision or after `within`, and do not count. "
            "Check that both tables use one time zone.",
            Spoils.DECISIONS,
        )
    elif count[Timing.JUST_EARLY] > 0.02 * len(timing):
        yield Doubt(
            "early rewards",
            f"{count[Timing.JUST_EARLY]:,} {total} came less than a day before their decision, and do not count. "
            "Check that both tables use one time zone.",
            Spoils.NOTHING,
        )
    if count[Timing.PERHAPS_LATE] > 0.02 * len(timing):
        yield Doubt(
            "undated decisions",
            "the decisions have dates and no times of day, so `within` runs from midnight. "
            f"{count[Timing.PERHAPS_LATE]:,} {total} miss it by less than a day, and do not count. "
            "To count them, add a day to `within`.",
            Spoils.NOTHING,
        )


def _reward_rows(
    values: Values, settings: Settings, file: str, currencies: dict[str, str]
) -> tuple[Cells, Floats, Floats]:
    """Each row's key, value and time. `currencies` gains the file's name under each sign that it uses."""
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
        seconds = seconds / units_per_second(float(np.median(seconds)))
    others = [name for name in names if name not in (key, time)]
    value, signs = _reward_values(values, settings, others, file)
    currencies |= dict.fromkeys(signs, file)
    return values.ids(key).cast(pa.string()), value, seconds


def _reward_values(values: Values, settings: Settings, names: list[str], file: str) -> tuple[Floats, list[str]]:
    """The rewards and their currencies. A table of keys and times alone lists events, of which each counts 1."""
    named = settings.named.get(joined_role(settings))
    name = find_column([named] if named else USUAL["reward"].split(), names)
    if name is None and not named and all(is_text(values.extra(other)) for other in names):
        return np.ones(len(values.chunk.rows)), []
    if name is None:
        raise InputError(
            f"{file}: there is no column {named or 'reward'!r}. Name the one that holds the rewards with "
            f"`columns.{joined_role(settings)}`. {suggest(named or 'reward', names)}"
        )
    fill = np.nan if settings.missing_reward is None else settings.missing_reward
    value = to_numpy(values.floats(name, advise_skip=False), fill)
    cells = values.columns[name]
    values.faults.add(
        ~np.isfinite(value), name, lambda row: f"found {shown(cells, row)}, but expected a finite reward.", fatal=True
    )
    return value, values.currencies(name)


def joined_role(settings: Settings) -> str:
    """The role that the table of rewards fills."""
    return next((role for role in ("reward", "outcome", "cost") if role in settings.named), "reward")


def key_column(names: list[str], late: LateRewards, file: str) -> str:
    if (key := find_column([late.key], names)) is None:
        raise InputError(f"{file}: there is no column {late.key!r} for `rewards.key`. {suggest(late.key, names)}")
    return key
