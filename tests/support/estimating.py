"""Estimates on a batch in memory, and the same estimators as plain loops over episodes."""

import numpy as np

import rollbook as rb
from rollbook.storage.spaces import discrete
from rollbook.tasks.connectors.spec import ConnectorSpec
from rollbook.tasks.estimators.request import Request
from rollbook.tasks.estimators.results import answer
from rollbook.tasks.estimators.shards import merge_shards, sum_source
from rollbook.tasks.estimators.spec import EstimateSpec, QModel, Source, Target


class Held:
    def __init__(self, batch):
        self.batch = batch

    def read(self, columns):
        return self.batch


def batch_of(episodes, **columns):
    """From dicts of lists: reward `r`, the probabilities `pb` and `pe`, and model values `q` and `v`."""
    joined = {key: np.concatenate([np.asarray(e[key], float) for e in episodes]) for key in ("r", "pb", "pe", "q", "v")}
    ended = np.ones(len(episodes), bool)
    base = {"length": np.array([len(e["r"]) for e in episodes]), "terminated": ended, "truncated": ~ended}
    with np.errstate(divide="ignore"):
        base |= {"reward": joined.pop("r"), "log_prob": np.log(joined.pop("pb"))}
    base |= {f"info.{key}": values for key, values in joined.items()}
    return rb.Batch(base | {"action": np.zeros(len(base["reward"]), int)} | columns, spaces={"action": discrete(3)})


def from_columns(batch, shard_size=None, **spec):
    """The seven estimates of a `batch_of`, summed in shards and merged."""
    spec = EstimateSpec(q_model=QModel("columns", "info.q", "info.v"), **spec)
    size, models = shard_size or len(batch), {"q": {}, "behavior": None}
    parts = (Held(batch.select(slice(start, start + size))) for start in range(0, len(batch), size))
    targets = {"": Target(prob_column="info.pe")}
    shard_sums = [sum_source(Source(part, batch.spaces, ConnectorSpec()), targets, spec, models) for part in parts]
    return answer(spec, Request(), models, merge_shards(*shard_sums))[0]["estimates"]


def by_loops(episodes, gamma, clip=np.inf):
    """Each estimator straight from its definition, with episodes padded by steps of ratio 1 and reward 0."""
    longest = max(len(e["r"]) for e in episodes)

    def padded(key, fill):
        return np.array([[*e[key], *[fill] * (longest - len(e[key]))] for e in episodes], dtype=float)

    r, q, v, discount = padded("r", 0), padded("q", 0), padded("v", 0), gamma ** np.arange(longest)
    w = np.minimum(np.cumprod(padded("pe", 1) / padded("pb", 1), axis=1), clip)
    normal = w / w.mean(axis=0)

    def robust(w):
        before = np.hstack([np.ones((len(w), 1)), w[:, :-1]])
        return (w * (r - q) + before * v) @ discount

    return {
        "tis": w[:, -1] * (r @ discount),
        "pdis": (w * r) @ discount,
        "sntis": normal[:, -1] * (r @ discount),
        "snpdis": (normal * r) @ discount,
        "dm": v[:, 0],
        "dr": robust(w),
        "sndr": robust(normal),
    }


def random_episodes(seed, count, longest=6):
    rng = np.random.default_rng(seed)
    return [
        {key: rng.uniform(0.3, 0.7, n) if key[0] == "p" else rng.normal(size=n) for key in ("r", "pb", "pe", "q", "v")}
        for n in rng.integers(1, longest + 1, count)
    ]
