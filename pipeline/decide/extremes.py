"""Which of a dataset's episodes are its worst, its best and its failures. One that ties with the best is not worst."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Floats, Ints
from ...storage.errors import InputError
from ...storage.manifest import Manifest
from ...tasks.reducers.metric import RETURN, SUCCESS
from ..job.metric_names import without_scope
from ..results.sources import Sources
from ..words import counted, number
from .comparison import Criterion, full_metric_name


@dataclass(frozen=True)
class Extremes:
    """Episodes by their number.

    Attributes:
        order: Those that have a value, worst first.
        worse, better: Those that fall short of the best value, and those that beat the worst. Both are in that order.
    """

    values: Floats
    order: Ints
    worse: Ints
    better: Ints

    @staticmethod
    def of(values: Floats, criterion: Criterion) -> "Extremes":
        order = criterion.ranked(values)
        ranked = values[order]
        return Extremes(values, order, order[ranked != ranked[-1]], order[ranked != ranked[0]])

    def ties(self, metric: str, best: str = "best") -> str:
        """How many episodes have the best value."""
        count, value = len(self.order) - len(self.worse), number(float(self.values[self.order[-1]]))
        if count == len(self.order):
            return f"All {counted(count, 'episode')} have the same {without_scope(metric)}, {value}."
        verb = "tie at" if count > 1 else "has"
        return f"{count:,} of {counted(len(self.order), 'episode')} {verb} the {best} {without_scope(metric)}, {value}."

    def unranked(self, metric: str) -> list[str]:
        count = len(self.values) - len(self.order)
        return [f"Left out for having no {without_scope(metric)}: {counted(count, 'episode')}."] if count else []


@dataclass(frozen=True)
class Choice:
    """The episodes that a user asks for: by number, or the `worst` few, or the `failures` of a rate."""

    episodes: int | Sequence[int] | None = None
    worst: int | None = None
    failures: bool = False
    metric: str | None = None
    better: str | None = None

    def __post_init__(self) -> None:
        is_ranked = self.worst is not None or self.failures
        if is_ranked == (self.episodes is not None) or (self.worst is not None and self.worst < 1):
            raise InputError("say which episodes, with either --episode N or --worst COUNT, or with --failures.")

    def among(self, sources: Sources, manifest: Manifest) -> tuple[list[int], list[str]]:
        """Their numbers, worst first, and what the reader must know of those that were not taken."""
        if self.episodes is not None:
            return list(dict.fromkeys(np.ravel(np.asarray(self.episodes)).tolist())), []
        criterion = self._criterion(sources, manifest)
        metric = criterion.metric
        extremes = Extremes.of(sources.sample(manifest, metric).values, criterion)
        if self.failures:
            found = _failures(extremes, criterion, manifest.name)
            remarks = [
                f"{len(found):,} of {counted(len(extremes.order), 'episode')} failed, by {without_scope(metric)}."
            ]
        else:
            found = extremes.worse if len(extremes.worse) else extremes.order
            is_tied = len(extremes.worse) < min(self.worst or 0, len(extremes.order)) and len(extremes.order) > 1
            remarks = [extremes.ties(metric)] if is_tied else []
        return found[: self.worst].tolist(), [*remarks, *extremes.unranked(metric)]

    def _criterion(self, sources: Sources, manifest: Manifest) -> Criterion:
        usual = SUCCESS if self.failures and SUCCESS in sources.samples(manifest) else RETURN.name
        metric = full_metric_name(self.metric or usual, sources, [manifest])
        criterion = Criterion(metric, self.better, directions={SUCCESS: "higher"} | sources.directions)
        if criterion.direction(metric) is None:
            raise InputError(f"say which end of {metric} is the worst, with --better higher or lower.")
        return criterion


def _failures(extremes: Extremes, criterion: Criterion, dataset: str) -> Ints:
    ranked = extremes.values[extremes.order]
    if not np.isin(ranked, (0, 1)).all():
        raise InputError(
            f"--failures needs a metric that is 0 or 1 for each episode, and {without_scope(criterion.metric)} of "
            f"{dataset} is not. Name one with --metric, or take the lowest with --worst COUNT alone."
        )
    failed: Ints = extremes.order[ranked == (criterion.direction(criterion.metric) == "lower")]
    return failed
