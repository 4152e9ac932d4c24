"""All that a report shows, as JSON. Its size depends on the datasets and metrics, never on the episodes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from ...storage.batch import Floats
from ...storage.manifest import Manifest
from ...storage.names import members
from ...tasks.statistics.comparison import mean_interval
from ...tasks.statistics.looks import STOPPED, allowing_for_looks
from ...tasks.support.strict_json import strict_json
from ..engine.records import now
from .candidates import Candidate, Roles
from .comparison import Criterion, full_metric_name
from .curves import curves
from .episodes import extreme_episodes
from .estimate_findings import estimate_findings
from .findings import contests, ranking
from .history import failures
from .pivot import grid_finding, grids
from .races import is_for_best, races
from .sources import RETURN, Sources, entrants, environment, origin
from .wording import short

MAX_DETAILED = 12
MAX_RATES = 12
MAX_BINS = 40


def gather(
    sources: Sources, manifests: Sequence[Manifest], names: Sequence[str], criterion: Criterion, roles: Roles
) -> dict[str, Any]:
    """`names` are those that the user gave, if any, and `manifests` all that the report covers."""
    groups = contests(entrants(manifests, names), names, roles)
    last = [manifest for group in groups for candidate in group for manifest in candidate.manifests]
    criterion = replace(criterion, metric=full_metric_name(criterion.metric, sources, last))
    rankings, warnings = _rankings(sources, groups, criterion)
    covered = {manifest.name: manifest for manifest in manifests}
    details = {
        n: about for n, about in sources.results.get("estimate_details", {}).items() if about["dataset"] in covered
    }
    estimates = {name: sources.results["estimates"][name] for name in details}
    raced = list(races(sources, covered))
    layouts = _layouts(sources, manifests, raced, criterion, roles)
    findings = _in_order(raced, rankings, list(estimate_findings(estimates, details)), layouts)
    failed = failures(sources, covered)
    older = {name for failure in failed for name in failure["older"]}
    findings = [finding | {"older": not older.isdisjoint(finding["datasets"])} for finding in findings]
    runs = list({run["id"]: run for m in manifests if (run := sources.runs.get(m.name))}.values())
    checks = [check for run in runs for check in _checks(sources, run, covered, older)]
    in_races = [[name for name in _winner_first(each) if name in covered] for each in raced if is_for_best(each)]
    wanted = list(dict.fromkeys([*chain(*in_races), *(manifest.name for manifest in last)]))
    detailed = [covered[name] for name in _most_telling(in_races, rankings, checks, wanted)]
    measured = [manifest for manifest in detailed if criterion.metric in sources.values(manifest)]
    warnings += [warning for run in runs for warning in run["result"].get("warnings", ())]
    warnings += [f"{where}: {error}" for failure in failed for where, error in failure["errors"].items()]
    content = {
        "store": sources.label,
        "written": now(),
        "metric": criterion.metric,
        "failures": failed,
        "findings": findings,
        "require": checks,
        "datasets": {m.name: _dataset(sources, m, is_older=m.name in older) for m in manifests},
        "detailed": [manifest.name for manifest in detailed],
        "left_out": [name for name in wanted if covered[name] not in detailed],
        "distributions": dict(_distributions(sources, measured, criterion.metric)),
        "rates": _rates(sources, detailed),
        "curves": curves(sources, entrants(manifests, names), criterion.metric, roles),
        "grids": layouts,
        "estimates": estimates,
        "estimate_details": details,
        "extremes": {manifest.name: extreme_episodes(sources, manifest, criterion) for manifest in measured},
        "runs": [{key: value for key, value in run.items() if key != "result"} for run in runs],
        "warnings": warnings,
    }
    return dict(strict_json(content))


def _layouts(
    sources: Sources, manifests: Sequence[Manifest], raced: Sequence[Any], criterion: Criterion, roles: Roles
) -> list[dict[str, Any]]:
    """A grid that ran under a rule is first shown by that rule's metric."""
    layouts: list[dict[str, Any]] = []
    for finding in raced:
        if (metric := finding["race"]["metric"]) != criterion.metric:
            own = [manifest for manifest in manifests if manifest.name in finding["datasets"]]
            layouts += grids(sources, own, replace(criterion, metric=metric, better=None), roles)
    return [*layouts, *grids(sources, manifests, criterion, roles)]


def _winner_first(finding: Mapping[str, Any]) -> list[str]:
    """A race's datasets, with the winner's fresh episodes beside the winner."""
    leader, *others = finding["datasets"]
    confirmed = finding["race"].get("confirmed")
    return [leader, *([confirmed["dataset"]] if confirmed else []), *others]


def _in_order(
    raced: list[dict[str, Any]],
    rankings: list[dict[str, Any]],
    estimated: list[dict[str, Any]],
    layouts: Sequence[Mapping[str, Any]],
) -> list[dict[str, Any]]:
    """A dataset's own mean says the least, so it comes last."""
    compared = [finding for finding in rankings if finding["comparison"]["comparisons"]]
    alone = [finding for finding in rankings if not finding["comparison"]["comparisons"]]
    ranked = [name for finding in compared for name in finding["datasets"]]
    spreads = [grid_finding(grid) for grid in layouts if not members(ranked, grid["sweep"])]
    in_grids = {name for finding in spreads for name in finding["datasets"]}
    alone = [finding for finding in alone if not in_grids.issuperset(finding["datasets"])]
    for_best = [finding for finding in raced if is_for_best(finding)]
    for_width = [finding for finding in raced if not is_for_best(finding)]
    compared, alone = ([each for each in own if not _is_raced(each, for_best)] for own in (compared, alone))
    return [*for_best, *compared, *estimated, *spreads, *for_width, *alone]


def _is_raced(ranking: Mapping[str, Any], raced: Sequence[Any]) -> bool:
    """Whether a race answers the same question. Its verdict then stands alone, since it saw every look."""
    metric, datasets = ranking["comparison"]["metric"], set(ranking["datasets"])
    return any(each["race"]["metric"] == metric and datasets <= set(each["datasets"]) for each in raced)


def _checks(
    sources: Sources, run: Mapping[str, Any], covered: Collection[str], older: Collection[str]
) -> Iterator[dict[str, Any]]:
    for dataset, check in sources.checks(run, covered):
        yield {**check, "dataset": dataset, "older": dataset in older}


def _most_telling(
    in_races: Sequence[list[str]], rankings: Sequence[Any], checks: Sequence[Any], last: Sequence[str]
) -> list[str]:
    """The datasets to show in detail: the leaders, those that fail a check, then the rest by rank."""

    def in_turn(lists: Iterable[Iterable[str]]) -> list[str]:
        return [name for name in chain.from_iterable(zip_longest(*lists)) if name]

    compared = [finding["comparison"]["sides"] for finding in rankings if finding["comparison"]["comparisons"]]
    by_rank = [*in_races, *(in_turn(side["datasets"] for side in sides.values()) for sides in compared)]
    leaders = [names[0] for names in by_rank[: MAX_DETAILED // 2]]
    failing = [check["dataset"] for check in checks if not check["passed"] and check["dataset"]]
    alone = in_turn(finding["datasets"] for finding in rankings if not finding["comparison"]["comparisons"])
    return list(dict.fromkeys([*leaders, *failing, *in_turn(by_rank), *alone, *last]))[:MAX_DETAILED]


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


def _dataset(sources: Sources, manifest: Manifest, *, is_older: bool) -> dict[str, Any]:
    summary = sources.summary(manifest)
    counts = {name: summary["counts"][name] for name in sources.series(manifest)}
    left_out = summary.get("counts", {}).keys() - counts.keys()
    results = {"counts": counts}
    for part in ("metrics", "intervals"):
        results[part] = {key: v for key, v in summary.get(part, {}).items() if key.rpartition("_")[0] not in left_out}
    run = sources.runs.get(manifest.name, {}).get("id")
    about = {"environment": environment(manifest), "origin": origin(manifest), "run": run, "older": is_older}
    about |= {"acting": summary.get("acting"), "warnings": summary.get("warnings", list(manifest.layout.warnings))}
    about |= {"is_subset": "subset" in manifest.recipe, "stopped_early": STOPPED in manifest.layout.notes}
    about["confirms"] = manifest.layout.notes.get("confirms")
    return manifest.counts() | results | about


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
            rates[metric] = {name: _rate(sources, name, metric, own) for name, own in values.items()}
    standard_last = sorted(rates, key=lambda metric: metric.startswith("STATISTIC/"))
    return {metric: rates[metric] for metric in standard_last[:MAX_RATES]}


def _rate(sources: Sources, name: str, metric: str, values: Floats) -> dict[str, Any]:
    """The result's own mean and interval come first, since they allow for units and sampling weights."""
    summary, key = sources.summary(sources.manifests[name]), f"{metric}_mean"
    if key in summary.get("metrics", ()):
        return {"value": summary["metrics"][key], "interval": summary["intervals"].get(key), "episodes": len(values)}
    alpha = allowing_for_looks(sources.manifests[name].layout.notes, 0.05)
    return {"value": values.mean(), "interval": mean_interval(values, alpha), "episodes": len(values)}
