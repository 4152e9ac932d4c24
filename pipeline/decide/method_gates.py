"""A gate on the mean that `compare` gives a policy or a method, or on its gain."""

from ...tasks.statistics.comparison_across_tasks import MEAN
from ..job.requirements import Requirement
from .comparison import Comparer
from .verdicts import NUMBER_ALONE, Measurement


def on_mean(comparer: Comparer, gate: Requirement, alpha: float, *, is_anytime: bool) -> tuple[bool, str]:
    """Of the last candidate, or of its gain over the one before. Across tasks, each task weighs the same."""
    (*references, own), tasks = comparer.candidates, comparer.across
    is_fixed = tasks is None or all(tasks.scores(side.name).is_fixed for side in comparer.candidates)
    where = f" over {'these ' * is_fixed}{len(tasks.tasks):,} tasks" if tasks else ""
    if references:
        [old] = references
        metric = comparer.criterion.metric
        gain = tasks.gain(old.name, own.name, alpha, MEAN) if tasks else comparer.gain(old, own, metric, alpha)
        shown = f"{gain.value:+.6g} on {gain.means[0]:.6g}{where}"
        finding = Measurement(gain, shown, gain.means[0], gain.missing, is_anytime)
    else:
        if tasks:
            mean = tasks.scores(own.name).estimate(MEAN, alpha)
        else:
            mean = comparer.sample(own).at_worst(lambda sample: sample.mean(alpha))
        where = where or f" over {len(own.manifests)} training runs"
        finding = Measurement(mean, f"{mean.value:.6g}{where}", 0.0, comparer.missing(own), is_anytime)
    more = f"more {'training runs' if is_fixed else 'tasks'} may show that it holds, or {NUMBER_ALONE}"
    return finding.verdict(gate.bounds, by_value=gate.judge == "value", advice=more if own.is_method else None)


def scale_objections(comparer: Comparer) -> list[str]:
    """The task with the largest scores may decide a mean alone, against most of the others."""
    if (tasks := comparer.across) is None:
        return []
    old, new = (each.name for each in comparer.candidates)
    if tasks.gain(old, new, comparer.alpha).sign * tasks.gain(old, new, comparer.alpha, MEAN).value >= 0:
        return []
    return ["most tasks go the other way, and those with large scores outweigh them. Gate each task, or scale them."]


def pooled_objections(comparer: Comparer, gate: Requirement, value: float, reference: float = 0.0) -> list[str]:
    """A table's tasks may be meant to weigh by their rows, as the games of a shop do."""
    if comparer.across is None or gate.bounds.hold(value, value, reference):
        return []
    return [f"over all rows it is {value:.6g}, as some tasks have more. To weigh tasks alike, write `overall: true`"]
