"""Rewards that arrive later than the decisions, in a table of their own, and their join to the log's rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Array, Floats, Ints, ragged_rows
from ...doubts import Doubt, Spoils, is_notable_loss
from ...errors import InputError
from ..arrow.convert import to_numpy
from ..source import Cells, LateRewards, Settings
from .coerce import Values
from .fingerprints import are_copies, fingerprints
from .reward_rows import reward_rows
from .schema import check_one_currency

_DAY = 86_400
_LONGEST_LULL = 30 * _DAY
_SURELY_SOME = 20  # A day that should have so many rewards does not lack them all by chance.
_MOST_OF_THE_LOG = 0.75  # Delays that reach this share of a log's time may well go on beyond it.


class Timing(IntEnum):
    """When a reward came, beside a decision with its key. "Just" is by less than a day."""

    COUNTS = 0
    PERHAPS_LATE = 1  # Just late for a decision whose time of day is not known.
    JUST_LATE = 2
    JUST_EARLY = 3
    OUTSIDE = 4
    MISSPELT = 5  # The decision's key differs in its case, or in spaces at its ends.
    NO_DECISION = 6


class Claims(NamedTuple):
    """[claim] a row of rewards, a decision that has its key, and its `Timing`. `decided` is [decision], in seconds."""

    rows: Ints
    decisions: Ints
    timing: Ints
    decided: Floats | None

    def summary(self, fingerprints: Ints | None) -> dict[str, Any]:
        """What `check_join` needs. `fingerprints` are the decisions', if their copies are to be dropped."""
        decided = np.full(1, np.nan) if self.decided is None else self.decided
        days, counts = np.unique(decided[~np.isnan(decided)] // _DAY, return_counts=True)
        return {
            "days": days,
            "decisions": counts,
            "rows": self.rows,
            "timing": self.timing,
            "decided": decided[self.decisions] if self.decided is not None else np.full(len(self.rows), np.nan),
            "copies": self.rows[:0] if fingerprints is None else fingerprints[self.decisions] + self.rows,
            "oldest": np.fmin.reduce(decided, keepdims=True),
        }


class Joined(NamedTuple):
    """What the join of the whole log shows. Times are in seconds.

    Attributes:
        reach: The time up to which rewards are known.
        wait: How long a decision waits for its reward, if any does.
        oldest: The time of the first decision, or NaN.
    """

    doubts: list[Doubt]
    reach: float
    wait: float | None
    oldest: float


class Span(NamedTuple):
    """A file's rows, the times of its first and last, and how many rows all files have between those."""

    rows: int
    first: float | None
    last: float | None
    all_rows: int


@dataclass(frozen=True)
class RewardTable:
    """The rows of all files of rewards, in order of key.

    Attributes:
        keys: [key] each distinct key, as text.
        counts: [key] how many rows have it.
        value: [row]
        time: [row] in seconds, or NaN if the table has no times.
        file: [row] the place of its file among `files`.
        copies: How many rows are exact copies, and share an id or a time of day.
        restated: How many rows repeat the key and the reward of another, under a new status.
    """

    keys: Array
    counts: Ints
    value: Floats
    time: Floats
    file: Ints
    files: list[str]
    copies: int
    restated: int

    @staticmethod
    def of(chunks: Iterable[tuple[str, Values]], settings: Settings) -> "RewardTable":
        """`chunks` are the files' columns, each with its file's name."""
        currencies: dict[str, str] = {}
        named = [(file, reward_rows(values, settings, file, currencies)) for file, values in chunks]
        check_one_currency(currencies)
        files, parts = list(dict.fromkeys(file for file, _ in named)), [part for _, part in named]
        places = {file: place for place, file in enumerate(files)}
        file = np.repeat([places[file] for file, _ in named], [len(part.value) for part in parts]).astype(np.int64)
        keys = pa.chunked_array([part.keys for part in parts], pa.string()).combine_chunks()
        value = np.concatenate([np.zeros(0), *(part.value for part in parts)])
        time = np.concatenate([np.zeros(0), *(part.time for part in parts)])
        rest = np.concatenate([np.zeros(0, np.int64), *(part.rest for part in parts)])
        coded = keys.dictionary_encode()
        codes = to_numpy(coded.indices)
        content = {"key": codes, "value": value, "time": time, "rest": rest}
        is_copy = are_copies(fingerprints({name: pa.array(own) for name, own in content.items()}, len(codes)))
        is_copy = is_copy & (
            (time % _DAY > 0) | any(part.has_id for part in parts)
        )  # A date cannot tell two events apart.
        status = np.concatenate([np.zeros(0, np.int64), *(part.status for part in parts)])
        restated = _restated(codes[value != 0], value[value != 0], status[value != 0])
        order = np.argsort(codes, kind="stable")
        order = order[~is_copy[order]] if settings.duplicates == "drop" else order
        texts = np.array(coded.dictionary.to_pylist(), np.dtypes.StringDType())
        counts = np.bincount(codes[order], minlength=len(texts))
        return RewardTable(texts, counts, value[order], time[order], file[order], files, int(is_copy.sum()), restated)

    @cached_property
    def _key_cells(self) -> Cells:
        return pa.array(self.keys.tolist(), pa.string())

    @cached_property
    def _folded_keys(self) -> Cells:
        return _folded(self._key_cells)

    @cached_property
    def _has_only_dates(self) -> bool:
        return bool((self.time % _DAY == 0).all() and (self.time > _DAY).all())

    def join(self, keys: Cells, time: Floats | None, late: LateRewards) -> tuple[Floats, Claims]:
        """Each decision's reward, and the rows of this table that have its key."""
        code = to_numpy(pc.index_in(keys.cast(pa.string()), self._key_cells), -1)
        is_exact = code >= 0
        code = np.where(is_exact, code, to_numpy(pc.index_in(_folded(keys), self._folded_keys), -1))
        found = np.flatnonzero(code >= 0)
        sizes = self.counts[code[found]]
        rows = ragged_rows((np.cumsum(self.counts) - self.counts)[code[found]], sizes)
        decision = np.repeat(found, sizes)
        timing = np.full(len(rows), Timing.COUNTS)
        if late.within is not None and time is not None and len(rows):
            timing = self._timing(rows, time[decision], late.within)
        timing = np.where(is_exact[decision], timing, Timing.MISSPELT)
        counts = timing == Timing.COUNTS
        total = np.bincount(decision[counts], self.value[rows[counts]], len(code))
        is_rewarded = np.bincount(decision[counts], minlength=len(code)) > 0
        return np.where(is_rewarded, total, late.default), Claims(rows, decision, timing, time)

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

    def check_join(self, claims: Sequence[Mapping[str, Array]], settings: Settings, log_newest: float | None) -> Joined:
        """Refuse a join that cannot be right, and give its doubts. `claims` are the summaries of the whole log's."""
        rows, timings, decided, copies, oldest = (
            np.concatenate([each[name] for each in claims])
            for name in ("rows", "timing", "decided", "copies", "oldest")
        )
        if len(copies):
            rows, timings, decided = (values[~are_copies(copies)] for values in (rows, timings, decided))
        doubts = list(self._join_doubts(rows, timings, settings))
        wait, first = settings.wait, float(np.fmin.reduce(oldest))
        reach = self._reach(log_newest, wait)
        if log_newest is None or not len(self.value):
            return Joined(doubts, reach, wait, first)
        if wait is not None:
            doubts += self._coverage_doubts(settings.late_rewards, wait, log_newest)
        elif len(delays := (self.time[rows] - decided)[(self.time[rows] <= reach) & ~np.isnan(decided)]):
            doubts += self._staleness(settings.late_rewards, np.inf, log_newest, reach)
            wait = _longest_usual_delay(delays) or None
            if wait and wait > _MOST_OF_THE_LOG * (max(log_newest, reach) - first):
                doubts.append(_still_arriving(wait))
                wait = None
        if np.isfinite(reach):
            doubts += _days_without_rewards(claims, decided[timings == Timing.COUNTS], reach - (wait or 0))
        return Joined(doubts, reach, wait, first)

    def _join_doubts(self, rows: Ints, timings: Ints, settings: Settings) -> Iterator[Doubt]:
        late = settings.late_rewards
        counted = np.bincount(rows[timings == Timing.COUNTS], minlength=len(self.value))
        timing = np.full(len(self.value), Timing.NO_DECISION)
        np.minimum.at(timing, rows, timings)
        has_key = timing < Timing.MISSPELT
        key_of = np.repeat(np.arange(len(self.keys)), self.counts)
        if len(self.value) and not has_key.any():
            raise InputError(f"no {late.key!r} among the rewards, such as {self.keys[0]!r}, is in the log.")
        if (counted > 1).any() and "outcome" not in settings.named:
            raise InputError(
                f"the reward for {late.key} {self.keys[key_of[counted.argmax()]]!r} fits {counted.max()} rows "
                "of the log, and would count for each. Join on a key that names one decision. "
                "If the key names an episode, name the rewards' column as `columns.outcome`. "
                "If the rows are exact copies, set `duplicates: drop`."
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
        if (is_misspelt := timing == Timing.MISSPELT).any():
            text = (
                f"{is_misspelt.sum():,} {total} do not count, since their {late.key!r} differs from the log's in its "
                f"case or its spaces, as {self.keys[key_of[is_misspelt.argmax()]]!r} does. Spell both tables' alike."
            )
            is_notable = is_notable_loss(int(is_misspelt.sum()), len(self.value))
            yield Doubt("misspelt keys", text, Spoils.DECISIONS if is_notable else Spoils.NOTHING)
        if self.copies and settings.duplicates is None:
            text = (
                f"{self.copies:,} {total} are exact copies of others, and each counts. If they were logged twice, "
                "set `duplicates: drop` under `source`. If each is real, set `duplicates: keep`."
            )
            yield Doubt("repeated rewards", text, Spoils.DECISIONS)
        if self.restated and settings.duplicates != "keep":
            text = (
                f"{self.restated:,} {total} repeat another's {late.key!r} and amount under a new status. Each counts. "
                "Keep one row for each in the table or, if each is a reward, set `duplicates: keep` under `source`."
            )
            is_notable = is_notable_loss(self.restated, len(self.value))
            yield Doubt("restated rewards", text, Spoils.DECISIONS if is_notable else Spoils.NOTHING)
        yield from _timing_doubts(timing)

    def _reach(self, log_newest: float | None, within: float | None) -> float:
        """How far the table reaches. A date far past all others, such as 2099-12-31, would end every wait."""
        times = np.unique(self.time[~np.isnan(self.time)])
        if log_newest is not None:
            gaps = times - np.maximum(np.append(-np.inf, times[:-1]), log_newest)
            times = times[~np.logical_or.accumulate(gaps > max(within or 0, _LONGEST_LULL))]
        return float(times.max(initial=-np.inf))

    def _coverage_doubts(self, late: LateRewards, within: float, log_newest: float) -> Iterator[Doubt]:
        """The doubts about whether the table covers the log's time."""
        if np.isnan(self.time).all():
            if late.time is not False:
                yield Doubt(
                    "untimed rewards",
                    "the rewards have no times, so each counts however late it came, and `within` only makes recent "
                    "decisions wait. Name their column of times with `rewards.time`, or accept that with `false`.",
                    Spoils.DECISIONS,
                )
            return
        reach = self._reach(log_newest, within)
        if far := int((self.time > reach).sum()):
            yield Doubt(
                "far rewards",
                f"{far:,} of the rewards are dated long after all the rest, and do not count. "
                "Correct their times, or remove them.",
                Spoils.DECISIONS if is_notable_loss(far, len(self.time)) else Spoils.NOTHING,
            )
        yield from self._staleness(late, within, log_newest, reach)

    def _staleness(self, late: LateRewards, within: float, log_newest: float, reach: float) -> Iterator[Doubt]:
        """`within` is infinite if the job gives none."""
        lulls = np.diff(np.unique(self.time[self.time <= reach]))
        usual = max(2 * lulls.max(), within / 4 if np.isfinite(within) else 0) if len(lulls) >= 10 else within
        if np.isfinite(reach) and log_newest - reach > min(usual, within):
            yield Doubt(
                "old rewards",
                f"the rewards stop {(log_newest - reach) / _DAY:.1f} days before the log does. If their table "
                f"is out of date, later decisions wrongly get the default of {late.default:g}.",
                Spoils.DECISIONS,
            )

    def spans(self, earlier: Mapping[str, Span], oldest: float) -> tuple[dict[str, Span], list[str]]:
        """A `Span` for each file, and the `earlier` files whose rewards the table lacks, which keep theirs.

        A file is not missed once the log has lost the decisions that it could reward: `oldest` is the log's first.
        """
        times = np.sort(self.time)

        def count(first: float | None, last: float | None) -> int:
            if first is None or last is None:
                return len(times)
            return int(np.searchsorted(times, last, "right") - np.searchsorted(times, first))

        sizes = np.bincount(self.file, minlength=len(self.files))
        ends = np.full((2, len(self.files)), np.nan)
        np.fmin.at(ends[0], self.file, self.time)
        np.fmax.at(ends[1], self.file, self.time)
        spans: dict[str, Span] = {}
        for name, size, (first, last) in zip(self.files, sizes.tolist(), ends.T.tolist(), strict=True):
            first, last = (None, None) if np.isnan(first) else (first, last)
            spans[name] = Span(size, first, last, count(first, last))
        lost = {
            name: span
            for name, span in earlier.items()
            if (name not in spans or 2 * spans[name].rows <= span.rows)
            and count(span.first, span.last) < span.all_rows
            and not (span.last is not None and span.last < oldest)
        }
        return spans | lost, list(lost)


def _restated(keys: Ints, value: Floats, status: Ints) -> int:
    """As an order is that has one row for being paid, and one for being shipped."""
    if not (status != status[:1]).any():
        return 0
    reward = {"key": pa.array(keys), "value": pa.array(value)}
    with_status = fingerprints(reward | {"status": pa.array(status)}, len(keys))
    return len(np.unique(with_status)) - len(np.unique(fingerprints(reward, len(keys))))


def _folded(keys: Cells) -> Cells:
    return pc.utf8_lower(pc.utf8_trim_whitespace(keys.cast(pa.string())))


def _days_without_rewards(claims: Sequence[Mapping[str, Array]], rewarded: Floats, until: float) -> Iterator[Doubt]:
    """A part of the table may be missing. `rewarded` has the time of each reward's decision."""
    days, place = np.unique(np.concatenate([each["days"] for each in claims]), return_inverse=True)
    decisions = np.bincount(place, np.concatenate([each["decisions"] for each in claims]), len(days))
    is_over, has_reward = (days + 1) * _DAY <= until, np.isin(days, rewarded // _DAY)
    if not has_reward.any():
        return
    expected = decisions * len(rewarded) / decisions[has_reward].sum()
    if (is_empty_day := is_over & ~has_reward & (expected >= _SURELY_SOME)).any():
        first = np.datetime64(int(days[is_empty_day][0]), "D")
        yield Doubt(
            "days without rewards",
            f"no decision has a reward on {is_empty_day.sum():,} of the log's days, such as {first}, where about "
            f"{expected[is_empty_day].sum():,.0f} would be usual. Their table may lack a part. If there really were "
            "none, `rewards: {time: false}` says so, and then every reward counts however late it came.",
            Spoils.DECISIONS,
        )


def _longest_usual_delay(delays: Floats) -> float:
    """So few rewards came later that losing them all would move their count by a quarter of its standard error."""
    return max(float(np.sort(delays)[-1 - int(np.sqrt(len(delays)) / 4)]), 0)


def _still_arriving(delay: float) -> Doubt:
    return Doubt(
        "rewards still arriving",
        f"rewards come up to {delay / _DAY:.3g} days after their decisions, which is most of the time that the log "
        "covers, so more may come for any decision. Say how late a reward counts with `rewards.within`. "
        "If no more can come, set `rewards.time: false`.",
        Spoils.DECISIONS,
    )


def _timing_doubts(timing: Ints) -> Iterator[Doubt]:
    """`timing` is that of each reward, beside the decision that it fits best."""
    total, count = f"of {len(timing):,} rewards", np.bincount(timing, minlength=len(Timing))
    if (untimely := count[Timing.PERHAPS_LATE : Timing.MISSPELT].sum()) > 0.5 * len(timing):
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
            # Rewards that have nothing to do with the decisions would fall on other days too.
            Spoils.DECISIONS if count[Timing.JUST_EARLY] > count[Timing.OUTSIDE] else Spoils.NOTHING,
        )
    if count[Timing.PERHAPS_LATE] > 0.02 * len(timing):
        yield Doubt(
            "undated decisions",
            "the decisions have dates and no times of day, so `within` runs from midnight. "
            f"{count[Timing.PERHAPS_LATE]:,} {total} miss it by less than a day, and do not count. "
            "To count them, add a day to `within`.",
            Spoils.NOTHING,
        )
