"""What a spot check can find."""

from dataclasses import dataclass

ENVIRONMENT, POLICY = "environment", "policy"


@dataclass(frozen=True)
class Discrepancy:
    """One side does not give what is stored.

    Attributes:
        difference: The first one found, such as "in episode 3, step 0, obs[2] was 1 and is now 2".
        cause: What that means for episodes that have only just been made.
        remedy: What would mend it.
    """

    difference: str
    cause: str
    remedy: str

    @property
    def doubt(self) -> str:
        return f"{self.cause}. On a second try, {self.difference}. {self.remedy}"
