"""From the merged tallies to a result: each target's estimates and details, and the targets' ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...storage.errors import InputError
from .finalize import PREFERENCE, Conclusion
from .shards import Models, Tallies
from .spec import ESTIMATORS, MODELLED, WEIGHTED, EstimateSpec


@dataclass(frozen=True)
class Request:
    """Which estimates to give.

    Attributes:
        estimators: Those asked for by name, or None for all that the data allows.
        unmodelled: Why a target has no Q-model, where that was known before any fit.
    """

    estimators: Sequence[str] | None = None
    confidence: float = 0.95
    unmodelled: Mapping[str, str] = field(default_factory=dict)

    def skipped(self, no_weights: str | None, no_model: str | None, spec: EstimateSpec) -> dict[str, str]:
        """The reason for each estimator that cannot run. Raises if it was named, or if none is left."""
        needs_model = ESTIMATORS if spec.bootstrap else MODELLED
        skipped = {name: no_model for name in ESTIMATORS if no_model and name in needs_model}
        skipped |= {name: no_weights for name in ESTIMATORS if no_weights and name in WEIGHTED}
        for name in self.estimators or ():
            if name in skipped:
                raise InputError(f"{name} cannot be computed: {skipped[name]}")
        if len(skipped) == len(ESTIMATORS):
            raise InputError(f"no estimator can be computed: {' Also, '.join(dict.fromkeys(skipped.values()))}")
        return {} if self.estimators else {name: skipped[name] for name in ESTIMATORS if name in skipped}


def answer(spec: EstimateSpec, request: Request, models: Models, tallies: Tallies) -> dict[str, dict[str, Any]]:
    """For each target, its "estimates" and their "details"."""
    if not any(sums["counts"].any() for sums in tallies["targets"].values()):
        raise InputError("there are no finished episodes to estimate from.")
    answers: dict[str, dict[str, Any]] = {}
    conclusions = {}
    with np.errstate(all="ignore"):  # Whatever is not finite gets its verdict.
        for target, sums in tallies["targets"].items():
            fit = models["q"].get(target)
            no_model = fit if isinstance(fit, str) else request.unmodelled.get(target)
            skipped = request.skipped(tallies["unweighted"].get(target), no_model, spec)
            conclusions[target] = found = Conclusion(sums, fit if isinstance(fit, dict) else None, spec)
            names = request.estimators or [name for name in ESTIMATORS if name not in skipped]
            details = {
                "episodes": found.episodes,
                "horizon": found.horizon,
                "behavior": found.diagnostics and ("estimated" if spec.estimate_behavior else "logged"),
                "recommended": next((n for n in PREFERENCE if n in names and not found.findings[n].reasons), None),
                "skipped": skipped,
                "diagnostics": found.diagnostics,
                "q_model": found.report,
                "ranking": None,
            }
            answers[target] = {"estimates": {n: found.entry(n, request.confidence) for n in names}, "details": details}
        if len(answers) > 1:
            for target, ranking in _rank(conclusions, request).items():
                answers[target]["details"]["ranking"] = ranking
    return answers


def _rank(conclusions: Mapping[str, Conclusion], request: Request) -> dict[str, dict[str, Any]]:
    """Order the targets by the one estimator that is trusted for most of them. The others get no rank."""

    def trusted(name: str) -> dict[str, Any]:
        found = {target: c.findings[name] for target, c in conclusions.items() if name in c.findings}
        return {target: finding.estimate for target, finding in found.items() if not finding.reasons}

    name = max((n for n in PREFERENCE if n in (request.estimators or ESTIMATORS)), key=lambda n: len(trusted(n)))
    ranked = trusted(name)
    rankings: dict[str, dict[str, Any]] = {
        target: {"estimator": name, "rank": None, "of": len(conclusions), "tied_with": []} for target in conclusions
    }
    for target, mine in ranked.items():
        rankings[target]["rank"] = 1 + sum(other.value > mine.value for other in ranked.values())
        rankings[target]["tied_with"] = [
            other
            for other, theirs in ranked.items()
            if other != target and not mine.plus(theirs, -1).excludes_zero(request.confidence)
        ]
    return rankings
