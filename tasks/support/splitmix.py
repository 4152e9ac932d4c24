"""SplitMix64 (Steele, Lea and Flood, 2014), behind seeds, noise and hashes: near inputs give unrelated outputs.

Stored datasets grow by it, so it cannot change.
"""

import numpy as np
from numpy.typing import NDArray

from ...storage.batch import Array, Floats

Words = NDArray[np.uint64]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mix(words: Words) -> Words:
    """Spread every bit over its word, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words


def scramble(numbers: Array) -> Words:
    """As `mix`, on a copy of any whole numbers. Unlike `mix`, it does not leave 0 as it is."""
    return mix(numbers.astype(np.uint64) + GOLDEN)


def uniform(words: Words) -> Floats:
    """Mixed words as numbers strictly between 0 and 1."""
    return ((words >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52
