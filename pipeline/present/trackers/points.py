"""Stored results as trackers want them: for each training run, named numbers at whole steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ....storage.errors import InputError
from ....storage.manifest import Manifest
from ....storage.names import family
from ...decide.candidates import Roles, step_number, training_runs
from ...results.sources import Sources


@dataclass(frozen=True)
class Point:
    """One dataset's results. `time` is in seconds since 1970."""

    step: int
    time: float
    values: Mapping[str, float]


@dataclass(frozen=True)
class TrackedRun:
    """A dataset, or a training run with a point for each checkpoint."""

    name: str
    tags: Mapping[str, str]
    points: Sequence[Point]


def tracked_runs(sources: Sources, manifests: Sequence[Manifest], roles: Roles) -> list[TrackedRun]:
    """Trackers take only whole steps, so others are multiplied by a power of ten, with a warning."""
    steps = {each.name: Decimal(str(step_number(each, roles.of(each.tags).step) or 0)) for each in manifests}
    scale = 1
    while any(step * scale % 1 for step in steps.values()):
        scale *= 10
    if (last := max(steps.values(), default=0) * scale) >= 2**63:
        raise InputError(f"Trackers take whole steps below 2⁶³, and these would reach {last:.3g}. Use rounder steps.")
    if scale > 1:
        sources.warnings.append(f"Trackers take whole steps, so every step was multiplied by {scale:,} for them.")
    runs = []
    for name, members in training_runs(manifests, roles).items():
        points = [Point(int(steps[m.name] * scale), sources.computed_at(m), _values(sources, m)) for m in members]
        first = members[0].tags
        runs.append(TrackedRun(name, {key: tag for key, tag in first.items() if key != roles.of(first).step}, points))
    return runs


def _values(sources: Sources, manifest: Manifest) -> dict[str, float]:
    return dict([*_scalars(sources.summary(manifest).metrics), *_estimates(sources, manifest)])


def _scalars(values: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    for tag, value in values.items():
        if isinstance(value, list):
            yield from _scalars({f"{tag}/{place}": item for place, item in enumerate(value)})
        elif isinstance(value, int | float):
            yield tag, value


def _estimates(sources: Sources, manifest: Manifest) -> Iterator[tuple[str, float]]:
    """Only trusted ones, since a point on a curve carries no verdict."""
    for result in (result for result in sources.estimates.values() if result.dataset == manifest.name):
        shared_name = result.replace(estimate=family(result.estimate)).name  # A sweep's members share one curve.
        for estimator, entry in result.estimators.items():
            if entry.is_trusted and entry.v_target is not None:
                yield f"ESTIMATE/{shared_name}/{estimator}", entry.v_target
