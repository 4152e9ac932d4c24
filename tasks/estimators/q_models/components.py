"""Reduces images to their main principal components, which makes the first layer of a network many times cheaper."""

import math
from dataclasses import dataclass

import numpy as np

from ....storage.batch import Array
from ....storage.spaces import Space, is_continuous, shape_of

COMPONENTS, FEWEST_PIXELS = 64, 512
_MOST_ROWS, _POWER_STEPS = 4096, 2


def is_image(space: Space) -> bool:
    """Whether a space is one large grid of numbers. In others, a single feature may matter however little it varies."""
    if space["type"] != "Box" or len(shape := shape_of(space)) < 2:
        return False
    return math.prod(shape) >= FEWEST_PIXELS and (is_continuous(space) or space["dtype"] == "uint8")


@dataclass(frozen=True, eq=False)
class Components:
    """`mean` is [feature], and `directions` is [feature, component]."""

    mean: Array
    directions: Array

    @staticmethod
    def of(rows: Array, seed: int) -> "Components":
        """By a randomized decomposition (Halko, Martinsson and Tropp, 2011) of some of [row, feature] `rows`."""
        rng = np.random.default_rng([seed, 2])
        some = rows[rng.permutation(len(rows))[:_MOST_ROWS]]
        mean = some.mean(axis=0)
        some -= mean
        basis = rng.standard_normal((some.shape[1], 2 * COMPONENTS), np.float32)
        for _ in range(_POWER_STEPS):
            basis = np.linalg.qr(some.T @ (some @ basis))[0]
        _, spreads, turns = np.linalg.svd(some @ basis, full_matrices=False)
        # A component that is only rounding would be blown up when the features are standardized.
        count = max(np.count_nonzero(spreads[:COMPONENTS] > 1e-3 * spreads[0]), 1)
        return Components(mean, basis @ turns[:count].T)

    def __call__(self, rows: Array) -> Array:
        return np.asarray((rows - self.mean) @ self.directions)
