"""Gives an estimate's connectors the statistics of its dataset, where the job leaves them out."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np

from ...storage.errors import InputError
from ...storage.keys import content_key, derived_key
from ...storage.manifest import Manifest
from ...storage.store import Store
from ...tasks.connectors.observations import merge_spreads, spreads_of
from ...tasks.connectors.spec import ConnectorSpec
from ...tasks.estimators.spec import Source
from ...tasks.statistics.moments import Moments
from ..engine.graph import Plan, Work, merge_tree

_Spreads = Mapping[str, Sequence[Any]]  # Each column's `Moments` as a tuple, which a store can keep.


def fit_connectors(connectors: ConnectorSpec, manifest: Manifest, store: Store) -> Plan[ConnectorSpec]:
    """A piece's statistics are those of the finished episodes, as the pieces before it leave them."""
    while (place := connectors.unfitted()) is not None:
        before = connectors.before(place)
        shards = [
            Work(
                derived_key(["spreads", before.key, part.identity(), part.first]),
                partial(_measure, Source(part, manifest.layout.spaces, before)),
                cache=store,
            )
            for part in manifest.parts(store)
        ]
        merged = merge_tree(_merge, shards) if shards else Work(content_key("no spreads"), _merge)
        [arguments] = yield [Work(content_key("statistics", merged.key), _statistics, (merged,), cache=store)]
        connectors = connectors.fitted(place, arguments)
    return connectors


def _measure(source: Source) -> _Spreads:
    batch = source.read(["obs"])
    batch = batch if batch.finished.all() else batch.select(batch.finished)
    return {name: astuple(spread) for name, spread in spreads_of(batch).items()} if len(batch) else {}


def _merge(*parts: _Spreads) -> _Spreads:
    merged = merge_spreads({name: Moments(*fields) for name, fields in part.items()} for part in parts)
    return {name: astuple(spread) for name, spread in merged.items()}


def _statistics(merged: _Spreads) -> dict[str, Any]:
    if not (spreads := {name: Moments(*fields) for name, fields in merged.items()}):
        raise InputError(
            "normalize_observations found no amounts in any finished episode. If the observations are all "
            "discrete, put flatten_observations before it."
        )
    return {
        "mean": {name: np.asarray(spread.mean).tolist() for name, spread in spreads.items()},
        "std": {name: spread.std.tolist() for name, spread in spreads.items()},
    }
