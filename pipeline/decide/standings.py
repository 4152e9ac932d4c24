"""Puts candidates in order, and finds those that tie with the leader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...storage.manifest import Manifest
from ...storage.names import family
from ..results.comparisons import TOO_CLOSE, WITHHELD, ComparisonResult
from ..results.origins import environment, is_simulated
from ..results.sources import Sources
from .candidates import Candidate, Roles, agent_of, contender, opponents, resolve_candidate
from .comparison import Comparer, Criterion


@dataclass(frozen=True)
class Standings:
    """Names, best first.

    Attributes:
        tied: Those that the data cannot tell from the leader.
        unranked: Those of one episode, as of a smoke test. One can tie with anything, and would hide the answer.
        objections: Why there is no best after all, if there is none.
        comparison: As `compare` gives it, for the leader against each of the others.
    """

    ranked: list[str]
    tied: list[str]
    unranked: list[str]
    objections: list[str]
    comparison: ComparisonResult


def rival_groups(manifests: Sequence[Manifest], names: Sequence[str], roles: Roles) -> list[list[Candidate]]:
    """Groups of candidates to rank: those named, or else those that share an environment.

    Logs stand alone, unless they are the methods of one table.
    A game's players are ranked only against the same opponents, unless each is named.
    """
    members: dict[str, dict[str, Manifest]] = {}
    for manifest in manifests:
        own = manifest.name if manifest.name in names else contender(manifest, roles)
        members.setdefault(own, {})[manifest.name] = manifest
    groups: list[list[Candidate]] = []
    for name, its_own in members.items():
        candidate = resolve_candidate(name, its_own, roles)
        if (group := next((own for own in groups if _can_join(candidate, own, names)), None)) is None:
            groups.append(group := [])
        group.append(candidate)
    return groups


def _can_join(candidate: Candidate, group: Sequence[Candidate], names: Sequence[str]) -> bool:
    def setting(own: Candidate, task: str) -> Any:
        first = own.tasks[task][0]
        if names:
            return "" if own.name in names else opponents(first)
        source = family(first.name) if own.roles.of(first.tags).method else own.name
        return environment(first) if is_simulated(first) else source, agent_of(first), opponents(first)

    first = group[0]
    if len(candidate.tasks) == len(first.tasks) == 1:
        return bool(setting(candidate, *candidate.tasks) == setting(first, *first.tasks))
    shared = [task for task in candidate.tasks if all(task in other.tasks for other in group)]
    return len(shared) > 1 and all(setting(candidate, task) == setting(first, task) for task in shared)


def standings(
    sources: Sources, candidates: Sequence[Candidate], criterion: Criterion, *, curves: bool = False
) -> Standings:
    """The leader is picked after the fact, so all pairs count as tried."""
    comparer, metric = Comparer(sources, candidates, criterion), criterion.metric
    in_order = sorted(candidates, key=comparer.value, reverse=criterion.direction(metric) != "lower")
    lone = [each for each in in_order if not each.is_method and len(comparer.sample(each).present) == 1]
    lone = lone if len(candidates) - len(lone) > 1 else []
    leader, *others = [candidate for candidate in in_order if candidate not in lone]
    answer = comparer.answer([comparer.compare(other, leader) for other in others])
    sides = {
        each.name: answer.sides[each.name].replace(ranked=each not in lone, checkpoints=each.checkpoints)
        for each in (leader, *others, *lone)
    }
    if curves and comparer.across:
        for each in candidates:
            sides[each.name] = sides[each.name].replace(curve=comparer.curve(each))
    # Across tasks, A may beat B, B beat C, and C beat A.
    undoing = (WITHHELD, "worse", "lower") if comparer.across else (WITHHELD,)
    return Standings(
        [candidate.name for candidate in (leader, *others)],
        [pair.a for pair in answer.comparisons if pair.verdict == TOO_CLOSE],
        [candidate.name for candidate in lone],
        comparer.objections(leader, *others)
        or [pair.sentence for pair in answer.comparisons if pair.verdict in undoing],
        answer.replace(sides=sides),
    )
