"""All that a report shows, as JSON. Its size depends on the datasets and metrics, never on the episodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from ...storage.batch import Floats
from ...storage.manifest import Manifest
from ...tasks.statistics.comparison import mean_interval
from ...tasks.support.strict_json import strict_json
from ..engine.records import now
from .candidates import Candidate, Roles, step_number
from .comparison import Criterion, full_metric_name
from .episodes import extreme_episodes
from .findings import contests, curve_name, estimate_findings, ranking
from .sources import RETURN, Sources, environment
from .wording import short

MAX_DETAILED = 12
MAX_RATES = 12
MAX_CURVES = 12
MAX_BINS = 40


def gather(
    sources: Sources, manifests: Sequence[Manifest], names: Sequence[str], criterion: Criterion, roles: Roles
) -> dict[str, Any]:
    """`names` are those that the user gave, if any, and `manifests` all that the report covers."""
    groups = contests(manifests, names, roles)
    last = [manifest for group in groups for candidate in group for manifest in candidate.manifests]
    criterion = replace(criterion, metric=full_metric_name(criterion.metric, sources, last))
    findings, warnings = _rankings(sources, groups, criterion)
    covered = {manifest.name for manifest in manifests}
    details = {
        n: about for n, about in sources.results.get("estimate_details", {}).items() if about["dataset"] in covered
    }
    estimates = {name: sources.results["estimates"][name] for name in details}
    # A dataset's own mean says less than what was estimated from it, so it comes after.
    findings += estimate_findings(estimates, details)
    findings.sort(key=lambda finding: "comparison" in finding and not finding["comparison"]["comparisons"])
    in_turn = chain.from_iterable(zip_longest(*(candidate.manifests for group in groups for candidate in group)))
    chosen = [manifest.name for manifest in in_turn if manifest][:MAX_DETAILED]
    detailed = [manifest for manifest in last if manifest.name in chosen]
    measured = [manifest for manifest in detailed if criterion.metric in sources.values(manifest)]
    runs = list({run["id"]: run for m in manifests if (run := sources.runs.get(m.name))}.values())
    for run in runs:
        warnings += [*run["result"].get("warnings", ()), *(f"{k}: {v}" for k, v in run["result"]["errors"].items())]
    content = {
        "store": sources.label,
        "written": now(),
        "metric": criterion.metric,
        "findings": findings,
        "require": [check for run in runs for check in sources.checks(run, covered)],
        "datasets": {manifest.name: _dataset(sources, manifest) for manifest in manifests},
        "detailed": [manifest.name for manifest in detailed],
        "distributions": dict(_distributions(sources, measured, criterion.metric)),
        "rates": _rates(sources, detailed),
        "curves": _curves(sources, manifests, criterion.metric, roles),
        "estimates": estimates,
        "estimate_details": details,
        "extremes": {manifest.name: extreme_episodes(sources, manifest, criterion) for manifest in measured},
        "runs": [{key: value for key, value in run.items() if key != "result"} for run in runs],
        "warnings": warnings,
    }
    return dict(strict_json(content))


def _rankings(
    sources: Sources, groups: Sequence[Sequence[Candidate]], criterion: Criterion
) -> tuple[list[dict[str, Any]], list[str]]:
    findings, warnings = [], []
    for group in groups:
        lacking = {s.name: m.name for s in group for m in s.manifests if criterion.metric not in sources.values(m)}
        warnings += [f"{name} has no finished episode with a {short(criterion.metric)}." for name in lacking.values()]
        if candidates := [candidate for candidate in group if candidate.name not in lacking]:
            findings.append(ranking(sources, candidates, criterion))
            warnings += findings[-1]["comparison"]["warnings"]
    return findings, warnings


def _dataset(sources: Sources, manifest: Manifest) -> dict[str, Any]:
    summary = sources.summary(manifest)
    counts = {name: summary["counts"][name] for name in sources.series(manifest)}
    left_out = summary.get("counts", {}).keys() - counts.keys()
    results = {"counts": counts}
    for part in ("metrics", "intervals"):
        results[part] = {key: v for key, v in summary.get(part, {}).items() if key.rpartition("_")[0] not in left_out}
    run = sources.runs.get(manifest.name, {}).get("id")
    return manifest.counts() | results | {"environment": environment(manifest), "run": run}


def _distributions(sources: Sources, manifests: Sequence[Manifest], metric: str) -> Iterator[tuple[str, Any]]:
    """Datasets from one environment share their bins."""
    values = {manifest.name: sources.present(manifest, metric) for manifest in manifests}
    for manifest in manifests:
        peers = [values[other.name] for other in manifests if environment(other) == environment(manifest)]
        bins = int(np.clip(2 * np.sqrt(max(map(len, peers))), 8, MAX_BINS))
        own, edges = values[manifest.name], _bin_edges(np.concatenate(peers), bins)
        marks = dict(zip(("p5", "median", "p95"), np.quantile(own, [0.05, 0.5, 0.95]), strict=True))
        yield manifest.name, {"edges": edges, "counts": np.histogram(own, edges)[0], "mean": own.mean(), **marks}


def _bin_edges(values: Floats, bins: int) -> Floats:
    """Whole numbers get bins of a whole width, or some bins would hold more of them than others."""
    low, high = float(values.min()), float(values.max())
    if np.isclose(low, high, rtol=1e-9, atol=0):
        return np.linspace(low - (margin := max(0.5, abs(low) / 1000)), low + margin, 2)
    if (values == np.round(values)).all():
        width = np.ceil((high - low + 1) / bins)
        return np.asarray(low - 0.5 + width * np.arange((high - low) // width + 2))
    return np.linspace(low, high, bins + 1)


def _rates(sources: Sources, manifests: Sequence[Manifest]) -> dict[str, dict[str, Any]]:
    """The metrics that are 0 or 1 for each episode, and that occur at all."""
    rates = {}
    for metric in dict.fromkeys(name for manifest in manifests for name in sources.values(manifest)):
        values = {m.name: sources.present(m, metric) for m in manifests if metric in sources.values(m)}
        if metric == RETURN or not all(((own == 0) | (own == 1)).all() for own in values.values()):
            continue
        varies = len({bool(end) for own in values.values() for end in (own.min(), own.max())}) > 1
        if varies or metric.endswith("_rate"):
            rates[metric] = {
                name: {"value": own.mean(), "interval": mean_interval(own, 0.05), "episodes": len(own)}
                for name, own in values.items()
            }
    standard_last = sorted(rates, key=lambda metric: metric.startswith("STATISTIC/"))
    return {metric: rates[metric] for metric in standard_last[:MAX_RATES]}


def _curves(sources: Sources, manifests: Sequence[Manifest], first: str, roles: Roles) -> dict[str, Any]:
    """{metric: {environment: {name: points}}}, for what has two or more checkpoints."""
    series: dict[tuple[str, str], dict[int, list[Mapping[str, Any]]]] = {}
    for manifest in manifests:
        step, summary = step_number(manifest, roles.of(manifest.tags).step), sources.summary(manifest)
        if step is not None and summary:
            where = environment(manifest), curve_name(manifest, roles)
            series.setdefault(where, {}).setdefault(step, []).append(summary)
    curves: dict[str, Any] = {first: {}}
    for (place, name), steps in series.items():
        for metric in next(iter(steps.values()))[0]["counts"] if len(steps) > 1 else ():
            if points := [point for step in sorted(steps) if (point := _point(step, steps[step], f"{metric}_mean"))]:
                curves.setdefault(metric, {}).setdefault(place, {})[name] = points
    return {metric: places for metric, places in list(curves.items())[:MAX_CURVES] if places}


def _point(step: int, runs: Sequence[Mapping[str, Any]], key: str) -> dict[str, Any] | None:
    """Several runs give an interval over training seeds, and a single run its own over episodes."""
    if not (usable := [run for run in runs if isinstance(run["metrics"].get(key), int | float)]):
        return None
    means = np.array([run["metrics"][key] for run in usable], dtype=np.float64)
    interval = mean_interval(means, 0.05) if len(usable) > 1 else usable[0]["intervals"].get(key)
    return {"step": step, "value": means.mean(), "interval": interval, "runs": len(usable)}
