"""Which estimators an estimate is asked for, and which of them the data rules out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...storage.errors import InputError
from .estimator import Estimator
from .methods.plugin import plugin_estimator
from .methods.table import ESTIMATORS
from .spec import EstimateSpec


def estimators_of(spec: EstimateSpec) -> list[Estimator]:
    """All that are computed, asked for or not, since they check each other."""
    return [*ESTIMATORS.values(), *map(plugin_estimator, spec.plugins)]


@dataclass(frozen=True)
class Request:
    """Which estimates to give.

    Attributes:
        estimators: Those asked for by name, or None for all the default ones that the data allows.
        unmodelled: Why a target has no Q-model, where that was known before any fit.
    """

    estimators: Sequence[str] | None = None
    confidence: float = 0.95
    unmodelled: Mapping[str, str] = field(default_factory=dict)

    def wanted(self, spec: EstimateSpec) -> list[Estimator]:
        known = {estimator.name: estimator for estimator in estimators_of(spec)}
        if self.estimators:
            return [known[name] for name in self.estimators]
        return [estimator for estimator in known.values() if estimator.default]

    def wants_model(self, spec: EstimateSpec) -> bool:
        return spec.bootstrap or any("q" in estimator.needs for estimator in self.wanted(spec))

    def skipped(self, no_weights: str | None, no_model: str | None, spec: EstimateSpec) -> dict[str, str]:
        """The reason for each wanted estimator that cannot run. Raises if it was named, or if none is left."""
        wanted, skipped = self.wanted(spec), {}
        for estimator in wanted:
            if no_weights and "weights" in estimator.needs:
                skipped[estimator.name] = no_weights
            elif no_model and ("q" in estimator.needs or spec.bootstrap):
                skipped[estimator.name] = no_model
        if skipped and self.estimators:
            name, reason = next(iter(skipped.items()))
            raise InputError(f"{name} cannot be computed: {reason}")
        if len(skipped) == len(wanted):
            raise InputError(f"no estimator can be computed: {' Also, '.join(dict.fromkeys(skipped.values()))}")
        return skipped
