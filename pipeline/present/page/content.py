"""All that a report shows. Its size depends on the datasets and metrics, never on the episodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from ....storage.batch import Floats
from ....storage.manifest import Manifest
from ....storage.names import members
from ....tasks.reducers.metric import RETURN
from ....tasks.support.strict_json import strict_json
from ...decide.candidates import Candidate, Roles, without_confirmations
from ...decide.comparison import Criterion, full_metric_name
from ...decide.pivot import grids
from ...decide.race_winners import RaceWinners
from ...decide.standings import rival_groups
from ...job.metric_names import scope_of, without_scope
from ...results.comparisons import Pivot
from ...results.estimates import estimates_json
from ...results.history import failures, left_their_job
from ...results.origins import environment, origin
from ...results.outcomes import GateResult
from ...results.record import Record
from ...results.runs import now
from ...results.sources import Sources
from ...results.summaries import Summary
from ..wording.comparisons import raced_run
from .by_task import MAX_TABLES, tasks_by_policies
from .curves import curves
from .episodes import extremes, viewed
from .estimate_findings import estimate_findings
from .failures import episodes_of_rules, explanations
from .findings import Finding, grid_finding, races, ranking
from .listing import listing
from .losses import Gravity, gravity

MAX_DETAILED = 12
MAX_RATES = 12
MAX_BINS = 40
_MOST_WITHIN_A_GRID = 2


class ShownDataset(Record):
    """A dataset's summary, with where it comes from. `older` says that a later run did not renew it."""

    summary: Summary
    environment: str
    origin: str
    run: str | None
    older: bool
    is_subset: bool
    stopped_early: bool
    confirms: str | None

    def to_json(self) -> dict[str, Any]:
        about, shown = super().to_json(), self.summary.replace(episode_values=None)
        return {"acting": None} | shown.to_json() | {name: value for name, value in about.items() if name != "summary"}


class ShownGate(GateResult):
    older: bool = False
    gravity: Gravity = Gravity.OTHER

    def to_json(self) -> dict[str, Any]:
        shown = {name: value for name, value in super().to_json().items() if name != "gravity"}
        return shown | {"dataset": self.dataset, "older": self.older}


def gather(
    sources: Sources,
    manifests: Sequence[Manifest],
    names: Sequence[str],
    criterion: Criterion,
    roles: Roles,
    store: str,
) -> dict[str, Any]:
    """`names` and `store` are as the user gave them, and `manifests` are all that the report covers."""
    rivals, covered = without_confirmations(manifests, names), {manifest.name: manifest for manifest in manifests}
    left = {manifest.name for manifest in manifests if sources.has_left(manifest) and manifest.name not in names}
    groups = rival_groups([each for each in rivals if each.name not in left] or rivals, names, roles)
    last = [manifest for group in groups for candidate in group for manifest in candidate.manifests]
    criterion = replace(criterion, metric=full_metric_name(criterion.metric, sources, last))
    raced = list(races(sources, covered))
    groups = [_with_winners(sources, group, raced, criterion.metric) for group in groups]
    last = [sources.manifests[own.name] for group in groups for candidate in group for own in candidate.manifests]
    covered |= {manifest.name: manifest for manifest in last}
    rankings, warnings = _rankings(sources, groups, criterion)
    estimates = {name: own for name, own in sources.estimates.items() if own.dataset in covered}
    layouts = _layouts(sources, manifests, raced, criterion, roles)
    findings = _in_order(raced, rankings, list(estimate_findings(estimates)), layouts)
    failed = failures(sources, covered)
    older = {name for failure in failed for name in failure.older} | left
    runs = list({run.id: run for name in covered if (run := sources.runs.get(name))}.values())
    gates = [
        ShownGate(**dict(gate), older=gate.dataset in older, gravity=gravity(gate, estimates))
        for run in runs
        for gate in sources.gates(run, covered)
    ]
    in_races = [[name for name in _winner_first(each) if name in covered] for each in raced if _is_race(each)]
    wanted = list(dict.fromkeys([*chain(*in_races), *(manifest.name for manifest in last)]))
    detailed = [covered[name] for name in _most_telling(in_races, rankings, gates, wanted)]
    measured = [manifest for manifest in detailed if criterion.metric in sources.samples(manifest)]
    warnings += [warning for run in runs for warning in run.result.warnings]
    warnings += left_their_job(sources, manifests)
    warnings += [f"{where}: {error}" for failure in failed for where, error in failure.errors.items()]
    gates.sort(key=lambda gate: gate.gravity)
    over_checkpoints, curve_remarks = curves(sources, rivals, criterion.metric, roles)
    rates = _rates(sources, detailed)
    arrays = {
        "distributions": dict(_distributions(sources, measured, criterion.metric)),
        "rates": dict(list(rates.items())[:MAX_RATES]),
        "curves": over_checkpoints,
    }
    explained, explanation_remarks = explanations(sources, measured, names, criterion)
    ends = [extremes(sources, manifest, criterion) for manifest in measured]
    episodes = viewed(sources, [*ends, *episodes_of_rules(sources, explained)], store)
    of_ends, of_rules = episodes[: len(ends)], episodes[len(ends) :]
    by_task = list(tasks_by_policies(sources, _best_first(groups, rankings), criterion))
    return {
        "store": store,
        "written": now(),
        "metric": criterion.metric,
        "failures": failed,
        "findings": [finding.replace(older=not older.isdisjoint(finding.datasets)) for finding in findings],
        "require": gates,
        "datasets": {name: _dataset(sources, manifest, is_older=name in older) for name, manifest in covered.items()},
        "detailed": [manifest.name for manifest in detailed],
        "left_out": [name for name in wanted if covered[name] not in detailed],
        "listing": listing(sources, list(covered.values()), criterion.metric),
        "grids": layouts,
        "curve_remarks": curve_remarks,
        "other_rates": list(rates)[MAX_RATES:],
        "extremes": {each.dataset: each for each in of_ends},
        "tasks_by_policies": by_task[:MAX_TABLES],
        "other_task_tables": len(by_task[MAX_TABLES:]),
        "explanations": explained,
        "explanation_remarks": explanation_remarks,
        "rule_episodes": {own.dataset: [each for each in of_rules if each.dataset == own.dataset] for own in explained},
        **estimates_json(estimates),
        **strict_json(arrays),
        "runs": [{key: value for key, value in run.to_json().items() if key != "result"} for run in runs],
        "warnings": warnings,
        "roles": sources.roles,
    }


def _layouts(
    sources: Sources, manifests: Sequence[Manifest], raced: Sequence[Finding], criterion: Criterion, roles: Roles
) -> list[Pivot]:
    """A grid that ran under a rule is first shown by that rule's metric."""
    layouts: list[Pivot] = []
    for finding in raced:
        if finding.race and finding.race.metric != criterion.metric:
            own = [manifest for manifest in manifests if manifest.name in finding.datasets]
            layouts += grids(sources, own, replace(criterion, metric=finding.race.metric, better=None), roles)
    return [*layouts, *grids(sources, manifests, criterion, roles)]


def _with_winners(
    sources: Sources, group: Sequence[Candidate], raced: Sequence[Finding], metric: str
) -> list[Candidate]:
    """Against rivals from outside its race, a sweep is ranked by its winner. Otherwise the race is the answer."""
    names = {manifest.name for candidate in group for manifest in candidate.manifests}
    if not group[1:] or any(names <= set(finding.datasets) for finding in filter(_is_race, raced)):
        return list(group)
    winners = RaceWinners(sources, metric)
    candidates = list(map(winners.in_place_of_last, group))
    sources.warnings += winners.warnings
    sources.roles += map(raced_run, winners.raced)
    return candidates


def _best_first(groups: Sequence[Sequence[Candidate]], rankings: Sequence[Finding]) -> list[list[Candidate]]:
    names = (name for finding in rankings if finding.comparison for name in finding.comparison.sides)
    places = {name: place for place, name in enumerate(names)}
    return [sorted(group, key=lambda each: places.get(each.name, len(places))) for group in groups]


def _is_race(finding: Finding) -> bool:
    return finding.race is not None and finding.race.is_race


def _is_compared(finding: Finding) -> bool:
    return finding.comparison is not None and bool(finding.comparison.comparisons)


def _winner_first(finding: Finding) -> list[str]:
    """A race's datasets, with the winner's fresh episodes beside the winner."""
    leader, *others = finding.datasets
    confirmed = finding.race and finding.race.confirmed
    return [leader, *([confirmed.dataset] if confirmed else []), *others]


def _in_order(
    raced: list[Finding], rankings: list[Finding], estimated: list[Finding], layouts: Sequence[Pivot]
) -> list[Finding]:
    """A dataset's own mean says the least, so it comes last. A grid speaks for the many rankings within it."""
    compared = [each for each in rankings if _is_compared(each) or (each.comparison and each.comparison.tasks)]
    leading, spreads, minor = list[Finding](), list[Finding](), list[Finding]()
    for grid in layouts:
        within = [each for each in compared if members(each.datasets, grid.sweep)]
        if not within:
            spreads.append(grid_finding(grid))
        elif within[1:] and not any(each.comparison and each.comparison.tasks for each in within):
            leading.append(grid_finding(grid))
            minor += within if len(within) > _MOST_WITHIN_A_GRID else []
    in_grids = {name for finding in (*leading, *spreads) for name in finding.datasets}
    alone = [each for each in rankings if each not in compared and not in_grids.issuperset(each.datasets)]
    for_best, for_width = list(filter(_is_race, raced)), [finding for finding in raced if not _is_race(finding)]
    compared, alone = ([each for each in own if not _is_raced(each, for_best)] for own in (compared, alone))
    major, minor = [each for each in compared if each not in minor], [each for each in compared if each in minor]
    estimated = sorted(estimated, key=lambda each: not each.losses)
    folded = [each.replace(is_minor=True) for each in minor]
    return [*for_best, *leading, *major, *estimated, *spreads, *for_width, *alone, *folded]


def _is_raced(ranking: Finding, raced: Sequence[Finding]) -> bool:
    """Whether a race answers the same question. Its verdict then stands alone, since it saw every look."""
    metric, datasets = ranking.comparison and ranking.comparison.metric, set(ranking.datasets)
    return any(each.race and each.race.metric == metric and datasets <= set(each.datasets) for each in raced)


def _most_telling(
    in_races: Sequence[list[str]], rankings: Sequence[Finding], gates: Sequence[GateResult], last: Sequence[str]
) -> list[str]:
    """The datasets to show in detail: the leaders, those that fail a gate, then the rest by rank."""

    def in_turn(lists: Iterable[Iterable[str]]) -> list[str]:
        return [name for name in chain.from_iterable(zip_longest(*lists)) if name]

    compared = [each.comparison.sides for each in rankings if each.comparison and _is_compared(each)]
    by_rank = [*in_races, *(in_turn(side.datasets for side in sides.values()) for sides in compared)]
    leaders = [names[0] for names in by_rank[: MAX_DETAILED // 2]]
    failing = [gate.dataset for gate in gates if not gate.passed and gate.dataset]
    alone = in_turn(finding.datasets for finding in rankings if not _is_compared(finding))
    return list(dict.fromkeys([*leaders, *failing, *in_turn(by_rank), *alone, *last]))[:MAX_DETAILED]


def _rankings(
    sources: Sources, groups: Sequence[Sequence[Candidate]], criterion: Criterion
) -> tuple[list[Finding], list[str]]:
    findings, warnings, metric = [], [], criterion.metric
    for group in groups:
        lacking = {s.name: m.name for s in group for m in s.manifests if metric not in sources.samples(m)}
        warnings += [f"{name} has no finished episode with a {without_scope(metric)}." for name in lacking.values()]
        if candidates := [candidate for candidate in group if candidate.name not in lacking]:
            findings.append(ranking(sources, candidates, criterion))
            warnings += findings[-1].warnings
    return findings, warnings


def _dataset(sources: Sources, manifest: Manifest, *, is_older: bool) -> ShownDataset:
    run, notes = sources.runs.get(manifest.name), manifest.layout.notes
    return ShownDataset(
        summary=sources.summary(manifest).replace(series=sources.series(manifest), doubts=sources.doubts(manifest)),
        environment=environment(manifest),
        origin=origin(manifest),
        run=run.id if run else None,
        older=is_older,
        is_subset="subset" in manifest.recipe,
        stopped_early="stopped" in notes,
        confirms=notes.get("confirms"),
    )


def _distributions(sources: Sources, manifests: Sequence[Manifest], metric: str) -> Iterator[tuple[str, Any]]:
    """Datasets from one environment share their bins."""
    values = {manifest.name: sources.sample(manifest, metric).present for manifest in manifests}
    for manifest in manifests:
        peers = [values[other.name] for other in manifests if environment(other) == environment(manifest)]
        bins = int(np.clip(2 * np.sqrt(max(map(len, peers))), 8, MAX_BINS))
        own, edges = values[manifest.name], _bin_edges(np.concatenate(peers), bins)
        weights = sources.sample(manifest, metric).present_weights
        method: Any = "linear" if weights is None else "inverted_cdf"
        quantiles = np.quantile(own, [0.05, 0.5, 0.95], weights=weights, method=method)
        marks = dict(zip(("p5", "median", "p95"), quantiles, strict=True), mean=np.average(own, weights=weights))
        weighted = {} if weights is None else {"weights": np.histogram(own, edges, weights=weights)[0]}
        yield manifest.name, {"edges": edges, "counts": np.histogram(own, edges)[0], **weighted, **marks}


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
    for metric in dict.fromkeys(name for manifest in manifests for name in sources.samples(manifest)):
        samples = {m.name: sources.sample(m, metric) for m in manifests if metric in sources.samples(m)}
        if metric == RETURN.name or not all(own.is_rate for own in samples.values()):
            continue
        varies = len({bool(end) for own in samples.values() for end in (own.present.min(), own.present.max())}) > 1
        if varies or metric.endswith("_rate"):
            rates[metric] = {
                name: {"value": own.value, "interval": own.mean().ends, "episodes": len(own.present)}
                for name, own in samples.items()
            }
    standard_last = sorted(rates, key=lambda metric: scope_of(metric) == "STATISTIC")
    return {metric: rates[metric] for metric in standard_last}
