"""Two logs whose difference is due, in part, to meeting different cases: more easy tickets, say, or more phones.

No data shows whether a column was settled before the policy acted. So a decision must hold among like cases only for
an observation, a time, or a column that is named as a circumstance. For any other it is withheld if they contradict it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Array, Floats, Ints
from ...storage.design_names import TASK
from ...storage.doubts import NOTABLE_BIAS, is_notable_loss
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.batches.circumstances import is_circumstance, usual_columns
from ...tasks.batches.columns import short_name
from ...tasks.batches.units import names_people
from ...tasks.reducers.metric import RETURN
from ...tasks.statistics.comparison_across_tasks import FEWEST_SAMPLED
from ...tasks.statistics.sample import Gain, Sample, sign_of
from ...tasks.statistics.scale import Pair
from ..words import number
from .table_columns import TableColumns

_DECLINE = "`--task false` says so, or `assume: [like_cases]` on a gate."
_YARDSTICK = re.compile(r"split|(judge|grader|rubric|scorer)(_model|_name|_version|_id)?|(eval|benchmark)_version")
_MOST_COLUMNS, _MOST_VALUES, _BINS = 24, 50, 5
_MOST_ROWS = 200_000  # Of each side.
_FEWEST_ROWS = 30
_FALSE_ALARM = 1e-3
_LEAST_OVERLAP = 0.2  # Of two periods that follow each other, one bin would hold the end and the start as alike.


@dataclass(frozen=True)
class _Side:
    manifest: Manifest
    sample: Sample
    rows: Ints

    @staticmethod
    def of(manifest: Manifest, sample: Sample) -> "_Side":
        rows = np.flatnonzero(~np.isnan(sample.values))
        rows = rows[:: len(rows) // _MOST_ROWS + 1]
        return _Side(manifest, sample.select(rows), rows)

    def read(self, store: Store, column: str) -> Array:
        return TableColumns(self.manifest, store).first_values(column)[self.rows]


@dataclass(frozen=True)
class Imbalance:
    """A way in which two sides' cases differ.

    Attributes:
        ends: Of the gain among like cases, if that can be told.
        is_sure: Whether the policies cannot have caused it.
        is_told: Whether the user hears of it even where it withholds nothing.
        is_references: Whether it can only favor the first side.
    """

    text: str
    ends: Pair | None = None
    is_sure: bool = True
    is_told: bool = True
    is_references: bool = False

    def withholds(self, holds: Callable[[float, float], bool]) -> bool:
        """`holds` says whether a decision is right for any gain from the first number up, and the second down."""
        if self.ends is None:
            return True
        return not (holds(*self.ends) if self.is_sure else holds(*self.ends[::-1]))


def imbalances(store: Store, manifests: Sequence[Manifest], samples: Sequence[Sample], metric: str) -> list[Imbalance]:
    """The weightiest comes first."""
    if not all("import" in each.layout.notes for each in manifests):
        return []
    sides = [_Side.of(*each) for each in zip(manifests, samples, strict=True)]
    found = list(_unlike_cases(store, sides, columns := _columns(manifests)))
    if any(own.tasks for own in samples):
        return found
    found += _lacking_cases(manifests, samples)
    if min(len(side.rows) for side in sides) < _FEWEST_ROWS or (gain := samples[1].minus(samples[0])).ends is None:
        return found
    found += _unlike_visits(manifests, samples, gain) if metric == RETURN.name else ()
    shifts = [] if gain.paired and len(samples[0]) == len(samples[1]) else list(_shifts(store, sides, columns))
    for column, shift in sorted(shifts, key=lambda own: -abs(own[1])):
        if abs(shift) > NOTABLE_BIAS * gain.stderr:
            name, (low, high) = short_name(manifests[0].layout, column), (end - shift for end in gain.ends)
            text = (
                f"{_both(manifests)} differ in their mix of {name!r} by more than chance. "
                f"Among episodes that are alike in it, the difference is {number(gain.value - shift)}, and not "
                f"{number(gain.value)}. Unless the policies caused that mix, compare subsets with one value of it, or "
                f"for a table of results give `--task {name}`. If they did, {_DECLINE}"
            )
            is_sure = is_circumstance(column) or column == manifests[0].layout.time
            changes_verdict = sign_of((low, high)) != gain.sign
            found.append(Imbalance(text, (low, high), is_sure, is_told=is_sure or changes_verdict))
    return found


def _both(manifests: Sequence[Manifest]) -> str:
    return f"{manifests[0].name} and {manifests[1].name}"


def _unlike_cases(store: Store, sides: Sequence[_Side], columns: Sequence[str]) -> Iterator[Imbalance]:
    """Many tasks may be a sample of one kind. A few that the other side never met are not, nor is another judge."""
    for column in columns:
        if TASK.fullmatch(name := column.partition(".")[2]) or _YARDSTICK.fullmatch(name):
            one, other = (set(side.read(store, column).tolist()) for side in sides)
            if one.isdisjoint(other) and max(len(one), len(other)) < FEWEST_SAMPLED:
                yield Imbalance(
                    f"{_both([side.manifest for side in sides])} have no value of {name!r} in common, so a "
                    f"difference may not be due to the policies. If that is meant, {_DECLINE}"
                )


def _lacking_cases(manifests: Sequence[Manifest], samples: Sequence[Sample]) -> Iterator[Imbalance]:
    """A policy that crashes may write no row. One that lacks only the last numbers was run for less long."""
    place = int(len(samples[1]) < len(samples[0]))
    fewer, more = samples[place].ids(), samples[1 - place].ids()
    layout = manifests[place].layout
    texts = {short_name(layout, name) for name, column in layout.columns.items() if column.is_text}
    for name in (name for name in more if name in fewer):
        is_kept = np.isin(more[name], fewer[name])
        is_part = len(np.unique(more[name])) == len(is_kept) and is_kept.sum() == len(fewer[name])
        lacking = len(is_kept) - len(fewer[name])
        is_shorter = name not in texts and not is_kept[-lacking:].any()
        if is_part and is_notable_loss(lacking, len(fewer[name])) and not is_shorter:
            text = (
                f"{manifests[place].name} has no row for {lacking:,} of the {len(is_kept):,} values of {name} that "
                f"{manifests[1 - place].name} has. If it failed on those, give them rows. If they were left out by "
                f"chance, {_DECLINE}"
            )
            yield Imbalance(text, is_references=place == 0)


def _unlike_visits(manifests: Sequence[Manifest], samples: Sequence[Sample], gain: Gain) -> Iterator[Imbalance]:
    """A policy that drives people away may earn more from each visit, and less from each of them."""
    ids = [sample.ids() for sample in samples]
    for name in (name for name in ids[0] if name in ids[1] and names_people(name)):
        if np.isin(ids[0][name], ids[1][name]).any() or any(own.weights is not None for own in samples):
            continue
        old, new = map(_totals, samples, (own[name] for own in ids))
        if (totals := new.minus(old)).sign * gain.value < 0:
            yield Imbalance(
                f"{_both(manifests)} have unlike numbers of episodes for each {name}. By its total the difference is "
                f"{number(totals.value)}, and not {number(gain.value)}. To compare totals, name it as "
                f"`columns.episode`. If each episode is what counts, {_DECLINE}"
            )


def _totals(sample: Sample, keys: Ints) -> Sample:
    place = np.unique(keys, return_inverse=True)[1]
    return Sample(np.bincount(place, np.nan_to_num(sample.values)).astype(np.float64))


def _columns(manifests: Sequence[Manifest]) -> list[str]:
    """Those of one value a row that both have."""
    one, other = (manifest.layout.columns for manifest in manifests)
    shared = [name for name in usual_columns(manifests[0].layout, ()) if name in other]
    plain = [name for name in shared if not (one[name].shape or other[name].shape)]
    alike = [name for name in plain if one[name].is_text == other[name].is_text]
    return sorted(alike, key=is_circumstance, reverse=True)[:_MOST_COLUMNS]


def _shifts(store: Store, sides: Sequence[_Side], columns: Sequence[str]) -> Iterator[tuple[str, float]]:
    """For each column whose mix differs beyond chance, how much of the gain is due to that."""
    outcome = np.concatenate([side.sample.values for side in sides])
    is_second = np.arange(len(outcome)) >= len(sides[0].rows)
    for column in columns:
        strata = _strata(*(side.read(store, column) for side in sides))
        if strata is not None and (due := _due_to_strata(outcome, is_second, strata)) is not None:
            first, second = (
                Sample(due[rows], units=side.sample.units, weights=side.sample.weights)
                for side, rows in zip(sides, (~is_second, is_second), strict=True)
            )
            if (shift := second.minus(first, _FALSE_ALARM / len(columns))).sign:
                yield column, shift.value


def _strata(one: Array, other: Array) -> Ints | None:
    """Each value's number or, among many numbers, its bin's. None for very many labels, or if the sides lie apart."""
    values = np.concatenate([one, other])
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_VALUES:
        return codes
    if values.dtype.kind != "f" or max(_share_within(one, other), _share_within(other, one)) < _LEAST_OVERLAP:
        return None
    return np.searchsorted(np.sort(values)[len(values) * np.arange(1, _BINS) // _BINS], values)


def _share_within(values: Floats, others: Floats) -> float:
    return float(np.mean((others.min() <= values) & (values <= others.max())))


def _due_to_strata(outcome: Floats, is_second: Array, strata: Ints) -> Floats | None:
    """[episode] its stratum's effect, by least squares beside the side's. None if strata all but tell the side."""
    sizes = np.maximum(np.bincount(strata), 1)
    within = is_second - (np.bincount(strata, is_second) / sizes)[strata]
    if within.var() < 0.2 * is_second.var():
        return None
    of_side = within @ outcome / (within @ within)
    return np.asarray((np.bincount(strata, outcome - of_side * is_second) / sizes)[strata])
