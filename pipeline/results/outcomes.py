"""How a job's stopping rules and gates came out."""

from typing import Any

from ...tasks.statistics.stopping import FAILED
from .record import Ends, Record


class Look(Record):
    episodes: int
    mean: float | None
    interval: Ends


class StoppedCandidate(Record):
    status: str
    beaten_by: str | None
    mean: float | None
    interval: Ends
    looks: list[Look]


class Confirmation(Look):
    """The winner on fresh seeds."""

    dataset: str


class SearchResult(Record):
    """What `seek` did for one dataset.

    Attributes:
        outcome: With "found" its episodes are weighted. Any other says why they are plain: see `statistics.search`.
        learning: The episodes that were run besides the dataset's own.
        regions: How many places the search aimed at.
        plain_episodes, plain_failures: Of all its episodes, those that came from the declared distribution.
        plain_bound: From those alone, the most that the rate can be. It holds whatever the search missed.
    """

    outcome: str
    learning: int
    regions: int | None = None
    plain_episodes: int | None = None
    plain_failures: int | None = None
    plain_bound: float | None = None


class StopResult(Record):
    """One rule under `stop`.

    Attributes:
        episodes, most: By candidate, how many it ran and how many it could have. A search's learning counts.
        withheld: Why the evidence cannot bear the outcome that the numbers gave, if it cannot.
        could_miss: With no `range`, the share of the leader's episodes that an outcome could have and yet go unseen.
    """

    until: str
    half_width: float | str | None
    margin: float | str | None
    metric: str
    better: str
    confidence: float
    intervals: str = "fixed"
    outcome: str
    best: str | None
    episodes: dict[str, int]
    most: dict[str, int]
    candidates: dict[str, StoppedCandidate]
    assumes: list[str]
    warnings: list[str]
    withheld: list[str] = []
    could_miss: float | None = None
    confirmed: Confirmation | None = None
    searches: dict[str, SearchResult] = {}

    @property
    def is_race(self) -> bool:
        return self.until == "best"

    @property
    def longest_first(self) -> list[str]:
        """The leader, then the other candidates by how long they lasted."""
        return sorted(self.candidates, key=lambda name: (name != self.best, -self.episodes[name]))

    @property
    def finished(self) -> list[str]:
        """Those of `longest_first` that left a dataset."""
        return [name for name in self.longest_first if self.candidates[name].status != FAILED]


class GateResult(Record):
    """One gate under `require`, on one of the results that it names.

    Attributes:
        check, found: What was asked and what was seen, in words.
        dataset, estimate: The results that it judged, if there were any.
        held_to: For a gain over a version, that version's number; 0 if there was none.
    """

    check: str
    passed: bool
    found: str
    warnings: list[str] = []
    dataset: str | None = None
    estimate: str | None = None
    held_to: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self if value not in (None, [])}
