"""Applies the multi-episode aggregators that exist only inside an environment, such as lambdas."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...storage.errors import InputError
from ...storage.manifest import Part
from ..environments.reporters import MetricCore, aggregators_of
from ..reducers import multi_episode
from ..reducers.selection import Reported
from ..reducers.single_episode import nan_rows
from ..reducers.summary import plain
from ..usercode.code import user_traceback
from .recipe import Recipe
from .task import simulate


def summarize_reporters(recipe: Recipe, parts: Sequence[Part], wanted: Sequence[Reported]) -> dict[str, Any]:
    """For each reporter's key, its "results" by aggregator key, or else an "error"."""
    reporters = _reporters(recipe, range(0))
    summaries: dict[str, Any] = {}
    for reported in wanted:
        values = dict(pair for part in parts for pair in _episode_values(part, reported))
        if values and reported.key not in reporters:  # It is made in `reset` or `step`.
            reporters |= _reporters(recipe, range(first := min(values), first + 1))
        summaries[reported.key] = _summary(reporters.get(reported.key), reported, list(values.values()))
    return summaries


def _reporters(recipe: Recipe, episodes: range) -> dict[str, MetricCore]:
    return {key: reporter for registry in simulate(recipe, episodes) for key, reporter in registry.reporters.items()}


def _summary(reporter: MetricCore | None, reported: Reported, values: list[Any]) -> dict[str, Any]:
    if not values:
        return {"results": {}}
    if reporter is None:
        return {"error": "The environment did not make this reporter again. Make it in a constructor."}
    _, aggregators = aggregators_of(reporter)
    try:
        results = [multi_episode.apply(aggregators[place], list(values)) for place in reported.functions]
        return {"results": plain({key: value for result in results for key, value in result.items()}, "it")}
    except InputError as error:
        return {"error": str(error)}
    except Exception as error:
        return {"error": user_traceback(error)}


def _episode_values(part: Part, reported: Reported) -> Iterator[tuple[int, Any]]:
    """Each episode's number, and its value as the single-episode aggregator gave it."""
    batch, root = part.read(reported.columns), f"episode.{reported.key}"
    found: dict[int, dict[str, Any]] = {}
    for name in reported.columns:
        values = batch[name] if name not in batch.labels else np.array(batch.labels[name])[batch[name]]
        kept = batch.present(name) & (True if (is_nan := nan_rows(values)) is None else ~is_nan)
        rows = values[kept].tolist() if values.ndim == 1 else list(values[kept])
        for episode, value in zip(batch.index[kept].tolist(), rows, strict=True):
            found.setdefault(episode, {})[name.removeprefix(f"{root}.")] = value
    return ((episode, found[episode].get(root, found[episode])) for episode in sorted(found))
