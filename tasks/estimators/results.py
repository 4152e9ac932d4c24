"""From the merged sums to a result: each target's estimates and details, and the targets' ranks."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...storage.errors import InputError
from ..statistics.jackknife import Replicates
from .episode_stats import horizon_of
from .estimator import Facts, Finding, TermSums, mean_of, moments_of
from .finalize import finalize, gather_facts
from .methods.table import PREFERENCE
from .request import Request, estimators_of
from .shards import Models, ShardSums
from .spec import EstimateSpec
from .sums import TargetSums


@np.errstate(all="ignore")  # Whatever is not finite gets its verdict.
def answer(spec: EstimateSpec, request: Request, models: Models, merged: ShardSums) -> dict[str, dict[str, Any]]:
    """For each target, its "estimates" and their "details"."""
    if not any(sums["behavior"]["counts"].any() for sums in merged["targets"].values()):
        raise InputError("there are no finished episodes to estimate from.")
    wanted = [estimator.name for estimator in request.wanted(spec)]
    preference = [*(name for name in PREFERENCE if name in wanted), *(plugin.name for plugin in spec.plugins)]
    answers: dict[str, dict[str, Any]] = {}
    findings: dict[str, dict[str, Finding]] = {}
    for target, sums in merged["targets"].items():
        fit = models["q"].get(target)
        no_model = fit if isinstance(fit, str) else request.unmodelled.get(target)
        skipped = request.skipped(merged["unweighted"].get(target), no_model, spec)
        facts = gather_facts(sums, fit if isinstance(fit, dict) else None, spec)
        found = finalize(sums, facts, estimators_of(spec))
        findings[target] = found = {name: found[name] for name in wanted if name not in skipped}
        recommended = next((name for name in preference if name in found and found[name].trusted), None)
        answers[target] = {
            "estimates": {name: _entry(finding, sums, facts, request.confidence) for name, finding in found.items()},
            "details": _details(facts, recommended, skipped),
        }
    if len(answers) > 1:
        for target, ranking in _rank(findings, preference, request.confidence).items():
            answers[target]["details"]["ranking"] = ranking
    return answers


def _source_of_probabilities(spec: EstimateSpec) -> str:
    return "estimated" if spec.estimate_behavior else "logged"


def _details(facts: Facts, recommended: str | None, skipped: Mapping[str, str]) -> dict[str, Any]:
    diagnostics = None
    if facts.last_weights:
        diagnostics = {**facts.last_weights, "per_decision_sample_size": facts.faded_weights["effective_sample_size"]}
    return {
        "episodes": facts.episodes,
        "horizon": horizon_of(facts.stats, facts.spec),
        "behavior": _source_of_probabilities(facts.spec) if diagnostics else None,
        "recommended": recommended,
        "skipped": skipped,
        "diagnostics": diagnostics,
        "q_model": facts.model or None,
        "ranking": None,
    }


def _entry(finding: Finding, sums: TargetSums, facts: Facts, confidence: float) -> dict[str, Any]:
    """One estimator's part of a result."""
    estimate, behavior = finding.estimate, mean_of(sums["behavior"])
    delta = estimate.plus(behavior, -1)
    terms = sums["estimators"][finding.estimator.name].get("terms")
    is_weighted = "weights" in finding.estimator.needs
    return {
        "v_target": estimate.value,
        "v_target_std": estimate.stderr * math.sqrt(facts.episodes) if terms is None else _std(terms),
        "v_behavior": behavior.value,
        "v_behavior_std": _std(sums["behavior"]),
        "v_delta": delta.value,
        "v_gain": estimate.value / behavior.value if behavior.value > 0 else None,
        "stderr": estimate.stderr,
        "interval": estimate.interval(confidence),
        "delta_stderr": delta.stderr,
        "delta_interval": delta.interval(confidence),
        "verdict": "trusted" if finding.trusted else "unreliable",
        "reasons": list(finding.reasons),
        "biased": is_weighted and facts.spec.clip is not None,
        "behavior": _source_of_probabilities(facts.spec) if is_weighted else None,
    }


def _std(terms: TermSums) -> float:
    moments = moments_of(terms)
    return float(np.sqrt(moments.scatter / moments.count))


def _rank(
    findings: Mapping[str, Mapping[str, Finding]], preference: list[str], confidence: float
) -> dict[str, dict[str, Any]]:
    """Order the targets by the one estimator that is trusted for most of them. The others get no rank."""

    def trusted(name: str) -> dict[str, Replicates]:
        return {target: own[name].estimate for target, own in findings.items() if name in own and own[name].trusted}

    name = max(preference, key=lambda name: len(trusted(name)))
    ranked = trusted(name)
    rankings: dict[str, dict[str, Any]] = {
        target: {"estimator": name, "rank": None, "of": len(findings), "tied_with": []} for target in findings
    }
    for target, mine in ranked.items():
        rankings[target]["rank"] = 1 + sum(other.value > mine.value for other in ranked.values())
        rankings[target]["tied_with"] = [
            other
            for other, theirs in ranked.items()
            if other != target and not mine.plus(theirs, -1).excludes_zero(confidence)
        ]
    return rankings
