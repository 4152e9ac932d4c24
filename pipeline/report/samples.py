"""How a dataset's episodes were drawn: which share a unit, how many each stands for, and within what range they lie."""

from functools import cache

import numpy as np

from ...storage.batch import Ints
from ...storage.keys import content_key
from ...storage.manifest import Manifest
from ...tasks.batches.columns import find_column
from ...tasks.statistics.groups import hashed_keys
from ...tasks.statistics.jackknife import Replicates
from ...tasks.statistics.means import mean_by_unit
from .sources import Sources


class Samples:
    """`unit` is a column that the comparison names, in place of any that the metrics do."""

    def __init__(self, sources: Sources, unit: str | None) -> None:
        self._sources, self._unit = sources, unit
        self._unit_keys = cache(lambda name, column: sources.unit_keys(sources.manifests[name], column))
        self._sizes = cache(lambda name: sources.sizes(sources.manifests[name]))

    def unit(self, manifest: Manifest, metric: str) -> str | None:
        if self._unit is not None:
            return find_column(manifest.layout, self._unit, f"unit, for {manifest.name}", features=True)
        return self._sources.definition(manifest, metric).get("unit")

    def limits(self, manifest: Manifest, metric: str) -> tuple[float, float] | None:
        declared = self._sources.definition(manifest, metric).get("range")
        return None if declared is None else (declared[0], declared[1])

    def is_plain(self, manifest: Manifest, metric: str) -> bool:
        has_sizes = "weight" in manifest.layout.notes.get("import", {}).get("columns", {})
        return not (has_sizes or self.unit(manifest, metric) or self.limits(manifest, metric))

    def mean(self, manifest: Manifest, metric: str, other: Manifest | None = None) -> Replicates:
        """Its episodes share groups with those of `other` where both have one unit, or began from one seed."""
        self._sources.present(manifest, metric)  # Refuses a metric that it lacks.
        values, sizes = self._sources.values(manifest)[metric], self._sizes(manifest.name)
        has_value = ~np.isnan(values)
        limits = self.limits(manifest, metric) or (None if other is None else self.limits(other, metric))
        units = self._keys(manifest, metric, other)[has_value]
        return mean_by_unit(values[has_value], units, None if sizes is None else sizes[has_value], limits)

    def _keys(self, manifest: Manifest, metric: str, other: Manifest | None) -> Ints:
        if (unit := self.unit(manifest, metric)) is not None:
            return self._unit_keys(manifest.name, unit)
        own = hashed_keys(np.arange(manifest.episodes) + (int(content_key(manifest.name)[:7], 16) << 32))
        if other is not None:
            first, second = sorted((manifest, other), key=lambda each: each.name)
            if (places := self._sources.shared_episodes(first, second)) is not None:
                own[places[manifest is second]] = hashed_keys(places[0])
        return own
