"""Stores given episodes as a dataset, cut into shards anywhere."""

import tempfile
from itertools import pairwise

import numpy as np

import rollbook as rb
from rollbook.storage.manifest import Manifest, publish_manifest
from rollbook.storage.shard import write_shard
from rollbook.storage.store import Store


def batch_of(episodes, **per_episode):
    """From a list of {column: one value a step}, where None is absent. Each episode terminates, unless told."""
    length = np.array([len(next(iter(episode.values()))) for episode in episodes])
    columns = {"length": length, "terminated": length > 0, "truncated": length < 0}
    for name in dict.fromkeys(name for episode in episodes for name in episode):
        rows = [x for episode, n in zip(episodes, length, strict=True) for x in episode.get(name, [None] * n)]
        filler = next((x for x in rows if x is not None), 0.0)  # A real value, so that reading it would show.
        columns[name] = np.array([filler if x is None else x for x in rows])
        if any(x is None for x in rows):
            columns[f"has.{name}"] = np.array([x is not None for x in rows])
    return rb.Batch(columns | {name: np.array(values) for name, values in per_episode.items()})


def stored(folder, *batches):
    store = Store.at(tempfile.mkdtemp(dir=folder))
    store.create()
    entries = [write_shard(store, f"k{number}", {"": batch})[""] for number, batch in enumerate(batches)]
    publish_manifest(store, Manifest.of("d", {}, entries))
    return rb.open_dataset(store.location, "d")


def cut(batch, boundaries):
    edges = sorted({0, len(batch), *(boundary % len(batch) for boundary in boundaries)})
    return [batch.select(slice(*pair)) for pair in pairwise(edges)]
