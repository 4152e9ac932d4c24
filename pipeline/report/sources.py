"""All that comparisons and reports read from a store. No user's code runs."""

import datetime
import json
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Floats, Ints
from ...storage.errors import InputError
from ...storage.manifest import Manifest, check_shards, dataset_versions, load_manifest, shard_sizes
from ...storage.names import family
from ...storage.spaces import show
from ...storage.store import Store
from ...tasks.batches.columns import sampling_weight_column, stored_column, unit_keys
from ...tasks.environments.adapters import ADAPTERS
from ...tasks.reducers.stored import load_episode_values
from ...tasks.statistics.comparison import shared_episodes
from ..data.dataset import read_episode
from ..data.inspection import latest_results
from ..engine.records import describe, load_run, run_ids

RETURN = "PERFORMANCE/return"
MAX_GROUPS = 64
_OF_THE_SAMPLE = ("unit", "likely_unit", "sampling_weight", "range")  # These change no episode's value.

_CONDITIONS = {
    "is": "is",
    "not": "is not",
    "at_least": "is at least",
    "at_most": "is at most",
    "from": "is from",
    "to": "is before",
}


class Sources:
    """The newest version of each dataset, with the last results that were computed from it."""

    def __init__(self, location: str | Path) -> None:
        self.store = Store.at(location, must_exist=True)
        self.label: str = describe(location)
        self.results = latest_results(self.store.location)
        versions = dataset_versions(self.store)
        in_order = {**dict.fromkeys(self.results["datasets"]), **versions}  # As the jobs list them.
        self.manifests = {name: load_manifest(self.store, name, versions[name][-1]) for name in in_order}
        self.warnings: list[str] = []
        self._sizes = shard_sizes(self.store)
        self._values: dict[str, dict[str, Floats]] = {}
        self._seeds: dict[str, Array | None] = {}

    def summary(self, manifest: Manifest) -> Mapping[str, Any]:
        """The dataset's entry in the last result; empty if no run got that far."""
        return dict(self.results["datasets"].get(manifest.name, {}))

    @cached_property
    def runs(self) -> dict[str, Mapping[str, Any]]:
        """For each dataset that has a result, the record of the run that gave it."""
        found: dict[str, Mapping[str, Any]] = {}
        for run_id in reversed(run_ids(self.store)):
            if len(found) == len(self.results["datasets"]):
                break
            run = load_run(self.store, run_id)
            for name, entry in run["result"]["datasets"].items():
                if entry["version"] == self.results["datasets"].get(name, {}).get("version"):
                    found.setdefault(name, run)
        return found

    def checks(self, run: Mapping[str, Any], covered: Container[str]) -> Iterator[tuple[str | None, Any]]:
        """A run's `require:` outcomes, each after its dataset, without those on results that were since replaced."""
        result = run["result"]
        for check in result["require"]:
            owners = (
                name for name in (*result["estimates"], *result["datasets"]) if check["check"].startswith(f"{name}: ")
            )
            owner = next(owners, None)
            on_estimate = owner in result["estimates"]
            dataset = result["estimate_details"][owner]["dataset"] if on_estimate else owner
            replaced = on_estimate and self.results["estimates"].get(owner) != result["estimates"][owner]
            if dataset is None or dataset not in result["datasets"]:
                yield None, check
            elif dataset in covered and self.runs.get(dataset) is run and not replaced:
                yield dataset, check

    def left_behind(self, manifest: Manifest) -> bool:
        """Whether its sweep has since run without it, as when its checkpoint was deleted."""
        own = self.runs.get(manifest.name)
        fellows = (run for name, run in self.runs.items() if family(name) == family(manifest.name))
        return (
            own is not None
            and bool(manifest.tags)
            and "/" in manifest.name
            and any(run["id"] > own["id"] for run in fellows)
        )

    def computed_at(self, manifest: Manifest) -> float:
        """When the dataset's result was recorded, in seconds since 1970."""
        run = self.runs.get(manifest.name)
        return datetime.datetime.fromisoformat(run["ended"]).timestamp() if run else 0.0

    def values(self, manifest: Manifest) -> dict[str, Floats]:
        """[episode] values, NaN where absent, of each metric that has one finite number an episode."""
        if manifest.name not in self._values:
            summary = self.summary(manifest)
            check_shards(self.store, manifest.entries, self._sizes)
            names = self.series(manifest) if summary else None
            found = load_episode_values(self.store, manifest, summary or None, names)
            numeric = {key.rpartition("_")[0] for key in summary.get("metrics", ())}  # Labels have only their shares.
            if lost := [name for name in names or () if name in numeric and name not in found]:
                self.warnings.append(
                    f"{manifest.name}: the values of {', '.join(lost)} were deleted. Run the job again."
                )
            found = {name: v for name, v in found.items() if v.ndim == 1 and not np.isnan(v).all()}
            for name in [name for name, values in found.items() if np.isinf(values).any()]:
                self.warnings.append(f"{manifest.name}: {name} is infinite in some episodes, so it is left out.")
                del found[name]
            self._values[manifest.name] = found
        return self._values[manifest.name]

    def series(self, manifest: Manifest) -> list[str]:
        """The names in its result.

        A metric's groups and labels each take a value for every episode, so too many of them are left out.
        """
        series: dict[str, list[str]] = {}
        for name in self.summary(manifest).get("counts", ()):
            metric = name if name in self.definitions(manifest) else re.split(r"[\[=]", name)[0]
            series.setdefault(metric, []).append(name)
        for metric, names in series.items():
            if len(names) > MAX_GROUPS + 1:
                self.warnings.append(f"{metric} has over {MAX_GROUPS} groups or labels, which are left out.")
                series[metric] = [metric] if metric in names else []
        return [name for names in series.values() for name in names]

    def present(self, manifest: Manifest, metric: str) -> Floats:
        """The values of the episodes that have one."""
        if (values := self.values(manifest).get(metric)) is None:
            raise InputError(f"{manifest.name} has no finished episode with a finite value of {metric}.")
        return values[~np.isnan(values)]

    def episode(self, manifest: Manifest, number: int, columns: Iterable[str] | None = None) -> Batch:
        if not 0 <= number < manifest.episodes:
            raise InputError(f"{manifest.name} has episodes 0 to {manifest.episodes - 1:,}, and no episode {number}.")
        return read_episode(manifest.parts(self.store), number, columns)

    def shared_metrics(self, manifests: Iterable[Manifest]) -> list[str]:
        first, *others = map(self.values, manifests)
        return [name for name in first if all(name in other for other in others)]

    def definitions(self, manifest: Manifest) -> Mapping[str, Any]:
        """What each of the dataset's metrics is computed from, and how."""
        return dict(self.summary(manifest).get("episode_values", {}).get("metrics", {}))

    def definition(self, manifest: Manifest, series: str) -> Mapping[str, Any]:
        """That of the metric which a series is of."""
        known = self.definitions(manifest)
        return known.get(series) or known.get(re.split(r"[\[=]", series)[0]) or {}

    def within_range(
        self, interval: Sequence[float] | None, manifests: Sequence[Manifest], metric: str
    ) -> list[float] | None:
        """An interval over training seeds, cut to the metric's declared range, or to 0 and 1 if it is a rate."""
        if interval is None:
            return None
        limits = self.definition(manifests[0], metric).get("range")
        reaches_past = min(interval) < 0 < max(interval) or min(interval) < 1 < max(interval)
        if limits is None and reaches_past and all(self._is_rate(manifest, metric) for manifest in manifests):
            limits = 0, 1
        return list(interval if limits is None else np.clip(interval, *limits).tolist())

    def _is_rate(self, manifest: Manifest, metric: str) -> bool:
        return metric in self.values(manifest) and bool(np.isin(self.present(manifest, metric), (0, 1)).all())

    def doubts(self, manifest: Manifest) -> list[str]:
        """The dataset's warnings, with its name."""
        own = self.summary(manifest).get("warnings", manifest.layout.warnings)
        return [f"{manifest.name}: {warning}" for warning in own]

    def unit_keys(self, manifest: Manifest, unit: str) -> Ints:
        """[episode] a hash of its value of a stored column."""
        return np.concatenate(
            [unit_keys(part.read([stored_column(unit)]), unit) for part in manifest.parts(self.store)]
        )

    def sizes(self, manifest: Manifest) -> Floats | None:
        """[episode] the sampling weights, if there are any."""
        if (column := sampling_weight_column(manifest.layout)) is None:
            return None
        return np.concatenate([part.read([column])[column] for part in manifest.parts(self.store)])

    def unlike_metrics(self, manifests: Iterable[Manifest]) -> list[str]:
        """Names that the datasets' jobs gave to different metrics."""
        definitions: dict[str, set[str]] = {}
        for manifest in manifests:
            for name, definition in self.definitions(manifest).items():
                meaning = {key: value for key, value in definition.items() if key not in _OF_THE_SAMPLE}
                definitions.setdefault(name, set()).add(json.dumps(meaning, sort_keys=True))
        return [name for name, kinds in definitions.items() if len(kinds) > 1]

    def shared_episodes(self, a: Manifest, b: Manifest) -> tuple[Ints, Ints] | None:
        """The places of the episodes that two datasets began from the same seeds."""
        first, second = self._reset_seeds(a), self._reset_seeds(b)
        return None if first is None or second is None else shared_episodes(first, second)

    def starts(self, manifest: Manifest) -> int:
        """How many different starts its episodes have, as far as their seeds tell."""
        seeds = self._reset_seeds(manifest)
        return manifest.episodes if seeds is None else int(np.count_nonzero(np.diff(np.sort(seeds)))) + 1

    def _reset_seeds(self, manifest: Manifest) -> Array | None:
        if manifest.name not in self._seeds:
            columns = manifest.layout.columns
            known = "seed" in columns and "has.seed" not in columns and not is_native(manifest)
            seeds = [part.read(["seed"])["seed"] for part in manifest.parts(self.store)] if known else []
            self._seeds[manifest.name] = np.concatenate(seeds) if seeds else None
        return self._seeds[manifest.name]


def entrants(manifests: Iterable[Manifest], named: Container[str]) -> list[Manifest]:
    """Without the fresh episodes of a race's winner, which are no rival of their own, unless they are named."""
    return [each for each in manifests if "confirms" not in each.layout.notes or each.name in named]


def is_simulated(manifest: Manifest) -> bool:
    """A subset is not a policy of its own."""
    return "env" in manifest.recipe and "subset" not in manifest.recipe


def is_native(manifest: Manifest) -> bool:
    return manifest.recipe.get("vectorization") == "native"


def origin(manifest: Manifest) -> str:
    """As `environment`, with a log described in its own words."""
    if subset := manifest.recipe.get("subset"):
        return f"a subset of {subset['of']}, where {'; '.join(_conditions(subset))}"
    if "env" in manifest.recipe:
        return environment(manifest)
    kind = "a log of one-step episodes" if manifest.steps == manifest.episodes else "a log"
    if not (actions := manifest.layout.labels.get("action")):
        return kind
    return f"{kind}, with " + (f"{len(actions):,} actions" if actions[6:] else f"the actions {', '.join(actions)}")


def _conditions(subset: Mapping[str, Any]) -> Iterator[str]:
    for column, condition in subset.get("where", {}).items():
        for key, value in condition.items():
            if value is not None:
                values = " or ".join(map(str, value)) if isinstance(value, list) else value
                yield f"{column} {_CONDITIONS[key]} {values}"
    window = subset.get("window") or {}
    if window.get("last"):
        yield f"the time is in the last {window['last'] / 86_400:.4g} days"
    yield from (f"the time {_CONDITIONS[key]} {window[key]}" for key in ("from", "to") if window.get(key))


def environment(manifest: Manifest) -> str:
    """Where the episodes come from, in words that differ if the environment's settings do."""
    if not isinstance(env := manifest.recipe.get("env"), Mapping):
        spaces = ", ".join(f"{name} {show(space)}" for name, space in manifest.layout.spaces.items())
        return f"a log with {spaces}" if spaces else "a log"
    kwargs = env.get("kwargs", {})
    for adapter in ADAPTERS:
        kwargs = adapter.task_kwargs(kwargs)
    settings = {**kwargs, "wrappers": env.get("wrappers") or None, "preset": env.get("preset")}
    settings |= {key: manifest.recipe.get(key) or None for key in ("max_steps", "reset_options")}
    given = [
        f"{key}={json.dumps(value, sort_keys=True)}" for key, value in sorted(settings.items()) if value is not None
    ]
    return ", ".join([str(env.get("id") or env.get("factory") or env.get("object")), *given])
