"""What was settled before the policy acted, as numbers: an episode's parameters, its task's fields and its start."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Array, Batch, Bools, Floats, dimension, root_of
from ...storage.design_names import TASK
from ...storage.errors import InputError
from ...storage.layout import SAMPLING_WEIGHT, Layout
from ...storage.manifest import Part
from .columns import follows_action, leaves_below, resolve_column, short_name, stored_column
from .units import id_columns, words_in

MOST_ELEMENTS = 512  # A column with more is an image or the like, where a rule on one element tells nothing.
_MOST_LABELS = 32
_NO_CIRCUMSTANCE = ("episode.id", "episode.simulator_failed", "episode.simulator_error", SAMPLING_WEIGHT)
_CIRCUMSTANCE = re.compile(
    r"\b(country|region|city|market|locale|language|device|platform|os|browser|segment|cohort|tier|queue|difficulty"
    r"|site|age|gender|weather|terrain|scene|scenario|weekday|day of week|(user|customer) type|(traffic|utm) source"
    r"|suite|intent|topic|domain)\b"
)
_OUTCOME = re.compile(
    r"\b(step|duration|elapsed|runtime|second|latency|return|reward|score|success|solved|passed|result|outcome|status"
    r"|fail|error|crash|collision|timeout|done|final|cost|token)(s|es|ed|ures?)?\b|^(ep|episode) len|^time to"
)


@dataclass(frozen=True, eq=False)
class Feature:
    """One number for each episode.

    Attributes:
        name: As a user would type it.
        values: [episode] NaN where there is none.
        label: If given, the values are 1 where the column has this label, and else 0.
    """

    name: str
    values: Floats
    label: str | None = None


def is_circumstance(column: str) -> bool:
    """Whether its name shows that no policy can have caused it."""
    is_task = TASK.fullmatch(column.partition(".")[2]) is not None
    return is_task or root_of(column) == "obs" or _CIRCUMSTANCE.search(words_in(column)) is not None


def usual_columns(layout: Layout, outcomes: Collection[str]) -> list[str]:
    """The `episode.*` columns, a log's other columns, and what `reset` returned.

    `outcomes` are left out, and so are a log's columns that are named like one.
    """
    notes = layout.notes
    reported = [f"episode.{key}" for key in notes.get("reporters", {})]
    left_out = {leaf for root in (*reported, *outcomes) for leaf in leaves_below(layout.columns, root)}
    left_out |= {*_NO_CIRCUMSTANCE, *notes.get("custom metrics", {})}
    roots = ("episode", "info", "obs") if "import" in notes else ("episode", "obs", "reset_info")
    if "import" in notes:
        left_out |= {name for name in layout.columns if _OUTCOME.search(words_in(name))}
    return [
        name
        for root in roots
        for name, column in layout.columns.items()
        if root_of(name) == root and math.prod(column.shape) <= MOST_ELEMENTS
        if root == "obs" or not (name in left_out or follows_action(layout, name))
    ]


def chosen_columns(layout: Layout, names: Sequence[str], key: str) -> list[str]:
    """The columns, subtrees or elements of an observation that the user named."""
    found = [resolve_column(layout, name, key, features=True) for name in names]
    columns = [leaf for name in found for leaf in leaves_below(layout.columns, name) or [name]]
    for name in columns:
        if dimension(name) == "report":
            raise InputError(f"{key}: {name} has no value at the start of an episode.")
        if name in layout.columns and math.prod(layout.columns[name].shape) > MOST_ELEMENTS:
            raise InputError(f"{key}: {name} has over {MOST_ELEMENTS} elements, which is too many for plain rules.")
    return list(dict.fromkeys(columns))


def read_features(parts: Sequence[Part], columns: Sequence[str], kept: Bools) -> list[Feature]:
    """Of the `kept` episodes. One that never varies is left out, and so is one that repeats an earlier one's order."""
    layout, features = parts[0].layout, dict[bytes, Feature]()
    for name in columns:
        column = stored_column(name)
        firsts = [_first_values(part.read([column]), column, kept[part.first :]) for part in parts]
        values, present = (np.concatenate(each) for each in zip(*firsts, strict=True))
        for element, own in _elements(column, values):
            for feature in _features_of(layout, element, own, present) if name in (column, element) else ():
                if len(np.unique(feature.values[np.isfinite(feature.values)])) > 1:
                    features.setdefault(np.unique(feature.values, return_inverse=True)[1].tobytes(), feature)
    return list(features.values())


def _first_values(batch: Batch, column: str, kept: Bools) -> tuple[Array, Bools]:
    rows = (batch.first_row if dimension(column) == "step" else np.arange(len(batch)))[kept[: len(batch)]]
    return batch[column][rows], batch.present(column)[rows]


def _elements(column: str, values: Array) -> Iterator[tuple[str, Array]]:
    for index in np.ndindex(values.shape[1:]):
        yield (f"{column}[{', '.join(map(str, index))}]" if index else column), values[:, *index]


def _features_of(layout: Layout, element: str, values: Array, present: Bools) -> Iterator[Feature]:
    """A number is one feature. Text, a flag or an id has one for each of its commonest labels. So has a gap."""
    name, labels = short_name(layout, element), layout.labels.get(element.partition("[")[0])
    name = element if element == f"obs.{name}" and name[0].isdigit() else name  # A tuple's parts have no names.
    if not present.all():
        yield Feature(name, (~present).astype(np.float64), "missing")
    if labels is None and values.dtype.kind not in "Tb" and element not in ("episode.task", *id_columns(layout)):
        yield Feature(name, np.where(present, values, np.nan).astype(np.float64))
        return
    if values.dtype.kind == "b":
        yield Feature(name, np.where(present, values, np.nan), "true")
        return
    for value, count in Counter(values[present].tolist()).most_common(_MOST_LABELS):
        if count > 1:
            yield Feature(name, np.where(present, values == value, np.nan), labels[value] if labels else str(value))
