"""All that decisions and reports read from a store. No user's code runs."""

import datetime
import json
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from ...storage.batch import Batch, Ints
from ...storage.doubts import Doubt
from ...storage.errors import InputError
from ...storage.manifest import Manifest, check_shards, dataset_versions, load_manifest, read_episode
from ...storage.names import family
from ...storage.run_store import RunStore
from ...storage.store import Store
from ...tasks.batches.columns import find_column, stored_column, unit_keys
from ...tasks.reducers.proxies import ProxySource, match
from ...tasks.reducers.stored import load_samples
from ...tasks.statistics.sample import Sample
from .estimates import EstimateResult
from .outcomes import GateResult
from .runs import Run, newest_runs
from .summaries import Series, Summary

MAX_GROUPS = 64
_OF_THE_SAMPLE = ("unit", "likely_unit", "sampling_weight", "range", "better")  # These change no episode's value.


def _runs_by_dataset(store: Store) -> tuple[dict[str, Run], list[Run]]:
    """For each dataset's newest version, the last run that has a result for it. They come as the jobs list them.

    Also all the runs back to the earliest of those.
    """
    newest, found = {name: versions[-1] for name, versions in dataset_versions(store).items()}, dict[str, Run]()
    read = []
    for run in newest_runs(store):
        read.append(run)
        current = (name for name, summary in run.result.datasets.items() if summary.version == newest.get(name))
        found |= {name: run for name in current if name not in found}
        if len(found) == len(newest):
            break
    return found, read


def _estimates_on(runs: Mapping[str, Run]) -> dict[str, EstimateResult]:
    """Those that each dataset's own run made. Where two jobs gave one name, the later has it."""
    found: dict[str, EstimateResult] = {}
    for run in {run.id: run for run in runs.values()}.values():
        own = run.result.estimates.items()
        found |= {name: each for name, each in own if runs.get(each.dataset) is run and name not in found}
    return found


@dataclass
class Sources:
    """Some datasets with their results, all by name.

    Attributes:
        runs: The run that gave each summary, where that is on record.
        newest: The store's runs since the earliest of those, newest first.
        warnings: What was noticed while reading them.
        roles: In words, what the files and columns of tables of results were taken for.
        latest: What `history.latest_runs` found, once it has been asked.
    """

    store: Store
    manifests: dict[str, Manifest]
    summaries: dict[str, Summary]
    estimates: Mapping[str, EstimateResult] = field(default_factory=dict)
    runs: Mapping[str, Run] = field(default_factory=dict)
    newest: Sequence[Run] = ()
    warnings: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    latest: list[tuple[Run, set[str]]] | None = None
    _samples: dict[str, dict[str, Sample]] = field(default_factory=dict)
    _unit_keys: dict[tuple[str, str], Ints] = field(default_factory=dict)

    @staticmethod
    def open(location: str | Path) -> "Sources":
        """The newest version of each dataset, with the last results that were computed from it."""
        store = RunStore(Store.at(location, must_exist=True))
        (runs, newest), versions = _runs_by_dataset(store), dataset_versions(store)
        manifests = {name: load_manifest(store, name, versions[name][-1]) for name in {**runs, **versions}}
        summaries = {name: run.result.datasets[name] for name, run in runs.items()}
        return Sources(store, manifests, summaries, _estimates_on(runs), runs, newest)

    def copy(self) -> "Sources":
        """One to which datasets can be added apart."""
        return replace(self, summaries=dict(self.summaries), runs={}, warnings=[], _samples=dict(self._samples))

    def add(self, manifest: Manifest, summary: Summary, samples: dict[str, Sample], run: Run | None) -> None:
        """The results of a dataset that is only in memory, as a member of a table of results is."""
        self.summaries[manifest.name], self._samples[manifest.name] = summary, samples
        if run is not None and isinstance(self.runs, dict):
            self.runs[manifest.name] = run

    def summary(self, manifest: Manifest) -> Summary:
        """It has no series if no run got that far."""
        return self.summaries.get(manifest.name) or Summary(**manifest.counts())

    def doubts(self, manifest: Manifest) -> list[Doubt]:
        """The dataset's own, and those that its summary found."""
        own = manifest.layout.doubts
        said = {doubt.text for doubt in own}
        return [*own, *(doubt for doubt in self.summary(manifest).doubts if doubt.text not in said)]

    def gates(self, run: Run, covered: Container[str]) -> Iterator[GateResult]:
        """A run's, without those on results that were since replaced."""
        for gate in run.result.require:
            if gate.dataset not in run.result.datasets:
                yield gate.replace(dataset=None)
            elif gate.dataset in covered and self.runs.get(gate.dataset) is run:
                name = gate.estimate or ""
                yield from [gate] if self.estimates.get(name) == run.result.estimates.get(name) else []

    def has_left(self, manifest: Manifest) -> bool:
        """Whether its job has since run without it: it was taken out of the file, or its checkpoint was deleted."""
        if (own := self.runs.get(manifest.name)) is None or (later := self._last_run_of(own, manifest)) is own:
            return False
        job, name = later.job or {}, family(manifest.name)
        is_named = name in job.get("datasets", ()) or name.removesuffix(".confirm") in job.get("stop", ())
        return not (is_named and (later.result.errors or later.result.waiting))

    def _last_run_of(self, own: Run, manifest: Manifest) -> Run:
        """The last that finished, of the same job file. Without a file, of the same sweep."""
        if own.job_file:
            same = (run for run in self.newest if run.job_file == own.job_file and run.is_finished)
        elif manifest.tags and "/" in manifest.name:
            same = (run for name, run in self.runs.items() if family(name) == family(manifest.name))
        else:
            return own
        later = next(same, own)
        return own if manifest.name in later.result.datasets else later

    def computed_at(self, manifest: Manifest) -> float:
        """When the dataset's result was recorded, in seconds since 1970."""
        run = self.runs.get(manifest.name)
        return datetime.datetime.fromisoformat(run.ended).timestamp() if run and run.ended else 0.0

    def series(self, manifest: Manifest) -> dict[str, Series]:
        """By name. A metric's groups and labels each take a value for every episode, so too many are left out."""
        series = self.summary(manifest).series
        sizes = Counter(each.metric for each in series.values())
        for metric in (metric for metric, size in sizes.items() if size > MAX_GROUPS + 1):
            self.warnings.append(f"{metric} has over {MAX_GROUPS} groups or labels, which are left out.")
        return {name: each for name, each in series.items() if each.is_whole or sizes[each.metric] <= MAX_GROUPS + 1}

    def samples(self, manifest: Manifest) -> dict[str, Sample]:
        """By name, each series that has one finite number an episode."""
        if manifest.name not in self._samples:
            found = self._load(manifest, self.series(manifest).values())
            for name in [name for name, sample in found.items() if np.isinf(sample.values).any()]:
                self.warnings.append(f"{manifest.name}: {name} is infinite in some episodes, so it is left out.")
                del found[name]
            self._samples[manifest.name] = found
        return self._samples[manifest.name]

    def one_sample(self, manifest: Manifest, series: Series) -> Sample | None:
        """Without reading any other. None if it lacks one finite number an episode."""
        sample = self._load(manifest, [series]).get(series.name)
        return None if sample is None or np.isinf(sample.values).any() else sample

    def _load(self, manifest: Manifest, series: Iterable[Series]) -> dict[str, Sample]:
        check_shards(self.store, manifest.entries)
        located, wanted, numbers = self.summary(manifest).episode_values, dict[str, set[str]](), []
        for each in series:
            wanted.setdefault(each.metric, set()).add(each.name)
            numbers += [each.name] if any(isinstance(value, float) for value in each.results.values()) else []
        found = load_samples(self.store, manifest, located, wanted if located else None)
        if lost := [name for name in numbers if name not in found]:
            self.warnings.append(f"{manifest.name}: the values of {', '.join(lost)} were deleted. Run the job again.")
        for name, source in self.summary(manifest).proxies.items():
            if name in found:
                cheap = self._cheap(manifest, source)
                found[name] = match(self.store, found[name], manifest, cheap, name, source).sample
        return {name: sample for name, sample in found.items() if len(sample.present)}

    def _cheap(self, costly: Manifest, source: ProxySource) -> Manifest:
        name, version = source["dataset"], source["version"]
        if version not in dataset_versions(self.store).get(name, ()):
            raise InputError(f"the proxy of {costly.name}, version {version} of {name}, is pruned. Run the job again.")
        return load_manifest(self.store, name, version)

    def sample(self, manifest: Manifest, name: str, unit: str | Literal[False] | None = None) -> Sample:
        """`unit` is a column whose episodes are not independent, or False for none, in place of the metric's own."""
        if (sample := self.samples(manifest).get(name)) is None:
            raise InputError(f"{manifest.name} has no finished episode with a finite value of {name}.")
        if unit is None:
            return sample
        if unit is False:
            return replace(sample, units=None, tasks=None, ids=dict)
        if (manifest.name, unit) not in self._unit_keys:
            column = find_column(manifest.layout, unit, f"unit, for {manifest.name}", features=True)
            batches = (part.read([stored_column(column)]) for part in manifest.parts(self.store))
            self._unit_keys[manifest.name, unit] = np.concatenate([unit_keys(batch, column) for batch in batches])
        return replace(sample, units=self._unit_keys[manifest.name, unit], tasks=None, ids=dict)

    def episode(self, manifest: Manifest, number: int, columns: Iterable[str] | None = None) -> Batch:
        if not 0 <= number < manifest.episodes:
            raise InputError(f"{manifest.name} has episodes 0 to {manifest.episodes - 1:,}, and no episode {number}.")
        return read_episode(manifest.parts(self.store), number, columns)

    @property
    def directions(self) -> dict[str, str]:
        """By series, the `better` that its metric declares."""
        found = ((name, own.better(name)) for own in self.summaries.values() for name in own.series)
        return {name: better for name, better in found if better}

    def shared_metrics(self, manifests: Iterable[Manifest]) -> list[str]:
        first, *others = map(self.samples, manifests)
        return [name for name in first if all(name in other for other in others)]

    def unlike_metrics(self, manifests: Iterable[Manifest]) -> list[str]:
        """Names that the datasets' jobs gave to different metrics."""
        definitions: dict[str, set[str]] = {}
        for manifest in manifests:
            for name, definition in self.summary(manifest).definitions.items():
                meaning = {key: value for key, value in definition.items() if key not in _OF_THE_SAMPLE}
                definitions.setdefault(name, set()).add(json.dumps(meaning, sort_keys=True))
        return [name for name, kinds in definitions.items() if len(kinds) > 1]
