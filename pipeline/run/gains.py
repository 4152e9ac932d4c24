"""Measures one dataset's gain over another for a gate, by the same statistics as `compare`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...storage.errors import InputError
from ...storage.manifest import Manifest, dataset_versions, load_manifest
from ..engine.session import Session
from ..job.gates import PREVIOUS, Gain
from ..job.metric_names import find_name, no_such_metric
from ..stages.metrics import Metrics


class Gains:
    """Of the datasets that a run has just summarized. `entries` has their parts of the result."""

    def __init__(
        self, manifests: Mapping[str, Manifest], entries: Mapping[str, Any], metrics: Metrics, session: Session
    ) -> None:
        self._manifests, self._entries = dict(manifests), dict(entries)
        self._metrics, self._session = metrics, session

    def earlier(self, name: str, version: int | str) -> str | None:
        """A name by which `measure` knows an earlier version of a dataset. None if the dataset never had another."""
        current, store = self._manifests[name], self._session.store
        manifest = self._previous(current) if version == PREVIOUS else load_manifest(store, name, int(version))
        if manifest is None:
            return None
        # As a member of the dataset, it gets the same metrics.
        manifest = replace(manifest, name=f"{name}/version={manifest.version}")
        self._manifests[manifest.name] = manifest
        self._entries[manifest.name] = self._session.finish(self._metrics.summarize(manifest))
        return manifest.name

    def _previous(self, current: Manifest) -> Manifest | None:
        """A version that shares episodes with this one is the same policy, run for longer or for less long."""
        store, own = self._session.store, {entry.key for entry in current.entries}
        versions = [version for version in dataset_versions(store)[current.name] if version < current.version]
        for version in reversed(versions):
            manifest = load_manifest(store, current.name, version)
            if own.isdisjoint(entry.key for entry in manifest.entries):
                return manifest
        if len(versions) < current.version - 1:
            raise InputError(
                f"the previous version of {current.name} has been pruned, so there is nothing to measure a gain over. "
                "Name the reference policy as a dataset of its own."
            )
        return None

    def measure(self, name: str, over: str, metric: str) -> Gain:
        from ..report.candidates import Candidate
        from ..report.comparison import Comparer, Criterion
        from ..report.sources import Sources

        for dataset in (over, name):
            if (found := find_name(metric, known := self._entries[dataset]["counts"])) is None:
                if find_name(metric, self._entries[dataset]["metrics"]):
                    raise InputError(f"a gain is between two means, and {metric!r} is not a mean.")
                raise no_such_metric(dataset, metric, known)
        assert found is not None
        sources = Sources(self._session.store.location)
        sources.manifests |= self._manifests  # This run is not yet on record.
        sources.results["datasets"] |= self._entries
        old, new = (Candidate(each, {"": (self._manifests[each],)}) for each in (over, name))
        comparer = Comparer(sources, [old, new], Criterion(found))
        row = comparer.compare(old, new)["metrics"][found]
        return Gain(found, row["difference"], row["interval"], row["a"], comparer.warnings())
