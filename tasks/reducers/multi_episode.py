"""Aggregators from one value an episode to a summary."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...storage.batch import Array, Floats
from ...storage.errors import suggest
from ..statistics.moments import Moments
from .single_episode import nan_rows, share_in

DEFAULT = ("mean", "std", "min", "max")
HISTOGRAM_BINS = 20


FROM_MOMENTS: dict[str, Callable[[Moments], Any]] = {
    "mean": lambda m: m.mean,
    "std": lambda m: m.std,
    "min": lambda m: m.low,
    "max": lambda m: m.high,
    "sum": lambda m: m.total,
    "count": lambda m: m.count,
}


def _interquartile_mean(values: Floats) -> Array:
    cut = len(values) // 4
    return np.asarray(np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0))


def _lower_tail_mean(values: Floats, share: float) -> Array:
    """The mean of the lowest `share` of episodes, rounded up to a whole number of them."""
    return np.asarray(np.sort(values, axis=0)[: max(math.ceil(round(share * len(values), 9)), 1)].mean(axis=0))


def _histogram(values: Floats, sizes: Floats | None = None) -> dict[str, Array]:
    """Equal bins from the least finite value to the greatest, over all elements."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    if high - low < HISTOGRAM_BINS * 4 * (grain := np.spacing(max(abs(low), abs(high)))):  # Too close to divide.
        low, high = low - (margin := max(0.5, HISTOGRAM_BINS * 4 * grain)), high + margin
    weights = None if sizes is None else np.broadcast_to(sizes, values.T.shape).T[np.isfinite(values)]
    counts, edges = np.histogram(finite, bins=HISTOGRAM_BINS, range=(low, high), weights=weights)
    return {"counts": counts, "edges": edges}


_FROM_VALUES: dict[str, Callable[[Floats], Any]] = {
    "median": lambda values: np.median(values, axis=0),
    "iqm": _interquartile_mean,
    "histogram": _histogram,
}
NAMES = (*FROM_MOMENTS, *_FROM_VALUES, "p90", "cvar10")


def from_values(name: str) -> Callable[[Floats], Any] | None:
    """The built-in of this name, if it is one that needs every episode's value."""
    if (share := share_in(name, "p")) is not None:
        return lambda values: np.quantile(values, share, axis=0)
    if tail := share_in(name, "cvar"):
        return lambda values: _lower_tail_mean(values, tail)
    return _FROM_VALUES.get(name)


def from_weighted_values(name: str, values: Floats, sizes: Floats) -> Any:
    """As `from_values`, where each [episode] stands for `sizes` of them."""
    if name == "histogram":
        return _histogram(values, sizes)
    share = 0.5 if name == "median" else share_in(name, "p")
    if share is not None:
        return np.quantile(values, share, axis=0, weights=sizes, method="inverted_cdf")
    start, stop = (0.25, 0.75) if name == "iqm" else (0.0, share_in(name, "cvar") or 0.0)
    order = np.argsort(values, axis=0)
    within = np.diff(np.clip(np.cumsum(sizes[order], axis=0) / sizes.sum(), start, stop), axis=0, prepend=start)
    return (np.take_along_axis(values, order, axis=0) * within).sum(axis=0) / (stop - start)


# Functions that do to single numbers just what a built-in does.
_ALIKE = {
    "mean": (np.mean,),
    "std": (np.std,),
    "median": (np.median,),
    "min": (min, np.min, np.amin),
    "max": (max, np.max, np.amax),
    "sum": (sum, np.sum),
    "count": (len,),
}


def built_in_like(function: object) -> str | None:
    """The built-in that `numpy.mean` or its like stands for."""
    return next((name for name, known in _ALIKE.items() if any(function is f for f in known)), None)


def checked(aggregators: Any) -> tuple[Any, ...]:
    """Functions and names of built-ins, from one, a list, or a dict by key. Raises ValueError."""
    if isinstance(aggregators, Mapping):
        checked(list(aggregators.values()))
        return (partial(_under_keys, dict(aggregators)),)
    listed = DEFAULT if aggregators is None else aggregators if isinstance(aggregators, list | tuple) else [aggregators]
    for one in listed:
        if not callable(one) and str(one) not in FROM_MOMENTS and from_values(str(one)) is None:
            raise ValueError(f"unknown aggregator {one!r}. {suggest(str(one), NAMES, most=24)}")
    return tuple(listed)


def _under_keys(aggregators: Mapping[str, Any], values: Any) -> dict[str, Any]:
    return {key: one(values) if callable(one) else apply(one, values)[one] for key, one in aggregators.items()}


def apply(aggregator: str | Callable[[Any], Any], values: Any) -> dict[str, Any]:
    """One aggregator's results by key. A function that returns no dict lends its own name."""
    if callable(aggregator):
        if isinstance(result := aggregator(values), Mapping):
            return {str(key): value for key, value in result.items()}
        name = built_in_like(aggregator) or getattr(aggregator, "__name__", "")
        return {name if name.isidentifier() else "value": result}
    rows = np.asarray(values, dtype=np.float64)
    if (is_nan := nan_rows(rows)) is not None:
        rows = rows[~is_nan]
    if not len(rows):
        return {aggregator: 0 if aggregator == "count" else None}
    function = from_values(aggregator)
    result = FROM_MOMENTS[aggregator](Moments.of(rows)) if function is None else function(rows)
    return {aggregator: result.item() if getattr(result, "ndim", None) == 0 else result}
