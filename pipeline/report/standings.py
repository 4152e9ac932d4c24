"""Puts candidates in order, and finds those that tie with the leader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .candidates import Candidate
from .comparison import Comparer, Criterion
from .sources import Sources
from .wording import TOO_CLOSE


@dataclass(frozen=True)
class Standings:
    """Names, best first.

    Attributes:
        tied: Those that the data cannot tell from the leader.
        unranked: Those of one episode, as of a smoke test. One can tie with anything, and would hide the answer.
        comparison: As `compare` gives it, for the leader against each of the others.
    """

    ranked: list[str]
    tied: list[str]
    unranked: list[str]
    comparison: dict[str, Any]


def standings(sources: Sources, candidates: Sequence[Candidate], criterion: Criterion) -> Standings:
    """The leader is picked after the fact, so all pairs count as tried."""
    comparer, metric = Comparer(sources, candidates, criterion), criterion.metric
    in_order = sorted(candidates, key=comparer.value, reverse=criterion.direction(metric) != "lower")
    lone = [each for each in in_order if not each.is_method and len(sources.present(each.manifests[0], metric)) == 1]
    lone = lone if len(candidates) - len(lone) > 1 else []
    leader, *others = [candidate for candidate in in_order if candidate not in lone]
    answer = comparer.answer([comparer.compare(other, leader) for other in others])
    sides = {}
    for candidate in (leader, *others, *lone):
        side = answer["sides"][candidate.name] | {"ranked": candidate not in lone, "checkpoints": candidate.checkpoints}
        if not comparer.across_tasks:
            side["interval"] = sources.within_range(side["interval"], candidate.manifests, metric)
        sides[candidate.name] = side
    return Standings(
        [candidate.name for candidate in (leader, *others)],
        [pair["a"] for pair in answer["comparisons"] if pair["verdict"] == TOO_CLOSE],
        [candidate.name for candidate in lone],
        answer | {"sides": sides},
    )
