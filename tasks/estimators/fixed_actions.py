"""Targets that need no code: one action every time, or the action that a column names."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch
from ...storage.errors import InputError, suggest
from ...storage.spaces import Space, shape_of, show
from ..batches.columns import decoded
from ..batches.segments import label
from .columns import finite_column, require_values
from .spec import Target

_UNKNOWN = -1


def check_fixed_action(target: Target, space: Space, labels: Mapping[str, Sequence[str]]) -> None:
    """Refuse a space that such a target does not suit, and an action that the dataset does not have."""
    if space["type"] != "Discrete" and not is_one_number(space):
        raise InputError(f"`action` and `action_column` need a choice or one number, and an action is {show(space)}.")
    if target.action is None:
        return
    if space["type"] != "Discrete":
        if not math.isfinite(_as_number(target.action)):
            raise InputError(f"action: the dataset's actions are numbers, and {target.action!r} is not one.")
    elif _place(target.action, space, labels.get("action")) == _UNKNOWN:
        known = labels.get("action")
        hint = suggest(label(target.action), known) if known else f"Its actions are {show(space)}."
        raise InputError(f"action: the dataset has no action {target.action!r}. {hint}")


def is_one_number(space: Space) -> bool:
    return space["type"] == "Box" and math.prod(shape_of(space)) == 1


def fixed_actions(batch: Batch, target: Target) -> Array:
    """[step] the target's action: a number, or its place in a Discrete space, which is -1 if the data has none such."""
    space, column = batch.spaces["action"], target.action_column
    if space["type"] != "Discrete":
        return np.full(batch.steps, _as_number(target.action)) if column is None else finite_column(batch, column)
    if column is None:
        return np.full(batch.steps, _place(target.action, space, batch.labels.get("action")))
    require_values(batch, column, "the target has no action there")
    distinct, which = np.unique(batch[column], return_inverse=True)
    names = decoded(batch, column, distinct).tolist()
    return np.array([_place(name, space, batch.labels.get("action")) for name in names])[which]


def _as_number(value: Any) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan


def _place(action: Any, space: Space, labels: Sequence[str] | None) -> int:
    """A label may be given as the number or the flag that it spells."""
    number = _as_number(action)
    if labels is None:
        place = number - space["start"]
        return int(place) if 0 <= place < space["n"] and place == int(place) else _UNKNOWN
    if label(action) in labels:
        return labels.index(label(action))
    spelling = label(action) if isinstance(action, bool) else None
    alike = [place for place, text in enumerate(labels) if _as_number(text) == number or text.lower() == spelling]
    return alike[0] if len(alike) == 1 else _UNKNOWN
