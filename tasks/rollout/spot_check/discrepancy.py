"""What a spot check can find."""

from dataclasses import dataclass

from ....storage.doubts import Spoils

ENVIRONMENT, POLICY = "environment", "policy"


@dataclass(frozen=True)
class Discrepancy:
    """One side does not give what is stored.

    Attributes:
        difference: The first one found, such as "in episode 3, step 0, obs[2] was 1 and is now 2".
        cause: What that means for episodes that have only just been made.
        remedy: What would mend it.
        spoils: Chance from another source than the seeds leaves episodes a fair sample. Shared state does not.
    """

    difference: str
    cause: str
    remedy: str
    spoils: Spoils

    @property
    def text(self) -> str:
        way_on = " If this is meant, say `check: false`." if self.spoils == Spoils.DECISIONS else ""
        return f"{self.cause}. On a second try, {self.difference}. {self.remedy}{way_on}"
