"""The finalize step: from one target's sums to its estimates and their verdicts."""

from collections.abc import Sequence
from dataclasses import replace

from . import markov
from .checks import COMMON_CHECKS, no_hidden_confounder, possible_value
from .cross_checks import RULES
from .diagnostics import WeightFacts
from .estimator import Assessment, Estimator, Facts, moments_of
from .q_models.transitions import Fit
from .spec import EstimateSpec
from .sums import TargetSums
from .widening import allow_for_bias, allow_for_unseen_tail

# Stored log-probabilities are rounded, so a target that is the behavior must not seem to differ from it.
_ROUNDING = 1e-7
_GIVEN_MODEL = {"type": "columns", "loss": None, "converged": True}


def gather_facts(sums: TargetSums, fit: Fit | None, spec: EstimateSpec) -> Facts:
    return Facts(
        spec=spec,
        counts=sums["behavior"]["groups"]["sums"][:, 0],
        returns=moments_of(sums["behavior"]),
        stats=sums["stats"],
        sums=sums["estimators"],
        weights=None if sums["weights"] is None else WeightFacts.of(sums["weights"], spec.actions),
        model=fit["report"] if fit else _GIVEN_MODEL if "dm" in sums["estimators"] else {},
        markov_p=None if sums["markov"] is None else markov.p_value(sums["markov"]),
    )


def finalize(facts: Facts, estimators: Sequence[Estimator]) -> dict[str, Assessment]:
    """Judge each estimator that could be summed: first by itself, and then against the others."""
    assessments = {estimator.name: _judge(estimator, facts) for estimator in estimators if estimator.name in facts.sums}
    for rule in RULES:
        assessments |= rule(assessments, facts)
    # Last, since what all of them lack is no excuse for disagreeing, and must not hide that they do.
    unproven = tuple(no_hidden_confounder(facts))
    return {
        name: replace(found, estimate=allow_for_unseen_tail(found.estimate, found.estimator, facts)).doubted(unproven)
        for name, found in assessments.items()
    }


def _judge(estimator: Estimator, facts: Facts) -> Assessment:
    estimate = allow_for_bias(estimator.finalize(facts.sums[estimator.name], facts), estimator, facts)
    assessment = Assessment(estimator, estimate.widened(_ROUNDING * estimate.value))
    for check in (*COMMON_CHECKS, *estimator.checks):
        assessment = assessment.doubted(check(facts))
    # Where the data is at fault already, an impossible value is only a symptom.
    return assessment.doubted(possible_value(estimate, facts)) if assessment.trusted else assessment
