"""Finds a result's per-episode values again, from the store alone. It runs no user code."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ...storage import cache
from ...storage.batch import Floats
from ...storage.keys import content_key, derived_key
from ...storage.manifest import Manifest, Part
from ...storage.store import Store
from .episodes import reduce_shard
from .metric import STANDARD, EpisodeValues, Metric, columns_in
from .series import groups, is_text, series_name, split


def locator(metrics: Sequence[Metric]) -> dict[str, Any]:
    """A result's `episode_values`: all that names the values under `derived/`, or computes them again."""
    definitions = {metric.name: metric.definition for metric in metrics}
    return {"key": derived_key(definitions), "metrics": definitions}


def values_key(part: Part, located: Mapping[str, Any]) -> str:
    """Where one shard's values are kept."""
    columns = {column for definition in located["metrics"].values() for column in columns_in(definition)}
    return content_key("reduce", part.identity(columns), located["key"])


def load_episode_values(
    store: Store, manifest: Manifest, entry: Mapping[str, Any] | None = None, names: Iterable[str] | None = None
) -> dict[str, Floats]:
    """[episode, ...] for each name in a result's `counts`, NaN where absent.

    Args:
        entry: The dataset's entry in a result. Without it, the standard metrics.
        names: Only these. Where `derived/` has lost the values of a user's function, they are left out.
    """
    standard = [metric for metric in STANDARD if set(metric.of) <= manifest.layout.columns.keys()]
    located = (entry or {}).get("episode_values") or locator(standard)
    wanted = None if names is None else set(names)
    metrics = {
        name: Metric.built_in(name, definition)
        for name, definition in located["metrics"].items()
        if wanted is None or any(series.startswith(name) for series in wanted)
    }
    shards: dict[str, list[EpisodeValues]] = {name: [] for name in metrics}
    for part in manifest.parts(store):
        try:
            values = cache.load(store, values_key(part, located))
        except KeyError:
            values = reduce_shard(part, [metric for metric in metrics.values() if metric is not None])
        shards = {name: found for name, found in shards.items() if name in values}
        for name, found in shards.items():
            found.append(values[name])
    every = (pair for name, found in shards.items() if found for pair in _series(name, joined(found), wanted))
    return dict(every)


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
        "nan": sum(shard["nan"] for shard in shards),
        "rows": sum(shard["rows"] for shard in shards),
        "gaps": sum(shard["gaps"] for shard in shards),
    }
    if "group" in shards[0]:
        whole["group"] = np.concatenate([shard["group"] for shard in shards])
        whole["grouped"] = np.concatenate([shard["grouped"] for shard in shards])
    return whole


def _series(name: str, found: EpisodeValues, wanted: set[str] | None) -> Iterator[tuple[str, Floats]]:
    values = found["values"]
    texts = sorted(text for text, _ in split(values, found["present"], name)) if is_text(found) else [None]
    for group, places in groups(name, found):
        for text in texts:
            if wanted is None or series_name(name, group, text) in wanted:
                series = np.full(values.shape, np.nan)
                series[places] = values[places] if text is None else values[places] == text
                yield series_name(name, group, text), series
