"""Learns, round by round, a law of the parameters under which a rare failure is common.

Fresh episodes from that law then give the rate. They are weighted, so a poor law costs episodes and adds no bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ...storage.batch import Bools, Floats, Ints
from .failure_regions import Regions, fit_regions
from .intervals import critical
from .looks import FIRST_LOOK, WIDTH_ALPHA_SHARE, Looks
from .mixtures import Mixture

# How a search ends. With any but the first, the rate is then sampled plainly.
FOUND, NO_GAIN, NO_ROOM, TOO_FEW, NOT_DECIDED = "found", "no gain", "no room", "too few failures", "not decided"

_PLAIN_ROUND, _WIDE_ROUND, _AIMED_ROUND = 200, 400, 300
_FEWEST_FRESH = 600  # Fewer weighted episodes too often lack the heavy ones.
LEAST_ROOM = 2000  # About twice the shortest learning, which may take half of the episodes.
_MOST_WIDE_ROUNDS, _FEWEST_AIMED_ROUNDS, _PATIENCE, _MOST_AIMED_ROUNDS = 10, 2, 4, 10
_WIDE = 2.5
# The plain part keeps every weight below 10.
_PLAIN_SHARE, _WIDE_SHARE, _WIDE_SHARE_LEARNING = 0.1, 0.1, 0.4
# A region's nearest failures weigh most and are seen least. So some of its episodes go only this part of the way there.
_FRINGE, _FRINGE_SHARE = 0.8, 0.3
_FAILURES_TO_FIT, _FAILURES_TO_KNOW = 15, 40
# If fewer of the episodes that are aimed at failures do fail, something else decides. The weights are then so uneven
# that intervals miss.
_LEAST_HITS = 0.15


def regions_in(law: Mixture) -> int:
    """Of a law that a search aimed."""
    return len(law.shares) // 2 - 1


@dataclass(frozen=True, eq=False)
class Round:
    """Episodes from one law. `points` is [episode, parameter], and `parts` says which part of it each came from."""

    law: Mixture
    points: Floats
    failed: Bools
    parts: Ints

    @property
    def hits(self) -> float:
        """The share that failed, of the episodes that were aimed at the heaviest regions."""
        shares = self.law.shares[2 : 2 + regions_in(self.law)]
        aimed = self.failed[np.isin(self.parts, 2 + np.flatnonzero(shares > 0.6 * shares.max()))]
        return float(aimed.sum() / max(len(aimed), 1))


@dataclass
class Search:
    """The first round is plain, the next are wide until enough have failed, and the rest aim at those failures.

    Attributes:
        most: Episodes, for the learning and the estimate together.
        half_width: From a rate, the reach that its interval should have.
        outcome, law: Once it has ended, how; and if that is `FOUND`, the law to estimate from.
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
    def learning(self) -> int:
        """The episodes that the estimate cannot use. Plain sampling goes on from the first round."""
        return sum(len(each.failed) for each in self.rounds[0 if self.law else 1 :])

    @property
    def looks(self) -> Looks:
        """Of the estimate, once it has ended."""
        first = _FEWEST_FRESH if self.law else _PLAIN_ROUND if self.rounds else FIRST_LOOK
        return Looks(self.most - self.learning, first=first)

    def wanted(self) -> tuple[Mixture, int] | None:
        """The law and the size of the next round."""
        if self.outcome is not None:
            return None
        if self._regions is not None:
            wide_share = _WIDE_SHARE_LEARNING if self._aimed_rounds < _FEWEST_AIMED_ROUNDS else _WIDE_SHARE
            return self._aimed(_hopeful(self._regions), wide_share), _AIMED_ROUND
        spread, count = (_WIDE, _WIDE_ROUND) if self.rounds else (1.0, _PLAIN_ROUND)
        return Mixture.centred(self.parameters, spread), count

    def learn(self, latest: Round) -> None:
        self.rounds.append(latest)
        points, failed = np.vstack([own.points for own in self.rounds]), np.hstack([own.failed for own in self.rounds])
        has_room = len(failed) + _WIDE_ROUND <= self.most / 2
        if len(self.rounds) == 1:
            rate = (failed.sum() + 0.5) / (len(failed) + 1)
            self.outcome = NO_GAIN if self._needed(rate, rate) <= LEAST_ROOM else None
        elif failed.sum() < _FAILURES_TO_FIT:
            self.outcome = None if has_room and len(self.rounds) <= _MOST_WIDE_ROUNDS else TOO_FEW
        else:
            # Each failure is weighted against all the rounds' laws together (Veach and Guibas, 1995).
            pooled = Mixture.of([own.law for own in self.rounds], [len(own.failed) for own in self.rounds])
            self._aimed_rounds += self._regions is not None
            self._regions = fit_regions(points, failed, pooled, self._regions)
            if self._aimed_rounds:
                self._judge(self._regions, points[failed], pooled.weights(points[failed]) / len(failed), has_room)

    def _judge(self, regions: Regions, failures: Floats, weights: Floats, has_room: bool) -> None:
        """Go on while that may save more episodes than it takes. The `weights` add up to the rate."""
        law, rate = self._aimed(regions.law, _WIDE_SHARE), max(float(weights.sum()), 1e-100)
        needed = self._needed(rate, float(weights @ law.weights(failures)))
        is_hitting = self.rounds[-1].hits >= _LEAST_HITS
        is_vague = (regions.failures[law.shares[2 : 2 + regions_in(law)] > 0.07] < _FAILURES_TO_KNOW).any()
        may_gain = self._aimed_rounds < _FEWEST_AIMED_ROUNDS or 2 * needed > self.learning or is_vague or not is_hitting
        is_hopeless = self._aimed_rounds >= _PATIENCE and self.rounds[-1].hits < _LEAST_HITS / 2
        if may_gain and has_room and self._aimed_rounds < _MOST_AIMED_ROUNDS and not is_hopeless:
            return
        if not is_hitting:
            self.outcome = NOT_DECIDED
        elif max(needed, _FEWEST_FRESH) >= self._needed(rate, rate):
            self.outcome = NO_GAIN
        else:
            self.outcome, self.law = FOUND, law

    def _aimed(self, found: Mixture, wide_share: float) -> Mixture:
        """A plain part, a wide one, the regions, and their fringes. Masses are rough, so light regions get extra."""
        from scipy.special import ndtr

        # One that has shown few failures may yet hold as many as its distance allows.
        masses = np.maximum(found.shares, np.minimum(ndtr(-np.linalg.norm(found.centres, axis=1)), found.shares.max()))
        plain, wide = (Mixture.centred(self.parameters, spread) for spread in (1.0, _WIDE))
        aimed, rest = replace(found, shares=np.sqrt(masses)), 1 - _PLAIN_SHARE - wide_share
        fringe = Mixture(aimed.shares, _FRINGE * aimed.centres, np.ones_like(aimed.spreads))
        shares = _PLAIN_SHARE, wide_share, rest * (1 - _FRINGE_SHARE), rest * _FRINGE_SHARE
        return Mixture.of([plain, wide, aimed, fringe], shares).rounded()

    def _needed(self, rate: float, mean_square: float) -> float:
        """About how many episodes give the precision, if their weighted outcomes have these moments."""
        return (mean_square - rate**2) * (critical(self.alpha * WIDTH_ALPHA_SHARE) / self.half_width(rate)) ** 2


def _hopeful(regions: Regions) -> Mixture:
    """Failures from wide rounds lie deep in their region. So one that has shown few is tried nearer, and given room."""
    found, distances = regions.law, np.maximum(np.linalg.norm(regions.law.centres, axis=1), 1e-9)
    is_vague = regions.failures < _FAILURES_TO_FIT
    nearer = np.where(is_vague, np.minimum((distances[np.argmax(found.shares)] + 0.5) / distances, 1), 1)
    shares = np.where(is_vague, np.maximum(found.shares, found.shares.max() / 4), found.shares)
    return replace(found, shares=shares, centres=found.centres * nearer[:, None])
