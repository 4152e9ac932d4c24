"""Off-policy estimates. The manual's page on estimators says what each field means."""

from collections.abc import Mapping
from typing import Any

from .record import Ends, Record
from .units import FoundUnit

TRUSTED = "trusted"


class EstimatedGain(Record):
    """A target's value less the behavior's, or less a baseline's."""

    value: float | None
    interval: Ends
    joint_interval: Ends
    verdict: str
    more_needed: int | None

    @property
    def is_trusted(self) -> bool:
        return self.verdict == TRUSTED


class EstimatorResult(Record):
    """What one estimator says. The joint intervals hold for all targets and segments together."""

    v_target: float | None
    v_target_std: float | None
    v_behavior: float | None
    v_behavior_std: float | None
    v_delta: float | None
    v_gain: float | None
    stderr: float | None
    interval: Ends
    joint_interval: Ends
    delta_stderr: float | None
    delta_interval: Ends
    joint_delta_interval: Ends
    delta_more_needed: int | None = None
    verdict: str
    reasons: list[str]
    biased: bool = False
    behavior: str | None = None
    over_baseline: EstimatedGain | None = None

    @property
    def is_trusted(self) -> bool:
        return self.verdict == TRUSTED

    @property
    def over_behavior(self) -> EstimatedGain:
        return EstimatedGain(
            value=self.v_delta,
            interval=self.delta_interval,
            joint_interval=self.joint_delta_interval,
            verdict=self.verdict,
            more_needed=self.delta_more_needed,
        )


class Ranking(Record):
    """A target's place among its estimate's. `tied_with` has the names of their results."""

    estimator: str
    rank: int | None
    of: int
    tied_with: list[str]


class EstimateResult(Record):
    """One target's value for one reward, in all episodes or in one segment. Its other fields are its details."""

    estimators: dict[str, EstimatorResult]
    estimate: str
    dataset: str
    target: str = ""
    guardrail: str | None = None
    segment: dict[str, str] = {}
    reward: str
    gamma: float
    confidence: float
    intervals: str = "fixed"
    truncation: str | None = None
    unit: str | None = None
    found_unit: FoundUnit | None = None
    range: Ends = None
    clip: float | None = None
    baseline: str | None = None
    episodes: int
    unfinished: int = 0
    horizon: int | None = None
    one_step: bool = False
    connectors: dict[str, int] | None = None
    behavior: str | None = None
    recommended: str | None
    assumes: list[str] = []
    skipped: dict[str, str] = {}
    diagnostics: dict[str, Any] | None = None
    q_model: dict[str, Any] | None = None
    behavior_model: dict[str, Any] | None = None
    bandwidth: float | None = None
    action_shares: dict[str, Any] | None = None
    ranking: Ranking | None = None
    sensitivity: dict[str, float | None] | None = None
    notes: list[str] = []
    warnings: list[str] = []

    @property
    def owner(self) -> str:
        """The estimate and the target, as `launch/model`."""
        return "/".join(filter(None, [self.estimate, self.target]))

    @property
    def parts(self) -> list[str]:
        """What sets it apart from its owner's other results, as `reward=unsubscribed` and `country=US`."""
        reward = {"reward": self.guardrail} if self.guardrail else {}
        return [f"{key}={value}" for key, value in (*reward.items(), *self.segment.items())]

    @property
    def name(self) -> str:
        return f"{self.owner}[{','.join(self.parts)}]" if self.parts else self.owner

    @property
    def best(self) -> EstimatorResult | None:
        return self.estimators.get(self.recommended or "")

    @property
    def behavior_value(self) -> float | None:
        return next((own.v_behavior for own in self.estimators.values() if own.v_behavior is not None), None)

    @property
    def has_baseline(self) -> bool:
        return self.baseline not in (None, self.target)

    def gain(self, own: EstimatorResult) -> EstimatedGain | None:
        """Over the baseline if there is one, and else over the behavior."""
        return own.over_baseline if self.has_baseline else own.over_behavior

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "estimators"}


def estimates_json(estimates: Mapping[str, EstimateResult]) -> dict[str, Any]:
    return {"estimates": {name: own.estimators for name, own in estimates.items()}, "estimate_details": estimates}


def segments_of(whole: EstimateResult, estimates: Mapping[str, EstimateResult]) -> list[EstimateResult]:
    own = (each for each in estimates.values() if (each.owner, each.guardrail) == (whole.owner, whole.guardrail))
    return [each for each in own if each.segment]


def ranked_groups(estimates: Mapping[str, EstimateResult]) -> list[list[EstimateResult]]:
    """The overall results, best first within each group of targets that were ranked together."""
    groups: dict[Any, list[EstimateResult]] = {}
    for own in (own for own in estimates.values() if not own.segment):
        groups.setdefault((own.estimate, own.guardrail) if own.ranking else own.name, []).append(own)
    return [
        sorted(group, key=lambda own: (own.ranking and own.ranking.rank) or len(group) + 1) for group in groups.values()
    ]
