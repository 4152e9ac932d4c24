"""How a rule under `stop` ended, in plain words."""

from collections.abc import Iterator

from ....tasks.statistics import stopping
from ...job.metric_names import without_scope
from ...results.outcomes import StopResult
from ...words import counted, number, with_interval
from .estimates import assumptions


def headline(stop: StopResult) -> str:
    metric = f"mean {without_scope(stop.metric)}"
    if stop.withheld:
        return f"The {'race' if stop.is_race else metric} is undecided: the evidence cannot bear a decision"
    if not stop.is_race:
        known = "is" if stop.outcome == stopping.PRECISE else "is not yet"
        return f"Each {metric} {known} known to within {number(stop.half_width)} either way"
    if stop.outcome == stopping.DECIDED:
        return f"{stop.best} won the race"
    if stop.outcome == stopping.TIED:
        return f"{stop.best} leads, and none of the rest is better by more than {number(stop.margin)}"
    return "The race is undecided, and reached its limit" if _reached_limit(stop) else "The race is undecided"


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
    used, most = sum(stop.episodes.values()), sum(stop.most.values())
    yield f"The rule took {used:,} of at most {counted(most, 'episode')}. Its intervals allow for stopping early."
    if stop.intervals == "anytime":
        yield "They are anytime intervals, which hold however often the limit is raised."
    if assumed := assumptions(stop.assumes):
        if stop.could_miss:
            assumed += (
                f" One that is rarer than 1 in {1 / stop.could_miss:,.0f} of the leader's could have been missed."
            )
        yield f"{assumed} A `range` on the metric allows for one."
