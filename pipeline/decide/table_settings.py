"""The columns of a table of results whose values make variants of a method, as a learning rate's do.

A mean over the variants is that of no policy, and may reverse a verdict.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ...storage.batch import Array
from ...storage.design_names import METHOD, RUN, SETTING, STEP, TASK
from ...tasks.batches.circumstances import usual_columns
from .candidates import parse_step
from .table_columns import TableColumns, row_groups

_MOST_VALUES = 64
_FEWEST_RUNS = 3  # In fewer, an outcome may take each of its values equally often by chance.


def settings_of(
    columns: TableColumns,
    names: Sequence[str],
    method: Array | None,
    task: Array | None,
    run: Array | None,
    clock: Callable[[], Array | None],
) -> dict[str, Array]:
    """Those of `names` that are settings, with their labels. The other arguments give each row's, if it has any."""
    found, circumstances = dict[str, Array](), usual_columns(columns.manifest.layout, ())
    for name in (name for name in names if name not in columns.manifest.tags):
        is_named = _is_named_as_setting(columns, name)
        is_other = any(role.fullmatch(name) for role in (RUN, STEP, TASK)) or columns.stored[name] not in circumstances
        if not is_named and (is_other or method is None):
            continue
        if (labels := columns.few_labels(name, _MOST_VALUES)) is None or not _varies(labels, method, task):
            continue
        if is_named and columns.manifest.layout.columns[columns.stored[name]].is_text:
            is_setting = True
        elif is_named:  # One that changes in the course of each run, as on a schedule, is part of the method.
            is_setting = not _varies(labels, method, task, run) or _varies(labels, method, task, run, clock())
        else:
            is_setting = _is_swept(labels, method, task, run)
        found |= {name: labels} if is_setting else {}
    return found


def _is_named_as_setting(columns: TableColumns, name: str) -> bool:
    """So is a second column of methods, and one of checkpoints whose names give them no order."""
    if not columns.manifest.layout.columns[columns.stored[name]].is_text:
        return SETTING.fullmatch(name) is not None
    if STEP.fullmatch(name) and (labels := columns.few_labels(name, _MOST_VALUES)) is not None:
        return any(parse_step(label) is None for label in set(labels))
    return bool(SETTING.fullmatch(name) or METHOD.fullmatch(name))


def _rows(count: int, *columns: Array | None) -> list[Array]:
    return row_groups([column for column in columns if column is not None], count)


def _varies(labels: Array, *others: Array | None) -> bool:
    """Among some rows that are alike in the `others`."""
    return any(len(set(labels[rows])) > 1 for rows in _rows(len(labels), *others))


def _is_swept(labels: Array, method: Array | None, task: Array | None, run: Array | None) -> bool:
    """Whether all runs of a method have its values equally often, and another method has other values.

    Numbers that only count the episodes are no setting.
    """
    every = set(labels)
    is_count = all(map(str.isdecimal, every)) and np.ptp(list(map(int, every))) == len(every) - 1
    if is_count or every <= {"True", "False"}:
        return False
    has_fewer, is_balanced = False, False
    for rows in _rows(len(labels), method):
        own, places = set(labels[rows]), (None if column is None else column[rows] for column in (task, run))
        counts = [Counter(labels[rows[each]]) for each in _rows(len(rows), *places)]
        is_even = all(each.keys() == own and len(set(each.values())) == 1 for each in counts)
        has_fewer |= own != every
        is_balanced |= len(own) > 1 and len(counts) >= _FEWEST_RUNS and is_even
    return has_fewer and is_balanced
