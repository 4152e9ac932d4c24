"""The behavior's probabilities where a job declares them, or a log lists them for a few of many actions.

Only the probability of the action taken is stored, so memory does not grow with the number of actions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...batch import Floats, Ints
from ...errors import InputError
from ...spaces import Space, bounds, is_continuous, leaves
from ..arrow import parse_text
from ..arrow.convert import is_list, is_text, present, to_numpy, truth
from ..source import Cells, Settings
from .coerce import Values, as_integers
from .schema import LogSchema

SUM_TOLERANCE = 0.011  # Three thirds, written as 0.33, still pass.


def needs_action_counts(settings: Settings) -> bool:
    """Whether a probability depends on which actions the whole log has."""
    is_declared = settings.behavior is not None or "prob_treated" in settings.named
    return is_declared and "low" not in settings.action_space


def action_names(parts: Sequence[Cells]) -> Cells:
    """Each row's action as text. Several columns are joined by commas."""
    if any(map(is_list, parts)):
        raise InputError("`behavior` and `prob_treated` need one value in each cell of the action, and found a list.")
    return pc.binary_join_element_wise(*(cells.cast(pa.string()) for cells in parts), ",")


def count_actions(parts: Sequence[Cells]) -> dict[str, float]:
    counts = pc.value_counts(action_names(parts).drop_null())
    return dict(zip(counts.field("values").to_pylist(), counts.field("counts").to_pylist(), strict=True))


def codes_of(cells: Cells, labels: Sequence[str]) -> Ints:
    """Each cell's place among `labels`, or -1. A number matches by its value, so that 1 is the label "1.0"."""
    known = pa.array(labels, pa.string())
    if not is_text(cells) and pa.types.is_floating((numbers := parse_text.numbers(known, ".")).type):
        return to_numpy(pc.index_in(cells.cast(pa.float64()), numbers, skip_nulls=True), -1)
    if not is_text(cells):
        known = pc.coalesce(numbers.cast(pa.string()), known)
    return to_numpy(pc.index_in(cells.cast(pa.string()), known), -1)


def prob_of_action(values: Values, probs: str, action: str) -> Cells:
    """From each row's mapping of actions to probabilities, that of the action taken."""
    mappings = values.columns[probs]
    row = np.repeat(np.arange(len(mappings)), np.diff(to_numpy(mappings.offsets)))
    taken = as_integers(values.feature(action, label=True)).cast(pa.string())
    is_taken = truth(pc.equal(mappings.keys.cast(pa.string()), taken.take(row)))
    prob = to_numpy(mappings.items.cast(pa.float64()))
    total = np.bincount(row, prob, len(mappings))
    values.faults.add(
        present(mappings) & ~(np.abs(total - 1) <= SUM_TOLERANCE),
        probs,
        lambda at: f"this is not a distribution: it sums to {total[at]:.6g}.",
    )
    return pa.array(np.bincount(row, prob * is_taken, len(mappings)), mask=~present(mappings))


def implied_action_space(settings: Settings, schema: LogSchema) -> Mapping[str, Any]:
    """The job's `action_space`, or else the actions that the declared behavior chose among."""
    if settings.action_space or not needs_action_counts(settings) or schema.parts("action") != ["action"]:
        return settings.action_space
    shares = settings.behavior if isinstance(settings.behavior, Mapping) else None
    names = list(shares or schema.tally["actions"])
    column = schema.columns["action"]
    if column.numpy_dtype.kind == "f" and shares is None:
        raise InputError(
            f"{schema.origin}: the actions are fractions, and nothing says which were possible. List them with "
            "`action_space: {labels: [...]}`, or give their bounds with `action_space: {low: ..., high: ...}`."
        )
    if column.is_text or not all(name.removeprefix("-").isdecimal() for name in names):
        return {"labels": sorted(names)}
    numbers = {int(name) for name in names}
    if "prob_treated" in schema.roles and numbers <= {0, 1}:
        return {"n": 2}
    if max(numbers) - min(numbers) >= len(numbers):  # As discounts of 10, 20 and 50, with no action between them.
        return {"labels": sorted(names, key=int)}
    return {"start": min(numbers), "n": len(numbers)}


def possible_actions(settings: Settings, schema: LogSchema) -> int:
    """How many discrete actions a uniform behavior chose among."""
    declared = settings.action_space
    return int(declared.get("n") or len(declared.get("labels") or schema.tally["actions"]))


def shares_of(names: Sequence[str], shares: Mapping[str, float]) -> Floats:
    """The share of each action, given as `action_names` spells it. It is 0 for one that has none."""
    spelled = parse_text.numbers(keys := pa.array(list(shares), pa.string()), ".").cast(pa.string())
    known = dict(zip(pc.coalesce(spelled, keys).to_pylist(), shares.values(), strict=True)) | dict(shares)
    total = sum(shares.values())
    return np.array([known.get(name, 0.0) / total for name in names])


def declared_prob(settings: Settings, schema: LogSchema, space: Space, parts: Sequence[Cells]) -> Floats:
    """[step] the probability or density that `behavior` gives each action. It is 0 for one that has no share."""
    if isinstance(shares := settings.behavior, Mapping):
        coded = action_names(parts).fill_null("").dictionary_encode()
        return shares_of(coded.dictionary.to_pylist(), shares).take(to_numpy(coded.indices))
    if "low" in settings.action_space:
        low, high = bounds(space)
        return np.full(len(parts[0]), 1 / np.prod(high - low))
    if any(map(is_continuous, leaves(space, "action").values())):
        raise InputError(
            f"{schema.origin}: `behavior: uniform` needs the bounds of continuous actions. Set `action_space`."
        )
    return np.full(len(parts[0]), 1 / possible_actions(settings, schema))
