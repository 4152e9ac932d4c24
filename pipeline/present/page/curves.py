"""Metrics over a sweep's checkpoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....storage.manifest import Manifest
from ....tasks.statistics.sample import Sample
from ...decide.across_tasks import listed
from ...decide.candidates import Roles, curve_name, step_number
from ...job.metric_names import without_scope
from ...results.origins import origin
from ...results.sources import Sources

MAX_CURVES = 12
MAX_POINTS = 6000
_FEWEST_POINTS = 10
_SEEDS_TO_A_POINT = 8  # So many seeds' values take as much of the page as one point, with its interval and its cell.


def curves(
    sources: Sources, manifests: Sequence[Manifest], first: str, roles: Roles
) -> tuple[dict[str, Any], list[str]]:
    """{metric: {environment: {name: points}}}, and remarks on what is not drawn.

    An environment has a chart if anything in it has two checkpoints. A method with only one is a single point there.
    """
    places: dict[str, dict[str, dict[float, list[Manifest]]]] = {}
    stepless: dict[str, list[str]] = {}
    for manifest in (each for each in manifests if each.name in sources.summaries):
        task = None if "env" in manifest.recipe else manifest.tags.get(roles.of(manifest.tags).task or "")
        place, name = task or origin(manifest), curve_name(manifest, roles)
        if (step := step_number(manifest, roles.of(manifest.tags).step)) is None:
            stepless.setdefault(place, []).append(name)
        else:
            places.setdefault(place, {}).setdefault(name, {}).setdefault(step, []).append(manifest)
    places = {place: series for place, series in places.items() if max(map(len, series.values())) > 1}
    every = [steps for series in places.values() for steps in series.values()]
    metrics = list(
        dict.fromkeys([first, *(name for steps in every for name in sources.summary(steps[max(steps)][0]).series)])
    )
    size = sum(1 + len(runs) / _SEEDS_TO_A_POINT for steps in every for runs in steps.values())
    count, longest = int(np.clip(MAX_POINTS // (size or 1), 1, MAX_CURVES)), max(map(len, every), default=0)
    most = longest if size <= MAX_POINTS else max(int(longest * MAX_POINTS / size), _FEWEST_POINTS)

    found: dict[str, Any] = {}
    for metric in metrics[:count]:
        for place, series in places.items():
            for name, steps in series.items():
                points = (_point(sources, step, steps[step], metric, roles) for step in _spaced(sorted(steps), most))
                if drawn := [point for point in points if point]:
                    found.setdefault(metric, {}).setdefault(place, {})[name] = drawn
    remarks = []
    if names := list(dict.fromkeys(name for place in places for name in stepless.get(place, ()))):
        remarks.append(f"Not drawn, for want of checkpoints: {listed(names)}.")
    if others := list(map(without_scope, metrics[count:])):
        remarks.append(f"There is no room for the curves of {listed(others)}. Choose one with --metric.")
    if most < longest:
        remarks.append(
            f"A curve has at most {most:,} of its checkpoints, evenly spaced. Name fewer datasets to see all."
        )
    return found, remarks


def _spaced(steps: Sequence[float], most: int) -> list[float]:
    return [steps[round(place)] for place in np.linspace(0, len(steps) - 1, min(len(steps), most))]


def _point(sources: Sources, step: float, runs: Sequence[Manifest], metric: str, roles: Roles) -> dict[str, Any] | None:
    """Several runs give an interval over training seeds, and a single run its own over episodes."""
    found = ((run, sources.summary(run).series.get(metric)) for run in runs)
    usable = [(run, own) for run, own in found if own and isinstance(own.mean, int | float)]
    if not usable:
        return None
    seeds = {run.tags.get(roles.of(run.tags).unit or "", run.name): own.mean for run, own in usable}
    point = {"step": step, "runs": len(usable), "seeds": seeds}
    if len(usable) == 1:
        return point | {"value": usable[0][1].mean, "interval": usable[0][1].interval}
    samples = [sample for run in runs if (sample := sources.samples(run).get(metric))]
    if len(samples) < len(usable):  # Their values are lost, or were too many to load.
        samples = [Sample(np.array([float(own.mean)])) for _, own in usable]
    mean = Sample.of_runs(samples).mean()
    return point | {"value": mean.value, "interval": mean.ends}
