"""`table --rows task` for datasets that each went through a list of tasks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...storage.errors import InputError
from ...storage.layout import TASK_COLUMN
from ...storage.manifest import Manifest
from ...tasks.reducers.proxies import first_values
from ..results.comparisons import Pivot
from ..results.sources import Sources
from .candidates import DECLINED, Roles, candidate_of
from .comparison import Comparer, Criterion
from .pivot import DATASET, pivot
from .result_tables import member_datasets
from .table_design import Member

TASK = "task"
_MOST_TASKS = 1000


def are_task_lists(manifests: Sequence[Manifest]) -> bool:
    return all("tasks" in manifest.layout.notes and TASK not in manifest.tags for manifest in manifests)


def pivot_by_task(
    sources: Sources, manifests: Sequence[Manifest], rows: str, columns: str | None, criterion: Criterion, roles: Roles
) -> Pivot:
    """One of `rows` and `columns` is the task. The overall values are the datasets' own, as `compare` has them."""
    other, roles = (columns or DATASET) if rows == TASK else rows, replace(roles, task=DECLINED)
    if criterion.bounds:
        raise InputError("--bounds scales the tasks of a sweep or of a table of results, and not those of `tasks`.")
    members = [own for manifest in manifests for own in _by_task(sources, manifest, roles)]
    table = pivot(sources, members, [other], TASK, criterion, roles)  # The cells of a column compete.
    whole = pivot(sources, manifests, [other], None, criterion, roles)
    tasks, label = table.columns, "overall"
    while label in tasks:
        label += " (all tasks)"
    cells = [cell.replace(column=label) for cell in whole.cells]
    is_fixed = {
        cell.unit != "episode" or criterion.fixed_tasks or sources.sample(own, criterion.metric).tasks == "fixed"
        for cell in cells
        for own in manifests
        if own.name in cell.datasets
    }
    first = candidate_of(manifests[0].name, manifests[:1], roles)
    across = Comparer(sources, [first], criterion).answer([]).replace(tasks=tasks, fixed_tasks=all(is_fixed), sides={})
    table = table.replace(
        columns=[*tasks, label],
        cells=[*table.cells, *cells],
        overall=label,
        across_tasks=across,
        warnings=whole.warnings,
    )
    return _transposed(table) if rows == TASK else table


def _transposed(table: Pivot) -> Pivot:
    return table.replace(
        rows_by=table.columns_by,
        columns_by=table.rows_by,
        rows=table.columns,
        columns=table.rows,
        cells=[cell.replace(row=cell.column, column=cell.row) for cell in table.cells],
        best_within=table.best_within and "row",
        row_tags={},
        failed=[cell.replace(row=cell.column, column=cell.row) for cell in table.failed],
    )


def _by_task(sources: Sources, manifest: Manifest, roles: Roles) -> list[Manifest]:
    names, codes = np.unique(first_values(sources.store, manifest, TASK_COLUMN)[0], return_inverse=True)
    if len(names) > _MOST_TASKS:
        raise InputError(f"{manifest.name} has {len(names):,} tasks, and a table takes at most {_MOST_TASKS:,}.")
    members = [Member({TASK: str(name)}, np.flatnonzero(codes == code)) for code, name in enumerate(names.tolist())]
    return list(member_datasets(sources, manifest, members, roles))
