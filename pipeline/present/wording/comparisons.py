"""What a comparison's reader must know of its numbers."""

from collections.abc import Iterator

from ...results.comparisons import ComparisonResult
from ...words import span


def scales(answer: ComparisonResult) -> Iterator[str]:
    if answer.bounds:
        each = "; ".join(f"{task} {span(bounds)}" for task, bounds in answer.bounds.items())
        yield f"Scores are scaled so that these run from 0 to 1: {each}."


def widening(answer: ComparisonResult) -> Iterator[str]:
    if answer.pairs > 1:
        yield f"Intervals of differences are widened so that those of all {answer.pairs} possible pairs hold together."
