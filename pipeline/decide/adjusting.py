"""`compare --adjust`: something that was known before the policies acted serves as each side's proxy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...storage.batch import Floats, root_of
from ...storage.errors import InputError
from ...storage.manifest import Manifest
from ...tasks.batches.columns import find_column, follows_action, stored_column
from ...tasks.reducers.metric import FAILED
from ...tasks.reducers.proxies import first_values
from ...tasks.statistics.groups import hashed_keys
from ...tasks.statistics.proxies import Proxy
from ...tasks.statistics.sample import Sample
from ..results.sources import Sources

_FALSE_ALARM = 0.01


@dataclass(frozen=True)
class Adjustment:
    """Every side is adjusted to the column's mean over all sides.

    Attributes:
        samples: By dataset, those of the deciding metric.
    """

    sources: Sources
    column: str
    samples: Mapping[str, Sample]

    @cached_property
    def _before(self) -> dict[str, Sample]:
        """By dataset, the column in place of the metric."""
        return {
            name: Sample(self._values(self.sources.manifests[name]), units=own.units, starts=own.starts, ids=own.ids)
            for name, own in self.samples.items()
        }

    @cached_property
    def _pooled(self) -> Sample:
        """Episodes that began alike count as one."""
        sides, keys = list(self._before.values()), []
        for number, side in enumerate(sides):
            own = (number << 40) + np.arange(len(side)) if side.starts is None else side.starts
            keys.append(hashed_keys(own) if side.units is None else side.units)
        return Sample(np.concatenate([side.values for side in sides]), units=np.concatenate(keys))

    def applied_to(self, name: str, sample: Sample) -> Sample:
        if sample.proxy is not None or sample.weights is not None:
            raise InputError(f"--adjust cannot go with a `proxy` or sampling weights, which {name} has.")
        pooled = self._pooled.mean()
        return replace(sample, proxy=Proxy(self._before[name].values, pooled.value, pooled.stderr or 0.0, True))

    def objections(self, names: Sequence[str]) -> list[str]:
        """Sides that were assigned at random differ in it only by chance."""
        first, *others = names
        unlike = (name for name in others if self._before[name].minus(self._before[first], _FALSE_ALARM).sign)
        return [
            f"{first} and {name} differ in {self.column} by more than chance. Either it was filled in after the "
            "policies acted, and must not be adjusted for, or the two were not assigned at random."
            for name in unlike
        ]

    def _values(self, manifest: Manifest) -> Floats:
        layout = manifest.layout
        column = find_column(layout, self.column, f"--adjust, for {manifest.name}", features=True)
        if follows_action(layout, column) or ("env" in manifest.recipe and not _is_part_of_start(manifest, column)):
            raise InputError(f"--adjust needs something that was known before the policy acted, and {column} is not.")
        if layout.columns[stored_column(column)].is_text:
            raise InputError(f"--adjust needs a column of numbers, and {column} holds text.")
        values, present = first_values(self.sources.store, manifest, column)
        if not (is_known := present & np.isfinite(values)).any():
            raise InputError(f"--adjust: no episode of {manifest.name} has a value of {column}.")
        return np.where(is_known, values, np.nan).astype(np.float64)


def _is_part_of_start(manifest: Manifest, column: str) -> bool:
    """Of a simulation. Its other columns for a whole episode come from callbacks and reporters."""
    notes, root = manifest.layout.notes, root_of(stored_column(column))
    is_reported = any(column.startswith(f"episode.{key}") for key in notes.get("reporters", {}))
    is_outcome = is_reported or column in notes.get("custom metrics", {}) or column == FAILED
    return root in ("obs", "reset_info") or (root == "episode" and not is_outcome)
