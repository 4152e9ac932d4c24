"""Compares stored policies or methods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any, Literal

import numpy as np

from ...storage.batch import Floats, Ints
from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...tasks.reducers.metric import RETURN
from ...tasks.statistics import comparison_across_tasks as across
from ...tasks.statistics.sample import Gain, Sample
from ...tasks.support.strict_json import strict_json
from ..job.metric_names import find_name
from ..job.requirements import Bounds
from ..results.comparisons import TOO_CLOSE, WITHHELD, ComparisonResult, Pair, Row, Side
from ..results.origins import environment
from ..results.sources import Sources
from ..words import as_sentence, number
from .across_tasks import AcrossTasks, check_bounds, listed
from .adjusting import Adjustment
from .candidates import DECLINED, Candidate, have_unlike_opponents, scores_by_task
from .evidence import missing_outcomes, named_doubts, objections
from .mixes import Imbalance, imbalances
from .sentences import sentence
from .switchbacks import turns_of
from .task_lists import left_out, unlike_lists

MAX_CANDIDATES = 64
_PROFILE_POINTS = 51
_UNLIKE = "{} is not defined alike for all of these datasets. Compute it for all of them in one job."


@dataclass(frozen=True)
class Criterion:
    """What decides a comparison.

    Attributes:
        better: "higher" or "lower", in place of the direction that the metric itself has.
        bounds: For each task, the scores that count as 0 and 1.
        unit: A column, such as the user, whose episodes are not independent. False declines any that was found.
        directions: By metric, those that jobs declared. The return is known to be better higher.
        fixed_tasks: Whether intervals across tasks are for those very tasks, however many there are.
        adjust: A column that was known before the policies acted.
    """

    metric: str = RETURN.name
    better: str | None = None
    confidence: float = 0.95
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    unit: str | Literal[False] | None = None
    directions: Mapping[str, str] = field(default_factory=dict)
    fixed_tasks: bool = False
    adjust: str | None = None

    def __post_init__(self) -> None:
        check_bounds(self.bounds)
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


def _on_tasks(a: Sample, b: Sample) -> dict[str, Any]:
    """For two lists of tasks, the further fields of their `Row`."""
    if not (a.tasks and b.tasks):
        return {}
    tasks = len(np.intersect1d(a.tries.keys, b.tries.keys))
    return {"tasks": tasks or None, "fixed_tasks": bool(tasks) and a.tasks == b.tasks == "fixed"}


class Comparer:
    """Compares any two of some candidates.

    Each pair's interval on the deciding metric is widened for the number of pairs (Bonferroni), so
    all hold together. The other metrics' intervals form a second such family.
    """

    def __init__(self, sources: Sources, candidates: Sequence[Candidate], criterion: Criterion) -> None:
        self.sources, self.candidates, self.criterion = sources, candidates, criterion
        self.alpha, self.pairs = 1 - criterion.confidence, max(len(candidates) * (len(candidates) - 1) // 2, 1)
        self.tasks = [task for task in candidates[0].tasks if all(task in other.tasks for other in candidates)]
        self.across: AcrossTasks | None = None
        self._adjustment = self._adjusted_for(criterion.adjust) if criterion.adjust else None
        self._left_out: list[str] = []
        self._imbalances: dict[tuple[str, str, str], list[Imbalance]] = {}
        self._turns: dict[tuple[str, str], Sequence[Ints] | None] = {}
        if all(len(candidate.tasks) == 1 for candidate in candidates):
            return
        if not self.tasks:
            has = (f"{each.name} has {listed(list(each.tasks)) or 'no task capture'}" for each in candidates)
            raise InputError(f"methods can be compared only on the same tasks, but {'; '.join(has)}.")
        methods = {each.name: scores_by_task(sources, each, criterion.metric) for each in candidates}
        if len(self.tasks) > 1:
            self.across = AcrossTasks(methods, criterion.bounds, fixed=criterion.fixed_tasks)
        else:
            self.candidates = [candidate.on(self.tasks) for candidate in candidates]
        self._left_out = list((self.across or AcrossTasks(methods, {}, fixed=False)).warnings())

    def compare_all(self) -> ComparisonResult:
        if len(self.candidates) > MAX_CANDIDATES:
            raise InputError(
                f"{len(self.candidates)} datasets are more than the {MAX_CANDIDATES} that one comparison takes."
            )
        metric = self.criterion.metric
        shared = [] if self.across else self.sources.shared_metrics(m for s in self.candidates for m in s.manifests)
        others = [name for name in shared if name != metric]
        return self.answer([self.compare(a, b, others) for a, b in combinations(self.candidates, 2)])

    def answer(self, comparisons: Sequence[Pair]) -> ComparisonResult:
        answer = ComparisonResult(
            metric=self.criterion.metric,
            better=self.criterion.direction(self.criterion.metric),
            confidence=self.criterion.confidence,
            pairs=self.pairs,
            statistic=self.across.statistic if self.across else across.MEAN,
            bounds=self.across.bounds if self.across else {},
            sides={candidate.name: self.describe(candidate) for candidate in self.candidates},
            comparisons=list(comparisons),
            warnings=self.warnings(),
        )
        if not self.across:
            lists = {None if each.is_method else self.sample(each).tasks for each in self.candidates}
            return answer.replace(fixed_tasks=lists == {"fixed"})
        is_fixed = all(self.across.scores(name).is_fixed for name in answer.sides)
        return answer.replace(tasks=self.tasks, fixed_tasks=is_fixed, decided_by=self.across.deciding(*answer.sides))

    def compare(self, a: Candidate, b: Candidate, others: Sequence[str] = ()) -> Pair:
        if self.across:
            a, b = a.on(b.tasks), b.on(a.tasks)
        metric, reasons = self.criterion.metric, self.objections(a, b)
        main = self._row(a, b, metric, self.alpha / self.pairs)
        if main.verdict == WITHHELD and not reasons:
            reasons = [as_sentence(missing_outcomes(self.gain(a, b, metric, self.alpha).missing))]
        rows = {metric: main} | {name: self._row(a, b, name, self.alpha / self.pairs / len(others)) for name in others}
        samples = [] if self.across else [self.sample(a), self.sample(b)]
        words = sentence(a, b, metric, main, self.criterion.confidence, reasons)
        if samples and main.paired and main.interval and (main.a, main.b) != tuple(own.value for own in samples):
            words += f" On those shared episodes, {b.name} has {number(main.b)} and {a.name} {number(main.a)}."
        words += "".join(f" {remark}" for remark in self._remarks_on_units(a, b))
        is_adjusted = any(own.is_adjusted for own in samples)
        if self.criterion.adjust:
            told = "The means are adjusted for" if is_adjusted else "Nothing is gained from"
            words += f" {told} {self.criterion.adjust}."
        elif is_adjusted:
            words += " A proxy has adjusted the means."
        if any(own.stopped for own in samples):
            words += " The interval allows for stopping early."
        return Pair(a=a.name, b=b.name, verdict=main.verdict, sentence=words, metrics=rows)

    def _remarks_on_units(self, a: Candidate, b: Candidate) -> list[str]:
        """What the data showed, and nobody declared."""
        if self.criterion.unit is not None or a.is_method or b.is_method:
            return []
        found = (self.sources.summary(candidate.manifests[0]).found_unit for candidate in (a, b))
        remarks = list(dict.fromkeys(unit.remark for unit in found if unit and unit.reason not in ("task", "fixed")))
        if self._in_turns(a, b, self.criterion.metric):
            return [*remarks, "The two took turns over time, and the interval allows for that."]
        paired_by = self.sample(b).shared_id(self.sample(a))
        return [*remarks, f"Episodes are paired by {paired_by}."] if paired_by else remarks

    def objections(self, *candidates: Candidate, metric: str | None = None, bounds: Bounds | None = None) -> list[str]:
        """To a verdict on them, or to a gate that holds the gain over the first to `bounds`."""
        manifests = [run for each in candidates for run in each.manifests]
        found = objections(self.sources, manifests, self.criterion.unit)
        if not self.across:
            found += unlike_lists(self.sources, manifests, are_runs=any(each.is_method for each in candidates))
            found += self._adjustment.objections([each.name for each in manifests]) if self._adjustment else []
            for other in candidates[1:]:
                found += self._unlike_cases(candidates[0], other, metric or self.criterion.metric, bounds)
        own = self.sources.summary(manifests[0]).series.get(self.criterion.metric)
        by_task = [[run for each in candidates for run in each.tasks.get(task, ())] for task in candidates[0].tasks]
        groups = by_task if self.across else [manifests]
        is_unlike = own is not None and any(own.metric in self.sources.unlike_metrics(runs) for runs in groups)
        return [*found, _UNLIKE.format(self.criterion.metric)] if is_unlike else found

    def _unlike_cases(self, a: Candidate, b: Candidate, metric: str, bounds: Bounds | None = None) -> list[str]:
        if not (found := self._imbalances_of(a, b, metric)):
            return []
        gain = self.gain(a, b, metric, self.alpha)

        def holds(low: float, high: float) -> bool:
            if bounds is not None:
                return bounds.hold(low, high, gain.means[0])
            return {1: low > 0, -1: high < 0, 0: low <= 0 <= high or low > high}[gain.sign]

        return [each.text for each in found if each.withholds(holds) and not (bounds and each.is_references)]

    def _harmless_imbalances(self) -> Iterator[str]:
        (first, *others), metric = self.candidates, self.criterion.metric
        for other in (other for other in others if not self._unlike_cases(first, other, metric)):
            yield from [each.text for each in self._imbalances_of(first, other, metric) if each.is_told][:1]

    def _imbalances_of(self, a: Candidate, b: Candidate, metric: str) -> list[Imbalance]:
        if self._adjustment or not self._are_plain_logs(a, b):
            return []
        if (pair := (a.name, b.name, metric)) not in self._imbalances:
            samples = [self.sample(a, metric), self.sample(b, metric)]
            self._imbalances[pair] = imbalances(self.sources.store, [*a.manifests, *b.manifests], samples, metric)
        return self._imbalances[pair]

    def _are_plain_logs(self, a: Candidate, b: Candidate) -> bool:
        """Whether each is one sample, and the user has not vouched for their cases."""
        return not (self.across or any(own.is_method or own.roles.task == DECLINED for own in (a, b)))

    def missing(self, *candidates: Candidate) -> int:
        """How many outcomes of the deciding metric they lack."""
        runs = (run for each in candidates for run in each.manifests)
        return sum(self.sources.sample(run, self.criterion.metric).missing for run in runs)

    def sample(self, candidate: Candidate, metric: str | None = None) -> Sample:
        """One value for each independent unit: a run's mean, or an episode's value."""
        metric = metric or self.criterion.metric
        if candidate.is_method:
            return Sample.of_runs([self.sources.sample(run, metric) for run in candidate.manifests])
        sample = self._plain_sample(manifest := candidate.manifests[0], metric)
        return self._adjustment.applied_to(manifest.name, sample) if self._adjustment else sample

    def _plain_sample(self, manifest: Manifest, metric: str) -> Sample:
        sample = self.sources.sample(manifest, metric, self.criterion.unit)
        return replace(sample, tasks="fixed") if sample.tasks and self.criterion.fixed_tasks else sample

    def _adjusted_for(self, column: str) -> Adjustment:
        if method := next((each for each in self.candidates if each.is_method), None):
            raise InputError(f"--adjust works on the episodes of single policies, and {method.name} has several runs.")
        manifests = [candidate.manifests[0] for candidate in self.candidates]
        samples = {manifest.name: self._plain_sample(manifest, self.criterion.metric) for manifest in manifests}
        return Adjustment(self.sources, column, samples)

    def value(self, candidate: Candidate) -> float:
        """What the candidates are ranked by."""
        return self.across.rank(candidate.name) if self.across else self.sample(candidate).value

    def gain(self, a: Candidate, b: Candidate, metric: str, alpha: float) -> Gain:
        if self.across:
            return self.across.gain(a.name, b.name, alpha)
        gain = self.sample(b, metric).minus(self.sample(a, metric), alpha)
        if (in_turns := self._in_turns(a, b, metric)) is None:
            return gain
        return max(gain, in_turns[1].minus(in_turns[0], alpha), key=lambda own: own.stderr)

    def _in_turns(self, a: Candidate, b: Candidate, metric: str) -> list[Sample] | None:
        """Their samples with each turn as a unit, if they took turns and are not paired episode by episode."""
        if self.criterion.unit is not None or not self._are_plain_logs(a, b):
            return None
        if (a.name, b.name) not in self._turns:
            self._turns[a.name, b.name] = turns_of(self.sources.store, a.manifests[0], b.manifests[0])
        if (turns := self._turns[a.name, b.name]) is None:
            return None
        old, new = self.sample(a, metric), self.sample(b, metric)
        if old.tasks or new.tasks or (len(old) == len(new) and new.shared_id(old)):
            return None
        return [replace(old, units=turns[0], ids=dict), replace(new, units=turns[1], ids=dict)]

    def _row(self, a: Candidate, b: Candidate, metric: str, alpha: float) -> Row:
        gain, better = self.gain(a, b, metric, alpha), self.criterion.direction(metric)
        below, above = {"higher": ("worse", "better"), "lower": ("better", "worse"), None: ("lower", "higher")}[better]
        if self.across:
            worse, best = (b, a) if better == "lower" else (a, b)
            chance = self.across.gain(worse.name, best.name, alpha, across.IMPROVEMENT)
            about: dict[str, Any] = {
                "probability_of_improvement": 0.5 + chance.value,
                "probability_interval": chance.ends and (0.5 + chance.ends[0], 0.5 + chance.ends[1]),
                "statistic": self.across.deciding(a.name, b.name),
                "tasks": len(a.tasks),
                "fixed_tasks": not gain.paired,
            }
        else:
            above_a = self.sample(b, metric).chance_above(self.sample(a, metric))
            about = {"probability_of_improvement": 1 - above_a if better == "lower" else above_a}
            about |= _on_tasks(self.sample(a, metric), self.sample(b, metric))
        is_withheld = gain.hangs_on_missing or self.objections(a, b)
        if not is_withheld and gain.sign and metric != self.criterion.metric:
            is_withheld = self.objections(a, b, metric=metric)
        return Row(
            a=gain.means[0],
            b=gain.means[1],
            difference=gain.value,
            interval=gain.ends,
            paired=gain.paired,
            units=gain.counts,
            verdict=WITHHELD if is_withheld else (below, TOO_CLOSE, above)[gain.sign + 1],
            more_needed=gain.more_needed,
            **about,
        )

    def describe(self, candidate: Candidate) -> Side:
        if self.across:
            candidate, scores = candidate.on(self.tasks), self.across.scores(candidate.name)
            mean = scores.estimate(self.across.statistic, self.alpha)
            unit, units = (candidate.unit, scores.runs) if scores.is_fixed else ("task", len(self.tasks))
        else:
            sample = self.sample(candidate)
            mean, unit, units = sample.mean(self.alpha), candidate.unit, len(sample.present)
        datasets = {manifest.name: manifest.version for manifest in candidate.manifests}
        side = Side(unit=unit, datasets=datasets, units=units, value=mean.value, interval=mean.ends)
        if any("stopped" in manifest.layout.notes for manifest in candidate.manifests):
            side = side.replace(stopped_early=True)
        if self.across:
            better = self.criterion.direction(self.criterion.metric)
            side = side.replace(aggregates=strict_json(self.across.aggregates(candidate.name, self.alpha, better)))
        return side.replace(**strict_json(self._of_runs(candidate))) if candidate.is_method else side

    def _of_runs(self, method: Candidate) -> dict[str, Any]:
        """Its interquartile mean and its performance profile, on the thresholds that all methods share."""
        own = self._scores(method)
        middle = own.estimate(across.INTERQUARTILE_MEAN, self.alpha)
        share, band = own.profile(self._thresholds, self.alpha)
        return {
            "interquartile_mean": {"value": middle.value, "interval": middle.ends},
            "profile": {"thresholds": self._thresholds, "share_above": share, "band": band},
        }

    @cached_property
    def _thresholds(self) -> Floats:
        scores = np.concatenate([task for s in self.candidates if s.is_method for task in self._scores(s).scores])
        margin = (np.ptp(scores) or 1) / (_PROFILE_POINTS - 3)
        return np.asarray(np.linspace(scores.min() - margin, scores.max() + margin, _PROFILE_POINTS))

    def _scores(self, method: Candidate) -> across.TaskScores:
        if self.across:
            return self.across.scores(method.name)
        return across.TaskScores(scores_by_task(self.sources, method, self.criterion.metric))

    def curve(self, method: Candidate) -> list[dict[str, Any]]:
        """Its value across tasks at each checkpoint."""
        assert self.across is not None
        metric, points = self.criterion.metric, []
        for step, own in method.on(self.tasks).at_each_checkpoint().items():
            if all(metric in self.sources.samples(run) for run in own.manifests):
                scores = self.across.on_this_scale(scores_by_task(self.sources, own, metric))
                found = scores.estimate(self.across.statistic, self.alpha)
                points.append({"step": step, "value": found.value, "interval": found.ends, "runs": scores.runs})
        return points

    def warnings(self) -> list[str]:
        found = [warning for candidate in self.candidates for warning in candidate.warnings] + self._left_out
        found += left_out(self.sources, [each.manifests[0] for each in self.candidates if not each.is_method])
        manifests = (run for candidate in self.candidates for run in candidate.manifests)
        found += (doubt.text for doubt in named_doubts(self.sources, manifests, self.criterion.unit))
        found += self._harmless_imbalances()
        found += (
            f"a race stopped runs of {candidate.name} early, which biases their means. These intervals ignore that."
            for candidate in self.candidates
            if candidate.is_method
            and any(run.layout.notes.get("stopped", {}).get("until") == "best" for run in candidate.manifests)
        )
        by_task = [[run for each in self.candidates for run in each.tasks[task]] for task in self.tasks]
        for first, *others in by_task if self.across else [[run for each in self.candidates for run in each.manifests]]:
            if odd := next((other for other in others if environment(other) != environment(first)), None):
                found.append(
                    f"{first.name} and {odd.name} come from different environments ({environment(first)}; "
                    f"{environment(odd)}), so a difference may not be due to the policies."
                )
            found += map(_UNLIKE.format, self.sources.unlike_metrics([first, *others]))
        first, *others = (candidate.manifests[0] for candidate in self.candidates)
        if odd := next((other for other in others if have_unlike_opponents(other, first)), None):
            found.append(
                f"{first.name} and {odd.name} played with different policies as the other agents, so a difference "
                "may be due to those."
            )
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
