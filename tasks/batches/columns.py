"""A dataset's columns under the names that users know them by, and one value of a column for each episode.

One feature of an observation vector is a column too, named as `obs[2]`.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from ...storage.batch import Array, Batch, Bools, Floats, Ints, dimension, root_of
from ...storage.errors import InputError, suggest
from ...storage.layout import SAMPLING_WEIGHT, Layout
from ...storage.logs.ingest.roles import EARNINGS, fold
from ...storage.spaces import leaves
from ..statistics.groups import hashed_keys

# Where an import stores the column that it took for a role.
_STORED = {"episode": "episode.id", "obs": "obs", "action": "action", "reward": "reward"}
_AFTER_ACTION = ("action", "applied_action", "log_prob", "reward", "length", "terminated", "truncated", "final_obs")
_ELEMENT = re.compile(r"(obs[^\[]*)\[(\d+)\]")


def resolve_column(layout: Layout, name: str, key: str, *, features: bool = False) -> str:
    """The stored name of a column, or of a subtree such as `info`, from any name that a user may know it by.

    Args:
        key: The job key that names it, for messages.
        features: Whether an element of an observation vector will do.
    """
    known = [column for column in layout.columns if not column.startswith("has.")]
    # An action that nothing changed is stored once.
    spellings = name, f"info.{name}", f"episode.{name}", f"obs.{name}", name.removeprefix("applied_")
    if exact := next((spelling for spelling in spellings if leaves_below(known, spelling)), None):
        return exact
    elements = dict(_features(layout))
    if element := next((own for given, own in elements.items() if fold(given) == fold(name)), None):
        if not features:
            raise InputError(f"{key}: {name} is {element}, and only the whole of {stored_column(element)} will do.")
        return element
    roles = layout.notes.get("import", {}).get("columns", {})
    alike = [column for column in known if fold(column) in map(fold, spellings)]
    alike = alike or [own for role, own in _STORED.items() if own in known and fold(roles.get(role, "")) == fold(name)]
    if len(alike) != 1:
        raise InputError(f"{key}: the dataset has no column {name!r}{_hint(layout, name, [*known, *elements])}")
    return alike[0]


def _hint(layout: Layout, name: str, known: Sequence[str]) -> str:
    if why := layout.notes.get("skipped", {}).get(name):
        return f", which is not stored because {why}."
    if name.removeprefix("report.") in layout.notes.get("reporters", {}):
        return f". Write report.{name}." if dimension(name) != "report" else ". That reporter never reported."
    ending = [column for column in known if column.endswith((f".{name}", f"/{name.rpartition('.')[2]}"))]
    near = [column for column in ending if not column.startswith("count.")]
    return f". Did you mean {' or '.join(map(repr, near[:3]))}?" if near else f". {suggest(name, known)}"


def leaves_below(columns: Collection[str], root: str) -> list[str]:
    """The column of this name, or else those of the subtree."""
    return [root] if root in columns else [name for name in columns if name.startswith(f"{root}.")]


def find_column(layout: Layout, name: str, key: str, shape: tuple[int, ...] = (), *, features: bool = False) -> str:
    """As `resolve_column`, for a column that holds one value in each row, or else `shape` of them.

    A simulation's parameter or a task's field comes before a column of Rollbook's own, as a pole's `length` does.
    """
    is_given = "import" not in layout.notes and f"episode.{name}" in layout.columns
    found = f"episode.{name}" if is_given else resolve_column(layout, name, key, features=features)
    if found != stored_column(found):
        return found
    if found not in layout.columns or dimension(found) == "report":
        raise InputError(f"{key}: {found} must be one column, with a value for each step or each episode.")
    if layout.columns[found].shape not in ((), shape):
        raise InputError(f"{key}: {found} must hold one value in each row, but it is {layout.columns[found]}.")
    return found


def _features(layout: Layout) -> Iterator[tuple[str, str]]:
    """Each named element of an observation vector, and its name as a column."""
    for column, leaf in (leaves(layout.spaces["obs"], "obs") if "obs" in layout.spaces else {}).items():
        if column in layout.columns and len(layout.columns[column].shape) == 1:
            yield from ((given, f"{column}[{place}]") for place, given in enumerate(leaf.get("names", ())))


def follows_action(layout: Layout, column: str) -> bool:
    """Whether a column's first value is known to depend on what the policy did."""
    return root_of(column) in _AFTER_ACTION or any(is_part_of_reward(layout, column, role) for role in EARNINGS)


def is_part_of_reward(layout: Layout, column: str, role: str) -> bool:
    """Whether it is the log's column for one of several roles that add up to the reward."""
    given = layout.notes.get("import", {}).get("columns", {}).get(role)
    return given is not None and column in (given, f"info.{given}")


def stored_column(name: str) -> str:
    """The column to read for this one."""
    return match[1] if (match := _ELEMENT.fullmatch(name)) else name


def with_features(batch: Batch, names: Iterable[str]) -> Batch:
    """With a column of its own for each of these names that is an element of an observation vector."""
    columns = {}
    for match in filter(None, map(_ELEMENT.fullmatch, names)):
        columns[match[0]] = np.where(batch.present(match[1]), batch[match[1]][:, int(match[2])], np.nan)
    return batch.with_columns(columns) if columns else batch


def episode_values(batch: Batch, name: str, *, last: bool = False) -> tuple[Array, Bools]:
    """[episode] the column at the first step, or at the last one that has a value, and whether there is one.

    Codes stay codes: see `decoded`.
    """
    column, match = stored_column(name), _ELEMENT.fullmatch(name)
    values, present = batch[column], batch.present(column)
    values = values[:, int(match[2])] if match else values
    if values.dtype.kind == "f":
        present = present & ~np.isnan(values)
    if dimension(column) != "step":
        return values, present
    rows = batch.first_row
    if last:
        rows = np.maximum(np.maximum.reduceat(np.where(present, np.arange(batch.steps), 0), rows), rows)
    return values[rows], present[rows]


def decoded(batch: Batch, name: str, values: Array) -> Array:
    """Some of a column's values, with any codes as the text that they stand for."""
    return np.array(batch.labels[name], dtype=object)[values] if name in batch.labels else values


def unit_keys(batch: Batch, unit: str | None, *, required: bool = True) -> Ints:
    """[episode] a hash of its number or, with a `unit` column, of that column's first value.

    An episode with no such value is refused or, if none is `required`, is a unit by itself.
    """
    own = hashed_keys(batch.index)
    if unit is None:
        return own
    values, present = episode_values(batch, unit)
    if required and not present.all():
        raise InputError(f"episode {batch.index[np.argmin(present)]}: {unit} has no value, so its unit is unknown.")
    if unit in batch.labels:
        return np.where(present, hashed_keys(np.array(batch.labels[unit], dtype=object))[values], own)
    return np.where(present, hashed_keys(values), own)


def named_columns(layout: Layout) -> dict[str, str]:
    """The columns of one value a row, and the elements of observations, by the names that a log gave them."""
    scalars = {name: name for name, column in layout.columns.items() if not column.shape and name[:4] != "has."}
    return scalars | dict(_features(layout))


def short_name(layout: Layout, column: str) -> str:
    """The name that a user would type for a stored column."""
    features = {own: given for given, own in _features(layout)}
    return features.get(column) or re.sub(r"^(info|episode|obs)\.", "", column)


def sampling_weight_column(layout: Layout) -> str | None:
    """The column that says how many episodes each one stands for, if the log has that role or a search drew them."""
    has_role = "weight" in layout.notes.get("import", {}).get("columns", {}) or "search" in layout.notes
    return SAMPLING_WEIGHT if has_role and SAMPLING_WEIGHT in layout.columns else None


def sampling_weights(batch: Batch, column: str | None) -> Floats | None:
    """[episode]"""
    return None if column is None else batch[column].astype(np.float64, copy=False)
