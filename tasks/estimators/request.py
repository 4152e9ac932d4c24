"""Which estimators an estimate is asked for, and which of them the data rules out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...storage.errors import InputError
from .estimator import Estimator
from .methods.plugin import plugin_estimator
from .methods.table import ESTIMATORS
from .spec import EstimateSpec

NO_KERNEL = (
    "it needs one-step episodes with one continuous action, the behavior's logged density of that action, "
    "and a deterministic target."
)


def estimators_of(spec: EstimateSpec) -> list[Estimator]:
    """All that are computed, asked for or not, since they check each other."""
    return [*ESTIMATORS.values(), *map(plugin_estimator, spec.plugins)]


@dataclass(frozen=True)
class Request:
    """Which estimates to give.

    Attributes:
        estimators: Those asked for by name, or None for all the default ones that the data allows.
        anytime: Whether intervals must hold at every size of a growing log together.
        baseline: The target that the others' gains are measured over.
        unmodelled: Why a target has no Q-model, where that was known before any fit.
        missing_share: The share of the log's episodes that were skipped because a reward was missing.
        data_doubts: The dataset's doubts that spoil every estimate.
        is_simulated: Whether the episodes are rollouts, whose policy saw nothing but what is stored.
    """

    estimators: Sequence[str] | None = None
    confidence: float = 0.95
    anytime: bool = False
    baseline: str | None = None
    unmodelled: Mapping[str, str] = field(default_factory=dict)
    missing_share: float = 0.0
    data_doubts: tuple[str, ...] = ()
    is_simulated: bool = False

    def wanted(self, spec: EstimateSpec) -> list[Estimator]:
        known = {estimator.name: estimator for estimator in estimators_of(spec)}
        if self.estimators:
            return [known[name] for name in self.estimators]
        return [estimator for estimator in known.values() if estimator.default]

    def wants_model(self, spec: EstimateSpec) -> bool:
        return spec.bootstrap or any("q" in estimator.needs for estimator in self.wanted(spec))

    def skipped(self, unmet: Mapping[str, str | None], spec: EstimateSpec) -> dict[str, str]:
        """The reason for each wanted estimator that cannot run. Raises if it was named, or if none is left.

        Args:
            unmet: For each of an estimator's `needs`, why it is not met, or None.
        """
        wanted, skipped = self.wanted(spec), {}
        for estimator in wanted:
            needs = estimator.needs | {"q"} if spec.bootstrap else estimator.needs
            if reason := next((reason for need, reason in unmet.items() if reason and need in needs), None):
                skipped[estimator.name] = reason
        if skipped and self.estimators:
            name, reason = next(iter(skipped.items()))
            raise InputError(f"{name} cannot be computed: {reason}")
        if len(skipped) == len(wanted):
            reasons = dict.fromkeys(reason for reason in skipped.values() if reason != NO_KERNEL)
            raise InputError(f"no estimator can be computed: {' Also, '.join(reasons)}")
        return skipped
