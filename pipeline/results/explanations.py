"""What a dataset's failing or worst episodes have in common."""

from typing import Any, Literal

from .record import Ends, Record


class Condition(Record):
    """A number lies `above` and `below` these, or a label is `equal` or `unequal` to this. The rest are None."""

    feature: str
    above: float | None = None
    below: float | None = None
    equal: str | None = None
    unequal: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}


class FailureRule(Record):
    """The episodes that meet all its conditions. The shares are of the held-out episodes, and heed any weights.

    Attributes:
        failure_share, episode_share: How much of the failures it covers, and of all episodes.
        rate, rate_interval: How often its episodes fail.
        rate_elsewhere: How often the others do.
        episodes: The numbers of a few of its failures, to replay.
    """

    conditions: list[Condition]
    failure_share: float
    episode_share: float
    rate: float
    rate_interval: Ends
    rate_elsewhere: float
    episodes: list[int]


class Failure(Record):
    """Which episodes count as failures: those whose metric is `value`, or is on this `side` of it."""

    side: Literal["equal", "at most", "below", "at least", "above"]
    value: float


class Explanation(Record):
    """Of one metric of one dataset.

    Attributes:
        outcome: Only "explained" has rules. With "too few", too few units failed, or too few did not, to judge any.
        episodes, failures: How many have a value, and how many of those failed.
        rate: The share of failures, which heeds any weights.
        missing: How many episodes failed to give an outcome, and are left out.
        features: The names of those that were looked at.
        may_be_outcomes: Whether they are a log's columns that nobody chose, so that some may follow the action.
        unit: The column whose groups of episodes were kept together, if there is one.
        held_out: How many episodes judged the rules.
        covered: The share of their failures that any rule covers.
    """

    dataset: str
    metric: str
    failure: Failure
    outcome: Literal["explained", "unexplained", "too few", "no features"]
    episodes: int
    failures: int
    rate: float
    missing: int
    is_weighted: bool
    features: list[str]
    may_be_outcomes: bool
    unit: str | None
    held_out: int
    covered: float
    rules: list[FailureRule]
    warnings: list[str]
