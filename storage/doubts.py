"""A reason to think that numbers from some episodes may be wrong, and what that rules out."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

# A bias of this many standard errors lowers a 95% interval's coverage to 92%. A smaller one spoils nothing.
NOTABLE_BIAS = 0.5


class Spoils(StrEnum):
    """What a doubt withholds. The numbers are always shown."""

    NOTHING = "nothing"
    ESTIMATES = "estimates"  # No estimate from these episodes is trusted.
    DECISIONS = "decisions"  # Nor does a gate on them pass, or a race, comparison or ranking name a winner.
    CLOSE_DECISIONS = "close decisions"  # Outcomes are missing. A decision stands if it holds with them at their worst.


@dataclass(frozen=True)
class Doubt:
    """Programs and tests match `code`. The `text` is for people, and says what would settle the matter."""

    code: str
    text: str
    spoils: Spoils

    def to_json(self) -> dict[str, str]:
        return {"code": self.code, "text": self.text, "spoils": self.spoils.value}

    @staticmethod
    def from_json(data: Any) -> "Doubt":
        return Doubt(data["code"], data["text"], Spoils(data["spoils"]))

    @property
    def spoils_estimates(self) -> bool:
        return self.spoils in (Spoils.ESTIMATES, Spoils.DECISIONS)


def is_notable_loss(lost: int, kept: int) -> bool:
    """Whether leaving out episodes that are one standard deviation unlike the rest would bias a mean notably."""
    return lost > NOTABLE_BIAS * math.sqrt(kept)


# Doubts that were stored before they said what they spoil. The spot check had one code for each side, whatever the
# cause, so there only the text tells.
_SPOILED_BY_CODE = {
    **dict.fromkeys(("chance of treatment", "shares", "normalized actions", "chosen by outcome"), Spoils.ESTIMATES),
    **dict.fromkeys(("thinned", "repeated outcome", "repeated episodes", "copies", "no episodes"), Spoils.DECISIONS),
    **dict.fromkeys(("runs of terminals", "no rewards", "old rewards", "untimely rewards"), Spoils.DECISIONS),
    **dict.fromkeys(("no time limit", "ignored seed", "curriculum"), Spoils.DECISIONS),
    **dict.fromkeys(("failed episodes", "unfinished", "headless", "gapped", "missing rewards"), Spoils.CLOSE_DECISIONS),
}
_SPOILING_CAUSES = ("carries state", "BatchNorm", "so episodes share it", "when it is loaded again")


def stored_doubt(code: str, text: str, spoils: str | None) -> Doubt:
    if spoils is None and code in ("environment repeats", "policy repeats"):
        spoils = Spoils.DECISIONS if any(cause in text for cause in _SPOILING_CAUSES) else Spoils.NOTHING
    return Doubt(code, text, Spoils(spoils or _SPOILED_BY_CODE.get(code, Spoils.NOTHING)))
