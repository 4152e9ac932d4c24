"""A dataset's metrics: per-episode values for each shard, then one summary."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ...storage.errors import InputError, suggest
from ...storage.keys import derived_key
from ...storage.manifest import Manifest
from ...storage.names import belongs, family
from ...tasks.reducers import repeats
from ...tasks.reducers.episodes import reduce_shard
from ...tasks.reducers.metric import RETURN, Metric
from ...tasks.reducers.presets import PRESETS
from ...tasks.reducers.selection import CUSTOM, Selection, with_standard
from ...tasks.reducers.single_episode import SUMS
from ...tasks.reducers.stored import locator, values_key
from ...tasks.reducers.summary import summarize
from ..display.text import counted
from ..engine.graph import Plan, Work, nothing
from ..engine.session import Session
from ..job.datasets import DatasetSection
from ..job.metrics import MetricSection
from .metric_hooks import add_reported, add_train_result

if TYPE_CHECKING:
    from ...tasks.rollout.recipe import Recipe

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

    def for_dataset(self, manifest: Manifest) -> list[Metric]:
        """All the metrics that this dataset gets."""
        return list(self._select(manifest).metrics.values())

    def _select(self, manifest: Manifest) -> Selection:
        def applies(datasets: Sequence[str] | None) -> bool:
            return datasets is None or any(belongs(manifest.name, dataset) for dataset in datasets)

        declared = {
            f"metrics.{name}": m for name, m in self._declared.items() if applies(self._sections[name].datasets)
        }
        unit = next((unit for name, unit in self._units.items() if belongs(manifest.name, name)), None)
        return Selection.of(manifest, declared, self._presets, unit)

    def shard_works(self, manifest: Manifest) -> list[Work]:
        """For each shard, the work whose `fetch` gives {metric: EpisodeValues}."""
        store, metrics = self._session.store, self.for_dataset(manifest)
        located = locator(metrics)
        return [
            Work(values_key(p, located), partial(reduce_shard, p, metrics), cache=store, send=nothing, kind="reduce")
            for p in manifest.parts(store)
        ]

    def summarize(self, manifest: Manifest, recipe: "Recipe | None" = None) -> Plan[dict[str, Any]]:
        """The dataset's entry in the result. With no `recipe`, no environment is made."""
        session, selection = self._session, self._select(manifest)
        metrics, shards = list(selection.metrics.values()), self.shard_works(manifest)
        aggregators = [[m.name, *(getattr(how, "key", how) for how in m.multi_episode)] for m in metrics]
        key = derived_key("summary", [work.key for work in shards], aggregators)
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
            section = self._datasets.get(family(manifest.name))
            yield from add_train_result(entry, manifest, recipe, section, session)
        return entry | {"episode_values": locator(metrics)}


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
