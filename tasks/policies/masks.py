"""Action masks: the one that came with each observation, live and in stored episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Bools
from ...storage.errors import InputError, suggest
from .history import info_values


def live_mask(column: str, n: int, obs: Mapping[str, Array], infos: Sequence[Mapping[str, Any]]) -> Bools:
    """[rows, n] which actions are allowed now."""
    try:
        values = obs[column] if column.startswith("obs.") else info_values(infos, column)
    except KeyError:
        known = [*obs, *(f"info.{key}" for info in infos[:1] for key in info)]
        native = "" if infos else " With `vectorization: native` a policy is given no infos."
        raise InputError(
            f"no action mask {column!r} came with this observation. {suggest(column, known)}{native}"
        ) from None
    if not (allowed := _as_mask(values, column, n)).any(axis=1).all():
        raise InputError(f"the action mask {column} allows no action.")
    return allowed


def mask_columns(column: str) -> list[str]:
    """What `stored_mask` reads."""
    return [column, f"final_{column}"] if column.startswith("obs.") else [column, f"reset_{column}", "seed"]


def stored_mask(column: str, n: int, batch: Batch, *, final: bool) -> Bools:
    """[step, n] which actions were allowed, or with `final` [episode, n] which would be next.

    A simulator's mask comes in the info of the step before, or of the reset. A table has neither,
    and each row's mask is for that row's action.
    """
    allowed, present = _as_mask(batch[column], column, n), batch.present(column)
    is_shifted = column.startswith("info.") and (f"reset_{column}" in batch or "seed" in batch)
    if final:
        if is_shifted:
            allowed, present = allowed[batch.last_row], present[batch.last_row]
        elif (last := f"final_{column}") in batch:
            allowed, present = _as_mask(batch[last], column, n), batch.present(last)
        else:
            allowed, present = np.ones((len(batch), n), dtype=bool), np.zeros(len(batch), dtype=bool)
        # Nothing follows a termination, so its mask, often empty, decides nothing.
        allowed, present = allowed | batch["terminated"][:, None], present | batch["terminated"]
    elif is_shifted:
        allowed, present = np.roll(allowed, 1, axis=0), np.roll(present, 1)
        present[batch.first_row] = (first := f"reset_{column}") in batch and batch.present(first)
        if first in batch:
            allowed[batch.first_row] = _as_mask(batch[first], column, n)
    if (bad := np.flatnonzero(~present | ~allowed.any(axis=1))).size:
        where = f"the end of episode {batch.index[bad[0]]}" if final else batch.locate(bad[0])
        raise InputError(
            f"the action mask {column} {'allows no action' if present[bad[0]] else 'is missing'} at {where}."
        )
    return allowed


def _as_mask(values: Array, column: str, n: int) -> Bools:
    if values.shape[1:] != (n,) or values.dtype.kind not in "biuf" or ((values != 0) & (values != 1)).any():
        raise InputError(
            f"the action mask {column} must hold a 0 or a 1 for each of {n} actions, "
            f"but it is like {np.array2string(values[0], threshold=12)}."
        )
    return values.astype(bool)
