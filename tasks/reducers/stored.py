"""Finds a result's samples again, from the store alone. It runs no user code."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache as remembered
from functools import partial
from typing import Any, Literal

import numpy as np

from ...storage import cache
from ...storage.batch import Bools, Ints
from ...storage.keys import content_key, derived_key
from ...storage.manifest import Manifest, Part
from ...storage.store import Store
from ..batches.columns import short_name, stored_column, unit_keys
from ..batches.units import Unit, UnitSearch, id_columns
from ..statistics.sample import Sample
from ..statistics.scale import Scale
from .episodes import reduce_shard
from .metric import LOST, RETURN, STANDARD, EpisodeValues, Metric, columns_in
from .series import groups, is_text, paid_in, series_name, split


def locator(metrics: Sequence[Metric]) -> dict[str, Any]:
    """A result's `episode_values`: all that names the values under `derived/`, or computes them again."""
    definitions = {metric.name: metric.definition for metric in metrics}
    return {"key": derived_key(definitions), "metrics": definitions}


def values_key(part: Part, located: Mapping[str, Any]) -> str:
    """Where one shard's values are kept."""
    columns = {column for definition in located["metrics"].values() for column in columns_in(definition)}
    return content_key("reduce", part.identity(columns), located["key"])


def has_starts(manifest: Manifest) -> bool:
    """Whether each episode's start is stored: its seed, or a number that stands for one."""
    columns = manifest.layout.columns
    return "seed" in columns and "has.seed" not in columns


def load_samples(
    store: Store, manifest: Manifest, located: Mapping[str, Any] | None, wanted: Mapping[str, Collection[str]] | None
) -> dict[str, Sample]:
    """By name, each series that has one number an episode.

    Args:
        located: See `locator`. Without it, the standard metrics.
        wanted: By metric, the names of the series to load, or None for all. Where `derived/` has lost the values of
            a user's function, they are left out.
    """
    located = located or locator(_standard_metrics(store, manifest))
    metrics = [Metric.stored(name, definition) for name, definition in located["metrics"].items()]
    metrics = [metric.bounded(manifest.layout) for metric in metrics if wanted is None or metric.name in wanted]
    shards: dict[str, list[EpisodeValues]] = {metric.name: [] for metric in metrics}
    for part in (parts := manifest.parts(store)):
        try:
            values = {
                name: _with_losses(own, part) for name, own in cache.load(store, values_key(part, located)).items()
            }
        except KeyError:
            values = reduce_shard(part, [metric for metric in metrics if metric.single_episode != LOST])
        shards = {name: found for name, found in shards.items() if name in values}
        for name, found in shards.items():
            found.append(values[name])
    starts = np.concatenate([part.read(["seed"])["seed"] for part in parts]) if has_starts(manifest) else None
    waiting, unstored = waiting_and_unstored(manifest)
    stopped, read_ids = manifest.layout.notes.get("stopped"), remembered(partial(_ids, parts))
    return {
        name: replace(sample, starts=starts, stopped=stopped, unstored=unstored, ids=partial(read_ids, metric.unit))
        for metric in metrics
        if shards.get(metric.name)
        for name, sample in samples_of(metric, joined(shards[metric.name]), wanted and wanted[metric.name], waiting)
    }


def _standard_metrics(store: Store, manifest: Manifest) -> list[Metric]:
    search = UnitSearch.of(manifest.layout, RETURN.of, ())
    unit = search.run(manifest.parts(store)) if search else Unit.of_tasks(manifest.layout)
    return [replace(metric, unit=unit) for metric in STANDARD if set(metric.of) <= manifest.layout.columns.keys()]


def _ids(parts: Sequence[Part], unit: Unit | Literal[False] | None) -> dict[str, Ints]:
    """See `Sample.ids`. Episodes that have a unit can be paired by nothing else."""
    layout = parts[0].layout
    if unit is None:
        columns = id_columns(layout)
    else:
        columns = [unit.column] if unit and unit.reason in ("declared", "assigned", "alike") else []

    def keys(column: str) -> Ints:
        return np.concatenate([unit_keys(part.read([stored_column(column)]), column, required=False) for part in parts])

    return {short_name(layout, column): keys(column) for column in columns}


def waiting_and_unstored(manifest: Manifest) -> tuple[int, int]:
    """How many of a log's unfinished episodes only wait for a late reward, and how many its import left out."""
    told = manifest.layout.notes.get("import", {})
    return told.get("waiting", 0), told.get("skipped", 0)


def lacking_column(metric: Metric, found: EpisodeValues) -> Bools | None:
    """See `Sample.lacking`. A user's function decides for itself which episodes count."""
    is_built_in = isinstance(metric.single_episode, str) and metric.single_episode != LOST
    return ~(found["present"] | found["lost"] | found["unfinished"]) if is_built_in else None


def _with_losses(found: Any, part: Part) -> EpisodeValues:
    """Values that an earlier release kept do not say why an episode has none."""
    if "lost" not in found:
        unfinished = ~found["present"] & ~part.read(["terminated", "truncated"]).finished
        found |= {"unfinished": unfinished, "lost": ~found["present"] & ~unfinished & (found["nan"] > 0)}
    return found  # type: ignore[no-any-return]


def joined(shards: Sequence[EpisodeValues]) -> EpisodeValues:
    """One metric's values over several shards."""
    # Where a function was never called, nothing says what shape its values have.
    model = next((shard["values"] for shard in shards if shard["present"].any()), shards[0]["values"])
    filler = np.array("" if model.dtype.kind == "T" else np.nan, model.dtype)
    values = [
        shard["values"]
        if shard["present"].any()
        else np.broadcast_to(filler, (len(shard["present"]), *model.shape[1:]))
        for shard in shards
    ]
    whole: EpisodeValues = {
        "values": np.concatenate(values),
        "present": np.concatenate([shard["present"] for shard in shards]),
        "lost": np.concatenate([shard["lost"] for shard in shards]),
        "unfinished": np.concatenate([shard["unfinished"] for shard in shards]),
        "nan": sum(shard["nan"] for shard in shards),
        "rows": sum(shard["rows"] for shard in shards),
        "gaps": sum(shard["gaps"] for shard in shards),
    }
    for key in ("group", "grouped", "unit", "size", "per"):
        if key in shards[0]:
            whole[key] = np.concatenate([shard[key] for shard in shards])
    if paid := paid_in(shards):
        whole["paid"] = paid
    return whole


def samples_of(
    metric: Metric, found: EpisodeValues, wanted: Container[str] | None = None, waiting: int = 0
) -> Iterator[tuple[str, Sample]]:
    """Each series of a metric, by name. A vector has none.

    The last `waiting` of the unfinished episodes are not lost. A lost one whose group is unknown counts in each.
    """
    lost = found["lost"].copy()
    lost[np.flatnonzero(found["unfinished"])[::-1][waiting:]] = True
    values, name = found["values"], metric.name
    texts = sorted(text for text, _ in split(values, found["present"], name)) if is_text(found) else [None]
    units = found["unit"] if metric.unit else None
    for group, places in groups(name, found) if values.ndim == 1 else ():
        own = lost if group is None else lost & (~found["grouped"] | found["unfinished"] | (found["group"] == group))
        scale = (
            Scale() if is_text(found) else (metric if group is None else metric.for_segment).scale(found.get("paid"))
        )
        lacking = lacking_column(metric, found) if group is None else None
        for text in texts:
            if wanted is None or series_name(name, group, text) in wanted:
                series = np.full(len(values), np.nan)
                series[places] = values[places] if text is None else values[places] == text
                sample = Sample(series, scale, units, found.get("size"), lost=own, lacking=lacking, tasks=metric.tasks)
                yield series_name(name, group, text), sample.per(found["per"]) if metric.per else sample
