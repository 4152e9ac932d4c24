"""The finalize step: from one target's sums to its estimates and their verdicts."""

from collections.abc import Mapping, Sequence
from typing import Any

from .checks import enough_episodes, possible_value
from .cross_checks import RULES
from .diagnostics import describe_weights, support_gaps, tail_share
from .estimator import Estimator, Facts, Finding, Sums, moments_of
from .q_models.transitions import Fit
from .spec import EstimateSpec
from .sums import TargetSums

# Stored log-probabilities are rounded, so a target that is the behavior must not seem to differ from it.
_ROUNDING = 1e-7
_GIVEN_MODEL = {"type": "columns", "loss": None, "converged": True}


def gather_facts(sums: TargetSums, fit: Fit | None, spec: EstimateSpec) -> Facts:
    counts, weights = sums["behavior"]["counts"], sums["weights"]
    last: Mapping[str, Any] = {}
    faded: Mapping[str, Any] = {}
    if weights is not None:
        gaps = support_gaps(weights, int(counts.sum()))
        last, faded = describe_weights(weights["last"]) | gaps, describe_weights(weights["faded"]) | gaps
    return Facts(
        spec=spec,
        counts=counts,
        returns=moments_of(sums["behavior"]),
        stats=sums["stats"],
        last_weights=last,
        faded_weights=faded,
        model=fit["report"] if fit else _GIVEN_MODEL if "dm" in sums["estimators"] else {},
        model_shifts=fit["shifts"] if fit else None,
        tail_share=0.0 if weights is None else tail_share(weights),
    )


def finalize(sums: TargetSums, facts: Facts, estimators: Sequence[Estimator]) -> dict[str, Finding]:
    """Judge each estimator that could be summed: first by itself, and then against the others."""
    summed = sums["estimators"]
    findings = {each.name: _judge(each, summed[each.name], facts) for each in estimators if each.name in summed}
    for rule in RULES:
        findings |= rule(findings, facts)
    return findings


def _judge(estimator: Estimator, sums: Sums, facts: Facts) -> Finding:
    estimate = estimator.finalize(sums, facts)
    finding = Finding(estimator, estimate.widened(_ROUNDING * estimate.value))
    for check in (enough_episodes, *estimator.checks):
        finding = finding.doubted(check(facts))
    # Where the data is at fault already, an impossible value is only a symptom.
    return finding.doubted(possible_value(estimate, facts)) if finding.trusted else finding
