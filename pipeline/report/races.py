"""What each rule under `stop:` found, and where each of its candidates stopped."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ..display.estimate_words import assumptions
from ..display.stopping import longest_first
from ..display.text import counted, number, with_interval
from .history import latest_runs
from .sources import Sources
from .wording import short


def races(sources: Sources, covered: Collection[str]) -> Iterator[dict[str, Any]]:
    """Each rule whose datasets are still as it left them. A candidate that failed left none."""
    for run, _ in latest_runs(sources):
        for name, race in run["result"].get("stop", {}).items():
            finished = [each for each in longest_first(race) if race["candidates"][each]["status"] != "failed"]
            is_current = all(sources.runs.get(each, {}).get("id") == run["id"] for each in finished)
            if finished and is_current and all(each in covered for each in finished):
                yield {
                    "headline": _headline(race),
                    "about": f"Stopping rule {name}",
                    "lines": list(_lines(race)),
                    "race": race,
                    "datasets": finished,
                    "warnings": [*race["warnings"], *_other_doubts(sources, finished, race["warnings"])],
                }


def is_for_best(finding: Mapping[str, Any]) -> bool:
    """Whether its rule looked for a winner, and not for narrow intervals."""
    return bool(finding["race"]["until"] == "best")


def _other_doubts(sources: Sources, names: Collection[str], said: Collection[str]) -> Iterator[str]:
    for name in names:
        yield from (doubt for doubt in sources.doubts(sources.manifests[name]) if not doubt.endswith(tuple(said)))


def _headline(race: Mapping[str, Any]) -> str:
    if race["until"] == "half_width":
        known = "is" if race["outcome"] == "precise" else "is not yet"
        return f"Each mean {short(race['metric'])} {known} known to within {number(race['half_width'])}"
    if race["outcome"] == "decided":
        return f"{race['best']} won the race"
    if race["outcome"] == "tied":
        return f"{race['best']} leads, and none of the rest is better by more than {number(race['margin'])}"
    return "The race is undecided"


def _lines(race: Mapping[str, Any]) -> Iterator[str]:
    best = race["best"]
    extreme = f"the {'lowest' if race['better'] == 'lower' else 'highest'} mean {short(race['metric'])}"
    if best:
        yield f"It has {extreme}." if race["outcome"] == "decided" else f"{best} has {extreme}, which may be luck."
    if failed := [name for name, own in race["candidates"].items() if own["status"] == "failed"]:
        yield f"This says nothing of {', '.join(failed)}, which failed."
    if confirmed := race.get("confirmed"):
        value, ends = with_interval(confirmed["mean"], confirmed["interval"])
        fresh = counted(confirmed["episodes"], "fresh episode")
        yield f"On {fresh}, {best} scores {value} (interval {ends}). That is the number to quote."
    elif best:
        yield "The leader's mean is likely too good, since it was picked for that. `confirm` measures it afresh."
    used, most = sum(race["episodes"].values()), sum(race["most"].values())
    yield f"The rule took {used:,} of at most {counted(most, 'episode')}. Its intervals allow for stopping early."
    yield from filter(None, [assumptions(race)])
