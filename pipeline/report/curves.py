"""Metrics over a sweep's checkpoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...storage.manifest import Manifest
from ...tasks.statistics.comparison import mean_interval
from .candidates import Roles, curve_name, step_number
from .sources import Sources, origin

MAX_CURVES = 12


def curves(sources: Sources, manifests: Sequence[Manifest], first: str, roles: Roles) -> dict[str, Any]:
    """{metric: {environment: {name: points}}}, for what has two or more checkpoints."""
    series: dict[tuple[str, str], dict[float, list[Manifest]]] = {}
    for manifest in manifests:
        step = step_number(manifest, roles.of(manifest.tags).step)
        if step is not None and sources.summary(manifest):
            where = origin(manifest), curve_name(manifest, roles)
            series.setdefault(where, {}).setdefault(step, []).append(manifest)
    found: dict[str, Any] = {first: {}}
    for (place, name), steps in series.items():
        if len(steps) < 2:
            continue
        for metric in sources.summary(steps[max(steps)][0])["counts"]:
            points = (_point(sources, step, steps[step], metric) for step in sorted(steps))
            if drawn := [point for point in points if point]:
                found.setdefault(metric, {}).setdefault(place, {})[name] = drawn
    return {metric: places for metric, places in list(found.items())[:MAX_CURVES] if places}


def _point(sources: Sources, step: float, runs: Sequence[Manifest], metric: str) -> dict[str, Any] | None:
    """Several runs give an interval over training seeds, and a single run its own over episodes."""
    key = f"{metric}_mean"
    if not (usable := [run for run in runs if isinstance(sources.summary(run)["metrics"].get(key), int | float)]):
        return None
    means = np.array([sources.summary(run)["metrics"][key] for run in usable], dtype=np.float64)
    if len(usable) == 1:
        interval = sources.summary(usable[0])["intervals"].get(key)
    else:
        interval = sources.within_range(mean_interval(means, 0.05), usable, metric)
    return {"step": step, "value": means.mean(), "interval": interval, "runs": len(usable)}
