"""The answers that lead a report: which policy is best."""

from collections.abc import Sequence
from typing import Any

from ...storage.manifest import Manifest
from ..display.text import counted, with_interval
from .candidates import Candidate, Roles, agent_of, contender, resolve_candidate
from .comparison import Criterion
from .sources import Sources, environment, is_simulated, origin
from .standings import Standings, standings
from .wording import short, tie, unlike_checkpoints


def contests(manifests: Sequence[Manifest], names: Sequence[str], roles: Roles) -> list[list[Candidate]]:
    """Groups of candidates to rank: those named, or else those that share an environment. Logs stand alone."""
    members: dict[str, dict[str, Manifest]] = {}
    for manifest in manifests:
        own = manifest.name if manifest.name in names else contender(manifest, roles)
        members.setdefault(own, {})[manifest.name] = manifest
    groups: dict[Any, list[Candidate]] = {}
    for name, its_own in members.items():
        candidate = resolve_candidate(name, its_own, roles)
        places = [environment(runs[0]) if is_simulated(runs[0]) else name for runs in candidate.tasks.values()]
        tasks = tuple(candidate.tasks) if len(candidate.tasks) > 1 else ()
        key = (tasks, *(() if names else (*places, agent_of(candidate.manifests[0]))))
        groups.setdefault(key, []).append(candidate)
    return list(groups.values())


def ranking(sources: Sources, candidates: Sequence[Candidate], criterion: Criterion) -> dict[str, Any]:
    """The leader against each of the others."""
    order = standings(sources, candidates, criterion)
    answer, leader = order.comparison, order.ranked[0]
    if len(order.ranked) == 1:
        about = answer["sides"][leader]
        value, ends = with_interval(about["value"], about["interval"])
        statistic = "an interquartile mean scaled" if answer["bounds"] else "a mean"
        headline = f"{leader} has {statistic} {short(criterion.metric)} of {value}"
        interval = (
            f"its {criterion.confidence * 100:g}% interval is {ends}" if about["interval"] else "there is no interval"
        )
        if about["checkpoints"] and not any(each.is_pinned for each in candidates if each.name == leader):
            headline += f" at checkpoint {' or '.join(f'{step:,}' for step in about['checkpoints'])}"
        lines = [f"From {counted(about['units'], about['unit'])}, {interval}."]
    else:
        headline = _headline(order, criterion)
        lines = [pair["sentence"] for pair in answer["comparisons"]]
        lines += [f"{name} has a single episode, too few to rank." for name in order.unranked]
    if warning := unlike_checkpoints(candidates):
        headline += ", at different checkpoints"
        answer["warnings"].insert(0, warning)
    places = dict.fromkeys(origin(manifest) for candidate in candidates for manifest in candidate.manifests)
    return {
        "headline": headline,
        "about": " · ".join(places),
        "lines": lines,
        "comparison": answer,
        "datasets": [manifest.name for candidate in candidates for manifest in candidate.manifests],
        "warnings": answer["warnings"],
    }


def _headline(order: Standings, criterion: Criterion) -> str:
    leader, runner_up, *others = order.ranked
    if order.tied:
        return tie(leader, order.tied)
    if not criterion.direction(criterion.metric):
        return f"{leader} has the highest {short(criterion.metric)}"
    if others:
        return f"{leader} is the best of the {len(order.ranked)} compared"
    return f"{leader} is better than {runner_up}"
