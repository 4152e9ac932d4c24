"""Gates on off-policy estimates."""

import re
from collections.abc import Iterator, Sequence

from ...storage.errors import InputError, suggest
from ...storage.names import belongs
from ...tasks.batches.columns import stored_column
from ...tasks.batches.segments import By, segments_of
from ..job.requirements import BEHAVIOR, Requirement, split_name
from ..results.estimates import EstimateResult, EstimatorResult
from ..results.outcomes import GateResult
from ..results.sources import Sources
from ..words import rounded_count


def on_estimates(sources: Sources, gate: Requirement, splits: Sequence[By]) -> Iterator[GateResult]:
    """A gate on all segments passes only if each does, so each is judged on its own interval, not the joint one."""
    for own in _named(sources, gate, str(gate.estimate), each_segment=bool(gate.segments)):
        if gate.estimator is not None and gate.estimator not in own.estimators:
            raise InputError(f"{own.name} has no {gate.estimator!r}. {suggest(gate.estimator, own.estimators)}")
        used = gate.estimator or own.recommended
        passed, found = _on_estimator(own, own.estimators.get(used or ""), gate)
        about = {"warnings": own.warnings, "dataset": own.dataset, "estimate": own.name}
        yield GateResult.model_validate({"check": _check(own, used, gate), "passed": passed, "found": found} | about)
    if gate.segments:
        yield from _on_empty_segments(sources, gate, splits)


def _check(own: EstimateResult, estimator: str | None, gate: Requirement) -> str:
    subject = estimator or "the estimate"
    subject = subject if gate.gain_over is None else f"the gain over {gate.gain_over} by {subject}"
    return f"{own.name}: {subject} is {gate.bounds}"


def _named(sources: Sources, gate: Requirement, wanted: str, *, each_segment: bool) -> list[EstimateResult]:
    named = [own for own in sources.estimates.values() if _is_named(own, wanted, each_segment=each_segment)]
    return named if gate.gain_over in (None, BEHAVIOR) else [own for own in named if own.target != gate.gain_over]


def _is_named(own: EstimateResult, wanted: str, *, each_segment: bool) -> bool:
    """Whether a gate on `wanted` looks at this result. The parts in brackets may come in any order."""
    owner, brackets = split_name(wanted)
    if not belongs(own.owner, owner) or (each_segment and not own.segment):
        return False
    asked = re.split(r",\s*(?=[^,=]+=)", brackets) if brackets else []
    if each_segment:  # Then the brackets narrow the segments down, and say which reward.
        return set(asked) <= set(own.parts) and (own.guardrail is None or f"reward={own.guardrail}" in asked)
    return sorted(asked) == sorted(own.parts) or brackets == ",".join(own.parts)


def _on_estimator(own: EstimateResult, entry: EstimatorResult | None, gate: Requirement) -> tuple[bool, str]:
    if entry is None or not entry.is_trusted:
        return False, "the estimate is unreliable"
    value, interval, reference, more = entry.v_target, entry.interval, 0.0, None
    if gate.gain_over is not None:
        gain = entry.over_baseline if gate.gain_over == own.baseline else entry.over_behavior
        if gain is None or not gain.is_trusted:
            return False, f"the estimate of {own.baseline} is unreliable"
        value, interval, more = gain.value, gain.interval, gain.more_needed
        reference = (entry.v_target or 0) - (gain.value or 0)
    if gate.judge == "value" and value is not None:
        return gate.bounds.hold(value, value, reference), f"it is {value:.6g}"
    if interval is None:
        return False, "the estimate has no interval"
    kind = "anytime interval" if own.intervals == "anytime" else "interval"
    passed, found = gate.bounds.hold(*interval, reference), f"its {kind} is {interval[0]:.6g} to {interval[1]:.6g}"
    if more and not passed:
        found += f"; about {rounded_count(more):,} more episodes would show its sign, if it is this large"
    return passed, found


def _on_empty_segments(sources: Sources, gate: Requirement, splits: Sequence[By]) -> Iterator[GateResult]:
    """A segment with no finished episode has no estimate, and so fails. A period that is too recent is skipped."""
    wanted, known = str(gate.estimate), sources.estimates
    for whole in (own for own in known.values() if not own.segment and own.unfinished):
        if not belongs(whole.owner, split_name(wanted)[0]) or whole.target == gate.gain_over:
            continue
        manifest, periods = sources.manifests[whole.dataset], [split.name for split in splits if split.period]
        is_waiting = manifest.layout.notes.get("import", {}).get("waiting")
        answered = [own.segment for own in known.values() if own.owner == whole.owner and own.segment]
        for segment in _segments_of_unfinished(sources, whole.dataset, splits):
            own = whole.replace(segment=segment)
            if own.name in known or not _is_named(own, wanted, each_segment=True):
                continue
            is_recent = any(all(other[name] != segment[name] for other in answered) for name in periods)
            if skipped := bool(is_recent and is_waiting):
                found = "skipped, as the whole period is still waiting for its rewards"
            else:
                found = f"none of its episodes has finished{', or had time for its reward' if is_waiting else ''}"
            yield GateResult(check=_check(own, gate.estimator, gate), passed=skipped, found=found, dataset=own.dataset)


def _segments_of_unfinished(sources: Sources, dataset: str, splits: Sequence[By]) -> list[dict[str, str]]:
    manifest, found = sources.manifests[dataset], dict[tuple[str, ...], None]()
    bound = [split.bound(manifest.layout, "by") for split in splits]
    for part in (part for part in manifest.parts(sources.store) if part.entry.unfinished):
        batch = part.read([stored_column(str(split.column)) for split in bound])
        found |= dict.fromkeys(segments_of(batch.select(~batch.finished), bound)[1])
    return [dict(zip((split.name for split in splits), labels, strict=True)) for labels in found]
