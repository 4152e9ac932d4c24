"""Reads the numbers that estimates rest on, and refuses those that cannot be right."""

import numpy as np

from ...storage.batch import Batch, Bools, Floats, Ints
from ...storage.errors import InputError
from ...storage.spaces import is_continuous, leaves

# Probabilities that were stored as float32, or rounded in a table, can exceed 1 by this much.
_ROUNDING = 1e-6


def refuse(batch: Batch, bad: Bools, values: Floats, message: str) -> None:
    """Raise `message` for the first bad step, with its value in place of `{}`."""
    if bad.any():
        row = int(np.argmax(bad))
        raise InputError(f"{batch.locate(row)}: {message.replace('{}', np.array2string(values[row], threshold=12))}")


def require_values(batch: Batch, name: str, need: str) -> None:
    """Refuse a step column, or a leaf of it, that is masked anywhere."""
    for column, mask in batch.columns.items():
        if (column == f"has.{name}" or column.startswith(f"has.{name}.")) and not mask.all():
            raise InputError(f"{batch.locate(int(np.argmin(mask)))}: {column[4:]} has no value, and {need}.")


def finite_column(batch: Batch, name: str) -> Floats:
    """A step column that needs a finite number in every row."""
    require_values(batch, name, "an estimate needs one at every step")
    values = batch[name].astype(np.float64, copy=False)
    bad = np.asarray(~np.isfinite(values).reshape(batch.steps, -1).all(axis=1))
    refuse(
        batch, bad, values, f"{name} is {{}}, and an estimate needs a finite number. Correct it, or drop the episode."
    )
    return values


def has_density(batch: Batch) -> bool:
    """Whether actions have a density, which may exceed 1, rather than a probability."""
    return "action" in batch.spaces and any(map(is_continuous, leaves(batch.spaces["action"], "action").values()))


def action_index(batch: Batch) -> Ints:
    """[step] the column of the logged action in a table of probabilities over a Discrete space."""
    return np.asarray(batch["action"].astype(np.int64) - batch.spaces["action"]["start"])


def behavior_log_prob(batch: Batch) -> Floats:
    """[step] log-probability of the logged action under the policy that took it."""
    log_prob = batch["log_prob"].astype(np.float64, copy=False)
    highest = np.finfo(np.float64).max if has_density(batch) else _ROUNDING
    if (bad := ~((log_prob > -np.inf) & (log_prob <= highest))).any():
        with np.errstate(over="ignore"):
            refuse(
                batch,
                bad,
                np.exp(log_prob),
                "the behavior probability of the logged action is {}, so it has no importance ratio. It must be "
                "above 0 and at most 1. Record the probability of the action that was actually taken.",
            )
    return log_prob


def target_probability(batch: Batch, name: str) -> Floats:
    """A column of the target's probabilities: [step] of the logged action, or [step, action]."""
    prob = finite_column(batch, name)
    rows = prob.reshape(batch.steps, -1)
    bad = (rows < 0).any(axis=1) | (rows.sum(axis=1) > (np.inf if has_density(batch) else 1 + 100 * _ROUNDING))
    refuse(batch, bad, prob, f"the target probability in {name} is {{}}. It must be from 0 to 1, and sum to at most 1.")
    return prob
