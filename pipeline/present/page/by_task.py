"""Each policy's mean on each task: of a sweep over tasks, or of datasets whose episodes name their task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....storage.batch import Ints
from ....storage.layout import TASK_COLUMN
from ....storage.manifest import Manifest
from ....storage.names import family
from ....tasks.batches.segments import label_order
from ....tasks.reducers.metric import SUCCESS
from ....tasks.reducers.proxies import first_values
from ....tasks.statistics.sample import Sample
from ...decide.across_tasks import listed
from ...decide.candidates import Candidate
from ...decide.comparison import Criterion
from ...results.record import Ends, Record
from ...results.sources import Sources

MAX_TASKS, MAX_RANKED_TASKS = 60, 30
MAX_POLICIES = 12
MAX_TABLES = 6


class TaskMean(Record):
    """Over `count` tries, or training runs. `hits` is how many tries of a rate gave 1."""

    task: str
    policy: str
    value: float
    interval: Ends
    count: int
    hits: int | None


class TasksByPolicies(Record):
    """`shares_a_scale` says whether one task's values can be set against another's."""

    metric: str
    tasks: list[str]
    policies: list[str]
    cells: list[TaskMean]
    is_rate: bool
    shares_a_scale: bool
    remarks: list[str]


def tasks_by_policies(
    sources: Sources, groups: Sequence[Sequence[Candidate]], criterion: Criterion
) -> Iterator[TasksByPolicies]:
    """For each group of rivals, or the methods of one table of results, by the deciding metric and by success."""
    together: dict[object, list[Candidate]] = {}
    for place, group in enumerate(groups):
        first = group[0].manifests[0]
        together.setdefault(place if "env" in first.recipe else family(first.name), []).extend(group)
    for group in together.values():
        with_tasks = [each for each in group if len(each.tasks) > 1 or _names_tasks(each.manifests[0])]
        for metric in dict.fromkeys([criterion.metric, SUCCESS]):
            having = [each for each in with_tasks if all(metric in sources.samples(own) for own in each.manifests)]
            better = criterion.direction(metric) or ("higher" if metric == SUCCESS else None)
            if having and _tells(table := _table(sources, having, metric, better, criterion.confidence)):
                yield table


def _tells(table: TasksByPolicies) -> bool:
    """One try of each task by one policy is only a list of episodes, which the viewer shows better."""
    is_a_list = not table.policies[1:] and all(cell.count == 1 for cell in table.cells)
    return bool(table.tasks[1:]) and not is_a_list and len({cell.value for cell in table.cells}) > 1


def _names_tasks(manifest: Manifest) -> bool:
    return TASK_COLUMN in manifest.layout.columns and not manifest.layout.columns[TASK_COLUMN].shape


class _Run:
    """One dataset's episodes, by task."""

    def __init__(self, sources: Sources, manifest: Manifest, metric: str, task: str | None) -> None:
        self.sample = sample = sources.sample(manifest, metric)
        self._is_one_task, known = task is not None, np.flatnonzero(~np.isnan(sample.values))
        self._episodes: dict[str, Ints] = {task or "": known}
        if task is None:
            names, is_named = first_values(sources.store, manifest, TASK_COLUMN)
            known = known[is_named[known]]
            labels, places, counts = np.unique(names[known], return_inverse=True, return_counts=True)
            parts = np.split(known[np.argsort(places, kind="stable")], np.cumsum(counts)[:-1])
            self._episodes = dict(zip(map(str, labels.tolist()), parts, strict=False))
        self.means = {name: float(sample.values[own].mean()) for name, own in self._episodes.items()}

    def on(self, task: str) -> Sample:
        """Within a task, its tries are the units."""
        if self._is_one_task:
            return self.sample
        own = self.sample.unadjusted.select(self._episodes[task])
        scale = replace(own.scale, zeros_are_rate=self.sample.is_rate)
        return replace(own, units=None if own.tasks else own.units, tasks=None, unstored=0, scale=scale)


def _table(
    sources: Sources, candidates: Sequence[Candidate], metric: str, better: str | None, confidence: float
) -> TasksByPolicies:
    runs: dict[str, dict[str, list[_Run]]] = {}  # By task, and then by policy.
    for candidate in candidates[:MAX_POLICIES]:
        for task, manifests in candidate.tasks.items():
            is_swept = len(candidate.tasks) > 1
            for manifest in (each for each in manifests if is_swept or _names_tasks(each)):
                run = _Run(sources, manifest, metric, task if is_swept else None)
                for name in run.means:
                    runs.setdefault(name, {}).setdefault(candidate.name, []).append(run)
    is_rate = all(run.sample.is_rate for policies in runs.values() for own in policies.values() for run in own)
    shares_a_scale = is_rate or all(len(each.tasks) == 1 for each in candidates)
    tasks, remarks = _most_telling(runs, better if shares_a_scale else None)
    cells = []
    for task in tasks:
        for policy, own in runs[task].items():
            sample = Sample.of_runs([run.on(task) for run in own]) if own[1:] else own[0].on(task)
            is_count = is_rate and not own[1:] and sample.weights is None and not sample.is_adjusted
            mean, hits = sample.mean(1 - confidence), int(sample.present.sum()) if is_count else None
            about = {"task": task, "policy": policy, "count": len(sample.present), "hits": hits}
            cells.append(TaskMean.model_validate(about | {"value": mean.value, "interval": mean.ends}))
    if others := [each.name for each in candidates[MAX_POLICIES:]]:
        remarks.append(f"There is no room for {listed(others)}.")
    return TasksByPolicies(
        metric=metric,
        tasks=tasks,
        policies=[each.name for each in candidates[:MAX_POLICIES]],
        cells=cells,
        is_rate=is_rate,
        shares_a_scale=shares_a_scale,
        remarks=remarks,
    )


def _most_telling(runs: Mapping[str, Mapping[str, Sequence[_Run]]], better: str | None) -> tuple[list[str], list[str]]:
    """The tasks to show, hardest first if there is such an order, and remarks on the choice."""
    tasks = sorted(runs, key=label_order)
    if better is None:
        remarks = [f"These are the first {MAX_TASKS} of {len(tasks):,} tasks."] if tasks[MAX_TASKS:] else []
        return tasks[:MAX_TASKS], remarks
    means = {task: [sum(run.means[task] for run in own) / len(own) for own in runs[task].values()] for task in tasks}
    tasks.sort(key=lambda task: sum(means[task]) / len(means[task]), reverse=better == "lower")
    if len(tasks) <= MAX_RANKED_TASKS:
        return tasks, ["The hardest tasks come first."]
    gaps = {task: max(means[task]) - min(means[task]) for task in tasks[MAX_RANKED_TASKS // 2 :]}
    widest = sorted(gaps, key=lambda task: -gaps[task])[: MAX_RANKED_TASKS // 2]
    which = "hardest, and then those where the policies differ most" if any(gaps.values()) else "hardest"
    remark = f"Of {len(tasks):,} tasks, these are the {which}. Luck has a part in which those are."
    return [*tasks[: MAX_RANKED_TASKS // 2], *widest], [remark]
