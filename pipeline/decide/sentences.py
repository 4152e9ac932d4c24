"""A comparison's outcome in plain words."""

from collections.abc import Sequence

from ...tasks.statistics.comparison_across_tasks import IMPROVEMENT, MEAN
from ..job.metric_names import without_scope
from ..results.comparisons import TOO_CLOSE, Row
from ..words import counted, level, rounded_count, signed_with_interval, with_interval
from .candidates import Candidate


def tie(leader: str, tied: Sequence[str]) -> str:
    names = [leader, *tied] if len(tied) < 3 else [leader, f"{len(tied)} others"]
    return f"{', '.join(names[:-1])} and {names[-1]} are {TOO_CLOSE}"


def unlike_checkpoints(candidates: Sequence[Candidate]) -> str | None:
    """A warning, if sweeps were trained for different lengths. Checkpoints that were asked for by name need none."""
    trained = [candidate for candidate in candidates if candidate.checkpoints and not candidate.is_pinned]
    if len({candidate.checkpoints for candidate in trained}) < 2:
        return None
    each = "; ".join(f"{own.name} at {' or '.join(f'{step:,}' for step in own.checkpoints)}" for own in trained)
    return f"Different checkpoints were compared: {each}. A difference may be due to the length of training."


def sentence(a: Candidate, b: Candidate, metric: str, row: Row, confidence: float, objections: Sequence[str]) -> str:
    """Say how B stands to A, and on what evidence."""
    unit, (count_a, count_b) = a.unit if a.is_method else b.unit, row.units
    if row.tasks and not row.fixed_tasks:
        unit, basis = "task", counted(row.tasks, "paired task")
    elif a.unit != b.unit or count_a != count_b:
        basis = f"{counted(count_b, b.unit)} against {counted(count_a, a.unit)}"
    else:
        basis = counted(count_a, f"paired {unit}") if row.paired else f"{counted(count_a, unit)} each"
    close = tie(b.name, [a.name])
    if row.interval is None:
        return f"{close}: {basis} cannot give an interval, which takes at least 2 {unit}s each."
    if row.fixed_tasks:
        basis += f"{' a task' if row.statistic else ''}, for these {row.tasks} tasks only"
    name = without_scope(metric)
    if row.statistic == IMPROVEMENT:
        what, (shown, ends) = (
            f"{IMPROVEMENT} in {name}",
            with_interval(row.probability_of_improvement, row.probability_interval, 3),
        )
    else:
        what = f"mean {name}" if row.statistic in (None, MEAN) else f"{row.statistic} of scaled {name}"
        shown, ends = signed_with_interval(row.difference, row.interval)
    evidence = f"{what} {shown} ({level(confidence)} interval {ends}; {basis})"
    if objections:
        return f"The verdict on {b.name} against {a.name} is withheld: {evidence}. {objections[0]}"
    if row.verdict != TOO_CLOSE:
        return f"{b.name} is {row.verdict} than {a.name}: {evidence}."
    if row.more_needed is None:
        return f"{close}: {evidence}. There is no sign of a difference."
    more = counted(rounded_count(row.more_needed), f"more {unit}")
    return f"{close}: {evidence}. About {more} each would settle it, if the difference is this large."
