"""When a growing sample is looked at, and how strict each look must be for all of them to hold together."""

import math
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ...storage.batch import Floats
from ...storage.notes import StopNote
from .intervals import anytime_alpha

FIRST_LOOK = 20  # A smaller sample says too little of its own skew.
GROWTH = 1.15

# Stopping at a narrow interval favours the samples that understate the spread. So such an interval uses only this
# share of its `alpha`, which was chosen by simulation.
WIDTH_ALPHA_SHARE = 0.6

_NODES = 128


@dataclass(frozen=True)
class Looks:
    """The looks of a study of at most `most` episodes.

    Attributes:
        anytime: Whether the intervals must also hold if `most` is raised later.
        step: Every look is at a multiple of this, so that all tasks have had equally many tries.
        first: The episodes at the first look.
    """

    most: int
    anytime: bool = False
    step: int = 1
    first: int = FIRST_LOOK

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """The number of episodes at each look."""
        counts, count = [], self.first
        while count * math.sqrt(GROWTH) < self.most:
            counts.append(min(math.ceil(count / self.step) * self.step, self.most))
            count = round(count * GROWTH)
        return tuple(dict.fromkeys((*counts, self.most)))

    def alpha_at(self, episodes: int, alpha: float) -> float:
        """The `alpha` for the interval at one look, such that any look's interval misses with chance `alpha`."""
        if self.anytime:
            return anytime_alpha(alpha, episodes)
        spent = _spending_alphas(self.counts, alpha)
        return spent.get(episodes, min(spent.values()))


def allowing_for_looks(stopped: StopNote | None, alpha: float) -> float:
    """The `alpha` for an interval from a dataset. It is smaller if a rule stopped the dataset."""
    if stopped is None:
        return alpha
    if stopped["until"] == "half_width":
        return alpha * WIDTH_ALPHA_SHARE
    return Looks(stopped["most"], stopped["anytime"], stopped.get("step", 1)).alpha_at(stopped["episodes"], alpha)


@cache
def _spending_alphas(counts: tuple[int, ...], alpha: float) -> dict[int, float]:
    """By count. Each look spends a share of `alpha` in proportion to the episodes it adds (Lan and DeMets, 1983).

    The running sum is a Brownian motion. Its density, over the paths that no bound has stopped yet, is carried from
    look to look by quadrature (Armitage, McPherson and Rowe, 1969).
    """
    from scipy.optimize import brentq
    from scipy.special import ndtr

    def overspent(bound: float, sums: Floats, chances: Floats, spread: float, share: float) -> float:
        return float(2 * chances @ ndtr((sums - bound) / spread)) - share

    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    sums, chances = np.zeros(1), np.ones(1)
    alphas = {}
    for before, count in zip((0, *counts), counts, strict=False):
        spread, share = math.sqrt(count - before), alpha * (count - before) / counts[-1]
        bound = brentq(overspent, 0, 12 * math.sqrt(count), args=(sums, chances, spread, share))
        alphas[count] = 2 * float(ndtr(-bound / math.sqrt(count)))
        steps = (bound * nodes[:, None] - sums) / spread
        density = np.exp(-(steps**2) / 2) @ chances / (spread * math.sqrt(2 * math.pi))
        sums, chances = bound * nodes, density * bound * weights
    return alphas
