"""Action masks: the one that came with each observation, live and in stored episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Bools
from ...storage.errors import InputError, suggest
from ...storage.spaces import Space, show
from .history import info_values


def check_maskable(label: str, space: Space, epsilon: float) -> None:
    if space["type"] not in ("Discrete", "MultiDiscrete"):
        raise InputError(f"{label}: action_mask needs a Discrete or MultiDiscrete space, not {show(space)}.")
    if epsilon and space["type"] == "MultiDiscrete":
        raise InputError(f"{label}: on a MultiDiscrete space, `epsilon` cannot go with `action_mask`.")


def live_mask(column: str, space: Space, obs: Mapping[str, Array], infos: Sequence[Mapping[str, Any]]) -> Bools:
    """[rows, *shape, n] which actions are allowed now."""
    try:
        values = obs[column] if column.startswith("obs.") else info_values(infos, column)
    except KeyError:
        known = [*obs, *(f"info.{key}" for info in infos[:1] for key in info)]
        native = "" if infos else " With `vectorization: native` a policy is given no infos."
        raise InputError(
            f"no action mask {column!r} came with this observation. {suggest(column, known)}{native}"
        ) from None
    if not _leaves_a_choice(allowed := _by_choice(_as_mask(values, column, space), space)).all():
        raise InputError(f"the action mask {column} allows no action.")
    return allowed


def mask_columns(column: str) -> list[str]:
    """What `stored_mask` reads."""
    return [column, f"final_{column}"] if column.startswith("obs.") else [column, f"reset_{column}", "seed"]


def stored_mask(column: str, space: Space, batch: Batch, *, final: bool) -> Bools:
    """[step, *shape, n] which actions were allowed, or with `final` which would be next in each episode.

    A simulator's mask comes in the info of the step before, or of the reset. A table has neither,
    and each row's mask is for that row's action.
    """
    allowed, present = _as_mask(batch[column], column, space), batch.present(column)
    is_shifted = column.startswith("info.") and (f"reset_{column}" in batch or "seed" in batch)
    if final:
        if is_shifted:
            allowed, present = allowed[batch.last_row], present[batch.last_row]
        elif (last := f"final_{column}") in batch:
            allowed, present = _as_mask(batch[last], column, space), batch.present(last)
        else:
            allowed, present = np.ones((len(batch), allowed.shape[1]), dtype=bool), np.zeros(len(batch), dtype=bool)
        # Nothing follows a termination, so its mask, often empty, decides nothing.
        allowed, present = allowed | batch["terminated"][:, None], present | batch["terminated"]
    elif is_shifted:
        allowed, present = np.roll(allowed, 1, axis=0), np.roll(present, 1)
        present[batch.first_row] = (first := f"reset_{column}") in batch and batch.present(first)
        if first in batch:
            allowed[batch.first_row] = _as_mask(batch[first], column, space)
    allowed = _by_choice(allowed, space)
    if (bad := np.flatnonzero(~present | ~_leaves_a_choice(allowed))).size:
        where = f"the end of episode {batch.index[bad[0]]}" if final else batch.locate(bad[0])
        raise InputError(
            f"the action mask {column} {'allows no action' if present[bad[0]] else 'is missing'} at {where}."
        )
    return allowed


def _by_choice(allowed: Bools, space: Space) -> Bools:
    """A MultiDiscrete space's mask lists one choice's options after another's. Give each choice its own row."""
    if space["type"] == "Discrete":
        return allowed
    sizes = np.array(space["nvec"])
    padded = np.zeros((len(allowed), *sizes.shape, sizes.max()), dtype=bool)
    padded[:, np.greater.outer(sizes, range(sizes.max()))] = allowed
    return padded


def _leaves_a_choice(allowed: Bools) -> Bools:
    return np.asarray(allowed.any(axis=-1).reshape(len(allowed), -1).all(axis=1))


def _as_mask(values: Array, column: str, space: Space) -> Bools:
    n = space["n"] if space["type"] == "Discrete" else int(np.sum(space["nvec"]))
    if values.shape[1:] != (n,) or values.dtype.kind not in "biuf" or ((values != 0) & (values != 1)).any():
        raise InputError(
            f"the action mask {column} must hold a 0 or a 1 for each of {n} actions, "
            f"but it is like {np.array2string(values[0], threshold=12)}."
        )
    return values.astype(bool)
