"""Facts about episodes that are not arrays. Shards and manifests store them by topic."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, cast

from .doubts import Doubt, stored_doubt


class ImportNote(TypedDict, total=False):
    """How a log was read.

    Attributes:
        columns: For each role, the log's own name for its column.
        end: The rule that ended episodes, in words.
        skipped, skipped_for_reward: How many episodes were left out as bad, and how many of those for lack of a reward.
        waiting: How many episodes may still get a late reward.
        time: The stored column that says when each step happened.
        behavior: The shares of the actions, as the job declared them.
        totals_only: Whether the log has only each episode's return and length.
        results: Whether each of its rows is the result of a whole episode.
        declined: The roles that the job turned off with `false`.
        end_is_guessed: Whether episodes end at their last row only because nothing says otherwise.
        latest: The whole log's latest time, in its column's unit, if episodes may have been cut there.
        wait: For how many seconds a decision waits for a late reward.
        duplicates, dropped: What the job says of exact copies, and how many rows were left out as such.
        has_code: Whether the job says which number, if any, stands for an unknown reward.
        fuller_version: The last version that had rows or rewards which the files have since lost.
    """

    columns: Mapping[str, str]
    end: str
    skipped: int
    skipped_for_reward: int
    waiting: int
    time: str
    behavior: str | Mapping[str, float]
    totals_only: bool
    results: bool
    declined: list[str]
    end_is_guessed: bool
    latest: float
    wait: float
    duplicates: str
    dropped: int
    has_code: bool
    fuller_version: int


class StopNote(TypedDict, total=False):
    """How a rule under `stop` ended a dataset."""

    until: str
    episodes: int
    most: int
    anytime: bool
    step: int


class TasksNote(TypedDict, total=False):
    """Of a dataset that goes through a list of tasks.

    Attributes:
        rows, key: The list's length, and a hash of it.
        named: Whether its rows have a `task`. If not, they are known by their numbers.
        fixed: Whether intervals are for these very tasks.
    """

    rows: int
    key: str
    named: bool
    fixed: bool


class SearchNote(TypedDict, total=False):
    """Of a dataset whose parameters a search drew, so that its episodes have weights.

    Attributes:
        sought: The `Metric.meaning` of the rate that it aimed at. A subset has none.
    """

    is_weighted: bool
    sought: str


Notes = TypedDict(
    "Notes",
    {
        "warnings": Mapping[str, str],  # Each doubt's text, by its code. `noted` and `doubts_in` deal with these two.
        "spoils": Mapping[str, str],
        "skipped": Mapping[str, str],  # Why each column that could not be stored is left out.
        "times": Mapping[str, float],  # For each column of times since 1970 UTC, how many of its units make a second.
        "limits": Mapping[str, int],  # Under "max_steps", the most steps that an episode can have.
        "acting": Mapping[str, str],  # How the policy chose its actions, under "summary" or by agent.
        "reporters": Mapping[str, Mapping[str, Any]],  # Each one's aggregators.
        "failed reporters": Mapping[str, Mapping[str, Any]],
        "callbacks": Mapping[str, bool],
        "custom metrics": Mapping[str, bool],  # The columns that callbacks made.
        "omitted": Mapping[str, bool],  # The names under `omit` that stood for some column.
        "import": ImportNote,
        "tasks": TasksNote,
        "opponents": str,  # Of one agent's dataset, a hash of the files that only the other agents' policies read.
        "search": SearchNote,
        "stopped": StopNote,
        "confirms": str,  # The winner of a race, whose fresh episodes these are.
    },
    total=False,
)


def merged(*parts: Notes) -> Notes:
    """Topic by topic. Where two give the same fact, the later one stands."""
    notes: dict[str, Any] = {}
    for topic, facts in (item for part in parts for item in part.items()):
        notes[topic] = {**notes.get(topic, {}), **facts} if isinstance(facts, Mapping) else facts
    return cast(Notes, notes)


def noted(doubts: Iterable[Doubt]) -> Notes:
    """The topics that store these doubts."""
    by_code = {doubt.code: doubt for doubt in doubts}
    notes: Notes = {"warnings": {code: doubt.text for code, doubt in by_code.items()}}
    return notes | {"spoils": {code: doubt.spoils.value for code, doubt in by_code.items()}} if by_code else notes


def doubts_in(notes: Notes) -> list[Doubt]:
    spoils = notes.get("spoils", {})
    return [stored_doubt(code, text, spoils.get(code)) for code, text in notes.get("warnings", {}).items()]
