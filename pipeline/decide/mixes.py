"""Two logs whose difference is due, in part, to meeting different cases: more easy tickets, say, or more phones.

No data shows whether a column was settled before the policy acted. So a decision is withheld only for an observation
or a column that is named as a circumstance. For any other the user is told, if the verdict hangs on it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Array, Floats, Ints, root_of
from ...storage.design_names import TASK
from ...storage.doubts import NOTABLE_BIAS, Doubt, Spoils
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.batches.circumstances import usual_columns
from ...tasks.batches.columns import decoded, short_name
from ...tasks.batches.units import words_in
from ...tasks.statistics.sample import Sample
from ..words import number

_CIRCUMSTANCE = re.compile(
    r"\b(country|region|city|market|locale|language|device|platform|os|browser|segment|cohort|tier|queue|difficulty"
    r"|site|age|gender|weather|terrain|scene|scenario|weekday)\b"
)
_MOST_COLUMNS, _MOST_VALUES, _BINS = 24, 50, 5
_MOST_ROWS = 200_000  # Of each side.
_FEWEST_ROWS = 30
_FALSE_ALARM = 1e-3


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
        """Each episode's first value: text, or a float."""
        found = []
        for part in self.manifest.parts(store):
            batch = part.read([column])
            first = slice(None) if root_of(column) == "episode" else batch.first_row
            values, present = decoded(batch, column, batch[column][first]), batch.present(column)[first]
            is_text = self.manifest.layout.columns[column].is_text
            found.append(np.where(present, values, "") if is_text else np.where(present, values, np.inf))
        return np.concatenate(found)[self.rows]


def unlike_mix(store: Store, manifests: Sequence[Manifest], samples: Sequence[Sample]) -> Doubt | None:
    """About the column that explains most of the second's gain over the first."""
    if not all("import" in each.layout.notes for each in manifests) or any(own.tasks for own in samples):
        return None
    sides = [_Side.of(*each) for each in zip(manifests, samples, strict=True)]
    if min(len(side.rows) for side in sides) < _FEWEST_ROWS:
        return None
    gain, columns = samples[1].minus(samples[0]), _columns(manifests)
    if gain.ends is None or gain.paired:
        return None
    found = []
    for column, shift in _shifts(store, sides, columns):
        sign = int(gain.ends[0] > shift) - int(gain.ends[1] < shift)
        if abs(shift) > NOTABLE_BIAS * gain.stderr and (_is_circumstance(column) or sign != gain.sign):
            found.append((_is_circumstance(column), abs(shift), column, shift))
    if not found:
        return None
    is_circumstance, _, column, shift = max(found)
    name = short_name(manifests[0].layout, column)
    text = (
        f"{manifests[0].name} and {manifests[1].name} differ in their mix of {name!r} by more than chance. "
        f"Among episodes that are alike in it, the difference is {number(gain.value - shift)}, and not "
        f"{number(gain.value)}. Unless the policies caused that mix, compare subsets with one value of it, or "
        f"for a table of results give `--task {name}`. If they did, `--task false` says so."
    )
    return Doubt("unlike mix", text, Spoils.DECISIONS if is_circumstance else Spoils.NOTHING)


def _is_circumstance(column: str) -> bool:
    is_task = TASK.fullmatch(column.partition(".")[2]) is not None
    return is_task or root_of(column) == "obs" or _CIRCUMSTANCE.search(words_in(column)) is not None


def _columns(manifests: Sequence[Manifest]) -> list[str]:
    """Those of one value a row that both have."""
    one, other = (manifest.layout.columns for manifest in manifests)
    shared = [name for name in usual_columns(manifests[0].layout, ()) if name in other]
    plain = [name for name in shared if not (one[name].shape or other[name].shape)]
    alike = [name for name in plain if one[name].is_text == other[name].is_text]
    return sorted(alike, key=_is_circumstance, reverse=True)[:_MOST_COLUMNS]


def _shifts(store: Store, sides: Sequence[_Side], columns: Sequence[str]) -> Iterator[tuple[str, float]]:
    """For each column whose mix differs beyond chance, how much of the gain is due to that."""
    outcome = np.concatenate([side.sample.values for side in sides])
    is_second = np.arange(len(outcome)) >= len(sides[0].rows)
    for column in columns:
        strata = _strata(np.concatenate([side.read(store, column) for side in sides]))
        if strata is not None and (due := _due_to_strata(outcome, is_second, strata)) is not None:
            first, second = (
                Sample(due[rows], units=side.sample.units, weights=side.sample.weights)
                for side, rows in zip(sides, (~is_second, is_second), strict=True)
            )
            if (shift := second.minus(first, _FALSE_ALARM / len(columns))).sign:
                yield column, shift.value


def _strata(values: Array) -> Ints | None:
    """Each value's number or, among many numbers, its bin's. None for very many labels."""
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_VALUES:
        return codes
    if values.dtype.kind != "f":
        return None
    return np.searchsorted(np.sort(values)[len(values) * np.arange(1, _BINS) // _BINS], values)


def _due_to_strata(outcome: Floats, is_second: Array, strata: Ints) -> Floats | None:
    """[episode] its stratum's effect, by least squares beside the side's. None if strata all but tell the side."""
    sizes = np.maximum(np.bincount(strata), 1)
    within = is_second - (np.bincount(strata, is_second) / sizes)[strata]
    if within.var() < 0.2 * is_second.var():
        return None
    of_side = within @ outcome / (within @ within)
    return np.asarray((np.bincount(strata, outcome - of_side * is_second) / sizes)[strata])
