"""A sweep over tasks as one number: its row in a run's result, and a gate on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...storage.names import members
from ...tasks.statistics.comparison_across_tasks import MEAN
from ..job.requirements import Requirement
from ..results.comparisons import Overall
from ..results.outcomes import GateResult, StopResult
from ..results.sources import Sources
from .across_tasks import AcrossTasks, listed
from .candidates import Candidate, Roles, candidate_of, contender, scores_by_task, without_confirmations
from .comparison import Comparer, Criterion, full_metric_name
from .method_gates import on_mean, scale_objections
from .race_winners import RaceWinners

_ALPHA = 0.05


def methods_over_tasks(manifests: Sequence[Manifest]) -> list[Candidate]:
    groups: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        if Roles().of(manifest.tags).task:
            groups.setdefault(contender(manifest, Roles()), []).append(manifest)
    return [method for name, own in groups.items() if len((method := candidate_of(name, own, Roles())).tasks) > 1]


def overall_rows(sources: Sources, stops: Sequence[StopResult]) -> dict[str, dict[str, Overall]]:
    """By method and then by metric. A method whose job left some member without a result has none."""
    rows: dict[str, dict[str, Overall]] = {}
    with suppress(InputError):  # Members that cannot be told apart make no method. `compare` says why.
        for method in methods_over_tasks(without_confirmations(sources.manifests.values(), ())):
            series = sources.summary(method.manifests[0]).series
            for metric in (name for name in sources.shared_metrics(method.manifests) if series[name].is_whole):
                raced = RaceWinners(sources, metric, stops).in_place_of_last(method)
                tasks = AcrossTasks({method.name: scores_by_task(sources, raced, metric)}, {}, fixed=False)
                scores = tasks.scores(method.name)
                mean = scores.estimate(MEAN, _ALPHA)
                rows.setdefault(method.name, {})[metric] = Overall(
                    value=mean.value, interval=mean.ends, tasks=len(tasks.tasks), fixed_tasks=scores.is_fixed
                )
    return rows


def on_overall(
    sources: Sources,
    stops: Sequence[StopResult],
    gate: Requirement,
    alpha_for: Callable[[str, Sequence[Manifest]], float],
) -> Iterator[tuple[GateResult, list[str]]]:
    """For each method that the gate names, its outcome and the objections to it. Bounds are on the mean over tasks."""
    references = _named(sources, gate.gain_over) if isinstance(gate.gain_over, str) else []
    methods = [each for each in _named(sources, str(gate.dataset)) if each.name != gate.gain_over]
    if not methods:
        raise InputError(f"{gate.dataset} has no method but {gate.gain_over}, so there is no gain to judge.")
    for method in methods:
        sides = [*_counterpart(method, references, gate), method]
        metric = full_metric_name(str(gate.metric), sources, [run for side in sides for run in side.manifests])
        winners = RaceWinners(sources, metric, stops)
        sides = list(map(winners.in_place_of_last, sides))
        manifests = [run for side in sides for run in side.manifests]
        comparer = Comparer(sources, sides, Criterion(metric))
        if comparer.across is None:
            raise InputError(f"`overall` needs two or more tasks that {sides[0].name} and {method.name} both have.")
        alpha = _ALPHA if gate.judge == "value" else alpha_for(metric, manifests)
        passed, found = on_mean(comparer, gate, alpha, is_anytime=alpha != _ALPHA)
        what = f"the overall gain in {metric} over {sides[0].name}" if references else f"the overall mean of {metric}"
        check = f"{method.name}: {what} is {gate.bounds}"
        warnings = [*winners.warnings, *comparer.warnings()]
        outcome = GateResult(check=check, passed=passed, found=found, warnings=warnings, dataset=method.name)
        reasons = [*comparer.objections(*comparer.candidates), *winners.objections(sides[-1])]
        yield outcome, [*reasons, *(scale_objections(comparer) if references else _lacking_tasks(method, methods))]


def _lacking_tasks(method: Candidate, fellows: Sequence[Candidate]) -> list[str]:
    """A method must not pass for want of the hard tasks that others under the same gate were given."""
    lacking = list(dict.fromkeys(task for each in fellows for task in each.tasks if task not in method.tasks))
    advice = "To judge it on its own tasks, name it in a gate of its own."
    return [f"{method.name} lacks {listed(lacking)}. {advice}"] if lacking else []


def _named(sources: Sources, name: str) -> list[Candidate]:
    every = without_confirmations(sources.manifests.values(), ())
    own = members(sources.manifests, name)
    found = methods_over_tasks([each for each in every if each.name in own or contender(each, Roles()) == name])
    if not found:
        known = [method.name for method in methods_over_tasks(every)]
        raise InputError(f"`overall` needs a sweep over two or more tasks, and {name} is none. {suggest(name, known)}")
    return found


def _counterpart(method: Candidate, references: Sequence[Candidate], gate: Requirement) -> Sequence[Candidate]:
    """Where the other sweep has several methods, the one with the same captures."""
    if len(references) < 2:
        return references
    name = f"{gate.gain_over}{method.name.removeprefix(str(gate.dataset))}"
    if not (found := [each for each in references if each.name == name]):
        raise InputError(f"there is no result for {name!r}. {suggest(name, [each.name for each in references])}")
    return found
