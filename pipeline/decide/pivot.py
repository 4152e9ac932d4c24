"""Datasets laid out by their tags, for `rollbook table` and for a grid's heat map."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ...storage.errors import InputError, suggest
from ...storage.manifest import Manifest
from ...storage.names import family
from ...tasks.batches.segments import label_order
from ..job.metric_names import without_scope
from ..results.comparisons import Cell, FailedCell, Pivot
from ..results.history import failed_members
from ..results.origins import environment, is_simulated, origin
from ..results.sources import Sources
from .across_tasks import listed
from .candidates import Candidate, Roles, candidate_of, contender, opponents, sweep_tags, without_left
from .comparison import Criterion
from .race_winners import RaceWinners
from .sentences import unlike_checkpoints
from .standings import Standings, standings

DATASET, ENVIRONMENT = "dataset", "environment"  # These serve as tags on every dataset.

Place: TypeAlias = tuple[str, str]  # A row's label, and a column's.


@dataclass
class _Layout:
    """Gives datasets their places, and keeps the tags of each row that it has given."""

    rows: Sequence[str]
    column: str | None
    metric: str
    roles: Roles
    row_tags: dict[str, dict[str, str]] = field(default_factory=dict)

    @property
    def axes(self) -> list[str]:
        return [*self.rows, *filter(None, [self.column])]

    def place(self, manifest: Manifest) -> Place | None:
        tags = {DATASET: contender(manifest, self.roles, self.axes), ENVIRONMENT: origin(manifest), **manifest.tags}
        if not all(axis in tags for axis in self.axes):
            return None
        row = ", ".join(tags[tag] for tag in self.rows)
        self.row_tags[row] = {tag: tags[tag] for tag in self.rows}
        return row, tags[self.column] if self.column else without_scope(self.metric)

    def row_order(self, row: str) -> list[Any]:
        return list(map(label_order, self.row_tags[row].values()))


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

    A run whose checkpoints raced counts with the winner, as it was confirmed.
    Logs and subsets compete for best only with `rank_logs`, since they may differ in more than their policy.
    """
    layout = _Layout(rows, column, criterion.metric, roles)
    members, warnings = _members(sources, manifests, layout)
    current = {place: without_left(sources, own) for place, own in members.items()}
    at_last = {place: _candidate(place, own, [*rows, column or ""], roles) for place, own in current.items()}
    winners = RaceWinners(sources, criterion.metric)
    candidates = {place: winners.in_place_of_last(own) for place, own in at_last.items()}
    failed = [
        FailedCell(row=place[0], column=place[1], dataset=member.name, error=error)
        for member, error in failed_members(sources, manifests)
        if ENVIRONMENT not in (*rows, column) and (place := layout.place(member))
    ]
    warnings += [*winners.warnings, *_causes(failed)]
    rivals = {place: own for place, own in candidates.items() if rank_logs or is_simulated(own.manifests[0])}
    within, groups = _rival_groups(rivals) if mark_best and criterion.direction(criterion.metric) else (None, [])
    groups = [kept for group in groups if (kept := [at for at in group if not _has_left(sources, rivals[at])])]
    competing = {place for group in groups for place in group}
    cells = []
    for group in [*groups, *([place] for place in candidates if place not in competing)]:
        order = standings(sources, [candidates[place] for place in group], criterion)
        warnings += filter(None, [unlike_checkpoints([candidates[place] for place in group])])
        warnings += order.comparison.warnings
        best = [order.ranked[0], *order.tied] if len(group) > 1 and not order.objections else []
        cells += [_cell(place, candidates[place], order, best) for place in group]
    places = [*members, *((cell.row, cell.column) for cell in failed)]
    row_labels, column_labels = (list(dict.fromkeys(place[axis] for place in places)) for axis in (0, 1))
    table = Pivot(
        metric=criterion.metric,
        confidence=criterion.confidence,
        rows_by=", ".join(rows),
        columns_by=column,
        rows=row_labels if list(rows) == [DATASET] else sorted(row_labels, key=layout.row_order),
        columns=sorted(column_labels, key=label_order),
        cells=cells,
        best_within=within,
        at_last_checkpoint=any(map(winners.takes_a_last_checkpoint, candidates.values())),
        better=criterion.direction(criterion.metric),
        row_tags=layout.row_tags,
        failed=failed,
        raced=winners.raced,
        warnings=list(dict.fromkeys(warnings)),
    )
    tasks = {roles.of(own.manifests[0].tags).task for own in candidates.values()}
    axes = [rows[0] if len(rows) == 1 else None, column]
    if not mark_best or len(tasks) > 1 or (task := tasks.pop()) is None or task not in axes:
        return table
    return _with_overall(table, sources, candidates, rivals, axes.index(task), criterion)


def _with_overall(
    table: Pivot,
    sources: Sources,
    candidates: Mapping[Place, Candidate],
    rivals: Mapping[Place, Candidate],
    axis: int,
    criterion: Criterion,
) -> Pivot:
    """With a last row or column for all tasks. `axis` is 0 where the tasks are the rows."""
    lines: dict[str, list[Candidate]] = {}
    for place, own in candidates.items():
        if not _has_left(sources, own):
            lines.setdefault(place[1 - axis], []).append(own)
    methods = [_joined(label, own) for label, own in lines.items()]
    methods = [each for each in methods if len(each.tasks) > 1]
    shared = [task for each in methods[:1] for task in each.tasks if all(task in other.tasks for other in methods)]
    if len(shared) < 2:
        warnings = ["There is no overall value, since fewer than two tasks are common to all."] if methods else []
        return table.replace(warnings=[*table.warnings, *warnings])
    order = standings(sources, methods, criterion)
    is_alike = all(len({_setting(each.tasks[task][0]) for each in methods}) == 1 for task in shared)
    competes = (
        is_alike and len(methods) > 1 and len(rivals) == len(candidates) and criterion.direction(criterion.metric)
    )
    best = [order.ranked[0], *order.tied] if competes and not order.objections else []
    labels, label = table.columns if axis else table.rows, "overall"
    while label in labels:
        label += " (all tasks)"
    cells = [_cell((each.name, label) if axis else (label, each.name), each, order, best) for each in methods]
    return table.replace(
        **{"columns" if axis else "rows": [*labels, label]},
        cells=[*table.cells, *cells],
        overall=label,
        across_tasks=order.comparison,
        warnings=list(dict.fromkeys([*table.warnings, *order.comparison.warnings])),
    )


def _joined(name: str, cells: Sequence[Candidate]) -> Candidate:
    tasks = dict(sorted((task, runs) for own in cells for task, runs in own.tasks.items()))
    steps = tuple(sorted({step for own in cells for step in own.checkpoints}))
    return replace(cells[0], name=name, tasks=tasks, warnings=(), checkpoints=steps, members=())


def _setting(manifest: Manifest) -> str:
    return environment(manifest) + opponents(manifest)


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


def _causes(failed: Sequence[FailedCell]) -> list[str]:
    """Members often fail in the same words."""
    names: dict[str, list[str]] = {}
    for cell in failed:
        names.setdefault(cell.cause, []).append(cell.dataset)
    return [f"{listed(own)} failed: {cause}" for cause, own in names.items()]


def _members(
    sources: Sources, manifests: Sequence[Manifest], layout: _Layout
) -> tuple[dict[Place, list[Manifest]], list[str]]:
    """Each cell's datasets, and a warning about those that have no cell."""
    axes, metric = layout.axes, layout.metric
    known = {DATASET, ENVIRONMENT, *(tag for manifest in manifests for tag in manifest.tags)}
    if unknown := [axis for axis in axes if axis not in known]:
        raise InputError(f"no dataset has the tag {unknown[0]!r}. {suggest(unknown[0], known)}")
    if layout.column in layout.rows:
        raise InputError(f"rows and columns need different tags, but both are {layout.column!r}.")
    members: dict[Place, list[Manifest]] = {}
    left_out = []
    for manifest in manifests:
        if metric in sources.samples(manifest) and (place := layout.place(manifest)):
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
            first = candidate.manifests[0]
            tasks = "" if is_simulated(first) else repr(list(candidate.tasks))  # A log's recipe does not tell them.
            groups.setdefault((place[axis], _setting(first) + tasks), []).append(place)
        if len(groups) < len(candidates):
            return within, list(groups.values())
    return None, []


def default_columns(manifests: Sequence[Manifest], rows: str, roles: Roles) -> str | None:
    """The tag for the task, if all have the same one. Where tasks are the rows, the methods, if there are several."""
    tags = {roles.of(manifest.tags).task for manifest in manifests}
    if tags == {rows}:
        return DATASET if len({contender(manifest, roles) for manifest in manifests}) > 1 else None
    return tags.pop() if len(tags) == 1 else None


def grids(sources: Sources, manifests: Sequence[Manifest], criterion: Criterion, roles: Roles) -> Iterator[Pivot]:
    """A layout for each sweep that varies more than the checkpoint and the training seed."""
    sweeps: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        if sweep_tags(manifest) and criterion.metric in sources.samples(manifest):
            sweeps.setdefault("/".join([family(manifest.name), *manifest.name.split("/")[2:]]), []).append(manifest)
    for name, members in sweeps.items():
        found = roles.of(members[0].tags)
        tried = [*members, *(member for member, _ in failed_members(sources, members))]
        varying = [tag for tag in sweep_tags(members[0]) if len({each.tags.get(tag) for each in tried}) > 1]
        if not (axes := [tag for tag in varying if tag not in (found.step, found.unit)]):
            continue
        # Names run down the page, where they have room. A sweep over one tag shows its seeds side by side.
        columns = axes.pop() if axes[1:] else (found.unit if found.unit in varying else None)
        try:
            yield pivot(sources, members, axes, columns, criterion, roles, mark_best=False).replace(sweep=name)
        except InputError as error:  # As when the store also holds members of an earlier, different grid.
            sources.warnings.append(f"{name} has no heat map: {error}")
