"""Checks what a policy returned, and turns it into a distribution over the action space."""

import sys
from typing import Any

import numpy as np

from ...storage.batch import Array, Floats
from ...storage.errors import InputError
from ...storage.spaces import Space, bounds, is_continuous, shape_of, show
from .distributions import Categorical, Choice, Gaussian, Leaf, Normal, Point, Uniform

# Loose enough for a float32 softmax over many actions, and for no real mistake.
_SUM_TOLERANCE = 1e-4


def to_numpy(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
    return np.asarray(value)


def interpret(output: Any, space: Space, rows: int, *, labels: tuple[str, ...] | None, bare_logits: bool) -> Leaf:
    """The distribution that `output` stands for, on a space that is not nested.

    Args:
        labels: A log's text for each action, if it has any.
        bare_logits: Whether a plain [rows, n] array on a Discrete space means logits.
    """
    if type(output).__module__.startswith("torch.distributions"):
        output = _from_torch(output)
    if isinstance(output, Categorical):
        return _choice(output, space, rows, labels)
    if isinstance(output, Gaussian):
        return _normal(output, space, rows)
    values = to_numpy(output)
    if space["type"] == "Discrete" and bare_logits and values.shape == (rows, space["n"]):
        return _choice(Categorical(logits=values), space, rows, labels)
    if labels is not None and values.dtype.kind in "OUT":
        names, which = np.unique(values.astype(str), return_inverse=True)
        return _choice(Categorical(probs=np.eye(len(names))[which.ravel()], labels=names.tolist()), space, rows, labels)
    return certain(_actions(values, space, rows), space)


def certain(action: Array, space: Space) -> Leaf:
    """The distribution that always gives `action`."""
    if space["type"] != "Discrete":
        return Point(action, space)
    options = np.arange(space["n"]) + space["start"]
    return Choice((options[:, None] == action).astype(np.float64), space["start"])


def uniform(space: Space, rows: int) -> Leaf:
    """The distribution of the `random` policy."""
    if space["type"] == "Discrete":
        return Choice(np.full((space["n"], rows), 1 / space["n"]), space["start"])
    return Uniform(space, rows)


def _from_torch(distribution: Any) -> Any:
    from torch import distributions

    while isinstance(distribution, distributions.Independent):
        distribution = distribution.base_dist
    if isinstance(distribution, distributions.Categorical):
        return Categorical(logits=distribution.logits)
    if isinstance(distribution, distributions.Bernoulli):
        chance = to_numpy(distribution.probs)
        return Categorical(probs=np.stack([1 - chance, chance], axis=-1))
    if isinstance(distribution, distributions.Normal):
        return Gaussian(distribution.loc, distribution.scale)
    raise InputError(f"it returned a {type(distribution).__name__} distribution, which Rollbook cannot sample from.")


def _numbers(value: Any, what: str) -> Array:
    values = to_numpy(value)
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"its {what} must be an array of numbers, but it gave a {type(value).__name__} holding {values.dtype}. "
            "A policy returns rollbook.Categorical, rollbook.Gaussian, a torch distribution or an array of actions."
        )
    return values


def _shaped(values: Array, shape: tuple[int, ...], what: str, space: Space, hint: str = "") -> Array:
    """Axes of length 1 may be missing or extra, since that is never ambiguous."""
    if (
        values.ndim == 0
        or values.shape[0] != shape[0]
        or [n for n in values.shape if n != 1] != [n for n in shape if n != 1]
    ):
        raise InputError(
            f"the shape of its {what} is {values.shape}, but a batch of {shape[0]} on the action space "
            f"{show(space)} needs {shape}.{hint}"
        )
    return values.reshape(shape)


def _choice(output: Categorical, space: Space, rows: int, labels: tuple[str, ...] | None) -> Choice:
    if space["type"] == "Box":
        raise InputError(f"it returned a Categorical, but the action space is {show(space)}.")
    low, high = bounds(space)
    n = int((high - low).max()) + 1 if output.labels is None else len(output.labels)
    what = "logits" if output.probs is None else "probabilities"
    given = _numbers(output.logits if output.probs is None else output.probs, what)
    given = _shaped(given, (rows, *shape_of(space), n), what, space)
    table = np.array(np.moveaxis(given, -1, 0), dtype=np.float64, order="C")
    if output.probs is None:
        with np.errstate(invalid="ignore"):
            table -= table.max(axis=0)
        np.exp(table, out=table)
    total = table[0] + table[1] if n == 2 else np.cumsum(table, axis=0)[-1]
    valid = total >= 1 if output.probs is None else (np.abs(total - 1) <= _SUM_TOLERANCE) & (table.min(axis=0) >= 0)
    if not valid.all():
        raise InputError(_fault(given[np.unravel_index(np.argmin(valid), valid.shape)], what))
    table /= total
    if output.labels is not None:
        table = _align(table, output.labels, space, labels)
    elif (
        space["type"] == "MultiDiscrete"
        and np.moveaxis(table, 1, 0)[:, np.greater.outer(np.arange(n), high - low)].any()
    ):
        raise InputError(f"it gives probability to actions outside {show(space)}.")
    return Choice(table, low.astype(np.int64))


def _fault(row: Array, what: str) -> str:
    shown = np.array2string(row, precision=4, threshold=12, separator=", ")
    if np.isnan(row).any():
        return f"its {what} {shown} hold NaN."
    if what == "logits":
        return f"its logits {shown} need a finite largest value."
    cause = "hold a negative value" if (row < 0).any() else f"sum to {row.sum():.6g}, not 1"
    return f"its probabilities {shown} {cause}. If they are logits, return Categorical(logits=...)."


def _align(table: Floats, own: Any, space: Space, labels: tuple[str, ...] | None) -> Floats:
    """Reorder a policy's labelled columns as the space has them. Unknown labels are dropped."""
    if space["type"] != "Discrete":
        raise InputError(f"labels= needs a Discrete action space, not {show(space)}.")
    known = labels or [str(space["start"] + k) for k in range(space["n"])]
    places = {label: place for place, label in enumerate(known)}
    names = [str(int(x) if isinstance(x, float | np.floating) and x == int(x) else x) for x in own]
    if len(set(names)) < len(names) or not places.keys() & set(names):
        raise InputError(f"its labels {names[:12]} must be distinct, and name actions such as {list(known)[:12]}.")
    aligned = np.zeros((space["n"], *table.shape[1:]))
    for name, chances in zip(names, table, strict=True):
        if name in places:
            aligned[places[name]] = chances
    return aligned


def _normal(output: Gaussian, space: Space, rows: int) -> Normal:
    if not is_continuous(space):
        raise InputError(f"it returned a Gaussian, but the action space is {show(space)}.")
    given, std = _numbers(output.mean, "mean"), _numbers(output.std, "std")
    mean = _shaped(given, (rows, *shape_of(space)), "mean", space).astype(np.float64)
    try:
        spread = np.broadcast_to(std, given.shape).reshape(mean.shape).astype(np.float64)
    except ValueError:
        raise InputError(f"its std has shape {std.shape}, which does not fit its mean's {given.shape}.") from None
    if not (np.isfinite(mean).all() and np.isfinite(spread).all() and (spread > 0).all()):
        raise InputError(
            "its Gaussian needs a finite mean and a finite std above 0, without NaN. "
            "For a policy with no noise, return the actions themselves."
        )
    return Normal(mean, spread)


def _actions(values: Array, space: Space, rows: int) -> Array:
    hint = " For probabilities or logits, return rollbook.Categorical." if space["type"] == "Discrete" else ""
    values = _shaped(_numbers(values, "actions"), (rows, *shape_of(space)), "actions", space, hint)
    if is_continuous(space):
        valid = np.isfinite(values)
    else:
        low, high = bounds(space)
        valid = (values >= low) & (values <= high) & (values == np.floor(values))
    if not valid.all():
        raise InputError(f"it returned the action {values[~valid][0]}, which is not in {show(space)}.{hint}")
    return values.astype(space["dtype"])
