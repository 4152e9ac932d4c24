"""Compares stored policies or methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from typing import Any, Literal

import numpy as np

from ...storage.batch import Floats, Ints
from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...tasks.reducers.metric import RETURN
from ...tasks.statistics import comparison_across_tasks as across
from ...tasks.statistics.sample import Gain, Sample, worst_outcomes
from ...tasks.statistics.scale import hull
from ...tasks.support.strict_json import strict_json
from ..job.metric_names import find_name
from ..results.comparisons import TOO_CLOSE, WITHHELD, ComparisonResult, Pair, Row, Side
from ..results.origins import environment
from ..results.sources import Sources
from ..words import as_sentence, number
from .candidates import Candidate
from .evidence import missing_outcomes, named_doubts, objections
from .sentences import sentence

MAX_CANDIDATES = 64
_PROFILE_POINTS = 51
_UNLIKE = "{} is not defined alike for all of these datasets. Compute it for all of them in one job."


@dataclass(frozen=True)
class Criterion:
    """What decides a comparison.

    Attributes:
        better: "higher" or "lower", in place of the direction that the metric itself has.
        bounds: For each task, the scores that count as 0 and 1. By default, the lowest and highest run's.
        unit: A column, such as the user, whose episodes are not independent. False declines any that was found.
        directions: By metric, those that jobs declared. The return is known to be better higher.
    """

    metric: str = RETURN.name
    better: str | None = None
    confidence: float = 0.95
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    unit: str | Literal[False] | None = None
    directions: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence < 1:
            raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.95, but it is {self.confidence}.")
        if self.better not in (None, "higher", "lower"):
            raise InputError(f"better must be higher or lower, but it is {self.better!r}.")

    def direction(self, metric: str) -> str | None:
        given = self.better if metric == self.metric else None
        return given or self.directions.get(metric) or ("higher" if metric == RETURN.name else None)

    def ranked(self, values: Floats) -> Ints:
        """The episodes that have a value, worst first."""
        order = np.argsort(-values if self.direction(self.metric) == "lower" else values, kind="stable")
        return order[: np.count_nonzero(~np.isnan(values))]


def full_metric_name(name: str, sources: Sources, manifests: Sequence[Manifest]) -> str:
    """Takes `PERFORMANCE/return`, `return`, or either as a result spells its mean."""
    known = {RETURN.name, *(metric for manifest in manifests for metric in sources.samples(manifest))}
    if (found := find_name(name, known)) is not None:
        return found
    raise InputError(f"{name!r} does not name one metric with a number for each episode. {suggest(name, known)}")


class Comparer:
    """Compares any two of some candidates.

    Each pair's interval on the deciding metric is widened for the number of pairs (Bonferroni), so
    all hold together. The other metrics' intervals form a second such family.
    """

    def __init__(self, sources: Sources, candidates: Sequence[Candidate], criterion: Criterion) -> None:
        self.sources, self.candidates, self.criterion = sources, candidates, criterion
        self.alpha, self.pairs = 1 - criterion.confidence, max(len(candidates) * (len(candidates) - 1) // 2, 1)
        self.tasks = list(candidates[0].tasks)
        self.across_tasks = any(len(candidate.tasks) > 1 for candidate in candidates)
        if self.across_tasks and (odd := next((s for s in candidates if list(s.tasks) != self.tasks), None)):
            has = (
                f"{candidate.name} has {', '.join(candidate.tasks) or 'no task capture'}"
                for candidate in (candidates[0], odd)
            )
            raise InputError(f"methods can be compared only on the same tasks, but {' and '.join(has)}.")
        self.bounds = self._bounds() if self.across_tasks else {}
        self._aggregates: dict[str, across.Aggregate] = {}

    def compare_all(self) -> ComparisonResult:
        if len(self.candidates) > MAX_CANDIDATES:
            raise InputError(
                f"{len(self.candidates)} datasets are more than the {MAX_CANDIDATES} that one comparison takes."
            )
        metric = self.criterion.metric
        shared = (
            [] if self.across_tasks else self.sources.shared_metrics(m for s in self.candidates for m in s.manifests)
        )
        others = [name for name in shared if name != metric]
        return self.answer([self.compare(a, b, others) for a, b in combinations(self.candidates, 2)])

    def answer(self, comparisons: Sequence[Pair]) -> ComparisonResult:
        return ComparisonResult(
            metric=self.criterion.metric,
            better=self.criterion.direction(self.criterion.metric),
            confidence=self.criterion.confidence,
            pairs=self.pairs,
            statistic="interquartile mean" if self.across_tasks else "mean",
            bounds=self.bounds,
            sides={candidate.name: self.describe(candidate) for candidate in self.candidates},
            comparisons=list(comparisons),
            warnings=self.warnings(),
        )

    def compare(self, a: Candidate, b: Candidate, others: Sequence[str] = ()) -> Pair:
        metric, reasons = self.criterion.metric, self.objections(a, b)
        main = self._row(a, b, metric, self.alpha / self.pairs)
        if main.verdict == WITHHELD and not reasons:
            reasons = [as_sentence(missing_outcomes(self.gain(a, b, metric, self.alpha).missing))]
        rows = {metric: main} | {name: self._row(a, b, name, self.alpha / self.pairs / len(others)) for name in others}
        words = sentence(a, b, metric, main, self.criterion.confidence, reasons)
        samples = [] if self.across_tasks else [self.sample(a), self.sample(b)]
        if main.paired and main.interval and max(main.units) < max(len(own.present) for own in samples):
            words += f" On those shared episodes, {b.name} has {number(main.b)} and {a.name} {number(main.a)}."
        words += "".join(f" {remark}" for remark in self._remarks_on_units(a, b))
        if any(own.stopped for own in samples):
            words += " The interval allows for stopping early."
        return Pair(a=a.name, b=b.name, verdict=main.verdict, sentence=words, metrics=rows)

    def _remarks_on_units(self, a: Candidate, b: Candidate) -> list[str]:
        """What the data showed, and nobody declared."""
        if self.criterion.unit is not None or a.is_method or b.is_method:
            return []
        found = (self.sources.summary(candidate.manifests[0]).found_unit for candidate in (a, b))
        remarks = list(dict.fromkeys(unit.remark for unit in found if unit))
        paired_by = self.sample(b).shared_id(self.sample(a))
        return [*remarks, f"Episodes are paired by {paired_by}."] if paired_by else remarks

    def objections(self, *candidates: Candidate) -> list[str]:
        manifests = [run for each in candidates for run in each.manifests]
        found = objections(self.sources, manifests, self.criterion.unit)
        own = self.sources.summary(manifests[0]).series.get(self.criterion.metric)
        is_unlike = own is not None and own.metric in self.sources.unlike_metrics(manifests)
        return [*found, _UNLIKE.format(self.criterion.metric)] if is_unlike and not self.across_tasks else found

    def missing(self, *candidates: Candidate) -> int:
        """How many outcomes of the deciding metric they lack."""
        runs = (run for each in candidates for run in each.manifests)
        return sum(self.sources.sample(run, self.criterion.metric).missing for run in runs)

    def sample(self, candidate: Candidate, metric: str | None = None) -> Sample:
        """One value for each independent unit: a run's mean, or an episode's value."""
        metric = metric or self.criterion.metric
        if candidate.is_method:
            return Sample.of_runs([self.sources.sample(run, metric) for run in candidate.manifests])
        return self.sources.sample(candidate.manifests[0], metric, self.criterion.unit)

    def _compared(self, candidate: Candidate, metric: str | None = None) -> Any:
        """A `Sample`, or across tasks an `Aggregate`, which answers the same questions."""
        return self._aggregate(candidate) if self.across_tasks else self.sample(candidate, metric)

    def value(self, candidate: Candidate) -> float:
        """What the candidates are ranked by."""
        return float(self._compared(candidate).value)

    def gain(self, a: Candidate, b: Candidate, metric: str, alpha: float) -> Gain:
        gain: Gain = self._compared(b, metric).minus(self._compared(a, metric), alpha)
        if not (self.across_tasks and self.missing(a, b)):
            return gain
        own, theirs = self._scores(b), self._scores(a)
        worst = {task: worst_outcomes([own[task], theirs[task]]) for task in self.tasks}

        def filled(scores: Mapping[str, Sample], end: int) -> across.Aggregate:
            return self._scaled({task: runs.filled(worst[task][end]) for task, runs in scores.items()})

        lowest, highest = (filled(own, end).minus(filled(theirs, 1 - end), alpha) for end in (0, 1))
        return replace(gain, extremes=(lowest, highest), missing=self.missing(a, b))

    def _row(self, a: Candidate, b: Candidate, metric: str, alpha: float) -> Row:
        gain, better = self.gain(a, b, metric, alpha), self.criterion.direction(metric)
        below, above = {"higher": ("worse", "better"), "lower": ("better", "worse"), None: ("lower", "higher")}[better]
        chance = self._compared(b, metric).chance_above(self._compared(a, metric))
        return Row(
            a=gain.means[0],
            b=gain.means[1],
            difference=gain.value,
            interval=gain.ends,
            paired=gain.paired,
            units=gain.counts,
            probability_of_improvement=1 - chance if better == "lower" else chance,
            verdict=WITHHELD
            if gain.hangs_on_missing or self.objections(a, b)
            else (below, TOO_CLOSE, above)[gain.sign + 1],
            more_needed=gain.more_needed,
        )

    def describe(self, candidate: Candidate) -> Side:
        own = self._compared(candidate)
        side = Side(
            unit=candidate.unit,
            datasets={manifest.name: manifest.version for manifest in candidate.manifests},
            units=own.runs if self.across_tasks else len(own.present),
            value=own.value,
            interval=own.mean(self.alpha).ends,
        )
        if any("stopped" in manifest.layout.notes for manifest in candidate.manifests):
            side = side.replace(stopped_early=True)
        return side.replace(**strict_json(self._of_runs(candidate))) if candidate.is_method else side

    def _of_runs(self, method: Candidate) -> dict[str, Any]:
        """Its interquartile mean and its performance profile, on the thresholds that all methods share."""
        scores = np.concatenate([task for s in self.candidates if s.is_method for task in self._aggregate(s).scores])
        margin = (np.ptp(scores) or 1) / (_PROFILE_POINTS - 3)
        thresholds = np.linspace(scores.min() - margin, scores.max() + margin, _PROFILE_POINTS)
        own = self._aggregate(method)
        share, band = across.performance_profile(own.scores, thresholds, np.random.default_rng(0), alpha=self.alpha)
        return {
            "interquartile_mean": {"value": own.value, "interval": own.mean(self.alpha).ends},
            "profile": {"thresholds": thresholds, "share_above": share, "band": band},
        }

    def _scores(self, candidate: Candidate) -> dict[str, Sample]:
        """By task."""
        return {
            task: Sample.of_runs([self.sources.sample(run, self.criterion.metric) for run in runs])
            for task, runs in candidate.tasks.items()
        }

    def _bounds(self) -> dict[str, tuple[float, float]]:
        for task, (low, high) in self.criterion.bounds.items():
            if task not in self.tasks:
                raise InputError(f"bounds: there is no task {task!r}. {suggest(task, self.tasks)}")
            if not -np.inf < low < high < np.inf:
                raise InputError(f"bounds: the first number for {task} must be below the second, and both finite.")
        scores = [self._scores(candidate) for candidate in self.candidates]
        seen = {task: np.concatenate([candidate[task].values for candidate in scores]) for task in self.tasks}
        return {task: self.criterion.bounds.get(task, (runs.min(), runs.max())) for task, runs in seen.items()}

    def _aggregate(self, candidate: Candidate) -> across.Aggregate:
        if candidate.name not in self._aggregates:
            self._aggregates[candidate.name] = self._scaled(self._scores(candidate))
        return self._aggregates[candidate.name]

    def _scaled(self, by_task: Mapping[str, Sample]) -> across.Aggregate:
        scaled, limits = [], []
        for task, scores in by_task.items():
            low, high = self.bounds.get(task, (0.0, 1.0))
            span = (high - low) or 1.0
            scaled.append((scores.values - low) / span)
            limits.append(((scores.limits[0] - low) / span, (scores.limits[1] - low) / span))
        return across.aggregate(scaled, np.random.default_rng(0), hull(limits))

    def warnings(self) -> list[str]:
        found = [warning for candidate in self.candidates for warning in candidate.warnings]
        manifests = (run for candidate in self.candidates for run in candidate.manifests)
        found += (doubt.text for doubt in named_doubts(self.sources, manifests, self.criterion.unit))
        found += (
            f"a race stopped runs of {candidate.name} early, which biases their means. These intervals ignore that."
            for candidate in self.candidates
            if candidate.is_method
            and any(run.layout.notes.get("stopped", {}).get("until") == "best" for run in candidate.manifests)
        )
        for runs in zip(*(candidate.tasks.values() for candidate in self.candidates), strict=True):
            first, *others = chain.from_iterable(runs)
            if odd := next((other for other in others if environment(other) != environment(first)), None):
                found.append(
                    f"{first.name} and {odd.name} come from different environments ({environment(first)}; "
                    f"{environment(odd)}), so a difference may not be due to the policies."
                )
            found += map(_UNLIKE.format, self.sources.unlike_metrics([first, *others]))
        for manifest in (
            candidate.manifests[0] for candidate in self.candidates if not candidate.is_method and self.candidates[1:]
        ):
            own = self.sources.sample(manifest, self.criterion.metric, self.criterion.unit)
            seeds = own.starts if own.units is None else None
            if seeds is not None and (starts := len(np.unique(seeds))) < manifest.episodes:
                found.append(
                    f"the {manifest.episodes:,} episodes of {manifest.name} start from only {starts:,} seeds or "
                    "scenarios, so its intervals say nothing about others."
                )
        if any(candidate.is_method for candidate in self.candidates):
            plain = [
                candidate.name for candidate in self.candidates if not candidate.is_method and not candidate.warnings
            ]
            found += [
                f"{name} counts as one fixed policy: only its episodes vary, and not its training." for name in plain
            ]
        return list(dict.fromkeys(found))
