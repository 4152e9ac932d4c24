"""Learns, round by round, a law of the parameters under which a rare failure is common.

Fresh episodes from that law then give the rate. They are weighted, so a poor law costs episodes and adds no bias.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ...storage.batch import Bools, Floats, Ints
from .failure_regions import Regions, fit_regions
from .intervals import critical
from .looks import WIDTH_ALPHA_SHARE
from .mixtures import Mixture

# How a search ends. With any but the first, the rate is then sampled plainly.
FOUND, COMMON, NO_ROOM, NONE_SEEN, NOT_DECIDED = "found", "common", "no room", "none seen", "not decided"

FEWEST_FRESH = 600  # Fewer weighted episodes too often lack the heavy ones.
_PLAIN_ROUND, _WIDE_ROUND, _ROUND = 200, 400, 300
_MOST_WIDE_ROUNDS, _FEWEST_AIMED_ROUNDS, _MOST_AIMED_ROUNDS = 10, 2, 10
LEAST_ROOM = 2 * (_PLAIN_ROUND + _WIDE_ROUND + _ROUND)  # Learning takes at most half of the episodes.
_WIDE = 2.5
_PLAIN_SHARE, _WIDE_SHARE, _WIDE_SHARE_LEARNING = 0.1, 0.1, 0.4
_FAILURES_TO_FIT = 15
# If fewer of the episodes that are aimed at failures do fail, something else decides. The weights are then so uneven
# that intervals miss.
_LEAST_HITS = 0.2


@dataclass(frozen=True, eq=False)
class Round:
    """Episodes from one law. `points` is [episode, parameter], and `parts` says which part of it each came from."""

    law: Mixture
    points: Floats
    failed: Bools
    parts: Ints


@dataclass
class Search:
    """The first round is plain, the next are wide until enough have failed, and the rest aim at those failures.

    Attributes:
        most: Episodes, for the learning and the estimate together.
        half_width: From a rate, the reach that its interval should have.
        outcome, law: Once it has ended, how; and if it is `FOUND`, the law to estimate from.
    """

    parameters: int
    most: int
    half_width: Callable[[float], float]
    alpha: float = 0.05
    rounds: list[Round] = field(default_factory=list)
    outcome: str | None = None
    law: Mixture | None = None
    _regions: Regions | None = None
    _aimed_rounds: int = 0

    def __post_init__(self) -> None:
        self.outcome = NO_ROOM if self.most < LEAST_ROOM else None

    @property
    def episodes(self) -> int:
        return sum(len(each.failed) for each in self.rounds)

    def wanted(self) -> tuple[Mixture, int] | None:
        """The law and the size of the next round."""
        if self.outcome is not None:
            return None
        if self._regions is not None:
            return self._aimed(_WIDE_SHARE_LEARNING), _ROUND
        spread, count = (_WIDE, _WIDE_ROUND) if self.rounds else (1.0, _PLAIN_ROUND)
        return Mixture.centred(self.parameters, spread), count

    def learn(self, latest: Round) -> None:
        self.rounds.append(latest)
        if len(self.rounds) == 1:
            rate = float(latest.failed.mean())
            self.outcome = COMMON if self._needed(rate, rate) <= LEAST_ROOM else None
            return
        points, failed = (np.concatenate([getattr(each, name) for each in self.rounds]) for name in ("points", "failed"))
        has_room = self.episodes + _WIDE_ROUND <= self.most / 2
        if failed.sum() < _FAILURES_TO_FIT:
            self.outcome = None if has_room and len(self.rounds) <= _MOST_WIDE_ROUNDS else NONE_SEEN
            return
        pooled = Mixture.of([each.law for each in self.rounds], [len(each.failed) for each in self.rounds])
        self._aimed_rounds += self._regions is not None
        self._regions = fit_regions(points, failed, pooled, self._regions)
        if not self._aimed_rounds:
            return
        law, weights = self._aimed(_WIDE_SHARE), pooled.weights(points[failed]) / len(points)
        rate = float(weights.sum())
        needed = self._needed(rate, float(weights @ law.weights(points[failed])))
        is_hitting = self._hits(latest) >= _LEAST_HITS
        is_vague = (self._regions.failures[law.shares[2:] > 0.1] < 40).any()
        may_gain = self._aimed_rounds < _FEWEST_AIMED_ROUNDS or needed > self.episodes or is_vague or not is_hitting
        if may_gain and has_room and self._aimed_rounds < (_MOST_AIMED_ROUNDS if is_hitting else 4):
            return
        if not is_hitting:
            self.outcome = NOT_DECIDED
        elif max(needed, FEWEST_FRESH) >= self._needed(rate, rate):
            self.outcome = COMMON
        else:
            self.outcome, self.law = FOUND, law

    def _aimed(self, wide_share: float) -> Mixture:
        """A region's mass is known only roughly, so the light ones get more than their part."""
        assert self._regions is not None
        from scipy.special import ndtr

        found = self._regions.law
        # One that has shown few failures may yet hold as many as its distance allows.
        masses = np.maximum(found.shares, np.minimum(ndtr(-np.linalg.norm(found.centres, axis=1)), found.shares.max()))
        aimed = replace(found, shares=np.sqrt(masses))
        plain, wide = (Mixture.centred(self.parameters, spread) for spread in (1.0, _WIDE))
        return Mixture.of([plain, wide, aimed], [_PLAIN_SHARE, wide_share, 1 - _PLAIN_SHARE - wide_share]).rounded()

    @staticmethod
    def _hits(latest: Round) -> float:
        """The share that failed, of the episodes that were aimed at a region."""
        return float(latest.failed[latest.parts > 1].mean())

    def _needed(self, rate: float, mean_square: float) -> float:
        """About how many episodes give the precision, if their weighted outcomes have these moments."""
        if not 0 < rate < 1:
            return 0.0 if rate else math.inf
        return (mean_square - rate**2) * (critical(self.alpha * WIDTH_ALPHA_SHARE) / self.half_width(rate)) ** 2
