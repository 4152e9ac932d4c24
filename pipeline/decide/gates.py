"""Judges a run's results by the gates under `require`."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest, dataset_versions, load_manifest
from ...storage.names import belongs, members
from ..job.metric_names import find_name, no_such_metric
from ..job.requirements import BEHAVIOR, PREVIOUS, Bounds, Requirement, Version, split_name
from ..results.estimates import EstimateResult, EstimatorResult
from ..results.outcomes import GateResult
from ..results.sources import Sources
from ..results.summaries import Summary
from ..words import rounded_count
from .candidates import Candidate
from .comparison import Comparer, Criterion
from .evidence import objections


@dataclass(frozen=True)
class Judge:
    """Of one run.

    Attributes:
        sources: Its datasets and estimates.
        summarize: Gives another version of a dataset this run's metrics.
        is_waiting: Whether some files were left for a later round, so that a result may be absent.
    """

    sources: Sources
    summarize: Callable[[Manifest], Summary]
    is_waiting: bool = False

    def outcomes(self, gate: Requirement) -> Iterator[GateResult]:
        """One for each result that the gate names."""
        if gate.dataset is None:
            yield from self._on_estimates(gate)
            return
        datasets = list(self.sources.summaries)
        if not (names := [name for name in members(datasets, gate.dataset) if name != gate.gain_over]):
            yield self._no_result(gate.dataset, datasets)
        for name in names:
            if gate.gain_over is None:
                yield self._on_metric(name, str(gate.metric), gate.bounds)
            elif isinstance(gate.gain_over, Version):
                yield self._over_version(name, gate.gain_over.version, str(gate.metric), gate.bounds)
            else:  # Between two sweeps, each member is set against the one with the same captures.
                over = gate.gain_over + ("" if gate.gain_over in datasets else name.removeprefix(gate.dataset))
                if over in datasets:
                    yield _on_gain(self.sources, name, over, str(gate.metric), gate.bounds)
                else:
                    yield self._no_result(over, datasets)

    def _no_result(self, name: str, known: Sequence[str]) -> GateResult:
        if not self.is_waiting:
            raise InputError(f"there is no result for {name!r}. {suggest(name, known)}")
        return GateResult(check=f"{name} has a result", passed=False, found="its files may still be being written")

    def _on_metric(self, name: str, metric: str, bounds: Bounds) -> GateResult:
        manifest, summary = self.sources.manifests[name], self.sources.summaries[name]
        if (key := find_name(metric, summary.metrics)) is None:
            raise no_such_metric(name, metric, summary.metrics)
        value, check = summary.metrics[key], f"{name}: {key} is {bounds}"
        if not isinstance(value, int | float):
            return GateResult(check=check, passed=False, found="it is not a single number", dataset=name)
        found, (low, high) = f"it is {value:.6g}", summary.intervals.get(key) or (None, None)
        if low is not None and high is not None and bounds.lie_within(low, high):
            found += f", but its interval of {low:.6g} to {high:.6g} crosses the bound"
        warnings = [doubt.text for doubt in self.sources.doubts(manifest)]
        outcome = GateResult(
            check=check, passed=bounds.hold(value, value), found=found, warnings=warnings, dataset=name
        )
        return _upheld(outcome, objections(self.sources, [manifest]))

    def _over_version(self, name: str, version: int | str, metric: str, bounds: Bounds) -> GateResult:
        sources, current = self.sources, self.sources.manifests[name]
        earlier = self._previous(current) if version == PREVIOUS else load_manifest(sources.store, name, int(version))
        if earlier is None:
            return GateResult(
                check=f"{name}: the gain in {metric} over its previous version is {bounds}",
                passed=True,
                found="this is its first version",
                warnings=[f"{name} has no previous version, so nothing was compared. Keep the store from run to run."],
                dataset=name,
            )
        # As a member of the dataset, it gets the same metrics.
        earlier = replace(earlier, name=f"{name}/version={earlier.version}")
        manifests = {name: current, earlier.name: earlier}
        summaries = {name: sources.summaries[name], earlier.name: self.summarize(earlier)}
        return _on_gain(Sources(sources.store, manifests, summaries), name, earlier.name, metric, bounds)

    def _previous(self, current: Manifest) -> Manifest | None:
        """A version that shares episodes with this one is the same policy, run for longer or for less long."""
        store, own = self.sources.store, {entry.key for entry in current.entries}
        versions = [version for version in dataset_versions(store)[current.name] if version < current.version]
        for version in reversed(versions):
            manifest = load_manifest(store, current.name, version)
            if own.isdisjoint(entry.key for entry in manifest.entries):
                return manifest
        if len(versions) < current.version - 1:
            raise InputError(
                f"the previous version of {current.name} has been pruned, so there is nothing to measure a gain over. "
                "Name the reference policy as a dataset of its own."
            )
        return None

    def _on_estimates(self, gate: Requirement) -> Iterator[GateResult]:
        """A gate on all segments passes only if each does, so each is judged on its own interval, not the joint one."""
        estimates, wanted = self.sources.estimates, str(gate.estimate)
        named = [own for own in estimates.values() if _is_named(own, wanted, each_segment=bool(gate.segments))]
        if gate.gain_over not in (None, BEHAVIOR):
            named = [own for own in named if own.target != gate.gain_over]
        if not named:
            yield self._no_result(wanted, list(estimates))
        for own in named:
            if gate.estimator is not None and gate.estimator not in own.estimators:
                raise InputError(f"{own.name} has no {gate.estimator!r}. {suggest(gate.estimator, own.estimators)}")
            used = gate.estimator or own.recommended
            subject = used or "the estimate"
            subject = subject if gate.gain_over is None else f"the gain over {gate.gain_over} by {subject}"
            passed, found = _on_estimator(own, own.estimators.get(used or ""), gate)
            check = f"{own.name}: {subject} is {gate.bounds}"
            about = {"warnings": own.warnings, "dataset": own.dataset, "estimate": own.name}
            yield GateResult.model_validate({"check": check, "passed": passed, "found": found} | about)


def _upheld(outcome: GateResult, reasons: Sequence[str]) -> GateResult:
    if not (outcome.passed and reasons):
        return outcome
    return outcome.replace(passed=False, found=f"{outcome.found}; but a doubt withholds the decision: {reasons[0]}")


def _on_gain(sources: Sources, name: str, over: str, metric: str, bounds: Bounds) -> GateResult:
    for dataset in (over, name):
        summary = sources.summaries[dataset]
        if (series := find_name(metric, summary.series)) is None:
            if find_name(metric, summary.metrics):
                raise InputError(f"a gain is between two means, and {metric!r} is not a mean.")
            raise no_such_metric(dataset, metric, summary.series)
    assert series is not None
    old, new = (Candidate(each, {"": (sources.manifests[each],)}) for each in (over, name))
    comparer = Comparer(sources, [old, new], Criterion(series))
    gain = comparer.gain(old, new, series, comparer.alpha)
    passed, found, reference = False, "there are too few episodes for an interval", gain.means[0]
    if gain.ends is not None:
        low, high = gain.ends
        passed = bounds.hold(low, high, reference)
        found = f"it is {gain.value:+.6g} on {reference:.6g}, and its interval is {low:.6g} to {high:.6g}"
        if not passed and bounds.hold(gain.value, gain.value, reference):
            found += "; more episodes may show that it holds"
    check = f"{name}: the gain in {series} over {over} is {bounds}"
    outcome = GateResult(check=check, passed=passed, found=found, warnings=comparer.warnings(), dataset=name)
    return _upheld(outcome, comparer.objections(old, new))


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
    interval, reference, more = entry.interval, 0.0, None
    if gate.gain_over is not None:
        gain = entry.over_baseline if gate.gain_over == own.baseline else entry.over_behavior
        if gain is None or not gain.is_trusted:
            return False, f"the estimate of {own.baseline} is unreliable"
        interval, reference, more = gain.interval, (entry.v_target or 0) - (gain.value or 0), gain.more_needed
    if interval is None:
        return False, "the estimate has no interval"
    passed, found = gate.bounds.hold(*interval, reference), f"its interval is {interval[0]:.6g} to {interval[1]:.6g}"
    if more and not passed:
        found += f"; about {rounded_count(more):,} more episodes would show its sign, if it is this large"
    return passed, found
