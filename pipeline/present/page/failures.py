"""Where some datasets fail, as `explain` finds it, with the episodes to show for each rule."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ....storage.errors import InputError
from ....storage.manifest import Manifest
from ....tasks.reducers.metric import RETURN, SUCCESS
from ...decide.across_tasks import listed
from ...decide.comparison import Criterion
from ...decide.explanations import explain
from ...job.metric_names import scope_of
from ...results.explanations import Explanation
from ...results.sources import Sources
from .episodes import Wanted

MAX_EXPLAINED = 4


def explanations(
    sources: Sources, manifests: Sequence[Manifest], names: Collection[str], criterion: Criterion
) -> tuple[list[Explanation], list[str]]:
    """Of the datasets that have parameters or tasks, or that were asked for by name. Also remarks on any left out."""
    wanted = [each for each in manifests if each.name in names or each.recipe.keys() & {"vary", "tasks"}]
    found, remarks = [], []
    for manifest in wanted[:MAX_EXPLAINED]:
        metric = _failure_metric(sources, manifest) if criterion.metric == RETURN.name else criterion.metric
        own = replace(criterion, metric=metric, better=criterion.direction(metric))
        try:
            found.append(explain(sources, manifest, own))
        except InputError as error:  # As when scikit-learn is missing, or the metric has no worst end.
            remarks.append(f"{manifest.name} is not explained: {error}")
    if others := [manifest.name for manifest in wanted[MAX_EXPLAINED:]]:
        remarks.append(f"`rollbook explain` does the same for {listed(others)}.")
    found = [each for each in found if each.outcome != "no features"]
    return sorted(found, key=lambda each: not each.rules), remarks


def _failure_metric(sources: Sources, manifest: Manifest) -> str:
    """A rate that says what failure is, such as a crash, tells more than the worst tenth of the returns."""
    series, directions = sources.summary(manifest).series, sources.directions
    rates = [name for name, own in sources.samples(manifest).items() if own.is_rate and name in series]
    rates = [name for name in rates if series[name].is_whole and series[name].results.get("mean") not in (0, 1)]
    telling = [name for name in rates if name in directions or scope_of(name) == "SAFETY"]
    return next(iter([*telling, *(name for name in rates if name == SUCCESS)]), RETURN.name)


def episodes_of_rules(sources: Sources, answers: Sequence[Explanation]) -> Iterator[Wanted]:
    for answer in answers:
        for rule in answer.rules:
            yield Wanted(sources.manifests[answer.dataset], answer.metric, dict.fromkeys(rule.episodes, "fails"))
