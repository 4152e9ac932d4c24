"""The recent steps of running episodes, from which a live policy's views are made."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Array, Ints
from ...storage.errors import InputError
from ...storage.spaces import Space, box, leaves, shape_of
from ..batches.views import MAX_VIEW_STEPS, Views, leaf_names, renest


def info_values(infos: Sequence[Mapping[str, Any]], column: str) -> Array:
    """[rows, ...] float64 values of a column such as `info.speed`. Raises KeyError if an info lacks it."""

    def find(info: Any, path: str) -> Any:
        if not isinstance(info, Mapping):
            raise KeyError(path)
        outer, _, inner = path.partition(".")
        return info[path] if path in info or not inner else find(info[outer], inner)

    values = [find(info, column.removeprefix("info.")) for info in infos]
    if not values or any(value is None for value in values):
        raise KeyError(column)
    try:
        if (stacked := np.array(values)).dtype.kind in "biuf":
            return stacked.astype(np.float64)
    except ValueError:
        pass
    raise InputError(f"{column} must be numbers of one shape, but it is {values[0]!r:.80}.")


class History:
    """For each viewed column, a ring of the steps that its views reach back to, in each of `width` slots."""

    def __init__(self, views: Views, spaces: Mapping[str, Space], width: int) -> None:
        self._views, self._spaces, self._width = views, spaces, width
        known = {"reward": box((), np.float64), **leaves(spaces["obs"], "obs")}
        known |= leaves(spaces["action"], "action") | leaves(spaces["action"], "applied_action")
        self._names: dict[str, list[str]] = {}
        self._depths: dict[tuple[str, bool], int] = {}
        for key, view in views.items():
            column = view.data_col or key
            try:
                self._names[key] = [column] if column.startswith("info.") else leaf_names(column, known)
            except InputError as error:
                raise InputError(f"the view {key!r} cannot be given: {error}") from None
            if (depth := 1 - int(view.offsets.min())) > MAX_VIEW_STEPS:
                raise InputError(f"the view {key!r} reaches back more than the limit of {MAX_VIEW_STEPS:,} steps.")
            for name in self._names[key]:
                self._depths[name, view.absolute] = max(depth, self._depths.get((name, view.absolute), 1))
        self._infos = [name for name, _ in self._depths if name not in known]
        self._rings = {
            (name, absolute): np.zeros((width, depth, *shape_of(known[name])), known[name]["dtype"])
            for (name, absolute), depth in self._depths.items()
            if name in known
        }

    def record(self, slots: Ints, time: Ints, columns: Mapping[str, Array]) -> None:
        """Keep those of one step's columns that are viewed."""
        for (name, absolute), ring in self._rings.items():
            if (values := columns.get(name, columns.get(name.removeprefix("applied_")))) is not None:
                rows = time == 0 if absolute else slice(None)
                ring[slots[rows], time[rows] % ring.shape[1]] = values[rows]

    def record_infos(self, slots: Ints, time: Ints, infos: Sequence[Mapping[str, Any]]) -> None:
        """Keep the infos that came with the observations at `time`, which belong to the step before."""
        for name in self._infos:
            if not infos:
                raise InputError(f"a view asks for {name}, which `vectorization: native` does not give a policy.")
            if (name, False) not in self._rings:
                shape = _shape_at_reset(infos[:1], name)
                self._rings[name, False] = np.zeros((self._width, self._depths[name, False], *shape))
            if not (later := np.flatnonzero(time > 0)).size:
                continue
            try:
                values = info_values([infos[row] for row in later.tolist()], name)
            except KeyError:
                raise InputError(f"a view asks for {name}, which the last step's info lacks.") from None
            if values.shape[1:] != self._rings[name, False].shape[2:]:
                raise InputError(f"a view asks for {name}, whose shape {values.shape[1:]} reset's info must have too.")
            self.record(slots[later], time[later] - 1, {name: values})

    def inputs(self, slots: Ints, time: Ints) -> dict[str, Any]:
        result = {}
        for key, view in self._views.items():
            steps, parts = view.steps(time), {}
            for name in self._names[key]:
                ring = self._rings[name, view.absolute]
                parts[name] = view.arrange(ring[slots[:, None], np.maximum(steps, 0) % ring.shape[1]], steps < 0)
            result[key] = renest(view.data_col or key, parts, self._spaces)
        return result


def _shape_at_reset(infos: Sequence[Mapping[str, Any]], name: str) -> tuple[int, ...]:
    """The padding on a first step needs a shape before any step has shown one."""
    try:
        return info_values(infos, name).shape[1:]
    except KeyError:
        return ()
