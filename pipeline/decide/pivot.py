"""Datasets laid out by their tags, for `rollbook table` and for a grid's heat map."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...storage.names import family
from ...tasks.batches.segments import label_order
from ..job.metric_names import without_scope
from ..results.comparisons import Cell, Pivot
from ..results.origins import environment, is_simulated, origin
from ..results.sources import Sources
from .candidates import Candidate, Roles, candidate_of, contender, sweep_tags
from .comparison import Criterion
from .sentences import unlike_checkpoints
from .standings import Standings, standings

DATASET, ENVIRONMENT = "dataset", "environment"  # These serve as tags on every dataset.

Place: TypeAlias = tuple[str, str]  # A row's label, and a column's.


def pivot(
    sources: Sources,
    manifests: Sequence[Manifest],
    rows: Sequence[str],
    column: str | None,
    criterion: Criterion,
    roles: Roles,
    *,
    mark_best: bool = True,
    rank_logs: bool = False,
) -> Pivot:
    """A cell pools its training seeds, and takes each run's last checkpoint, unless those are rows or columns.

    Logs and subsets compete for best only with `rank_logs`, since they may differ in more than their policy.
    """
    members, warnings = _members(sources, manifests, rows, column, criterion.metric, roles)
    candidates = {place: _candidate(place, own, [*rows, column or ""], roles) for place, own in members.items()}
    rivals = {place: own for place, own in candidates.items() if rank_logs or is_simulated(own.manifests[0])}
    within, groups = _rival_groups(rivals) if mark_best and criterion.direction(criterion.metric) else (None, [])
    groups = [current for group in groups if (current := [at for at in group if not _has_left(sources, rivals[at])])]
    competing = {place for group in groups for place in group}
    cells = []
    for group in [*groups, *([place] for place in candidates if place not in competing)]:
        order = standings(sources, [candidates[place] for place in group], criterion)
        warnings += filter(None, [unlike_checkpoints([candidates[place] for place in group])])
        warnings += order.comparison.warnings
        best = [order.ranked[0], *order.tied] if len(group) > 1 and not order.objections else []
        cells += [_cell(place, candidates[place], order, best) for place in group]
    row_labels, column_labels = (list(dict.fromkeys(place[axis] for place in members)) for axis in (0, 1))
    return Pivot(
        metric=criterion.metric,
        confidence=criterion.confidence,
        rows_by=", ".join(rows),
        columns_by=column,
        rows=row_labels if list(rows) == [DATASET] else sorted(row_labels, key=label_order),
        columns=sorted(column_labels, key=label_order),
        cells=cells,
        best_within=within,
        at_last_checkpoint=any(len(own) > len(candidates[place].manifests) for place, own in members.items()),
        warnings=list(dict.fromkeys(warnings)),
    )


def _has_left(sources: Sources, candidate: Candidate) -> bool:
    return all(map(sources.has_left, candidate.manifests))


def _cell(place: Place, candidate: Candidate, order: Standings, best: Sequence[str]) -> Cell:
    side = order.comparison.sides[candidate.name]
    return Cell(
        row=place[0],
        column=place[1],
        **{name: getattr(side, name) for name in ("value", "interval", "units", "unit", "checkpoints")},
        stopped_early=side.stopped_early and not candidate.is_method,
        best=candidate.name in best,
        datasets=list(side.datasets),
    )


def _members(
    sources: Sources, manifests: Sequence[Manifest], rows: Sequence[str], column: str | None, metric: str, roles: Roles
) -> tuple[dict[Place, list[Manifest]], list[str]]:
    """Each cell's datasets, and a warning about those that have no cell."""
    axes = [*rows, *filter(None, [column])]
    known = {DATASET, ENVIRONMENT, *(tag for manifest in manifests for tag in manifest.tags)}
    if unknown := [axis for axis in axes if axis not in known]:
        raise InputError(f"no dataset has the tag {unknown[0]!r}. {suggest(unknown[0], known)}")
    if column in rows:
        raise InputError(f"rows and columns need different tags, but both are {column!r}.")
    members: dict[Place, list[Manifest]] = {}
    left_out = []
    for manifest in manifests:
        tags = {DATASET: contender(manifest, roles, axes), ENVIRONMENT: origin(manifest), **manifest.tags}
        if all(axis in tags for axis in axes) and metric in sources.samples(manifest):
            place = ", ".join(tags[row] for row in rows), tags[column] if column else without_scope(metric)
            members.setdefault(place, []).append(manifest)
        else:
            left_out.append(manifest.name)
    needs = " and ".join(
        [f"a {without_scope(metric)}", *(f"the tag {a}" for a in axes if a not in (DATASET, ENVIRONMENT))]
    )
    if not members:
        raise InputError(f"there is nothing to put in a table: no dataset has {needs}.")
    return members, [f"A dataset needs {needs}, so these are left out: {', '.join(left_out)}."] if left_out else []


def _candidate(place: Place, members: Sequence[Manifest], axes: Sequence[str], roles: Roles) -> Candidate:
    """Refuses a cell whose datasets differ in more than their training seed and checkpoint."""

    def identity(manifest: Manifest) -> Any:
        found = roles.of(manifest.tags)
        others = {key: value for key, value in manifest.tags.items() if key not in (found.step, found.unit)}
        return others, environment(manifest), contender(manifest, roles) if sweep_tags(manifest) else None

    first, name = members[0], f"{axes[0]}={place[0]}" if axes[0] != DATASET else place[0]
    name += f" ({axes[-1]}={place[1]})" if axes[-1] else ""
    if odd := next((other for other in members if identity(other) != identity(first)), None):
        raise InputError(
            f"the cell for {name} would mix {first.name} and {odd.name}, which differ in more than training seed "
            "and step. Choose other --rows or --columns, or name fewer datasets after the store."
        )
    return candidate_of(name, members, roles)


def _rival_groups(candidates: Mapping[Place, Candidate]) -> tuple[str | None, list[list[Place]]]:
    """Only cells from one environment compete: those of a column, or if no column has two, those of a row."""
    for within, axis in (("column", 1), ("row", 0)):
        groups: dict[tuple[str, str], list[Place]] = {}
        for place, candidate in candidates.items():
            groups.setdefault((place[axis], environment(candidate.manifests[0])), []).append(place)
        if len(groups) < len(candidates):
            return within, list(groups.values())
    return None, []


def default_columns(manifests: Sequence[Manifest], rows: str, roles: Roles) -> str | None:
    """The tag for the task, if all have the same one."""
    tags = {roles.of(manifest.tags).task for manifest in manifests}
    return tags.pop() if len(tags) == 1 and rows not in tags else None


def grids(sources: Sources, manifests: Sequence[Manifest], criterion: Criterion, roles: Roles) -> Iterator[Pivot]:
    """A layout for each sweep that varies more than the checkpoint and the training seed."""
    sweeps: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        if sweep_tags(manifest) and criterion.metric in sources.samples(manifest):
            sweeps.setdefault("/".join([family(manifest.name), *manifest.name.split("/")[2:]]), []).append(manifest)
    for name, members in sweeps.items():
        found = roles.of(members[0].tags)
        varying = [tag for tag in sweep_tags(members[0]) if len({each.tags.get(tag) for each in members}) > 1]
        if not (axes := [tag for tag in varying if tag not in (found.step, found.unit)]):
            continue
        # Names run down the page, where they have room. A sweep over one tag shows its seeds side by side.
        columns = axes.pop() if axes[1:] else (found.unit if found.unit in varying else None)
        try:
            yield pivot(sources, members, axes, columns, criterion, roles, mark_best=False).replace(sweep=name)
        except InputError as error:  # As when the store also holds members of an earlier, different grid.
            sources.warnings.append(f"{name} has no heat map: {error}")
