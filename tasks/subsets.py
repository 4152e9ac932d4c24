"""Chooses episodes by their first step. A subset's manifest lists them where they are, and copies none."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from ..storage.batch import Array, Batch, Bools, root_of
from ..storage.doubts import Doubt, Spoils, is_notable_loss
from ..storage.errors import InputError, suggest
from ..storage.keys import content_key
from ..storage.layout import Layout, format_time
from ..storage.logs.ingest.roles import fold
from ..storage.manifest import Manifest, Part
from ..storage.notes import ImportNote, Notes, doubts_in, merged, noted
from ..storage.shard import Entry, as_ranges, expand_ranges
from .audits.cut_episodes import unfinished_doubts
from .audits.table import SUBSET_CODES, audits_of, tally_shard, with_findings
from .batches.columns import decoded, episode_values, find_column, follows_action, stored_column
from .batches.segments import NO_TIME, label

_DAY = 86_400
# What a recipe says of how the parent's own shards are found, which is not true of a subset.
_PARENT_ONLY = ("key", "settings", "agents", "reward_files", "lost_rewards")
_BY_OUTCOME = "chosen by outcome"
_CHOICES = ("action", "applied_action", "log_prob")
_UNFINISHED = ("headless", "gapped", "waiting")  # The doubts that say why episodes are unfinished.


@dataclass(frozen=True)
class Condition:
    """What one column must hold at an episode's first step. Bounds are inclusive.

    Attributes:
        column: The stored one, once it is `bound`.
        by_day: Whether the values are dates, each of which stands for its whole day.
    """

    name: str
    among: tuple[Any, ...] | None = None
    excluded: tuple[Any, ...] = ()
    at_least: Any = None
    at_most: Any = None
    column: str = ""
    by_day: bool = False

    def __str__(self) -> str:
        tests = {
            "is": " or ".join(map(label, self.among or ())),
            "is not": " or ".join(map(label, self.excluded)),
            "is at least": "" if self.at_least is None else label(self.at_least),
            "is at most": "" if self.at_most is None else label(self.at_most),
        }
        return f"{self.name} " + " and ".join(f"{verb} {value}" for verb, value in tests.items() if value)

    @property
    def listed(self) -> tuple[Any, ...]:
        return (*(self.among or ()), *self.excluded)

    def bound(self, layout: Layout) -> "Condition":
        """This condition with its values in the column's own type."""
        key = f"where.{self.name}"
        column = find_column(layout, self.name, key, features=True)
        bounds = [value for value in (self.at_least, self.at_most) if value is not None]
        is_time, is_text = column in layout.times, layout.columns[stored_column(column)].is_text
        if bounds and is_text and not is_time:
            raise InputError(f"{key}: {column} holds text, and a bound needs numbers or times.")
        convert = seconds_of if is_time else _as_text if is_text else _as_number
        try:
            return Condition(
                self.name,
                None if self.among is None else tuple(map(convert, self.among)),
                tuple(map(convert, self.excluded)),
                None if self.at_least is None else convert(self.at_least),
                None if self.at_most is None else convert(self.at_most),
                column,
                by_day=is_time and all(map(_is_date, [*self.listed, *bounds])),
            )
        except ValueError as error:
            raise InputError(f"{key}: {error}") from None

    def test(self, batch: Batch, layout: Layout) -> tuple[Bools, Bools]:
        """[episode] whether it passes, and for each of `listed`, whether an episode has it."""
        values, present = _first_values(batch, self.column, layout)
        values = values - values % _DAY if self.by_day else values
        # A float32 0.1 is not Python's 0.1, so values are compared in the column's precision.
        kind = values.dtype if values.dtype.kind in "fOT" else None

        def among(wanted: Sequence[Any]) -> Bools:
            return present & _is_among(values, np.array(wanted, kind))

        passes = ~among(self.excluded)
        if self.among is not None:
            passes &= among(self.among)
        if self.at_least is not None:
            passes &= present & (values >= np.array(self.at_least, kind))
        if self.at_most is not None:
            passes &= present & (values <= np.array(self.at_most, kind))
        return passes, _is_among(np.array(self.listed, kind), values[present])


def _is_among(values: Array, wanted: Array) -> Bools:
    if values.dtype.kind not in "OT":
        return np.isin(values, wanted)
    texts = set(wanted.tolist())  # NumPy would compare every pair.
    return np.array([value in texts for value in values.tolist()], dtype=bool)


def _first_values(batch: Batch, column: str, layout: Layout) -> tuple[Array, Bools]:
    if column in layout.times:
        return episode_values(batch.with_columns({column: layout.seconds(batch, column)}), column)
    values, present = episode_values(batch, column)
    return decoded(batch, column, values), present


def _as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date) else label(value)


def _as_number(value: Any) -> float:
    if not isinstance(value, int | float) or math.isnan(value):
        raise ValueError(f"the column holds numbers, and {value!r} is not one.")
    return value


def _is_date(value: Any) -> bool:
    return len(str(value)) == len("2026-11-01")


def seconds_of(value: Any) -> float:
    """A date or time in ISO 8601, as seconds since 1970. With no zone, it is in UTC."""
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a time. Write one as 2026-11-01 or 2026-11-01T09:30:00+01:00.") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@dataclass(frozen=True)
class Window:
    """When episodes must begin, in seconds: from `start` and before `stop`, or in the `last` before the latest time."""

    start: float = -math.inf
    stop: float = math.inf
    last: float | None = None

    def __str__(self) -> str:
        since = [] if self.start == -math.inf else [f"{'after' if self.last else 'from'} {format_time(self.start)}"]
        until = [] if self.stop == math.inf else [f"before {format_time(self.stop)}"]
        return "the time is " + " and ".join(since + until)

    def holds(self, seconds: Array) -> Bools:
        """The last 28 days of a daily log are 28 dates, so a moving window leaves out its start."""
        is_after = seconds > self.start if self.last else seconds >= self.start
        return np.asarray(is_after & (seconds < self.stop))

    def ending(self, spans: Sequence[Sequence[float]]) -> "Window":
        """With its start fixed, given each shard's `time_span`."""
        latest = max((span[2] for span in spans if span), default=None)
        return self if self.last is None or latest is None else replace(self, start=latest - self.last)

    def within(self, span: Sequence[float]) -> "Window":
        """One that chooses the same of a shard, and stays as it is while this one moves without crossing the shard."""
        if not span or span[1] < self.start or span[0] >= self.stop:
            return Window(0, 0)
        return Window() if self.holds(np.array(span[:2])).all() else self


def time_span(part: Part) -> list[float]:
    """When a shard's first and last episodes begin, and its latest time of all. Empty if no episode has a time."""
    time = str(part.layout.time)
    batch = part.read([time])
    seconds = part.layout.seconds(batch, time)
    starts, present = _first_values(batch, time, part.layout)
    if not present.any():
        return []
    return [float(starts[present].min()), float(starts[present].max()), float(np.nanmax(seconds))]


def columns_read(layout: Layout, conditions: Sequence[Condition], window: Window | None) -> list[str]:
    counts = [name for name in layout.columns if name.startswith("count.report.")]
    return [*(stored_column(each.column) for each in conditions), *([str(layout.time)] if window else []), *counts]


def choose(part: Part, conditions: Sequence[Condition], window: Window | None) -> dict[str, Any]:
    """One shard's share of a subset, and how many of its episodes were left after each condition."""
    batch = part.read(columns_read(part.layout, conditions, window))
    kept, left, seen, untimed = np.ones(len(batch), bool), [], [], 0
    for condition in conditions:
        passes, occurs = condition.test(batch, part.layout)
        kept &= passes
        left.append(int(kept.sum()))
        seen.append(occurs.tolist())
    if window:
        starts, present = _first_values(batch, str(part.layout.time), part.layout)
        untimed = int((kept & ~present).sum())
        kept &= window.holds(starts)
        left.append(int(kept.sum()))
    chosen, own = batch.select(kept), part.entry.select
    places = np.flatnonzero(kept) if own is None else expand_ranges(own)[kept]
    reports = {name: int(chosen[f"count.{name}"].sum()) for name in part.entry.reports if f"count.{name}" in chosen}
    counts = {"episodes": len(chosen), "steps": chosen.steps, "unfinished": int((~chosen.finished).sum())}
    ranges = np.array(as_ranges(places), dtype=np.int64).reshape(-1, 2)
    return {"ranges": ranges, "counts": counts | {"reports": reports}, "left": left, "seen": seen, "untimed": untimed}


@dataclass(frozen=True)
class Subset:
    """Conditions as the user gave them. `asked` is the job's own form of them, for the recipe."""

    conditions: tuple[Condition, ...]
    window: Window | None
    asked: Mapping[str, Any]

    def bound(self, parent: Manifest) -> list[Condition]:
        if self.window and parent.layout.time is None:
            raise InputError(f"window: {parent.name} has no time. {NO_TIME}")
        return [condition.bound(parent.layout) for condition in self.conditions]

    def manifest(
        self, name: str, parent: Manifest, window: Window | None, choices: Sequence[Mapping[str, Any]]
    ) -> Manifest:
        """Args: `window` is fixed by `ending`, and `choices` has `choose` of each of the parent's parts."""
        self._check_left(parent, window, np.sum([choice["left"] for choice in choices], axis=0))
        shares = zip(parent.entries, parent.numbering, choices, strict=True)
        kept = [(_entry(entry, choice), origin) for entry, origin, choice in shares if choice["counts"]["episodes"]]
        recipe = {key: value for key, value in parent.recipe.items() if key not in _PARENT_ONLY}
        recipe["subset"] = {"of": parent.name, **self.asked}
        recipe["key"] = content_key(parent.recipe.get("key"), recipe["subset"])
        entries, origins = zip(*kept, strict=True)
        subset = Manifest(name, recipe, entries, parent.layout, parent.tags, origins=origins)

        own, notes = list(self._doubts(parent, choices)), parent.layout.notes
        if "search" in notes:  # The weights of only some episodes have no known mean.
            notes = notes | {"search": {"is_weighted": True}}
        if "import" in notes:
            notes = merged(notes)
            notes["import"] = _share_of_counts(notes["import"], subset, parent)
            if not any(doubt.code == _BY_OUTCOME for doubt in (*own, *parent.layout.doubts)):
                notes = _without_doubts(
                    notes, [*SUBSET_CODES, "unfinished", *(() if subset.unfinished else _UNFINISHED)]
                )
                own += unfinished_doubts(subset, notes["import"].get("waiting", 0))
        return replace(subset, layout=replace(parent.layout, notes=merged(notes, noted(own))))

    def _check_left(self, parent: Manifest, window: Window | None, left: Array) -> None:
        if left[-1]:
            return
        place = int(np.argmin(left))
        before = f"the {left[place - 1]:,} episodes that pass the conditions before it" if place else "its episodes"
        hint = ""
        if place < len(self.conditions):
            condition = self.conditions[place].bound(parent.layout)
            labels = parent.layout.labels.get(condition.column, ())
            if condition.among and labels and condition.among[0] not in labels:
                hint = f" {suggest(condition.among[0], labels)}"
        failed = [*self.conditions, window][place]
        raise InputError(f"this subset of {parent.name} is empty: “{failed}” holds for none of {before}.{hint}")

    def _doubts(self, parent: Manifest, choices: Sequence[Mapping[str, Any]]) -> Iterator[Doubt]:
        for place, condition in enumerate(self.bound(parent)):
            seen = np.any([choice["seen"][place] for choice in choices], axis=0)
            given = self.conditions[place].listed
            if absent := [label(value) for value, occurs in zip(given, seen, strict=True) if not occurs]:
                labels = parent.layout.labels.get(condition.column, ())
                hint = f" {suggest(absent[0], labels)}" if labels else ""
                is_misspelled = bool({fold(value) for value in absent if value not in labels} & set(map(fold, labels)))
                yield Doubt(
                    f"where.{condition.name}",
                    f"no episode's {condition.name} is {' or '.join(absent[:5])}.{hint}",
                    Spoils.DECISIONS if is_misspelled else Spoils.NOTHING,
                )
            if follows_action(parent.layout, condition.column):
                yield Doubt(
                    _BY_OUTCOME,
                    f"its episodes are chosen by their {condition.name}, which the policy had a part in, "
                    "so they do not show how any policy does.",
                    # The arms of an experiment can still be compared.
                    Spoils.ESTIMATES if root_of(condition.column) in _CHOICES else Spoils.DECISIONS,
                )
        if untimed := sum(choice["untimed"] for choice in choices):
            yield Doubt(
                "untimed",
                f"the window leaves out the episodes that have no time, which number {untimed:,}.",
                Spoils.DECISIONS if is_notable_loss(untimed, parent.episodes) else Spoils.NOTHING,
            )


def _entry(entry: Entry, choice: Mapping[str, Any]) -> Entry:
    if choice["counts"]["episodes"] == entry.episodes:
        return entry  # What was derived from the whole shard serves the subset too.
    return replace(entry, select=tuple(map(tuple, choice["ranges"].tolist())), **choice["counts"])


def _without_doubts(notes: Notes, codes: Sequence[str]) -> Notes:
    kept = noted(doubt for doubt in doubts_in(notes) if doubt.code not in codes)
    return notes | {"spoils": {}} | kept


def needs_audits(subset: Manifest) -> bool:
    """One that is chosen by what the policy did would fail them for that alone, so it keeps its parent's findings."""
    return not any(doubt.code == _BY_OUTCOME for doubt in subset.layout.doubts)


def _share_of_counts(told: ImportNote, subset: Manifest, parent: Manifest) -> ImportNote:
    """Nothing says which of the episodes that an import skipped would be in the subset, so it takes its share."""
    counts = told.copy()
    counts.pop("fuller_version", None)
    for key in ("skipped", "skipped_for_reward"):
        if key in told:
            counts[key] = math.ceil(told[key] * subset.episodes / parent.episodes)
    if "waiting" in told:
        counts["waiting"] = min(told["waiting"], subset.unfinished)
    return counts


def own_doubts(subset: Manifest, parent: Manifest) -> list[Doubt]:
    """Those that its parent does not have."""
    return [doubt for doubt in subset.layout.doubts if doubt not in parent.layout.doubts]


def select_subset(name: str, subset: Subset, parent: Manifest, parts: Sequence[Part]) -> Manifest:
    """The whole choice, in this process."""
    conditions = subset.bound(parent)
    window = subset.window and subset.window.ending([time_span(part) for part in parts])
    manifest = subset.manifest(name, parent, window, [choose(part, conditions, window) for part in parts])
    own = manifest.parts(parts[0].store)
    audits = audits_of(manifest) if needs_audits(manifest) else []
    return with_findings(manifest, (audit.judge([tally_shard(audit, part) for part in own], own) for audit in audits))
