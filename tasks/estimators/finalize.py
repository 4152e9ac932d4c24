"""The finalize step: from one target's sums to its estimates and their verdicts."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..statistics.clustering import clustering_warning
from . import markov
from .checks import COMMON_CHECKS, possible_value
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


def clustering_of(by_episode: Facts, by_unit: Facts, estimators: Sequence[Estimator], unit: str) -> str | None:
    """A warning, if the intervals would be clearly wider with the likely unit as their `unit`."""

    def stderr(estimator: Estimator, facts: Facts) -> float:
        return estimator.finalize(facts.sums[estimator.name], facts).stderr

    usable = [estimator for estimator in estimators if estimator.name in by_unit.sums]
    ratios = [np.divide(stderr(estimator, by_unit), stderr(estimator, by_episode)) for estimator in usable]
    if not (ratios := list(filter(math.isfinite, ratios))):
        return None
    return clustering_warning(float(np.median(ratios)), by_unit.counts, unit)


def finalize(facts: Facts, estimators: Sequence[Estimator]) -> dict[str, Assessment]:
    """Judge each estimator that could be summed: first by itself, and then against the others."""
    assessments = {estimator.name: _judge(estimator, facts) for estimator in estimators if estimator.name in facts.sums}
    for rule in RULES:
        assessments |= rule(assessments, facts)
    # Last, since a tail that all of them lack is no excuse for disagreeing.
    return {
        name: replace(found, estimate=allow_for_unseen_tail(found.estimate, found.estimator, facts))
        for name, found in assessments.items()
    }


def _judge(estimator: Estimator, facts: Facts) -> Assessment:
    estimate = allow_for_bias(estimator.finalize(facts.sums[estimator.name], facts), estimator, facts)
    assessment = Assessment(estimator, estimate.widened(_ROUNDING * estimate.value))
    for check in (*COMMON_CHECKS, *estimator.checks):
        assessment = assessment.doubted(check(facts))
    # Where the data is at fault already, an impossible value is only a symptom.
    return assessment.doubted(possible_value(estimate, facts)) if assessment.trusted else assessment
