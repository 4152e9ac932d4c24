"""A dataset's metrics: per-episode values for each shard, then one summary."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, suggest
from ...storage.keys import derived_key
from ...storage.manifest import Manifest, Part
from ...storage.names import belongs, family
from ...tasks.batches.units import Unit, are_shared
from ...tasks.reducers.episodes import reduce_shard
from ...tasks.reducers.metric import RETURN, STANDARD, Metric
from ...tasks.reducers.presets import PRESETS
from ...tasks.reducers.selection import Selection, with_standard
from ...tasks.reducers.series import paid_in
from ...tasks.reducers.single_episode import SUMS
from ...tasks.reducers.stored import has_starts, lacking_column, locator, values_key, waiting_and_unstored
from ...tasks.reducers.summary import summarize
from ...tasks.statistics.groups import hashed_keys
from ...tasks.statistics.looks import allowing_for_looks
from ...tasks.statistics.ratios import ratio_terms
from ...tasks.statistics.sample import Sample
from ...tasks.support.strict_json import strict_json
from ..engine.graph import Plan, Work, nothing
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..job.metrics import MetricSection
from ..results.summaries import Series, Summary
from ..results.units import FoundUnit
from ..words import counted
from .doubts import dataset_doubts, doubts_work
from .metric_hooks import with_callbacks, with_reported
from .units import find_unit

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe


class Metrics:
    """A job's metrics. Building it is cheap, runs no user code and writes nothing."""

    def __init__(
        self,
        sections: Mapping[str, MetricSection],
        presets: Sequence[str],
        session: Session,
        datasets: Mapping[str, DatasetSection] | None = None,
        units: Mapping[str, str | Literal[False]] | None = None,
    ) -> None:
        """`units` has, by dataset, the unit that an estimate on it names or declines."""
        self._units = units or {}
        for preset in presets:
            if preset not in PRESETS:
                raise InputError(f"presets: unknown preset {preset!r}. {suggest(preset, PRESETS)}")
        self._session, self._sections, self._presets, self._datasets = session, sections, presets, datasets or {}
        self._declared = {
            name: with_standard(section.resolve(name, session.resolver), f"metrics.{name}")
            for name, section in sections.items()
        }
        self._for_samples: dict[str, dict[str, Any]] = {}
        self._found_units: dict[tuple[str, int, int], Unit | None] = {}

    def for_dataset(self, manifest: Manifest) -> list[Metric]:
        """All the metrics that this dataset gets. Once it is summarized, they have any unit that was found."""
        return list(self._select(manifest).metrics.values())

    def fitting(self, manifest: Manifest) -> list[Metric]:
        """As `for_dataset`, but without the job's metrics whose columns these episodes do not have yet."""
        declared = {}
        for where, metric in self._declared_for(_owner(manifest)).items():
            with suppress(InputError):
                Selection.of(manifest, {where: metric}, ())
                declared[where] = metric
        return list(Selection.of(manifest, declared, self._presets, Unit.of_tasks(manifest.layout)).metrics.values())

    def named_by_job(self, dataset: str) -> list[Metric]:
        """The metrics that a dataset or its agents will get, as far as the job alone tells."""
        presets = [metric for preset in self._presets for metric in PRESETS[preset].metrics]
        return [*STANDARD, *presets, *self._declared_for(dataset, or_members=True).values()]

    def has_units(self, dataset: str) -> bool:
        """Whether the job says that this dataset's episodes are not independent."""
        return any(metric.unit for metric in self.named_by_job(dataset)) or bool(self._unit(dataset))

    def _declared_for(self, dataset: str, *, or_members: bool = False) -> dict[str, Metric]:
        def applies(owners: Sequence[str] | None) -> bool:
            return owners is None or any(belongs(dataset, o) or (or_members and belongs(o, dataset)) for o in owners)

        return {f"metrics.{name}": m for name, m in self._declared.items() if applies(self._sections[name].owners)}

    def _unit(self, dataset: str) -> Unit | Literal[False] | None:
        given = next((unit for name, unit in self._units.items() if belongs(dataset, name)), None)
        return Unit(given) if isinstance(given, str) else given

    def _select(self, manifest: Manifest) -> Selection:
        owner = _owner(manifest)
        unit = self._found_units.get(_identity(manifest)) or self._unit(owner)
        return Selection.of(manifest, self._declared_for(owner), self._presets, unit)

    def _find_unit(self, manifest: Manifest) -> Plan[Unit | None]:
        """Unless the job names or declines one."""
        key, selection = _identity(manifest), self._select(manifest)
        if key not in self._found_units and all(metric.unit is None for metric in selection.metrics.values()):
            self._found_units[key] = yield from find_unit(manifest, self._session.store, *selection.measured)
        return self._found_units.get(key)

    def shard_works(self, manifest: Manifest, metrics: Sequence[Metric] | None = None) -> list[Work]:
        """For each shard, the work whose `fetch` gives {metric: EpisodeValues}."""
        store, metrics = self._session.store, metrics or self.for_dataset(manifest)
        located = locator(metrics)
        return [
            Work(values_key(p, located), partial(reduce_shard, p, metrics), cache=store, send=nothing, kind="reduce")
            for p in manifest.parts(store)
        ]

    def sample(self, manifest: Manifest, metric: Metric) -> Plan[Sample]:
        """One of the `fitting` metrics, for a stopping rule. No shard is asked twice."""
        store, shards = self._session.store, self.shard_works(manifest, self.fitting(manifest))
        columns = ["seed"] if has_starts(manifest) else []
        works = [
            Work(
                derived_key("sample", shard.key, metric.name),
                partial(_one_metric, shard, part, metric, columns),
                (shard,),
                store,
            )
            for shard, part in zip(shards, manifest.parts(store), strict=True)
        ]
        new = [work for work in works if work.key not in self._for_samples]
        found = yield new
        self._for_samples |= zip((work.key for work in new), found, strict=True)
        parts = [self._for_samples[work.key] for work in works]
        starts = np.concatenate([part["seed"] for part in parts]) if columns else None
        values, lost = (np.concatenate([part[key] for part in parts]) for key in ("values", "lost"))
        lacking = None if parts[0]["lacking"] is None else np.concatenate([part["lacking"] for part in parts])
        units = np.concatenate([part["unit"] for part in parts]) if metric.tasks else None
        is_declined = metric.unit is False or self._unit(_owner(manifest)) is False
        if units is None and starts is not None and are_shared(starts) and not is_declined:
            units = hashed_keys(starts)  # The unit that the summary will find.
        weights = np.concatenate([part["size"] for part in parts]) if metric.sampling_weight else None
        if metric.per:
            values = ratio_terms(values, np.concatenate([part["per"] for part in parts]), weights)
        scale = metric.scale(paid_in(parts))
        return Sample(values, scale, units, weights, starts=starts, lost=lost, lacking=lacking, tasks=metric.tasks)

    def summarize(self, manifest: Manifest, recipe: "Recipe | None" = None) -> Plan[Summary]:
        """With no `recipe`, no environment is made."""
        unit = yield from self._find_unit(manifest)
        session, selection, notes = self._session, self._select(manifest), manifest.layout.notes
        metrics, shards = list(selection.metrics.values()), self.shard_works(manifest)
        found_unit = FoundUnit.of(unit or next((m.unit or None for m in metrics if m.tasks), None), manifest.layout)
        asked = [
            [m.name, m.possible, m.max_steps, *(getattr(how, "key", how) for how in m.multi_episode)] for m in metrics
        ]
        alpha = allowing_for_looks(notes.get("stopped"), 0.05)
        asked += [[metric.name, "sought"] for metric in metrics if metric.is_sought]
        key = derived_key("summary", [work.key for work in shards], asked, alpha)
        stored = Work(key, partial(_summarize, metrics, shards, alpha), tuple(shards), cache=session.store)
        found, repeats = yield [stored, doubts_work(manifest, session.store)]

        series = _series(found["series"], manifest)
        doubts = [*dataset_doubts(manifest, repeats), *selection.doubts, *_value_doubts(found, series, selection)]
        for doubt in doubts[len(manifest.layout.doubts) :]:
            session.warn(f"{manifest.name}: {doubt.text}")
        summary = Summary(**manifest.counts(), series=series, groups=dict(_groups(metrics)), doubts=doubts)
        summary = yield from with_reported(summary, selection, recipe, session)
        _check_names(summary)
        summary = summary.replace(acting=notes.get("acting", {}).get("summary"), headline=self._headline(summary))
        if "callbacks" in notes:
            section = self._datasets.get(family(_owner(manifest)))
            summary = yield from with_callbacks(summary, manifest, recipe, section, session)
        return summary.replace(episode_values=locator(metrics), found_unit=found_unit)

    def _headline(self, summary: Summary) -> dict[str, Any] | None:
        named = (item for preset in self._presets for item in PRESETS[preset].headline.items())
        return {short: summary.series[name].mean if name in summary.series else None for short, name in named} or None


def _identity(manifest: Manifest) -> tuple[str, int, int]:
    return manifest.name, manifest.version, manifest.episodes


def _owner(manifest: Manifest) -> str:
    """The name by which the job's metrics apply to it. A winner's fresh episodes get the winner's."""
    own = family(manifest.name)
    return str(manifest.layout.notes.get("confirms", own)) + manifest.name.removeprefix(own)


def _one_metric(shard: Work, part: Part, metric: Metric, columns: Sequence[str], *_: None) -> dict[str, Any]:
    found = shard.fetch()[0][metric.name]
    values = found["values"] if found["present"].any() else np.full(len(found["present"]), np.nan)
    if values.ndim > 1 or values.dtype.kind != "f" or np.isinf(values).any():
        raise InputError(f"a rule under `stop` needs one finite number an episode, and {metric.name} is not that.")
    batch = part.read([*columns, "env_episode"])
    if "env_episode" in batch and len(np.unique(batch["env_episode"])) < len(batch):
        raise InputError("this agent leaves and comes back, so its episodes are not independent, as `stop` needs.")
    lost = found["lost"] | found["unfinished"]
    own: dict[str, Any] = {"values": values, "lost": lost, "lacking": lacking_column(metric, found)}
    own |= {key: found.get(key) for key in ("paid", "unit", "size", "per")}
    return own | {name: batch[name] for name in columns}


def _summarize(metrics: Sequence[Metric], shards: Sequence[Work], alpha: float, *_: None) -> dict[str, Any]:
    return summarize(metrics, (work.fetch()[0] for work in shards), alpha)


def _series(found: Any, manifest: Manifest) -> dict[str, Series]:
    """By name. An episode that only waits for its reward is not missing, and one that the import left out is."""
    waiting, unstored = waiting_and_unstored(manifest)
    series = map(Series.model_validate, strict_json(found))
    return {each.name: each.replace(missing=max(each.missing - waiting, 0) + unstored) for each in series}


def _groups(metrics: Sequence[Metric]) -> Iterator[tuple[str, str | list[str]]]:
    for metric in metrics:
        if names := [metric.by] if metric.by else [split.name for split in metric.splits]:
            yield metric.name, names if names[1:] else names[0]


def _check_names(summary: Summary) -> None:
    keys = Counter(series.key(how) for series in summary.series.values() for how in series.results)
    if twice := [key for key, count in keys.items() if count > 1]:
        raise InputError(f"two results would be named {twice[0]}. Rename a metric or an aggregator.")


def _value_doubts(found: Mapping[str, Any], series: Mapping[str, Series], selection: Selection) -> Iterator[Doubt]:
    by_source: dict[tuple[str, int], list[str]] = {}
    for each in (each for each in series.values() if each.nans):
        metric = selection.metrics[each.metric]
        shown = f"{metric.name} (with the whole episode)" if metric.single_episode in SUMS else metric.name
        by_source.setdefault((" and ".join(metric.of), each.nans), []).append(shown)
    for (source, count), names in by_source.items():  # One for each column, however many metrics use it.
        text = f"{source} gave {counted(count, 'NaN value')}, left out of {', '.join(names)}."
        yield Doubt("nan values", text, Spoils.CLOSE_DECISIONS)
    returns = series.get(RETURN.name)
    is_unpaid = returns and returns.count > 1 and returns.results["min"] == returns.results["max"] == 0
    if is_unpaid and selection.metrics[RETURN.name].range is None:
        text = (
            "every episode's return is 0, so nothing says how large a rare outcome would be. The interval takes it "
            "to be 1 either way. To get bounds, declare the return's `range` as a metric."
        )
        yield Doubt("no rewards seen", text, Spoils.NOTHING)
    if found["infinite"]:
        cause = "some episodes' values are infinite"
        cause += ", or a `per` adds up to 0" if any(selection.metrics[name].per for name in found["infinite"]) else ""
        text = f"{', '.join(found['infinite'])}: {cause}, so there is no mean."
        yield Doubt("infinite values", text, Spoils.NOTHING)
