"""Metrics over a sweep's checkpoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....storage.manifest import Manifest
from ....tasks.statistics.sample import Sample
from ...decide.candidates import Roles, curve_name, step_number
from ...results.origins import origin
from ...results.sources import Sources

MAX_CURVES = 12


def curves(sources: Sources, manifests: Sequence[Manifest], first: str, roles: Roles) -> dict[str, Any]:
    """{metric: {environment: {name: points}}}, for what has two or more checkpoints."""
    series: dict[tuple[str, str], dict[float, list[Manifest]]] = {}
    for manifest in manifests:
        step = step_number(manifest, roles.of(manifest.tags).step)
        if step is not None and manifest.name in sources.summaries:
            task = None if "env" in manifest.recipe else manifest.tags.get(roles.of(manifest.tags).task or "")
            where = task or origin(manifest), curve_name(manifest, roles)
            series.setdefault(where, {}).setdefault(step, []).append(manifest)
    found: dict[str, Any] = {first: {}}
    for (place, name), steps in series.items():
        if len(steps) < 2:
            continue
        for metric in sources.summary(steps[max(steps)][0]).series:
            points = (_point(sources, step, steps[step], metric) for step in sorted(steps))
            if drawn := [point for point in points if point]:
                found.setdefault(metric, {}).setdefault(place, {})[name] = drawn
    return {metric: places for metric, places in list(found.items())[:MAX_CURVES] if places}


def _point(sources: Sources, step: float, runs: Sequence[Manifest], metric: str) -> dict[str, Any] | None:
    """Several runs give an interval over training seeds, and a single run its own over episodes."""
    usable = [
        own for run in runs if (own := sources.summary(run).series.get(metric)) and isinstance(own.mean, int | float)
    ]
    if len(usable) < 2:
        return {"step": step, "value": usable[0].mean, "interval": usable[0].interval, "runs": 1} if usable else None
    samples = [sample for run in runs if (sample := sources.samples(run).get(metric))]
    if len(samples) < len(usable):  # Their values are lost, or were too many to load.
        samples = [Sample(np.array([float(own.mean)])) for own in usable]
    mean = Sample.of_runs(samples).mean()
    return {"step": step, "value": mean.value, "interval": mean.ends, "runs": len(usable)}
