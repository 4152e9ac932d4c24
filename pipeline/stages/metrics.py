"""A dataset's metrics: per-episode values for each shard, then one summary."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ...storage.errors import InputError, suggest
from ...storage.keys import derived_key
from ...storage.manifest import Manifest
from ...tasks.reducers.metric import STANDARD, Metric, reduce_shard
from ...tasks.reducers.summary import summarize
from ..graph import Plan, Work, nothing
from ..job.datasets import DatasetSection
from ..job.metrics import MetricSection
from ..job.requirements import members
from ..session import Session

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
    ) -> None:
        if presets:
            raise InputError(f"presets: unknown preset {presets[0]!r}.")
        self._session, self._sections = session, sections
        self._declared = {name: section.resolve(name) for name, section in sections.items()}

    def for_dataset(self, manifest: Manifest) -> list[Metric]:
        """The standard metrics, and those that the job declares for this dataset."""
        columns = {name: column for name, column in manifest.layout.columns.items() if not name.startswith("has.")}
        metrics = {metric.name: metric for metric in STANDARD if metric.of in columns}
        for name, metric in self._declared.items():
            scope = self._sections[name].datasets
            if scope is not None and not any(members({manifest.name: None}, dataset) for dataset in scope):
                continue
            if metric.of not in columns:
                raise InputError(
                    f"metrics.{name}.of: {manifest.name} has no column {metric.of!r}. {suggest(metric.of, columns)}"
                )
            if columns[metric.of].is_text:
                raise InputError(f"metrics.{name}.of: {metric.of} holds text.")
            metrics[metric.name] = metric
        return list(metrics.values())

    def shard_works(self, manifest: Manifest) -> list[Work]:
        """For each shard, the work whose `fetch` gives {metric: EpisodeValues}."""
        store, metrics = self._session.store, self.for_dataset(manifest)
        columns, identity = [metric.of for metric in metrics], derived_key([metric.identity for metric in metrics])
        return [
            Work(
                derived_key("reduce", part.identity(columns), identity),
                partial(reduce_shard, part, metrics),
                cache=store,
                send=nothing,
                kind="reduce",
            )
            for part in manifest.parts(store)
        ]

    def summarize(self, manifest: Manifest, recipe: "Recipe | None" = None) -> Plan[dict[str, Any]]:
        """The dataset's entry in the result."""
        metrics, shards = self.for_dataset(manifest), self.shard_works(manifest)
        key = derived_key("summary", [work.key for work in shards], [metric.multi_episode for metric in metrics])
        [summary] = yield [Work(key, partial(_summarize, metrics, shards), tuple(shards), cache=self._session.store)]
        for warning in summary["warnings"]:
            self._session.warn(f"{manifest.name}: {warning}")
        return manifest.counts() | {key: value for key, value in summary.items() if key != "warnings"}


def _summarize(metrics: Sequence[Metric], shards: Sequence[Work], *_: None) -> dict[str, Any]:
    return summarize(metrics, (work.fetch()[0] for work in shards))
