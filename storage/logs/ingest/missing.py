"""Fills the empty features of observations, as a job's `missing.obs` says."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...batch import Array, Batch, Bools, Ints, root_of
from ..arrow.convert import describe, from_numpy, innermost, is_empty, present, to_numpy
from ..source import Cells
from .schema import Tally


def with_room_for_nan(cells: Cells, is_step: Bools) -> Cells:
    """Whole numbers and flags as floats, if a step lacks one."""
    if is_empty(cells) or (present(cells) | ~is_step).all():
        return cells
    kind = innermost(cells)[0].type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return from_numpy(to_numpy(cells).astype(np.float64), present(cells))
    return cells


def feature_sums(columns: Mapping[str, Cells], is_step: Bools) -> Tally:
    """The sum and the count of each feature's values, from which the whole log's means follow."""
    sums, counts = {}, {}
    for name, cells in columns.items():
        if root_of(name) == "obs" and not describe(cells).is_text:
            values = to_numpy(cells).astype(np.float64).reshape(len(cells), -1)[present(cells) & is_step]
            for place, feature in enumerate(values.T):
                sums[f"{name}[{place}]"] = float(np.nansum(feature))
                counts[f"{name}[{place}]"] = int((~np.isnan(feature)).sum())
    return {"sums": sums, "counts": counts}


def filled(name: str, steps: Array, finals: Array, rule: str | float, ends: Batch, tally: Tally) -> tuple[Array, Array]:
    """A column of floats and its final observations, with NaN replaced where the rule gives a value."""
    if rule == "carry_forward":
        steps = np.take_along_axis(steps, last_known(~np.isnan(steps), ends), axis=0)
        return steps, np.where(np.isnan(finals), steps[ends.last_row], finals)
    if rule == "mean":
        features = [f"{name}[{place}]" for place in range(steps[0].size)]
        means = [tally["sums"][key] / tally["counts"][key] if tally["counts"].get(key) else np.nan for key in features]
        value = np.array(means, steps.dtype).reshape(steps.shape[1:])
    else:
        value = np.array(rule, steps.dtype)
    return np.where(np.isnan(steps), value, steps), np.where(np.isnan(finals), value, finals)


def last_known(known: Bools, ends: Batch) -> Ints:
    """[step, ...] the latest row of the episode so far that has a value, or else its first row."""
    along_steps = (-1, *[1] * (known.ndim - 1))
    rows = np.arange(len(known)).reshape(along_steps)
    return np.maximum.accumulate(np.where(known | (ends.time == 0).reshape(along_steps), rows, 0), axis=0)
