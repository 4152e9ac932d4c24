"""Rules that stop simulating once the answer is clear. They know only arrays.

At each look, a rule is given the [episode] values of the candidates that are still running. A value's place is its
episode's number, and NaN marks an episode with no value.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ...storage.batch import Floats
from .intervals import bounded_reach, critical, skewed_reach
from .looks import FIRST_LOOK, WIDTH_ALPHA_SHARE, Looks
from .moments import Moments

Interval: TypeAlias = tuple[float, float]

BEST, BEATEN, TIED, PRECISE, UNDECIDED, FAILED = "best", "beaten", "tied", "precise", "undecided", "failed"
DECIDED = "decided"
_UNKNOWN = (-math.inf, math.inf)


class Rule:
    """What every rule keeps.

    Attributes:
        limits: The metric's declared range.
        status: How each candidate that has stopped came to stop.
        leader: The candidate with the best mean at the last look, if the rule ranks them.
    """

    def __init__(self, looks: Mapping[str, Looks], alpha: float, limits: Interval | None) -> None:
        self.looks, self.alpha, self.limits = looks, alpha, limits
        self.status: dict[str, str] = {}
        self.beaten_by: dict[str, str] = {}
        self.leader: str | None = None
        self._counts = {name: own.counts for name, own in looks.items()}
        self._looks_taken = 0

    def wanted(self) -> dict[str, int]:
        """How many episodes each running candidate needs for the next look. It is empty once the study has ended."""
        return {name: counts[self._looks_taken] for name, counts in self._counts.items() if name not in self.status}

    def look(self, values: Mapping[str, Floats]) -> None:
        """Take the next look. A running candidate that `values` lacks has failed."""
        self.status |= dict.fromkeys(self.wanted().keys() - values.keys(), FAILED)
        if values:
            self._judge(values)
        self._looks_taken += 1
        for name in values:
            if self._looks_taken == len(self._counts[name]):
                self.status.setdefault(name, UNDECIDED)

    def _judge(self, values: Mapping[str, Floats]) -> None:
        raise NotImplementedError

    def interval(self, name: str, values: Floats) -> Interval | None:
        """For one candidate's mean at a look."""
        raise NotImplementedError

    @property
    def outcome(self) -> str:
        raise NotImplementedError


class Race(Rule):
    """Drops each candidate that the leader has beaten, until one is left or all that are left are within a margin.

    The intervals of all pairs at all looks hold together, with chance 1 - `alpha`.

    Args:
        margin: From the leader's mean, the greatest difference that does not matter.
    """

    def __init__(
        self,
        names: Sequence[str],
        looks: Looks,
        *,
        alpha: float = 0.05,
        limits: Interval | None = None,
        lower_is_better: bool = False,
        margin: Callable[[float], float] | None = None,
    ) -> None:
        super().__init__(dict.fromkeys(names, looks), alpha, limits)
        self._sign, self._margin = -1 if lower_is_better else 1, margin
        self._pairs = max(math.comb(len(names), 2), 1)

    def _judge(self, values: Mapping[str, Floats]) -> None:
        if not (means := {name: mean for name, own in values.items() if (mean := mean_of(own)) is not None}):
            return
        self.leader = leader = max(means, key=lambda name: self._sign * means[name])
        alpha = self.looks[leader].alpha_at(len(values[leader]), self.alpha / self._pairs)
        widest = 0.0
        for name in (name for name in values if name != leader):
            low, high = gap_interval(self._sign * values[name], self._sign * values[leader], alpha, self.limits)
            if low > 0:
                self.status[name], self.beaten_by[name] = BEATEN, leader
            else:
                widest = max(widest, -low, high)
        rivals = [name for name in values if name != leader and name not in self.status]
        if not rivals:
            self.status[leader] = BEST if self._is_whole else UNDECIDED
        elif self._margin is not None and widest <= self._margin(means[leader]):
            self.status |= dict.fromkeys([leader, *rivals], TIED)

    @property
    def _is_whole(self) -> bool:
        """Whether it had rivals, and none of them failed before it was beaten."""
        return len(self.looks) > 1 and FAILED not in self.status.values()

    def interval(self, name: str, values: Floats) -> Interval | None:
        return mean_interval(values, self.looks[name].alpha_at(len(values), self.alpha), self.limits)

    @property
    def outcome(self) -> str:
        if self.leader is None or not self._is_whole:
            return UNDECIDED
        return {BEST: DECIDED, TIED: TIED}.get(self.status[self.leader], UNDECIDED)


class Precision(Rule):
    """Stops each candidate once both ends of its interval are within `half_width` of its mean.

    The rule looks at the spread and never at how good the mean is, so the looks cost it little
    (Chow and Robbins, 1965).
    """

    def __init__(
        self, most: Mapping[str, int], half_width: float, *, alpha: float = 0.05, limits: Interval | None = None
    ) -> None:
        super().__init__({name: Looks(count) for name, count in most.items()}, alpha * WIDTH_ALPHA_SHARE, limits)
        self._half_width = half_width

    def _judge(self, values: Mapping[str, Floats]) -> None:
        for name, own in values.items():
            present = own[~np.isnan(own)]
            if len(present) >= min(FIRST_LOOK, len(own)) and self._reach(present) <= self._half_width:
                self.status[name] = PRECISE

    def _reach(self, values: Floats) -> float:
        if (interval := mean_interval(values, self.alpha, self.limits)) is None:
            return math.inf
        if interval[0] == interval[1]:  # No spread so far proves little, so it counts as a rate with no failure yet.
            return abs(interval[0]) * self._reach(np.ones(len(values)))
        return float(max(values.mean() - interval[0], interval[1] - values.mean()))

    def interval(self, name: str, values: Floats) -> Interval | None:
        return mean_interval(values, self.alpha, self.limits)

    @property
    def outcome(self) -> str:
        return PRECISE if set(self.status.values()) == {PRECISE} else UNDECIDED


def mean_of(values: Floats) -> float | None:
    present = values[~np.isnan(values)]
    return float(present.mean()) if len(present) else None


def mean_interval(values: Floats, alpha: float, limits: Interval | None) -> Interval | None:
    """See `Moments.interval`."""
    present = values[~np.isnan(values)]
    interval = Moments.of(present).interval(alpha, limits=limits) if len(present) > 1 else None
    return None if interval is None else (float(interval[0]), float(interval[1]))


def gap_interval(a: Floats, b: Floats, alpha: float, limits: Interval | None) -> Interval:
    """For the mean of `b` less that of `a`, where episodes with the same number may share their luck.

    Each mean is of all the values that its side has, so an episode that only one side lacks changes neither.
    """
    has_a, has_b = ~np.isnan(a), ~np.isnan(b)
    count = int(min(np.count_nonzero(has_a), np.count_nonzero(has_b)))
    if count < max(min(FIRST_LOOK, len(a)) // 2, 2):
        return _UNKNOWN
    mean_a, mean_b = a[has_a].mean(), b[has_b].mean()
    influences = np.where(has_b, b - mean_b, 0) / has_b.sum() - np.where(has_a, a - mean_a, 0) / has_a.sum()
    gap = 0.0 if math.isclose(mean_a, mean_b, rel_tol=1e-12) else float(mean_b - mean_a)
    squares, cubes = influences @ influences, (influences * influences) @ influences
    span = None if limits is None else limits[1] - limits[0]
    step = _only_step(a, b)
    if step and (span is None or math.isclose(step, span)):
        # One made-up pair in each direction (Bonett and Price, 2012).
        middle = gap * count / (count + 2)
        mean_square = (squares * count**2 + gap**2 * count + 2 * step**2) / (count + 2)
        half_width = critical(alpha) * math.sqrt((mean_square - middle**2) / (count + 2))
        return middle - half_width, middle + half_width
    unbiased = count / (count - 1)
    noise = squares * unbiased, cubes * unbiased**1.5, count - 1, alpha
    if span is None:
        below, above = skewed_reach(*noise)
    else:
        below, above = bounded_reach(*noise, ((span + gap) / (count + 1), (span - gap) / (count + 1)))
    return float(gap - below), float(gap + above)


def _only_step(a: Floats, b: Floats) -> float:
    """The one amount by which pairs differ, as a rate's do, or 0 if there are several.

    If no pair differs yet, it is the size of the values themselves.
    """
    sizes = np.abs(b - a)
    sizes = sizes[sizes > 0]
    if len(sizes):
        return float(sizes.max()) if math.isclose(sizes.min(), sizes.max(), rel_tol=1e-9) else 0.0
    low, high = min(np.nanmin(a), np.nanmin(b)), max(np.nanmax(a), np.nanmax(b))
    return float(high - low or abs(high) or 1)
