"""A dataset's metrics: per-episode values for each shard, then one summary."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...storage.batch import Floats
from ...storage.errors import InputError, suggest
from ...storage.keys import derived_key
from ...storage.manifest import Manifest, Part
from ...storage.names import belongs, family
from ...tasks.reducers import repeats
from ...tasks.reducers.episodes import reduce_shard
from ...tasks.reducers.metric import RETURN, STANDARD, Metric
from ...tasks.reducers.presets import PRESETS
from ...tasks.reducers.selection import CUSTOM, Selection, with_standard
from ...tasks.reducers.single_episode import SUMS
from ...tasks.reducers.stored import locator, values_key
from ...tasks.reducers.summary import summarize
from ...tasks.statistics.looks import STOPPED, allowing_for_looks
from ..display.text import counted
from ..engine.graph import Plan, Work, nothing
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..job.metrics import MetricSection
from .metric_hooks import add_reported, add_train_result

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe

CONFIRMS = "confirms"  # The key of the note that names the winner whose fresh episodes a dataset holds.

_ONLY_IF_ANY = ("value_counts", "nan_counts", "groups")


class Metrics:
    """A job's metrics. Building it is cheap, runs no user code and writes nothing."""

    def __init__(
        self,
        sections: Mapping[str, MetricSection],
        presets: Sequence[str],
        session: Session,
        datasets: Mapping[str, DatasetSection] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        """`units` has, by dataset, the unit that an estimate on it names."""
        self._units = units or {}
        for preset in presets:
            if preset not in PRESETS:
                raise InputError(f"presets: unknown preset {preset!r}. {suggest(preset, PRESETS)}")
        self._session, self._sections, self._presets, self._datasets = session, sections, presets, datasets or {}
        self._declared = {
            name: with_standard(section.resolve(name, session.resolver), f"metrics.{name}")
            for name, section in sections.items()
        }
        self._by_episode: dict[str, dict[str, Any]] = {}

    def for_dataset(self, manifest: Manifest) -> list[Metric]:
        """All the metrics that this dataset gets."""
        return list(self._select(manifest).metrics.values())

    def fitting(self, manifest: Manifest) -> list[Metric]:
        """As `for_dataset`, but without the job's metrics whose columns these episodes do not have yet."""
        declared = {}
        for where, metric in self._declared_for(_owner(manifest)).items():
            with suppress(InputError):
                Selection.of(manifest, {where: metric}, ())
                declared[where] = metric
        return list(Selection.of(manifest, declared, self._presets).metrics.values())

    def named_by_job(self, dataset: str) -> list[Metric]:
        """The metrics that a dataset or its agents will get, as far as the job alone tells."""
        presets = [metric for preset in self._presets for metric in PRESETS[preset].metrics]
        return [*STANDARD, *presets, *self._declared_for(dataset, or_members=True).values()]

    def has_units(self, dataset: str) -> bool:
        """Whether the job says that this dataset's episodes are not independent."""
        return any(metric.unit for metric in self.named_by_job(dataset)) or self._unit(dataset) is not None

    def _declared_for(self, dataset: str, *, or_members: bool = False) -> dict[str, Metric]:
        def applies(owners: Sequence[str] | None) -> bool:
            return owners is None or any(belongs(dataset, o) or (or_members and belongs(o, dataset)) for o in owners)

        return {f"metrics.{name}": m for name, m in self._declared.items() if applies(self._sections[name].datasets)}

    def _unit(self, dataset: str) -> str | None:
        return next((unit for name, unit in self._units.items() if belongs(dataset, name)), None)

    def _select(self, manifest: Manifest) -> Selection:
        owner = _owner(manifest)
        return Selection.of(manifest, self._declared_for(owner), self._presets, self._unit(owner))

    def shard_works(self, manifest: Manifest, metrics: Sequence[Metric] | None = None) -> list[Work]:
        """For each shard, the work whose `fetch` gives {metric: EpisodeValues}."""
        store, metrics = self._session.store, metrics or self.for_dataset(manifest)
        located = locator(metrics)
        return [
            Work(values_key(p, located), partial(reduce_shard, p, metrics), cache=store, send=nothing, kind="reduce")
            for p in manifest.parts(store)
        ]

    def by_episode(self, manifest: Manifest, name: str, count: int) -> Plan[Floats]:
        """[episode] one metric by the number of the simulated episode, NaN where absent. No shard is asked twice."""
        store, shards = self._session.store, self.shard_works(manifest, self.fitting(manifest))
        works = [
            Work(derived_key("by episode", shard.key, name), partial(_one_metric, shard, part, name), (shard,), store)
            for shard, part in zip(shards, manifest.parts(store), strict=True)
        ]
        new = [work for work in works if work.key not in self._by_episode]
        found = yield new
        self._by_episode |= zip((work.key for work in new), found, strict=True)
        values, first = np.full(count, np.nan), 0
        for shard in (self._by_episode[work.key] for work in works):
            values[shard.get("numbers", slice(first, first + len(shard["values"])))] = shard["values"]
            first += len(shard["values"])
        return values

    def summarize(self, manifest: Manifest, recipe: "Recipe | None" = None) -> Plan[dict[str, Any]]:
        """The dataset's entry in the result. With no `recipe`, no environment is made."""
        session, selection = self._session, self._select(manifest)
        metrics, shards = list(selection.metrics.values()), self.shard_works(manifest)
        aggregators = [[m.name, *(getattr(how, "key", how) for how in m.multi_episode)] for m in metrics]
        key = derived_key("summary", [work.key for work in shards], aggregators)
        if STOPPED in (notes := manifest.layout.notes):
            metrics = [replace(metric, alpha=allowing_for_looks(notes, metric.alpha)) for metric in metrics]
            key = derived_key(key, [metric.alpha for metric in metrics])
        sample, simulated = repeats.sample(session.store, manifest), "env" in manifest.recipe
        stored = Work(key, partial(_summarize, metrics, shards, sample, simulated), tuple(shards), cache=session.store)
        [summary] = yield [stored]
        warnings = [*selection.warnings, *_value_warnings(summary, selection), *filter(None, [summary["repeats"]])]
        for warning in warnings:
            session.warn(f"{manifest.name}: {warning}")

        entry = manifest.counts() | {key: dict(summary[key]) for key in ("metrics", "stderr", "intervals", "counts")}
        entry |= {key: summary[key] for key in _ONLY_IF_ANY if summary[key]}
        entry["warnings"] = [*manifest.layout.warnings, *warnings]
        if acting := manifest.layout.notes.get("acting", {}).get("summary"):
            entry["acting"] = acting
        yield from add_reported(entry, selection, recipe, session)
        if headline := {short: name for preset in self._presets for short, name in PRESETS[preset].headline.items()}:
            entry["headline"] = {short: entry["metrics"].get(f"{name}_mean") for short, name in headline.items()}
        if "callbacks" in manifest.layout.notes:
            custom = ((key, value) for key, value in entry["metrics"].items() if key.startswith(CUSTOM))
            entry["custom_metrics"] = {key.removeprefix(CUSTOM): value for key, value in custom}
            section = self._datasets.get(family(_owner(manifest)))
            yield from add_train_result(entry, manifest, recipe, section, session)
        return entry | {"episode_values": locator(metrics)}


def _owner(manifest: Manifest) -> str:
    """The name by which the job's metrics apply to it. A winner's fresh episodes get the winner's."""
    own = family(manifest.name)
    return str(manifest.layout.notes.get(CONFIRMS, own)) + manifest.name.removeprefix(own)


def _one_metric(shard: Work, part: Part, name: str, *_: None) -> dict[str, Any]:
    """An agent may miss some of the environment's episodes, so its values come with their numbers."""
    found = shard.fetch()[0][name]
    values = found["values"] if found["present"].any() else np.full(len(found["present"]), np.nan)
    if values.ndim > 1 or values.dtype.kind != "f" or np.isinf(values).any():
        raise InputError(f"a rule under `stop` needs one finite number an episode, and {name} is not that.")
    if "env_episode" not in part.layout.columns:
        return {"values": values}
    numbers = part.read(["env_episode"])["env_episode"]
    if len(np.unique(numbers)) < len(numbers):
        raise InputError("this agent leaves and comes back, so its episodes are not independent, as `stop` needs.")
    return {"values": values, "numbers": numbers}


def _summarize(
    metrics: Sequence[Metric], shards: Sequence[Work], sample: repeats.Sample, simulated: bool, *_: None
) -> dict[str, Any]:
    summary = summarize(metrics, (work.fetch()[0] for work in shards))
    return summary | {"repeats": repeats.repeats_warning(sample, simulated=simulated)}


def _value_warnings(summary: Mapping[str, Any], selection: Selection) -> list[str]:
    """One line for each column with NaN in it, however many metrics use that."""
    by_source: dict[tuple[str, int], list[str]] = {}
    for name, count in summary["nan_counts"].items():
        metric = selection.metrics[name]
        shown = f"{name} (with the whole episode)" if metric.single_episode in SUMS else name
        by_source.setdefault((" and ".join(metric.of), count), []).append(shown)
    warnings = [
        f"{source} gave {counted(count, 'NaN value')}, left out of {', '.join(names)}."
        for (source, count), names in by_source.items()
    ]
    warnings += (f"{warning[:-1]} on a metric or an estimate." for warning in summary["clustering"])
    returns = selection.metrics.get(RETURN.name)
    extremes = [summary["metrics"].get(f"{RETURN.name}_{how}") for how in ("min", "max")]
    if returns and returns.range is None and extremes == [0, 0] and summary["counts"][RETURN.name] > 1:
        warnings.append(
            "every episode's return is 0, so its interval has no width and allows for no rare outcome. "
            "To get bounds, declare the return's `range` as a metric."
        )
    if summary["infinite"]:
        warnings.append(f"{', '.join(summary['infinite'])}: some episodes' values are infinite, so there is no mean.")
    return warnings
