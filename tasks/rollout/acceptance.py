"""`accept`: the doubts that a job may declare to be part of its task."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from ...storage.doubts import Doubt, Spoils
from ..environments.innermost import CHANGED_REWARDS, EARLY_ENDINGS, LATE_ENDINGS
from .multi_agent_loop import IDLE_REWARD
from .turn_loop import no_move


def as_accepted(doubts: Iterable[Doubt], agent: str, accepted: Collection[str]) -> list[Doubt]:
    """Those of a dataset's doubts that `accept` can settle, each with what it spoils for this agent.

    Shards keep a doubt as it was worded and judged when they were made, so only its code is taken from them.
    """
    by_name = {
        doubt.code.replace(" ", "_"): doubt for doubt in (CHANGED_REWARDS, EARLY_ENDINGS, LATE_ENDINGS, IDLE_REWARD)
    }
    current = {doubt.code: (name, doubt) for name, doubt in (by_name | {"no_move": no_move(agent)}).items()}
    found = (current[doubt.code] for doubt in doubts if doubt.code in current)
    return [replace(doubt, spoils=Spoils.NOTHING) if name in accepted else doubt for name, doubt in found]
