"""Checks what a policy returned, and turns it into a distribution over the action space."""

import re
from typing import Any, Literal, TypeAlias

import numpy as np

from ...storage.batch import Array, Bools, Floats
from ...storage.errors import InputError
from ...storage.spaces import Space, bounds, is_continuous, shape_of, show
from ..batches.spaces import as_text
from ..support.process_state import loaded_torch
from ..support.tensors import to_numpy
from .distributions import Categorical, Choice, Gaussian, Leaf, Normal, Point, Uniform
from .meanings import refuse_q_values

# Loose enough for a float32 softmax over many actions, and for no real mistake.
_SUM_TOLERANCE = 1e-4

Form: TypeAlias = Literal["actions", "probabilities", "logits", "bare logits", "Gaussian", "distribution"]


class Reader:
    """Reads outputs for one part of the action space, which is not nested.

    Args:
        labels: A log's text for each action, if it has any.
        bare_logits: Whether a plain [rows, n] array on a discrete space means logits.
        greedy: Put all probability on the most likely action.
        live: The actions will be taken, so none may lie outside the space. A log, by contrast,
            knows only the actions that it happens to hold.

    Attributes:
        form: What the latest output was read as.
    """

    def __init__(
        self, space: Space, *, labels: tuple[str, ...] | None, bare_logits: bool, greedy: bool, live: bool
    ) -> None:
        self.space, self.labels, self.bare_logits, self.greedy, self.live = space, labels, bare_logits, greedy, live
        self.kind, self.shape, self.continuous = space["type"], shape_of(space), is_continuous(space)
        self.low, self.high = bounds(space)
        self.form: Form = "actions"
        # Where the labels are numbers, such as item ids, a number from the policy is a label and not a code.
        self.numbered = labels is not None and all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels)
        self._decimal_labels = labels if self.numbered and "." in "".join(labels or ()) else None
        if self.kind != "Box":
            self.start, self.sizes = self.low.astype(np.int64), (self.high - self.low + 1).astype(np.int64)
            self.n = int(self.sizes.max())

    def read(self, output: Any, rows: int, allowed: Bools | None = None) -> Leaf:
        """The distribution that `output` stands for. `allowed` is a [rows, *shape, n] action mask."""
        if not isinstance(output, Categorical | Gaussian | np.ndarray):
            output = self._unwrap(output, rows)
        if isinstance(output, Categorical):
            self.form = "logits" if output.probs is None else "probabilities"
            return self._choice(output, rows, allowed)
        if isinstance(output, Gaussian):
            self.form = "Gaussian"
            return self._settled(self._normal(output, rows))
        if not isinstance(output, np.ndarray):
            self.form = "Gaussian" if isinstance(output, Normal) else "distribution"
            return self._settled(output)
        if self.bare_logits and self.kind in ("Discrete", "MultiDiscrete") and output.shape == (rows, self.sizes.sum()):
            if self.form != "bare logits" and not self.greedy:
                refuse_q_values(_numbers(output, "logits"), allowed if self.kind == "Discrete" else None)
            self.form = "bare logits"
            return self._choice(Categorical(logits=output), rows, allowed)
        self.form = "actions"
        if self.numbered and output.dtype.kind in "iuf" and np.isfinite(output).all():
            output = self._as_labels(output, rows)
        if self.labels is not None and output.dtype.kind in ("OUTiu" if self.numbered else "OUT"):
            chosen = self._shaped(output, (rows,), "actions").astype(object).astype(str)
            names = np.union1d(chosen, self.labels).tolist()
            return self._labelled(Categorical(probs=chosen[:, None] == np.array(names)), names, rows, allowed)
        actions = self._actions(output, rows)
        if allowed is not None:
            self._check_allowed(actions, allowed)
        return self._certain(actions)

    def _check_allowed(self, actions: Array, allowed: Bools) -> None:
        legal = np.take_along_axis(allowed, (actions - self.start)[..., None], axis=-1)[..., 0]
        if not legal.all():
            raise InputError(f"it returned the action {actions[~legal][0]}, which the action mask forbids.")

    def _as_labels(self, numbers: Array, rows: int) -> Array:
        """Numbers in the form that the labels have: whole ones exactly, and decimals to the policy's own precision."""
        if self._decimal_labels is None:
            return numbers.astype(np.int64) if numbers.dtype.kind == "f" and not (numbers % 1).any() else numbers
        precision = numbers.dtype.type if numbers.dtype.kind == "f" else np.float64
        by_value = {float(precision(label)): label for label in self._decimal_labels}
        chosen = self._shaped(numbers, (rows,), "actions").tolist()
        return np.array([by_value.get(number, str(number)) for number in chosen])

    def uniform(self, rows: int, allowed: Bools | None = None) -> Leaf:
        """The distribution of the `random` policy."""
        if self.kind != "Discrete" and allowed is None:
            return self._settled(Uniform(self.space, rows))
        return self._settled(Choice(self.even(rows, allowed), self.start))

    def even(self, rows: int, allowed: Bools | None) -> Floats:
        """[n, rows, *shape] the same probability for each allowed action."""
        if allowed is None:
            return np.full((self.n, rows), 1 / self.n)
        return np.ascontiguousarray(np.moveaxis(allowed, -1, 0) / allowed.sum(axis=-1))

    def _settled(self, leaf: Leaf) -> Leaf:
        return self._certain(leaf.mode()) if self.greedy else leaf

    def _certain(self, action: Array) -> Leaf:
        if self.kind != "Discrete":
            return Point(action, self.space)
        return Choice((np.arange(self.n)[:, None] + self.start == action).astype(np.float64), self.start)

    def _unwrap(self, output: Any, rows: int) -> Any:
        """Anything else as a Categorical, a Gaussian, a Leaf or an array."""
        if (torch := loaded_torch()) is not None and isinstance(output, torch.distributions.Distribution):
            return self._from_torch(output, rows)
        is_list = isinstance(output, list | tuple)
        if is_list and self.kind == "MultiDiscrete" and len(output) == self.sizes.size:
            parts = [part if isinstance(part, Categorical) else self._unwrap(part, rows) for part in output]
            if all(isinstance(part, Categorical) for part in parts):
                return self._side_by_side(parts, rows)
        try:
            values = to_numpy(output)
        except ValueError:  # Parts of different shapes, such as (action, value).
            values = np.array(None)
        if values.ndim == 0 and values.dtype.kind not in "biuf":
            raise _not_numbers("actions", f"a {type(output).__name__}")
        return values

    def _from_torch(self, output: Any, rows: int) -> Any:
        from .torch_distributions import Continuous, read

        if not isinstance(found := read(output), Continuous):
            return found
        if not self.continuous:
            raise InputError(f"it returned a continuous distribution, but the action space is {show(self.space)}.")
        precision = float(np.finfo(self.space["dtype"]).eps)
        return found.build(lambda values: self._shaped(values, (rows, *self.shape), "distribution"), precision)

    def _side_by_side(self, parts: list[Categorical], rows: int) -> Categorical:
        """One Categorical for a MultiDiscrete space, from one for each of its choices."""
        tables = [
            self._table(part, (rows, n), None) for part, n in zip(parts, self.sizes.ravel().tolist(), strict=True)
        ]
        return Categorical(probs=np.concatenate(tables).T)

    def _shaped(self, values: Array, shape: tuple[int, ...], what: str, hint: str = "") -> Array:
        """Axes of length 1 may be missing or extra, since that is never ambiguous."""
        if values.shape == shape:
            return values
        if values.shape[:1] != shape[:1] or [n for n in values.shape if n != 1] != [n for n in shape if n != 1]:
            raise InputError(
                f"the shape of its {what} is {values.shape}, but a batch of {shape[0]} on the action space "
                f"{show(self.space)} needs {shape}.{hint}"
            )
        return values.reshape(shape)

    def _choice(self, output: Categorical, rows: int, allowed: Bools | None) -> Leaf:
        if self.kind == "Box":
            raise InputError(f"it returned a Categorical, but the action space is {show(self.space)}.")
        if output.labels is not None:
            return self._labelled(output, output.labels, rows, allowed)
        table = self._table(output, (rows, *self.shape, self.n), allowed)
        if (
            self.kind == "MultiDiscrete"
            and table.swapaxes(0, 1)[:, np.greater_equal.outer(range(self.n), self.sizes)].any()
        ):
            raise InputError(f"it gives probability to actions outside {show(self.space)}.")
        return self._settled(Choice(table, self.start))

    def _table(self, output: Categorical, shape: tuple[int, ...], allowed: Bools | None) -> Floats:
        """Checked probabilities, with the last axis of `shape` moved to the front."""
        is_logits = output.probs is None
        what = "logits" if is_logits else "probabilities"
        given = _numbers(output.logits if is_logits else output.probs, what)
        if len(shape) > 2 and self.kind == "MultiDiscrete" and given.shape == (shape[0], self.sizes.sum()):
            given, flat = np.full(shape, -np.inf if is_logits else 0.0), given
            given[:, np.greater.outer(self.sizes, range(self.n))] = flat
        given = self._shaped(given, shape, what)
        table = np.array(given.T if given.ndim == 2 else np.moveaxis(given, -1, 0), dtype=np.float64, order="C")
        if is_logits:
            if allowed is not None:
                table[~np.moveaxis(allowed, -1, 0)] = -np.inf
            with np.errstate(invalid="ignore"):
                table -= table.max(axis=0)
            np.exp(table, out=table)
        total = _total(table)
        valid = total >= 1 if is_logits else (np.abs(total - 1) <= _SUM_TOLERANCE) & (table.min(axis=0) >= 0)
        if not valid.all():
            raise InputError(_fault(given[np.unravel_index(np.argmin(valid), valid.shape)], what))
        if allowed is not None and not is_logits:
            table *= np.moveaxis(allowed, -1, 0)
            if not (total := _total(table)).all():
                raise InputError("it gives no probability to any action that the action mask allows.")
        table /= total
        return table

    def _labelled(self, output: Categorical, own: Any, rows: int, allowed: Bools | None) -> Choice:
        """Reorder a policy's labelled columns as the space has them. A log's table omits those that it lacks."""
        if self.kind != "Discrete":
            raise InputError(f"labels= needs a Discrete action space, not {show(self.space)}.")
        known = self.labels or [str(self.start + k) for k in range(self.n)]
        codes = {label: code for code, label in enumerate(known)}
        names = [_label(label, codes) for label in (own.tolist() if hasattr(own, "tolist") else own)]
        places = np.array([codes.get(name, -1) for name in names])
        inside = places >= 0
        if len(set(names)) < len(names) or not (inside.all() if self.live else inside.any()):
            raise InputError(f"its labels {names[:12]} must be distinct, and name actions such as {list(known)[:12]}.")
        table = self._table(output, (rows, len(names)), None if allowed is None else allowed[:, places] & inside)
        if self.greedy:  # Before any column is dropped, since the most likely action may be in it.
            table = (np.arange(len(names))[:, None] == table.argmax(axis=0)).astype(np.float64)
        aligned = np.zeros((self.n, rows))
        aligned[places[inside]] = table[inside]
        return Choice(aligned, self.start, named=True)

    def _normal(self, output: Gaussian, rows: int) -> Normal:
        if not self.continuous:
            raise InputError(f"it returned a Gaussian, but the action space is {show(self.space)}.")
        given, std = _numbers(output.mean, "mean"), _numbers(output.std, "std")
        mean, spread = self._shaped(given, (rows, *self.shape), "mean").astype(np.float64), np.empty(given.shape)
        try:
            spread[...] = std
        except ValueError:
            raise InputError(f"its std has shape {std.shape}, which does not fit its mean's {given.shape}.") from None
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise InputError(
                "its Gaussian needs a finite mean and a finite std above 0, without NaN. "
                "For a policy with no noise, return the actions themselves."
            )
        return Normal(mean, spread.reshape(mean.shape))

    def _actions(self, values: Array, rows: int) -> Array:
        hint = " For probabilities or logits, return rollbook.Categorical." if self.kind == "Discrete" else ""
        is_like_chunk = values.ndim == 2 + len(self.shape) and values.shape[2:] == self.shape
        in_chunks = " If it returns several steps' actions, say how many to take in `chunk`." if is_like_chunk else ""
        values = self._shaped(_numbers(values, "actions"), (rows, *self.shape), "actions", hint + in_chunks)
        if self.continuous:
            valid = np.isfinite(values)
        else:
            valid = (values >= self.low) & (values <= self.high) & (values == np.floor(values))
        if not valid.all():
            raise InputError(f"it returned the action {values[~valid][0]}, which is not in {show(self.space)}.{hint}")
        return values.astype(self.space["dtype"])


class TextReader(Reader):
    """Reads outputs for a part of the action space that is text."""

    def __init__(self, space: Space) -> None:
        self.space, self.form = space, "actions"

    def read(self, output: Any, rows: int, allowed: Bools | None = None) -> Leaf:
        try:
            texts = as_text(output)
        except ValueError:
            raise InputError(f"its actions must be a list of str, but it gave {output!r:.80}.") from None
        return Point(self._shaped(texts, (rows,), "actions"), self.space)


def _total(table: Floats) -> Floats:
    return np.asarray(table[0] + table[1] if len(table) == 2 else np.cumsum(table, axis=0)[-1])


def _label(label: Any, known: dict[str, int]) -> str:
    """A label as text. A classifier may hold the action 1 as 1.0 or True."""
    is_whole = isinstance(label, bool | float | np.floating) and float(label).is_integer()
    return str(int(label)) if is_whole and str(label) not in known else str(label)


def _numbers(value: Any, what: str) -> Array:
    values = to_numpy(value)
    if values.dtype.kind not in "biuf":
        raise _not_numbers(what, f"a {type(value).__name__} holding {values.dtype}")
    return values


def _not_numbers(what: str, found: str) -> InputError:
    return InputError(
        f"its {what} must be an array of numbers, but it gave {found}. "
        "A policy returns rollbook.Categorical, rollbook.Gaussian, a torch distribution or an array of actions."
    )


def _fault(row: Array, what: str) -> str:
    shown = np.array2string(row, precision=4, threshold=12, separator=", ")
    if np.isnan(row).any():
        return f"its {what} {shown} hold NaN."
    if what == "logits":
        return f"its logits {shown} need a finite largest value."
    cause = "hold a negative value" if (row < 0).any() else f"sum to {row.sum():.6g}, not 1"
    return f"its probabilities {shown} {cause}. If they are logits, return Categorical(logits=...)."
