"""Aggregators from one value an episode to a summary."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...storage.batch import Array, Floats
from ...storage.errors import suggest
from ..statistics import quantiles, tails
from ..statistics.moments import Moments
from ..statistics.passes import Pass
from ..statistics.sample import Sample
from ..statistics.scale import Interval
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


def _histogram(values: Floats, sizes: Floats | None) -> dict[str, Array]:
    """Equal bins from the least finite value to the greatest, over all elements."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    if high - low < HISTOGRAM_BINS * 4 * (grain := np.spacing(max(abs(low), abs(high)))):  # Too close to divide.
        low, high = low - (margin := max(0.5, HISTOGRAM_BINS * 4 * grain)), high + margin
    weights = None if sizes is None else np.broadcast_to(sizes, values.T.shape).T[np.isfinite(values)]
    counts, edges = np.histogram(finite, bins=HISTOGRAM_BINS, range=(low, high), weights=weights)
    return {"counts": counts, "edges": edges}


# From [episode, ...] values, and how many episodes each stands for.
FromValues: TypeAlias = Callable[[Floats, Floats | None], Any]

_FROM_VALUES: dict[str, FromValues] = {
    "median": partial(quantiles.quantile, share=0.5),
    "iqm": quantiles.interquartile_mean,
    "histogram": _histogram,
}
NAMES = (*FROM_MOMENTS, *_FROM_VALUES, "p90", "cvar10", "pass@3", "pass^3")


def from_values(name: str, better: str | None = None) -> FromValues | None:
    """The built-in of this name, if it is one that needs every episode's value. `cvar` takes the worse tail."""
    if (share := share_in(name, "p")) is not None:
        return partial(quantiles.quantile, share=share)
    if tail := share_in(name, "cvar"):
        return partial(quantiles.upper_tail_mean if better == "lower" else quantiles.lower_tail_mean, share=tail)
    return _FROM_VALUES.get(name)


def is_tail_mean(name: object) -> bool:
    return isinstance(name, str) and bool(share_in(name, "cvar"))


# From a sample, and the chance that its interval may miss.
Statistic: TypeAlias = Callable[[Sample, float], Interval]

PLAIN_MEAN = "plain_mean"  # It stands beside a mean that a proxy has adjusted.
# These describe the sample itself, and so have no interval.
FACTS = ("min", "max", "sum", "count")
_STATISTICS: dict[str, Statistic] = {
    PLAIN_MEAN: Sample.mean,
    "std": tails.spread,
    "median": partial(tails.quantile, share=0.5),
    "iqm": tails.interquartile_mean,
}


def statistic(name: str, better: str | None = None) -> Statistic | None:
    """The built-in of this name with its interval, if it gives one number."""
    if name == "mean":
        return Sample.mean
    of_values = _of_values(name, better)
    return of_values and (lambda sample, alpha: of_values(sample.unadjusted, alpha))


def _of_values(name: str, better: str | None) -> Statistic | None:
    """No proxy adjusts these."""
    if name in FACTS:
        return lambda sample, _: Interval(float(FROM_MOMENTS[name](sample.moments())))
    if (share := share_in(name, "p")) is not None:
        return partial(tails.quantile, share=share)
    if tail := share_in(name, "cvar"):
        return partial(tails.tail_mean, share=tail, highest=better == "lower")
    return Pass.named(name) or _STATISTICS.get(name)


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
        if Pass.named(one):
            raise ValueError(f"{one} needs each episode's task, so it goes in a list under the job's `metrics`.")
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
    result = FROM_MOMENTS[aggregator](Moments.of(rows)) if function is None else function(rows, None)
    return {aggregator: result.item() if getattr(result, "ndim", None) == 0 else result}
