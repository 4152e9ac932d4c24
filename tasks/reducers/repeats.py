"""Finds episodes that repeat exactly for a reason other than chance.

Repeats alone prove nothing: a small task with a random policy repeats all the time, and its
intervals are right. Two kinds are suspect.

- In a simulation, the policy adds no chance, and the environment seems to have only a few episodes
  in it: either the first observation decides the whole episode, or no episode is seen just once.
- In a log, a sequence of actions recurs that is far too unlikely for that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ...storage.batch import Array, Batch, dimension, root_of
from ...storage.manifest import Manifest, Part
from ...storage.spaces import is_continuous, leaves
from ...storage.store import Store
from ..support.splitmix import mix

Shares: TypeAlias = list[tuple[Part, int]]

MOST_EPISODES = 20_000
_MOST_BYTES = 256 << 20
_NOTABLE_SHARE = 0.05
_FALSE_ALARM = 1e-4
_CERTAIN_LOG_PROB = -0.01

_WHOLE = ("obs", "action", "reward", "final_obs")


def first_episodes(store: Store, manifest: Manifest) -> Shares:
    """The first episodes, which are the ones examined: shards, and how many of each."""
    size = sum(entry.memory_bytes for entry in manifest.entries)
    count = min(MOST_EPISODES, max(manifest.episodes * _MOST_BYTES // max(size, 1), 16))
    parts = (part for part in manifest.parts(store) if part.first < count and part.entry.episodes)
    return [(part, min(part.entry.episodes, count - part.first)) for part in parts]


def repeats_warning(shards: Shares, *, simulated: bool) -> str | None:
    if not shards or not any(root_of(name) == "obs" for name in shards[0][0].layout.columns):
        return None
    count = sum(size for _, size in shards)
    notable = _NOTABLE_SHARE * count
    # Most datasets are cleared here, by their cheapest columns.
    if (
        count - len(np.unique(_each(shards, ["final_obs"] if simulated else ["final_obs", "reward"], _fingerprints)))
        < notable
    ):
        return None
    log_prob = _each(shards, ["log_prob"], _log_prob)
    hashes = _simulated_repeats(shards, log_prob) if simulated else _logged_repeats(shards, log_prob, notable)
    cause = "that the environment uses its seed and has enough scenarios" if simulated else "for episodes logged twice"
    if hashes is None or count - (distinct := len(np.unique(hashes))) < notable:
        return None
    return (
        f"{count - distinct:,} of the first {count:,} episodes are exact repeats of others, so there are only "
        f"{distinct:,} distinct ones and the intervals may be too narrow. Check {cause}."
    )


def _simulated_repeats(shards: Shares, log_prob: Array) -> Array | None:
    """The episodes' hashes, unless their repeats are natural."""
    actions = leaves(shards[0][0].layout.spaces["action"], "action").values()
    continuous = any(map(is_continuous, actions))
    is_certain = (log_prob == 0).all() if continuous else log_prob.mean() > _CERTAIN_LOG_PROB
    if not (is_certain or continuous):
        return None
    # Sampled continuous actions never repeat, but a simulator that drives itself ignores them.
    hashes = _each(shards, [name for name in _WHOLE if is_certain or name != "action"], _fingerprints)
    _, times = np.unique(hashes, return_counts=True)
    # One-step episodes with a random reward, as in a bandit, are soon all seen twice.
    exhausted = times.min() > 1 and any(part.entry.steps > part.entry.episodes for part, _ in shards)
    return hashes if exhausted or len(np.unique(_each(shards, ["obs"], _starts))) == len(times) else None


def _logged_repeats(shards: Shares, log_prob: Array, notable: float) -> Array | None:
    # Each of the n² pairs of episodes matches with at most the probability of one's actions.
    unlikely = log_prob < math.log(_FALSE_ALARM / len(log_prob) ** 2)
    if unlikely.sum() < notable:
        return None
    hashes = _each(shards, _WHOLE, _fingerprints)
    return hashes if unlikely.sum() - len(np.unique(hashes[unlikely])) >= notable else None


def _each(shards: Shares, columns: Sequence[str], function: Callable[[Batch], Array]) -> Array:
    return np.concatenate([function(part.read(columns, slice(size))) for part, size in shards])


def _log_prob(batch: Batch) -> Array:
    """[episode] of all its actions; 0 where the policy gave no probabilities."""
    if "log_prob" not in batch:
        return np.zeros(len(batch))
    return np.add.reduceat(np.where(batch.present("log_prob"), batch["log_prob"], 0), batch.first_row)


def _starts(batch: Batch) -> Array:
    """[episode] a hash of the first observation."""
    first = {name: values[batch.first_row] for name, values in batch.columns.items() if root_of(name) == "obs"}
    return _fingerprints(replace(batch, columns={"length": np.ones_like(batch.length), **first}))


def _fingerprints(batch: Batch) -> Array:
    """[episode] a 64-bit hash of all the batch's columns."""
    hashes = np.zeros(len(batch), np.uint64)
    for name in sorted(batch.columns):
        rows = _row_hashes(batch[name])
        if dimension(name) == "step":
            rows = np.add.reduceat(mix(rows + batch.time.astype(np.uint64)), batch.first_row)
        hashes = mix(hashes + rows)
    return hashes


def _row_hashes(values: Array) -> Array:
    if values.dtype.kind == "T":
        texts = map(repr, values.tolist())
        return np.fromiter(map(hash, texts), np.int64, len(values)).view(np.uint64)
    raw = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    words = np.pad(raw, ((0, 0), (0, -raw.shape[1] % 8))).view(np.uint64)
    words += mix(np.arange(1, words.shape[1] + 1, dtype=np.uint64))
    return np.asarray(mix(words).sum(axis=1, dtype=np.uint64))
