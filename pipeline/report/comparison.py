"""Compares stored policies or methods, as the JSON that `compare` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from typing import Any

import numpy as np

from ...storage.batch import Floats, Ints
from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...tasks.statistics import comparison as means
from ...tasks.statistics import comparison_across_tasks as across
from ...tasks.statistics.comparison import Difference
from ...tasks.statistics.looks import STOPPED, allowing_for_looks
from ...tasks.support.strict_json import strict_json
from ..display.text import number
from ..job.metric_names import find_name
from .candidates import Candidate
from .samples import Samples
from .sources import RETURN, Sources, environment
from .wording import TOO_CLOSE, sentence

MAX_CANDIDATES = 64
_PROFILE_POINTS = 51


@dataclass(frozen=True)
class Criterion:
    """What decides a comparison.

    Attributes:
        better: "higher" or "lower". None where that is not known, as for all but the return.
        bounds: For each task, the scores that count as 0 and 1. By default, the lowest and highest run's.
        unit: A column, such as the user, whose episodes are not independent.
    """

    metric: str = RETURN
    better: str | None = None
    confidence: float = 0.95
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    unit: str | None = None

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence < 1:
            raise InputError(f"confidence must be at least 0.5 and below 1, such as 0.95, but it is {self.confidence}.")
        if self.better not in (None, "higher", "lower"):
            raise InputError(f"better must be higher or lower, but it is {self.better!r}.")

    def direction(self, metric: str) -> str | None:
        return (self.better if metric == self.metric else None) or ("higher" if metric == RETURN else None)

    def ranked(self, values: Floats) -> Ints:
        """The episodes that have a value, worst first."""
        order = np.argsort(-values if self.better == "lower" else values, kind="stable")
        return order[: np.count_nonzero(~np.isnan(values))]


def full_metric_name(name: str, sources: Sources, manifests: Sequence[Manifest]) -> str:
    """Takes `PERFORMANCE/return`, `return`, or either as a result spells its mean."""
    known = {RETURN, *(metric for manifest in manifests for metric in sources.values(manifest))}
    if (found := find_name(name, known)) is not None:
        return found
    raise InputError(f"{name!r} does not name one metric with a number for each episode. {suggest(name, known)}")


def _stopped_first(*candidates: Candidate) -> Mapping[str, Any]:
    """The notes of the policy that a rule stopped first, whose last look decides how many episodes are shared."""
    policies = [candidate.manifests[0] for candidate in candidates if not candidate.is_method]
    stopped = [manifest for manifest in policies if STOPPED in manifest.layout.notes]
    return min(stopped, key=lambda manifest: manifest.episodes).layout.notes if stopped else {}


class Comparer:
    """Compares any two of some candidates.

    Each pair's interval on the deciding metric is widened for the number of pairs (Bonferroni), so
    all hold together. The other metrics' intervals form a second such family.
    """

    def __init__(self, sources: Sources, candidates: Sequence[Candidate], criterion: Criterion) -> None:
        self.sources, self.candidates, self.criterion = sources, candidates, criterion
        self.alpha, self.pairs = 1 - criterion.confidence, max(len(candidates) * (len(candidates) - 1) // 2, 1)
        self.samples = Samples(sources, criterion.unit)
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

    def compare_all(self) -> dict[str, Any]:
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

    def answer(self, comparisons: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        metric = self.criterion.metric
        data = {
            "metric": metric,
            "better": self.criterion.direction(metric),
            "confidence": self.criterion.confidence,
            "pairs": self.pairs,
            "statistic": "interquartile mean" if self.across_tasks else "mean",
            "bounds": self.bounds,
            "sides": {candidate.name: self.describe(candidate) for candidate in self.candidates},
            "comparisons": comparisons,
            "warnings": self.warnings(),
        }
        return dict(strict_json(data))

    def compare(self, a: Candidate, b: Candidate, others: Sequence[str] = ()) -> dict[str, Any]:
        metric, stopped = self.criterion.metric, _stopped_first(a, b)
        alpha = allowing_for_looks(stopped, self.alpha / self.pairs)
        if self.across_tasks:
            main = across.aggregate_difference(self._aggregate(a), self._aggregate(b), alpha=alpha)
        else:
            main = self._difference(a, b, metric, alpha)
        rows = {metric: self._row(main, metric, alpha)}
        for name in others:
            own_alpha = allowing_for_looks(stopped, self.alpha / self.pairs / len(others))
            rows[name] = self._row(self._difference(a, b, name, own_alpha), name, own_alpha)
        words = sentence(a, b, metric, rows[metric], self.criterion.confidence)
        if main.paired and main.interval and main.units[0] < max(len(self._units(a)), len(self._units(b))):
            words += f" On those shared episodes, {b.name} has {number(main.b)} and {a.name} {number(main.a)}."
        if stopped:
            words += " The interval allows for stopping early."
        return {"a": a.name, "b": b.name, "verdict": rows[metric]["verdict"], "sentence": words, "metrics": rows}

    def value(self, candidate: Candidate) -> float:
        """What the candidates are ranked by."""
        if self.across_tasks:
            return self._aggregate(candidate).value
        if not self._is_plain(candidate, self.criterion.metric):
            return self.samples.mean(candidate.manifests[0], self.criterion.metric).value
        return float(self._units(candidate).mean())

    def _is_plain(self, candidate: Candidate, metric: str) -> bool:
        """Whether its units are independent and count alike, with no declared range."""
        return candidate.is_method or self.samples.is_plain(candidate.manifests[0], metric)

    def _interval(self, candidate: Candidate) -> tuple[float, float] | None:
        metric, units = self.criterion.metric, self._units(candidate)
        alpha = allowing_for_looks(_stopped_first(candidate), self.alpha)
        if not self._is_plain(candidate, metric):
            return self.samples.mean(candidate.manifests[0], metric).interval(alpha)
        return means.mean_interval(units, alpha, may_be_rate=metric != RETURN or bool(units.any()))

    def describe(self, candidate: Candidate) -> dict[str, Any]:
        """A candidate by itself. Its intervals are not widened."""
        about: dict[str, Any] = {"unit": candidate.unit, "datasets": {m.name: m.version for m in candidate.manifests}}
        if self.across_tasks:
            units, interval = self._aggregate(candidate).runs, self._aggregate(candidate).interval(self.alpha)
        else:
            units, interval = len(self._units(candidate)), self._interval(candidate)
        about |= {"units": units, "value": self.value(candidate), "interval": interval}
        if any(STOPPED in manifest.layout.notes for manifest in candidate.manifests):
            about["stopped_early"] = True
        if candidate.is_method:
            scores = np.concatenate(
                [task for s in self.candidates if s.is_method for task in self._aggregate(s).scores]
            )
            margin = (np.ptp(scores) or 1) / (_PROFILE_POINTS - 3)
            thresholds = np.linspace(scores.min() - margin, scores.max() + margin, _PROFILE_POINTS)
            own = self._aggregate(candidate)
            share, band = across.performance_profile(own.scores, thresholds, np.random.default_rng(0), alpha=self.alpha)
            about["interquartile_mean"] = {"value": own.value, "interval": own.interval(self.alpha)}
            about["profile"] = {"thresholds": thresholds, "share_above": share, "band": band}
        return about

    def _units(self, candidate: Candidate, metric: str | None = None) -> Floats:
        """One value for each independent unit: a run's mean, or an episode's value."""
        values = [self.sources.present(manifest, metric or self.criterion.metric) for manifest in candidate.manifests]
        return np.array([run.mean() for run in values]) if candidate.is_method else values[0]

    def _difference(self, a: Candidate, b: Candidate, metric: str, alpha: float) -> Difference:
        first, second = self._units(a, metric), self._units(b, metric)
        if a.is_method or b.is_method:
            return means.independent_difference(first, second, alpha=alpha, like_units=a.unit == b.unit)
        if not (self._is_plain(a, metric) and self._is_plain(b, metric)):
            one, other = a.manifests[0], b.manifests[0]
            pair = self.samples.mean(one, metric, other), self.samples.mean(other, metric, one)
            difference = means.difference_by_unit(*pair, (first, second), alpha=alpha)
            return replace(difference, paired=self.sources.shared_episodes(one, other) is not None)
        if (places := self.sources.shared_episodes(a.manifests[0], b.manifests[0])) is not None:
            x, y = (self.sources.values(s.manifests[0])[metric][at] for s, at in zip((a, b), places, strict=True))
            # Where only one of a pair has a value, keeping the whole pairs would change what the means are of.
            if np.array_equal(absent := np.isnan(x), np.isnan(y)) and not absent.all():
                return means.paired_difference(x[~absent], y[~absent], alpha=alpha)
        return means.independent_difference(first, second, alpha=alpha)

    def _row(self, difference: Difference, metric: str, alpha: float) -> dict[str, Any]:
        better = self.criterion.direction(metric)
        below, above = {"higher": ("worse", "better"), "lower": ("better", "worse"), None: ("lower", "higher")}[better]
        needed = difference.units_needed(alpha)
        return {
            "a": difference.a,
            "b": difference.b,
            "difference": difference.value,
            "interval": difference.interval,
            "paired": difference.paired,
            "units": difference.units,
            "probability_of_improvement": 1 - difference.improvement if better == "lower" else difference.improvement,
            "verdict": (below, TOO_CLOSE, above)[difference.sign + 1],
            "more_needed": needed and needed - min(difference.units),
        }

    def _scores(self, candidate: Candidate) -> dict[str, Floats]:
        mean = {m.name: self.sources.present(m, self.criterion.metric).mean() for m in candidate.manifests}
        return {task: np.array([mean[run.name] for run in runs]) for task, runs in candidate.tasks.items()}

    def _bounds(self) -> dict[str, tuple[float, float]]:
        for task, (low, high) in self.criterion.bounds.items():
            if task not in self.tasks:
                raise InputError(f"bounds: there is no task {task!r}. {suggest(task, self.tasks)}")
            if not -np.inf < low < high < np.inf:
                raise InputError(f"bounds: the first number for {task} must be below the second, and both finite.")
        scores = [self._scores(candidate) for candidate in self.candidates]
        seen = {task: np.concatenate([candidate[task] for candidate in scores]) for task in self.tasks}
        return {task: self.criterion.bounds.get(task, (runs.min(), runs.max())) for task, runs in seen.items()}

    def _aggregate(self, candidate: Candidate) -> across.Aggregate:
        if candidate.name not in self._aggregates:
            scaled = []
            for task, scores in self._scores(candidate).items():
                low, high = self.bounds.get(task, (0.0, 1.0))
                scaled.append((scores - low) / ((high - low) or 1.0))
            self._aggregates[candidate.name] = across.aggregate(scaled, np.random.default_rng(0))
        return self._aggregates[candidate.name]

    def warnings(self) -> list[str]:
        found = [warning for candidate in self.candidates for warning in candidate.warnings]
        doubts = (doubt for each in self.candidates for run in each.manifests for doubt in self.sources.doubts(run))
        # With a unit of its own, this comparison does allow for what the dataset's metrics did not.
        found += (doubt for doubt in doubts if not (self.criterion.unit and "Set `unit:" in doubt))
        for candidate in self.candidates:
            if old := [manifest.name for manifest in candidate.manifests if self.sources.left_behind(manifest)]:
                found.append(
                    f"{candidate.name} counts {', '.join(old[:3])}, which the last run of its sweep did not have."
                )
        found += (
            f"a race stopped runs of {candidate.name} early, which biases their means. These intervals ignore that."
            for candidate in self.candidates
            if candidate.is_method
            and any(run.layout.notes.get(STOPPED, {}).get("until") == "best" for run in candidate.manifests)
        )
        for runs in zip(*(candidate.tasks.values() for candidate in self.candidates), strict=True):
            first, *others = chain.from_iterable(runs)
            if odd := next((other for other in others if environment(other) != environment(first)), None):
                found.append(
                    f"{first.name} and {odd.name} come from different environments ({environment(first)}; "
                    f"{environment(odd)}), so a difference may not be due to the policies."
                )
            found += [
                f"{metric} is not defined alike for all of these datasets. Compute it for all of them in one job."
                for metric in self.sources.unlike_metrics([first, *others])
            ]
        for manifest in (
            candidate.manifests[0] for candidate in self.candidates if not candidate.is_method and self.candidates[1:]
        ):
            if (starts := self.sources.starts(manifest)) < manifest.episodes:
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
