"""Two logs whose difference is due, in part, to meeting different cases: more easy tickets, say, or more phones.

No data shows whether a column was settled before the policy acted. So a decision is withheld only for an observation,
a time, or a column that is named as a circumstance. For any other the user is told, if the verdict hangs on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Array, Floats, Ints
from ...storage.design_names import TASK
from ...storage.doubts import NOTABLE_BIAS, Doubt, Spoils
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.batches.circumstances import is_circumstance, usual_columns
from ...tasks.batches.columns import short_name
from ...tasks.statistics.comparison_across_tasks import FEWEST_SAMPLED
from ...tasks.statistics.sample import Sample
from ..words import number
from .table_columns import TableColumns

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


def unlike_mix(store: Store, manifests: Sequence[Manifest], samples: Sequence[Sample]) -> Doubt | None:
    """About the column that explains most of the second's gain over the first."""
    if not all("import" in each.layout.notes for each in manifests) or any(own.tasks for own in samples):
        return None
    sides = [_Side.of(*each) for each in zip(manifests, samples, strict=True)]
    if doubt := _unlike_cases(store, sides, columns := _columns(manifests)):
        return doubt
    if min(len(side.rows) for side in sides) < _FEWEST_ROWS:
        return None
    gain = samples[1].minus(samples[0])
    if gain.ends is None or gain.paired:
        return None
    found = []
    for column, shift in _shifts(store, sides, columns):
        is_sure = is_circumstance(column) or column == manifests[0].layout.time
        sign = int(gain.ends[0] > shift) - int(gain.ends[1] < shift)
        if abs(shift) > NOTABLE_BIAS * gain.stderr and (is_sure or sign != gain.sign):
            found.append((is_sure, abs(shift), column, shift))
    if not found:
        return None
    is_sure, _, column, shift = max(found)
    name = short_name(manifests[0].layout, column)
    text = (
        f"{manifests[0].name} and {manifests[1].name} differ in their mix of {name!r} by more than chance. "
        f"Among episodes that are alike in it, the difference is {number(gain.value - shift)}, and not "
        f"{number(gain.value)}. Unless the policies caused that mix, compare subsets with one value of it, or "
        f"for a table of results give `--task {name}`. If they did, `--task false` says so."
    )
    return Doubt("unlike mix", text, Spoils.DECISIONS if is_sure else Spoils.NOTHING)


def _unlike_cases(store: Store, sides: Sequence[_Side], columns: Sequence[str]) -> Doubt | None:
    """Many tasks may be a sample of one kind. A few that the other side never met are not."""
    for column in columns:
        if not (TASK.fullmatch(name := column.partition(".")[2]) or name == "split"):
            continue
        one, other = (set(side.read(store, column).tolist()) for side in sides)
        if one.isdisjoint(other) and max(len(one), len(other)) < FEWEST_SAMPLED:
            text = (
                f"{sides[0].manifest.name} and {sides[1].manifest.name} have no value of {name!r} in common, so a "
                "difference may not be due to the policies. If it is what you compare, `--task false` says so."
            )
            return Doubt("unlike cases", text, Spoils.DECISIONS)
    return None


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
