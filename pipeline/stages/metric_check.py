"""Refuses a gate or a stopping rule on a metric that a dataset will not have, before any episode is stored.

The job alone gives most names. The others come from the environment, the callbacks or a column of `info`, so one
episode is tried for those and then thrown away. A metric that the job expects gets more, as only some may have it.
"""

import re
import tempfile
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from functools import partial

from ...storage.keys import content_key
from ...storage.manifest import Manifest
from ...storage.shard import Entry
from ...storage.store import Store
from ...tasks.reducers.metric import STANDARD, WHERE_POSSIBLE, Metric
from ...tasks.rollout.recipe import Recipe
from ...tasks.rollout.task import produce_shard, simulate
from ..engine.graph import Plan, Work
from ..job.metric_names import find_name, no_such_metric, without_scope
from .metrics import Metrics
from .rollouts import Simulation

_SIMILAR = 0.8
_MOST_TRIED = 20


def check_gate_metric(wanted: str, simulation: Simulation, metrics: Metrics) -> Plan[None]:
    """A name that a later episode may yet bring is left for the gate itself to find."""
    known = metrics.named_by_job(simulation.name)
    if _is_given(wanted, known) or _is_given(wanted, _metrics_of(simulation.previous(), metrics)):
        return
    if not (found := (yield from _tried(wanted, simulation, known, metrics))):
        raise no_such_metric(simulation.name, wanted, _keys(known))
    if any(manifest.layout.notes.get("callbacks", {}).get("on_train_result") for manifest in found):
        return  # It may add any name.
    known += _metrics_of(found, metrics)
    reporters = [Metric(key, ()) for manifest in found for key in manifest.layout.notes.get("reporters", {})]
    if _is_given(wanted, known) or any(_is_part(wanted, reporter.name, "_[=.") for reporter in reporters):
        return
    if not (reporters or simulation.recipe.callbacks) or _is_near(wanted, _keys(known)):
        raise no_such_metric(simulation.name, wanted, _keys(known))


def check_stop_metric(wanted: str, simulation: Simulation, metrics: Metrics) -> Plan[str]:
    """The metric's full name. A rule needs a value from most episodes, so an early one must have its column."""
    by_job = metrics.named_by_job(simulation.name)
    if (name := find_name(wanted, _names(by_job))) is not None and name in _names(STANDARD):
        return name
    if stored := find_name(wanted, _names(_metrics_of(simulation.previous(), metrics))):
        return stored
    found = yield from _tried(wanted, simulation, by_job, metrics)
    known = _names(_metrics_of(found, metrics) if found else by_job)
    if tried := find_name(wanted, known):
        return tried
    if name is not None:
        metrics.for_dataset(found[0])  # It says which column is missing.
    raise no_such_metric(simulation.name, wanted, known)


def _tried(wanted: str, simulation: Simulation, known: list[Metric], metrics: Metrics) -> Plan[list[Manifest]]:
    """A small dataset, or one for each agent. There is none where `wanted` can only be a misspelling."""
    recipe, possible = simulation.recipe, [*known, *WHERE_POSSIBLE]
    is_expected = _is_given(wanted, possible)
    is_misspelt = not is_expected and _is_near(wanted, _keys(possible)) and not recipe.callbacks
    simulation.claim_processes()
    for count in (1, min(_MOST_TRIED, simulation.section.count)):
        key = content_key("trial", recipe.key, is_misspelt, count)
        [entries] = yield [Work(key, partial(_try_episodes, recipe, count, only_with_reporters=is_misspelt))]
        found = [Manifest.of(simulation.publication.member(entry.group), {}, [entry]) for entry in entries]
        if not is_expected or _is_given(wanted, _metrics_of(found, metrics)):
            break
    return found


def _try_episodes(recipe: Recipe, count: int, *, only_with_reporters: bool) -> list[Entry]:
    if only_with_reporters and (recipe.native or not any(each.reporters for each in simulate(recipe, range(0)))):
        return []
    with tempfile.TemporaryDirectory() as folder:
        return list(produce_shard(Store(folder), "trial", recipe, range(count)).entries.values())


def _metrics_of(manifests: Iterable[Manifest], metrics: Metrics) -> list[Metric]:
    return [metric for manifest in manifests for metric in metrics.fitting(manifest)]


def _names(metrics: Iterable[Metric]) -> set[str]:
    return {metric.name for metric in metrics}


def _keys(metrics: Iterable[Metric]) -> set[str]:
    """Their names, and their keys in a result as far as those are built in."""
    keys = {f"{metric.name}_{how}" for metric in metrics for how in metric.multi_episode if isinstance(how, str)}
    return keys | _names(metrics)


def _is_given(wanted: str, metrics: Collection[Metric]) -> bool:
    """Only the episodes can tell a metric's groups, labels and leaves, or what the user's aggregator returns."""
    for metric in metrics:
        is_open = not all(isinstance(how, str) for how in metric.multi_episode)
        if _is_part(wanted, metric.name, "_[=." if is_open else "[=."):
            return True
    return find_name(wanted, _keys(metrics)) is not None


def _is_part(wanted: str, name: str, separators: str) -> bool:
    """Whether `wanted` is `name`, or goes on from it after one of the separators."""
    either = "|".join(map(re.escape, (name, without_scope(name))))
    return re.match(f"({either})($|[{re.escape(separators)}])", wanted) is not None


def _is_near(wanted: str, keys: Iterable[str]) -> bool:
    return bool(get_close_matches(without_scope(wanted), list(map(without_scope, keys)), cutoff=_SIMILAR))
