"""Which statistic stands for several tasks, and on which tasks. No scale comes from the methods compared."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.errors import InputError
from ...tasks.statistics import comparison_across_tasks as across
from ...tasks.statistics.comparison_across_tasks import TaskScores
from ...tasks.statistics.sample import Gain, Sample
from ...tasks.statistics.scale import Pair
from ..words import counted

_MOST_NAMED = 12


class AcrossTasks:
    """Methods by name, each with a `Sample` of its runs for each task.

    A pair is compared on the tasks that both have. A method's own value is on those that all have.
    """

    def __init__(self, methods: Mapping[str, Mapping[str, Sample]], bounds: Mapping[str, Pair], *, fixed: bool) -> None:
        self.methods, self.fixed = methods, fixed
        self.tasks = self.shared(*methods)
        every = [task for own in methods.values() for task in own]
        compared = [task for task in dict.fromkeys(every) if every.count(task) >= min(len(methods), 2)]
        if bounds and (lacking := [task for task in compared if task not in bounds]):
            unused = [task for task in bounds if task not in every]
            advice = f" These have bounds, and no method has them: {listed(unused)}." if unused else ""
            raise InputError(f"bounds: every task needs them, but there are none for {listed(lacking)}.{advice}")
        self.bounds = {task: bounds[task] for task in compared} if bounds else {}
        self.unused_bounds = [task for task in bounds if task not in every]
        if fixed and (lone := [name for name in methods if self.scores(name).runs < 2]):
            raise InputError(f"--fixed-tasks needs two or more training runs on every task, and {lone[0]} has one.")

    def shared(self, *names: str) -> list[str]:
        first, *others = (self.methods[name] for name in names)
        return [task for task in first if all(task in other for other in others)]

    def scores(self, name: str, tasks: Sequence[str] | None = None) -> TaskScores:
        return self.on_this_scale({task: self.methods[name][task] for task in tasks or self.tasks})

    def on_this_scale(self, by_task: Mapping[str, Sample]) -> TaskScores:
        return TaskScores(by_task, self.bounds, self.fixed)

    @property
    def statistic(self) -> str:
        """Of a method's own value."""
        return across.INTERQUARTILE_MEAN if self.bounds else across.MEAN

    def deciding(self, *names: str) -> str:
        """Unscaled scores cannot be added up, since the task with the largest numbers would decide alone."""
        if self.bounds:
            return across.INTERQUARTILE_MEAN
        runs = [run for name in names for own in self.methods[name].values() for run in own.runs or [own]]
        is_rate = any(run.is_rate for run in runs) and all(run.is_rate or not run.present.any() for run in runs)
        return across.MEAN if is_rate else across.IMPROVEMENT

    def gain(self, a: str, b: str, alpha: float, statistic: str | None = None) -> Gain:
        tasks = self.shared(a, b)
        return self.scores(b, tasks).minus(self.scores(a, tasks), statistic or self.deciding(a, b), alpha)

    def rank(self, name: str) -> float:
        """Only puts methods in order."""
        if self.deciding(*self.methods) != across.IMPROVEMENT:
            return float(self.scores(name).estimate(self.statistic, 0.05).value)
        return sum(self.gain(other, name, 0.05, across.IMPROVEMENT).value for other in self.methods if other != name)

    def aggregates(self, name: str, alpha: float, better: str | None) -> dict[str, Any]:
        """Those that mean something on this scale. The optimality gap takes 1 for the best score."""
        statistics = [across.MEAN, across.MEDIAN, across.INTERQUARTILE_MEAN]
        has_optimum = self.deciding(name) != across.IMPROVEMENT and better != "lower"
        scores, found = self.scores(name), {}
        for statistic in statistics + [across.OPTIMALITY_GAP] * has_optimum:
            estimate = scores.estimate(statistic, alpha)
            found[statistic] = {"value": estimate.value, "interval": estimate.ends}
        return found

    def warnings(self) -> Iterator[str]:
        every = dict.fromkeys(task for own in self.methods.values() for task in own)
        for name, own in self.methods.items():
            if lacking := [task for task in every if task not in own]:
                yield (
                    f"{name} lacks {counted(len(lacking), 'task')}, left out of each method's overall value and of "
                    f"every comparison with {name}: {listed(lacking)}."
                )
        if self.unused_bounds:
            yield f"bounds: no method has {listed(self.unused_bounds)}, so those bounds are not used."


def check_bounds(bounds: Mapping[str, Pair]) -> None:
    for task, (low, high) in bounds.items():
        if not -np.inf < low < high < np.inf:
            raise InputError(f"bounds: the first number for {task} must be below the second, and both finite.")


def listed(tasks: Sequence[str]) -> str:
    more = f" and {len(tasks) - _MOST_NAMED:,} more" if tasks[_MOST_NAMED:] else ""
    return ", ".join(tasks[:_MOST_NAMED]) + more
