"""Reducing stored episodes with the whole driving preset, beside just reading the same columns."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import Row, race, report

import rollbook as rb
from rollbook.storage.manifest import Manifest, publish_manifest
from rollbook.storage.shard import write_shard
from rollbook.storage.store import Store
from rollbook.tasks.reducers.episodes import columns_of
from rollbook.tasks.reducers.metric import STANDARD
from rollbook.tasks.reducers.presets import PRESETS

COLUMNS = columns_of([*STANDARD, *PRESETS["driving"].metrics])
SHARDS, STEPS_A_SHARD = 4, 250_000


def episodes(generator: np.random.Generator, mean_length: int) -> rb.Batch:
    """Flags and counts are mostly 0, and a scenario's facts hold for a whole episode, so these read quickly."""
    length = generator.integers(1, 2 * mean_length, STEPS_A_SHARD // mean_length)
    steps, ended = int(length.sum()), generator.random(len(length)) < 0.8
    columns = {"length": length, "terminated": ended, "truncated": ~ended}
    for name in (name for name in COLUMNS if name not in columns):
        key = name.removeprefix("info.")
        if key in ("arrive_dest", "crash", "out_of_road"):
            columns[name] = generator.random(steps) < 0.01
        elif key.startswith(("num_crash", "num_on", "cost")):
            columns[name] = generator.poisson(0.01, steps)
        elif key.startswith(("scenario", "curriculum", "track", "data", "num_stored")):
            columns[name] = np.repeat(generator.random(len(length)), length)
        else:
            columns[name] = generator.normal(size=steps)
    return rb.Batch(columns)


def row(folder: str, mean_length: int) -> Row:
    store, generator = Store.at(folder), np.random.default_rng(0)
    store.create()
    entries = [write_shard(store, f"k{n}", {"": episodes(generator, mean_length)})[""] for n in range(SHARDS)]
    publish_manifest(store, Manifest.of("drives", {}, entries))
    data = rb.open_dataset(folder, "drives")

    def reduce() -> float:
        shutil.rmtree(Path(folder, "derived"), ignore_errors=True)
        rb.reduce(data, presets=["driving"], threads=1)
        return data.steps

    def read() -> float:
        return sum(batch.steps for batch in data.batches(COLUMNS))

    reduce()  # Imports are not timed.
    ratios, note = race(reduce, read, rounds=9)
    work = f"Driving preset on stored steps, {mean_length} an episode"
    return Row(work, "reading its columns", ratios, at_least=0.7, note=note)


def rows() -> Iterator[Row]:
    for mean_length in (200, 20):
        with tempfile.TemporaryDirectory() as folder:
            yield row(folder, mean_length)


if __name__ == "__main__":
    report(rows)
