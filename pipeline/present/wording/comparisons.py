"""What a comparison's reader must know of its numbers."""

from collections.abc import Iterator

from ....tasks.statistics.comparison_across_tasks import IMPROVEMENT
from ...job.metric_names import without_scope
from ...results.comparisons import ComparisonResult, Pivot, RacedRun
from ...words import counted, span

_MOST_BOUNDS, _MOST_STEPS = 6, 4


def scaled_metric(answer: ComparisonResult) -> str:
    scale = "scaled " if answer.bounds else "unscaled " if answer.decided_by == IMPROVEMENT else ""
    return scale + without_scope(answer.metric)


def which_tasks(count: int, is_fixed: bool) -> str:
    return f"these {count:,} tasks only" if is_fixed else f"tasks like these {count:,}"


def scales(answer: ComparisonResult) -> Iterator[str]:
    if answer.tasks:
        tasks = which_tasks(len(answer.tasks), answer.fixed_tasks)
        if not answer.fixed_tasks and any(side.unit != "task" for side in answer.sides.values()):
            tasks += ", or for these only where a method has several runs of each"
        yield f"The overall value is the {answer.statistic} of {scaled_metric(answer)}. Its interval is for {tasks}."
    if 0 < len(answer.bounds) <= _MOST_BOUNDS:
        each = "; ".join(f"{task} {span(bounds)}" for task, bounds in answer.bounds.items())
        yield f"Scores are scaled so that these run from 0 to 1: {each}."
    if answer.decided_by == IMPROVEMENT and answer.comparisons:
        yield f"Tasks may differ in scale, so the {IMPROVEMENT} decides. Give --bounds to put them on one scale."


def widening(answer: ComparisonResult) -> Iterator[str]:
    if answer.pairs > 1:
        yield f"Intervals of differences are widened so that those of all {answer.pairs} possible pairs hold together."


def raced_run(run: RacedRun) -> str:
    how = "won its race" if run.has_won else "led a race that it did not win outright"
    fresh = f", as confirmed on {counted(run.fresh, 'fresh episode')}" if run.fresh else ""
    return f"{run.leader} {how}, and stands for its training run{fresh}."


def checkpoints_taken(table: Pivot) -> Iterator[str]:
    if table.raced[_MOST_STEPS:]:
        yield "A training run whose checkpoints raced counts with the leader, on fresh episodes where it was confirmed."
    else:
        yield from map(raced_run, table.raced)
    if table.at_last_checkpoint:
        steps = () if table.raced else sorted({step for cell in table.cells for step in cell.checkpoints})
        which = f" ({', '.join(f'{step:,}' for step in steps)})" if 0 < len(steps) <= _MOST_STEPS else ""
        yield f"Each {'other ' * bool(table.raced)}training run counts with its last checkpoint{which}."
