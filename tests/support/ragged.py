"""Ragged episodes, as one batch and as plain lists for slow loops."""

import numpy as np
from hypothesis import strategies as st

import rollbook as rb
from rollbook.storage.spaces import box, discrete

lengths = st.lists(st.integers(1, 7), min_size=1, max_size=5)


def make_episodes(lengths, seed=0):
    """Each episode's `obs` has one row more than it has steps. No value is 0, so padding shows."""
    rng = np.random.default_rng(seed)
    return [
        {
            "obs": rng.uniform(1, 2, (length + 1, 2)).astype(np.float32),
            "action": rng.integers(1, 4, length),
            "reward": rng.uniform(1, 3, length),
            "terminated": place % 2 == 0,
        }
        for place, length in enumerate(lengths)
    ]


def as_batch(episodes):
    ended = np.array([episode["terminated"] for episode in episodes])
    columns = {name: np.concatenate([episode[name] for episode in episodes]) for name in ("action", "reward")}
    columns |= {
        "length": np.array([len(episode["reward"]) for episode in episodes]),
        "obs": np.concatenate([episode["obs"][:-1] for episode in episodes]),
        "final_obs": np.array([episode["obs"][-1] for episode in episodes]),
        "terminated": ended,
        "truncated": ~ended,
    }
    return rb.Batch(columns, spaces={"obs": box((2,), np.float32), "action": discrete(4)})
