"""How a rule under `stop` ended, in plain words."""

from collections.abc import Iterator

from ....tasks.statistics import search, stopping
from ...job.metric_names import without_scope
from ...results.outcomes import SearchResult, StopResult
from ...words import counted, number, with_interval
from .estimates import assumptions

_WHY_PLAIN = {
    search.NO_GAIN: "a search would not save episodes at this rate and precision",
    search.NO_ROOM: f"a search needs `episodes` to be at least {search.LEAST_ROOM:,}",
    search.TOO_FEW: "the search found too few failures to aim at, even with extreme values",
    search.NOT_DECIDED: "the values under `vary` do not decide which episodes fail",
}


def headline(stop: StopResult) -> str:
    metric = f"mean {without_scope(stop.metric)}"
    if stop.withheld:
        return f"The {'race' if stop.is_race else metric} is undecided: the evidence cannot bear a decision"
    if not stop.is_race:
        if stop.outcome != stopping.PRECISE and all(_never_happened(stop, name) for name in stop.candidates):
            return f"No episode had any {without_scope(stop.metric)}, so only an upper bound is known"
        known = "is" if stop.outcome == stopping.PRECISE else "is not yet"
        reach = f"{stop.half_width} of itself" if isinstance(stop.half_width, str) else number(stop.half_width)
        return f"Each {metric} {known} known to within {reach} either way"
    if stop.outcome == stopping.DECIDED:
        return f"{stop.best} won the race"
    if stop.outcome == stopping.TIED:
        return f"{stop.best} leads, and none of the rest is better by more than {number(stop.margin)}"
    return "The race is undecided, and reached its limit" if _reached_limit(stop) else "The race is undecided"


def _never_happened(stop: StopResult, name: str) -> bool:
    own = stop.candidates[name]
    return own.mean == 0 and own.interval is not None and own.interval[0] == 0 and "no_unseen_tail" not in stop.assumes


def _rare_rates(stop: StopResult) -> Iterator[str]:
    for name, own in stop.searches.items():
        yield from _search(name, own)
    for name, candidate in stop.candidates.items():
        if candidate.interval and _never_happened(stop, name):
            yield f"{name} had none, which does not make its rate 0. It is at most {number(candidate.interval[1], 2)}."


def _search(name: str, own: SearchResult) -> Iterator[str]:
    if own.outcome in _WHY_PLAIN:
        spent = f" Finding that out took {counted(own.learning, 'episode')}." if own.learning else ""
        yield f"{name} was sampled plainly, since {_WHY_PLAIN[own.outcome]}.{spent}"
    elif own.regions and own.plain_episodes:
        yield (
            f"For {name}, a search learned from {counted(own.learning, 'episode')} where failures lie. The rate comes "
            "from fresh episodes that were drawn towards there, and weighted."
        )
        yield (
            f"Of the {own.plain_episodes:,} episodes that it drew plainly, {own.plain_failures:,} failed. Those alone "
            f"show that the rate is at most {number(own.plain_bound, 2)}, whatever the search missed."
        )


def _reached_limit(stop: StopResult) -> bool:
    return (
        sum(
            own.status == stopping.UNDECIDED and stop.episodes[name] == stop.most[name]
            for name, own in stop.candidates.items()
        )
        > 1
    )


def lines(stop: StopResult) -> Iterator[str]:
    yield from stop.withheld
    best, extreme = (
        stop.best,
        f"the {'lowest' if stop.better == 'lower' else 'highest'} mean {without_scope(stop.metric)}",
    )
    if best:
        yield f"{best} has {extreme}" + ("." if stop.outcome == stopping.DECIDED else ", which may be luck.")
    if failed := [name for name in stop.candidates if name not in stop.finished]:
        yield f"This says nothing of {', '.join(failed)}, which failed."
    if best and stop.confirmed:
        value, ends = with_interval(stop.confirmed.mean, stop.confirmed.interval)
        fresh = counted(stop.confirmed.episodes, "fresh episode")
        yield f"On {fresh}, {best} scores {value} (interval {ends}). That is the number to quote."
    elif best:
        yield "The leader's mean is likely too good, since it was picked for that. `confirm` measures it afresh."
    yield from () if stop.is_race else _rare_rates(stop)
    used, most = sum(stop.episodes.values()), sum(stop.most.values())
    yield f"The rule took {used:,} of at most {counted(most, 'episode')}. Its intervals allow for stopping early."
    if stop.intervals == "anytime":
        yield "They are anytime intervals, which hold however often the limit is raised."
    if assumed := assumptions(stop.assumes):
        if stop.could_miss:
            assumed += (
                f" One that is rarer than 1 in {1 / stop.could_miss:,.0f} of the leader's could have been missed."
            )
        yield assumed + (" A `range` on the metric allows for one." if "no_unseen_tail" in stop.assumes else "")
