"""From the merged sums to a result: estimates and details for each target, reward and segment, with gains and ranks."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...storage.batch import Floats
from ...storage.errors import InputError
from ..batches.segments import label_order
from ..statistics.intervals import anytime_alpha, skew_share, units_needed
from ..statistics.jackknife import Replicates, joint_alpha
from .confounding import describe_fit, strength_to_erase
from .episode_stats import horizon_of
from .estimator import Assessment, Facts, TermSums, mean_of, moments_of
from .finalize import finalize, gather_facts
from .methods.table import PREFERENCE
from .request import NO_KERNEL, Request, estimators_of
from .shards import Models, Scope, ShardSums, model_name
from .spec import EstimateSpec
from .sums import TargetSums
from .widening import allow_for_unseen_tail

_ACTIONS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class _Judged:
    """One scope's assessments, best first, for the estimators that were asked for."""

    sums: TargetSums
    facts: Facts
    assessments: Mapping[str, Assessment]
    confirmed: bool  # Whether an estimate that needs no model is trusted, asked for or not.
    skipped: Mapping[str, str]

    @property
    def recommended(self) -> str | None:
        return next((name for name, assessment in self.assessments.items() if assessment.trusted), None)

    @property
    def leading(self) -> str:
        """The recommended estimator, or else the one that would be if all were trusted."""
        return self.recommended or next(iter(self.assessments))

    def gain(self, name: str) -> Replicates:
        """Over the behavior."""
        behavior = allow_for_unseen_tail(mean_of(self.sums["behavior"]), None, self.facts)
        return self.assessments[name].estimate.minus(behavior)

    def over(self, other: "_Judged", name: str) -> Replicates:
        """The gain over another target."""
        own, theirs = self.assessments[name].estimate, other.assessments[name].estimate
        if self.facts.weights is None or other.facts.weights is None:
            return own.minus(theirs)
        sizes = self.facts.weights.faded["effective_sample_size"], other.facts.weights.faded["effective_sample_size"]
        # Targets that share most of their episodes' noise are no two sides.
        if (gain := own.minus(theirs)).stderr < max(own.stderr, theirs.stderr):
            return gain
        return replace(gain, skew_share=skew_share(sizes, (np.square(own.stderr), np.square(theirs.stderr))))


@np.errstate(all="ignore")  # Whatever is not finite gets its verdict.
def answer(spec: EstimateSpec, request: Request, models: Models, merged: ShardSums) -> list[dict[str, Any]]:
    """For each scope, its "target", "guardrail" and "segment", with its "estimates" and their "details"."""
    scopes = {Scope.of(key): sums for key, sums in merged["scopes"].items()}
    scopes = {scope: sums for scope, sums in scopes.items() if sums["behavior"]["groups"]["sums"][:, 0].any()}
    if not scopes:
        raise InputError("there are no finished episodes to estimate from.")
    answers: list[dict[str, Any]] = []
    for reward, own in spec.by_reward().items():
        judged: dict[Scope, _Judged] = {}
        for scope in (scope for scope in scopes if scope == Scope(scope.target, reward)):
            judged |= _judge_target(scope, scopes, own, request, models, merged["unweighted"].get(scope.target))
        answers += _Family(judged, request).answers(models)
    return answers


def _judge_target(
    whole: Scope,
    scopes: Mapping[Scope, TargetSums],
    spec: EstimateSpec,
    request: Request,
    models: Models,
    no_weights: str | None,
) -> Iterator[tuple[Scope, _Judged]]:
    """All episodes, and then each segment."""
    fitted, estimators = models["q"].get(model_name(whole.target, whole.reward)), estimators_of(spec)
    fit = fitted if isinstance(fitted, dict) else None
    overall = gather_facts(scopes[whole], fit, spec)
    overall = replace(overall, missing_share=request.missing_share, data_doubts=request.data_doubts)
    overall = replace(overall, is_simulated=request.is_simulated)
    unmet = {
        "kernel": None if "kernel" in overall.sums else NO_KERNEL,
        "weights": no_weights,
        "q": fitted if isinstance(fitted, str) else request.unmodelled.get(whole.target),
    }
    skipped = request.skipped(unmet, spec)
    wanted = {estimator.name for estimator in request.wanted(spec)} - skipped.keys()
    order = [name for name in (*PREFERENCE, *(plugin.name for plugin in spec.plugins)) if name in wanted]

    def judged(sums: TargetSums, facts: Facts) -> _Judged:
        assessments = finalize(facts, estimators)
        confirmed = any(assessment.trusted and name in ("sndr", "kernel") for name, assessment in assessments.items())
        told = {name: reason for name, reason in skipped.items() if reason != NO_KERNEL}
        return _Judged(sums, facts, {name: assessments[name] for name in order}, confirmed, told)

    yield whole, judged(scopes[whole], overall)
    segments = [scope for scope in scopes if scope.segment and replace(scope, segment=()) == whole]
    for scope in sorted(segments, key=lambda scope: list(map(label_order, scope.segment))):
        own = gather_facts(scopes[scope], fit, spec)
        # What is known of the task and of the log holds for each segment.
        facts = replace(overall, counts=own.counts, returns=own.returns, sums=own.sums, weights=own.weights)
        facts = replace(facts, is_segment=True)
        yield scope, judged(scopes[scope], facts)


class _Family:
    """All targets and segments of one reward, whose joint intervals hold together."""

    def __init__(self, judged: Mapping[Scope, _Judged], request: Request) -> None:
        self._judged, self._request = judged, request
        self._alpha = 1 - request.confidence
        gains = (self._over_baseline(scope, own.leading) for scope, own in judged.items())
        self._joint_value = self._joint(own.assessments[own.leading].estimate for own in judged.values())
        self._joint_delta = self._joint(own.gain(own.leading) for own in judged.values())
        self._joint_over_baseline = self._joint(gain for gain in gains if gain is not None)

    def _joint(self, estimates: Iterable[Replicates]) -> float:
        estimates = list(estimates)
        # The correction for correlated estimates is for one look.
        return self._alpha / max(len(estimates), 1) if self._request.anytime else joint_alpha(estimates, self._alpha)

    def _level(self, alpha: float, own: _Judged) -> float:
        return anytime_alpha(alpha, own.facts.episodes) if self._request.anytime else alpha

    def _baseline(self, scope: Scope, name: str) -> _Judged | None:
        if self._request.baseline in (None, scope.target):
            return None
        baseline = self._judged[replace(scope, target=str(self._request.baseline))]
        return baseline if name in baseline.assessments else None

    def _over_baseline(self, scope: Scope, name: str) -> Replicates | None:
        baseline = self._baseline(scope, name)
        return None if baseline is None else self._judged[scope].over(baseline, name)

    def answers(self, models: Models) -> Iterator[dict[str, Any]]:
        rivals: dict[tuple[str, ...], dict[str, _Judged]] = {}
        for scope, own in self._judged.items():
            rivals.setdefault(scope.segment, {})[scope.target] = own
        rankings = {segment: self._rank(targets) for segment, targets in rivals.items() if len(targets) > 1}
        for scope, own in self._judged.items():
            listed = [each.name for each in self._request.wanted(own.facts.spec) if each.name in own.assessments]
            details = _details(own, models) | {"ranking": rankings.get(scope.segment, {}).get(scope.target)}
            details["sensitivity"] = self._sensitivity(scope)
            about = {"target": scope.target, "guardrail": scope.reward, "segment": scope.segment}
            yield about | {"estimates": {name: self._entry(scope, name) for name in listed}, "details": details}

    def _entry(self, scope: Scope, name: str) -> dict[str, Any]:
        """One estimator's part of a result."""
        own = self._judged[scope]
        assessment, facts, alpha = own.assessments[name], own.facts, self._level(self._alpha, own)
        estimate, delta, behavior = assessment.estimate, own.gain(name), mean_of(own.sums["behavior"]).value
        terms = facts.sums[name].get("terms")
        is_weighted = bool(assessment.estimator.needs & {"weights", "kernel"})
        entry: dict[str, Any] = {
            "v_target": estimate.value,
            "v_target_std": estimate.stderr * math.sqrt(facts.episodes) if terms is None else _std(terms),
            "v_behavior": behavior,
            "v_behavior_std": _std(own.sums["behavior"]),
            "v_delta": delta.value,
            "v_gain": estimate.value / behavior if behavior > 0 else None,
            "stderr": estimate.stderr,
            "interval": estimate.interval(alpha),
            "joint_interval": estimate.interval(self._level(self._joint_value, own)),
            "delta_stderr": delta.stderr,
            "delta_interval": delta.interval(alpha),
            "joint_delta_interval": delta.interval(self._level(self._joint_delta, own)),
            "delta_more_needed": _more_needed(delta, facts.episodes, alpha),
            "verdict": _verdict(assessment),
            "reasons": list(assessment.reasons),
            "biased": "weights" in assessment.estimator.needs and facts.spec.clip is not None,
            "behavior": _source_of_probabilities(facts.spec) if is_weighted else None,
        }
        if (baseline := self._baseline(scope, name)) is not None:
            gain = own.over(baseline, name)
            entry["over_baseline"] = {
                "value": gain.value,
                "interval": gain.interval(alpha),
                "joint_interval": gain.interval(self._level(self._joint_over_baseline, own)),
                "verdict": _verdict(assessment, baseline.assessments[name]),
                "more_needed": _more_needed(gain, facts.episodes, alpha),
            }
        return entry

    def _rank(self, targets: Mapping[str, _Judged]) -> dict[str, dict[str, Any]]:
        """Order the targets by the one estimator that is trusted for most of them. The others get no rank.

        The pairs' intervals hold together, so the leader's luck in being picked does not make it a winner.
        """

        def trusted(name: str) -> dict[str, Assessment]:
            found = {target: own.assessments[name] for target, own in targets.items() if name in own.assessments}
            return {target: assessment for target, assessment in found.items() if assessment.trusted}

        names = sorted({name for own in targets.values() for name in own.assessments}, key=_preference)
        name = max(names, key=lambda name: len(trusted(name)))
        ranked = {target: assessment.estimate for target, assessment in trusted(name).items()}
        gaps = {(a, b): targets[a].over(targets[b], name) for a in ranked for b in ranked if a < b}
        alpha = self._level(self._joint(gaps.values()), next(iter(targets.values())))
        ties = {frozenset(pair) for pair, gap in gaps.items() if not gap.excludes_zero(alpha)}
        rankings: dict[str, dict[str, Any]] = {
            target: {"estimator": name, "rank": None, "of": len(targets), "tied_with": []} for target in targets
        }
        for target, mine in ranked.items():
            rankings[target]["rank"] = 1 + sum(other.value > mine.value for other in ranked.values())
            rankings[target]["tied_with"] = [other for other in ranked if frozenset((target, other)) in ties]
        return rankings

    def _sensitivity(self, scope: Scope) -> dict[str, float | None] | None:
        """How strong a hidden confounder would erase the gain over the behavior, and make its interval reach 0."""
        own = self._judged[scope]
        weights = own.sums["weights"]
        if weights is None or (sums := weights["confounding"]) is None or not own.facts.is_one_step:
            return None
        gain = own.gain(own.leading)
        if (interval := gain.interval(self._level(self._alpha, own))) is None:
            return None
        episodes, nearest = own.facts.returns.count, min(max(interval[0], 0.0), interval[1])
        return {
            "erases_gain": strength_to_erase(sums, episodes, gain.value),
            "opens_interval": strength_to_erase(sums, episodes, nearest) if nearest else 1.0,
        }


def _preference(name: str) -> tuple[int, str]:
    return PREFERENCE.index(name) if name in PREFERENCE else len(PREFERENCE), name


def _verdict(*assessments: Assessment) -> str:
    return "trusted" if all(assessment.trusted for assessment in assessments) else "unreliable"


def _more_needed(gain: Replicates, episodes: int, alpha: float) -> int | None:
    """About how many more episodes would settle an open gain, if it is as large as it seems."""
    size = abs(gain.value) - max(gain.slack)
    if gain.excludes_zero(alpha) or not size > 1e-3 * gain.stderr > 0:
        return None
    return max(units_needed(gain.stderr**2 * episodes, size, alpha) - episodes, 1)


def _source_of_probabilities(spec: EstimateSpec) -> str:
    return "estimated" if spec.estimate_behavior else "logged"


def _std(terms: TermSums) -> float:
    moments = moments_of(terms)
    return float(np.sqrt(moments.scatter / moments.count))


def _details(own: _Judged, models: Models) -> dict[str, Any]:
    facts, sums = own.facts, own.sums["weights"]
    diagnostics = behavior_model = None
    if (weights := facts.weights) is not None:
        diagnostics = {
            **weights.last,
            "outside_support": weights.outside,
            "thin_support": weights.thin,
            "per_decision_sample_size": weights.faded["effective_sample_size"],
            "rounded_to_decimals": weights.rounding and weights.rounding.decimals,
        }
    if sums is not None and sums["confounding"] is not None and isinstance(models["behavior"], dict):
        action_counts = None if sums["actions"] is None else sums["actions"][1]
        behavior_model = {"type": models["behavior"]["type"], **describe_fit(sums["confounding"], action_counts)}
    model = dict(facts.model) if facts.markov_p is None else {**facts.model, "markov_p": facts.markov_p}
    return {
        "episodes": facts.episodes,
        "horizon": horizon_of(facts.stats, facts.spec),
        "one_step": facts.is_one_step,
        "behavior": _source_of_probabilities(facts.spec) if diagnostics or "kernel" in facts.sums else None,
        "recommended": own.recommended,
        "assumes": list(_assumptions(own)),
        "skipped": own.skipped,
        "diagnostics": diagnostics,
        "q_model": model or None,
        "behavior_model": behavior_model,
        "bandwidth": models.get("bandwidth") if "kernel" in facts.sums else None,
        "action_shares": None if sums is None or sums["actions"] is None else _action_shares(*sums["actions"][1:]),
    }


def _action_shares(logged: Floats, target: Floats) -> dict[str, list[Any]]:
    """How often each policy takes the commonest actions, in the logged situations. Labels are places for now."""
    shown = np.sort(np.argsort(-np.maximum(logged, target), kind="stable")[:_ACTIONS_SHOWN])
    shares = np.array([target, logged])[:, shown] / max(logged.sum(), 1e-300)
    return {"labels": shown.tolist(), "target": shares[0].tolist(), "behavior": shares[1].tolist()}


def _assumptions(own: _Judged) -> Iterator[str]:
    """What the leading estimate rests on and no check can show, if the episodes are a log."""
    facts, spec = own.facts, own.facts.spec
    rests_on_model = own.leading == "dm" and ("markov" in spec.assume or not own.confirmed)
    fills_in_tail = facts.weights is not None and facts.weights.tail_share > 0
    if (rests_on_model and not facts.is_one_step) or fills_in_tail:
        yield "markov"
    yield "no_confounding" if rests_on_model or spec.estimate_behavior else "true_probabilities"
    if "kernel" in facts.sums:
        yield "smooth_reward"
    yield "independent_units" if spec.unit else "independent_episodes"
    if spec.range is None:
        yield "no_unseen_tail"
