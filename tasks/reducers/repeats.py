"""Finds episodes that repeat exactly for a reason other than chance.

Repeats alone prove nothing: a small task with a random policy repeats all the time, and its
intervals are right. Two kinds are suspect.

- The policy leaves nothing to chance, and the environment seems to have only a few episodes in it:
  either the first observation decides the whole episode, or no episode is seen just once.
- The policy is random, and a sequence of actions recurs that is far too unlikely for that.
"""

import math
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ...storage.batch import Array, Batch, dimension
from ...storage.manifest import Manifest, Part
from ...storage.spaces import leaves
from ...storage.store import Store

Sample: TypeAlias = list[tuple[Part, int]]

MOST_EPISODES = 20_000
_MOST_BYTES = 256 << 20
_NOTABLE_SHARE = 0.05
_FALSE_ALARM = 1e-4
_CERTAIN_LOG_PROB = -0.01

_WHOLE = ("obs", "action", "reward", "final_obs")


def sample(store: Store, manifest: Manifest) -> Sample:
    """The first episodes, which are the ones examined: shards, and how many of each."""
    size = sum(entry.memory_bytes for entry in manifest.entries)
    count = min(MOST_EPISODES, max(manifest.episodes * _MOST_BYTES // max(size, 1), 16))
    parts = (part for part in manifest.parts(store) if part.first < count and part.entry.episodes)
    return [(part, min(part.entry.episodes, count - part.first)) for part in parts]


def repeats_warning(shards: Sample, *, simulated: bool) -> str | None:
    if not shards or not any(name.partition(".")[0] == "obs" for name in shards[0][0].layout.columns):
        return None
    layout, count = shards[0][0].layout, sum(size for _, size in shards)
    if not (simulated or "log_prob" in layout.columns):
        return None
    notable = _NOTABLE_SHARE * count
    # Most datasets are cleared here, by their cheapest columns.
    ends = np.concatenate([_fingerprints(part.read(["final_obs"], slice(size))) for part, size in shards])
    if count - len(np.unique(ends)) < notable:
        return None
    log_prob = np.concatenate([_log_prob(part.read(["log_prob"], slice(size))) for part, size in shards])
    actions = leaves(layout.spaces["action"], "action").values() if "action" in layout.spaces else ()
    is_density = any(leaf["type"] == "Box" and "float" in leaf["dtype"] for leaf in actions)
    certain = simulated and bool((log_prob == 0).all() if is_density else log_prob.mean() > _CERTAIN_LOG_PROB)
    # Each of the count² pairs of episodes matches with at most the probability of one's actions.
    unlikely = log_prob != 0 if is_density and simulated else log_prob < math.log(_FALSE_ALARM / count**2)
    if not certain and unlikely.sum() < notable:
        return None
    pairs = [(_fingerprints(batch), _starts(batch)) for batch in (p.read(_WHOLE, slice(n)) for p, n in shards)]
    episodes, starts = map(np.concatenate, zip(*pairs, strict=True))
    _, first, times = np.unique(episodes, return_index=True, return_counts=True)
    if certain:
        # One-step episodes with a random reward, as in a bandit, are soon all seen twice.
        exhausted = times.min() > 1 and sum(part.entry.steps - part.entry.episodes for part, _ in shards) > 0
        repeats = count - len(times) if exhausted or len(np.unique(starts)) == len(times) else 0
        cause = "The policy is deterministic: check that the environment uses its seed, and has enough scenarios."
    else:
        repeats = int((times - 1)[unlikely[first]].sum())
        cause = "Chance cannot explain that: check whether episodes were logged twice, or share a seed."
    if repeats < notable:
        return None
    return (
        f"{count - len(times):,} of the first {count:,} episodes are exact repeats of others, so there are only "
        f"{len(times):,} distinct ones and the intervals may be too narrow. {cause}"
    )


def _log_prob(batch: Batch) -> Array:
    """[episode] of all its actions; 0 where the policy gave no probabilities."""
    if "log_prob" not in batch:
        return np.zeros(len(batch))
    return np.add.reduceat(np.where(batch.present("log_prob"), batch["log_prob"], 0), batch.first_row)


def _starts(batch: Batch) -> Array:
    """[episode] a hash of the first observation."""
    first = {name: values[batch.first_row] for name, values in batch.columns.items() if name.partition(".")[0] == "obs"}
    return _fingerprints(replace(batch, columns={"length": np.ones_like(batch.length), **first}))


def _fingerprints(batch: Batch) -> Array:
    """[episode] a 64-bit hash of all the batch's columns."""
    hashes = np.zeros(len(batch), np.uint64)
    for name in sorted(batch.columns):
        rows = _row_hashes(batch[name])
        if dimension(name) == "step":
            rows = np.add.reduceat(_mixed(rows + batch.time.astype(np.uint64)), batch.first_row)
        hashes = _mixed(hashes + rows)
    return hashes


def _row_hashes(values: Array) -> Array:
    if values.dtype.kind == "T":
        texts = map(repr, values.tolist())
        return np.fromiter(map(hash, texts), np.int64, len(values)).view(np.uint64)
    raw = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    words = np.pad(raw, ((0, 0), (0, -raw.shape[1] % 8))).view(np.uint64)
    words += _mixed(np.arange(1, words.shape[1] + 1, dtype=np.uint64))
    return np.asarray(_mixed(words).sum(axis=1, dtype=np.uint64))


def _mixed(words: Array) -> Array:
    """Spread every bit over the word, in place."""
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        words ^= words >> np.uint64(31)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words
