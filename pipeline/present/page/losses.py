"""The segments in which a target loses, which its overall gain can hide."""

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

from ...results.estimates import EstimatedGain, EstimateResult, EstimatorResult, segments_of
from ...results.outcomes import GateResult
from ...results.record import Record


class Loss(Record):
    """Against the `baseline`, or against the behavior if that is None. The whole joint interval is below 0."""

    target: str
    baseline: str | None
    segment: dict[str, str]
    gain: EstimatedGain


def is_the_behavior(entry: EstimatorResult) -> bool:
    """A target that is the behavior policy differs from it by rounding, with an interval narrower still."""
    return math.isclose(entry.v_target or 0, entry.v_behavior or 0, rel_tol=1e-5)


def losses_of(result: EstimateResult) -> Iterator[Loss]:
    """A guardrail has none, since nothing says which way it is better."""
    if (best := result.best) is None or result.guardrail:
        return
    gains = {result.baseline: best.over_baseline} if result.has_baseline else {}
    gains |= {} if is_the_behavior(best) else {None: best.over_behavior}
    for baseline, gain in gains.items():
        if gain and gain.is_trusted and gain.joint_interval and gain.joint_interval[1] < 0:
            yield Loss(target=result.target or result.name, baseline=baseline, segment=result.segment, gain=gain)


def hidden_losses(group: Sequence[EstimateResult], estimates: Mapping[str, EstimateResult]) -> list[list[Loss]]:
    """For each target and reference, the losing segments, worst first.

    The leader has all of its own. Another target has none where it loses overall, or is itself the baseline.
    """
    found = []
    for whole in (own for own in group if own is group[0] or own.target != own.baseline):
        plain = [] if whole is group[0] else [loss.baseline for loss in losses_of(whole)]
        losses = [loss for part in segments_of(whole, estimates) for loss in losses_of(part)]
        for baseline in (each for each in dict.fromkeys([whole.baseline, None]) if each not in plain):
            own = [loss.replace(target=whole.target or whole.name) for loss in losses if loss.baseline == baseline]
            found += [sorted(own, key=lambda loss: loss.gain.value or 0)] if own else []
    return found


class Gravity(IntEnum):
    """How much a failed gate says against its subject. A loss that was seen says the most."""

    LOSS = 0
    OTHER = 1
    UNKNOWN = 2


def gravity(gate: GateResult, estimates: Mapping[str, EstimateResult]) -> Gravity:
    if gate.passed or (result := estimates.get(gate.estimate or "")) is None:
        return Gravity.OTHER
    if any(losses_of(result)):
        return Gravity.LOSS
    is_known = result.best and (gain := result.gain(result.best)) and gain.is_trusted
    return Gravity.OTHER if is_known else Gravity.UNKNOWN
