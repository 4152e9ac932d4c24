"""Rules that stop simulating once the answer is clear.

At each look, a rule is given the `Sample` so far of each candidate that is still running.
"""

import math
from collections.abc import Callable, Mapping, Sequence

from .looks import FIRST_LOOK, WIDTH_ALPHA_SHARE, Looks
from .sample import Sample
from .scale import UNBOUNDED, Interval, Pair

BEST, BEATEN, TIED, PRECISE, UNDECIDED, FAILED = "best", "beaten", "tied", "precise", "undecided", "failed"
DECIDED = "decided"


class Rule:
    """What every rule keeps.

    Attributes:
        episodes: How many each candidate had at its latest look.
        status: How each candidate that has stopped came to stop.
        leader: The candidate with the best mean at the last look, if the rule ranks them.
    """

    def __init__(self, looks: Mapping[str, Looks], alpha: float) -> None:
        self.looks, self.alpha = looks, alpha
        self.episodes: dict[str, int] = {}
        self.status: dict[str, str] = {}
        self.beaten_by: dict[str, str] = {}
        self.leader: str | None = None
        self._counts = {name: own.counts for name, own in looks.items()}
        self._looks_taken = 0

    def wanted(self) -> dict[str, int]:
        """How many episodes each running candidate needs for the next look. It is empty once the study has ended."""
        return {name: counts[self._looks_taken] for name, counts in self._counts.items() if name not in self.status}

    def look(self, samples: Mapping[str, Sample]) -> None:
        """Take the next look. A running candidate that `samples` lacks has failed."""
        self.episodes |= {name: count for name, count in self.wanted().items() if name in samples}
        self.status |= dict.fromkeys(self.wanted().keys() - samples.keys(), FAILED)
        self._judge(samples)
        self._looks_taken += 1
        for name in samples:
            if self._looks_taken == len(self._counts[name]):
                self.status.setdefault(name, UNDECIDED)

    def _judge(self, samples: Mapping[str, Sample]) -> None:
        raise NotImplementedError

    def mean(self, name: str, sample: Sample) -> Interval:
        """One candidate's, at its latest look."""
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
        lower_is_better: bool = False,
        margin: Callable[[float], float] | None = None,
    ) -> None:
        super().__init__(dict.fromkeys(names, looks), alpha)
        self._sign, self._margin = -1 if lower_is_better else 1, margin
        self._pairs = max(math.comb(len(names), 2), 1)

    def _judge(self, samples: Mapping[str, Sample]) -> None:
        if not (means := {name: own.value for name, own in samples.items() if len(own.present)}):
            return
        self.leader = leader = max(means, key=lambda name: self._sign * means[name])
        widest = 0.0
        for name in (name for name in samples if name != leader):
            low, high = self._lead(samples[leader], samples[name], self.episodes[leader])
            if low > 0:
                self.status[name], self.beaten_by[name] = BEATEN, leader
            else:
                widest = max(widest, -low, high)
        rivals = [name for name in samples if name != leader and name not in self.status]
        if not rivals:
            self.status[leader] = BEST if self._is_whole else UNDECIDED
        elif self._margin is not None and widest <= self._margin(means[leader]):
            self.status |= dict.fromkeys([leader, *rivals], TIED)

    def _lead(self, leader: Sample, rival: Sample, episodes: int) -> Pair:
        """The interval for how much better the leader is."""
        if min(len(leader.present), len(rival.present)) < max(min(FIRST_LOOK, episodes) // 2, 2):
            return UNBOUNDED
        higher, lower = (leader, rival)[:: self._sign]
        looks = next(iter(self.looks.values()))
        return higher.minus(lower, looks.alpha_at(episodes, self.alpha / self._pairs)).ends or UNBOUNDED

    @property
    def _is_whole(self) -> bool:
        """Whether it had rivals, and none of them failed before it was beaten."""
        return len(self.looks) > 1 and FAILED not in self.status.values()

    def mean(self, name: str, sample: Sample) -> Interval:
        return sample.mean(self.looks[name].alpha_at(self.episodes[name], self.alpha))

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

    def __init__(self, most: Mapping[str, int], half_width: float, *, alpha: float = 0.05) -> None:
        super().__init__({name: Looks(count) for name, count in most.items()}, alpha * WIDTH_ALPHA_SHARE)
        self._half_width = half_width

    def _judge(self, samples: Mapping[str, Sample]) -> None:
        for name, own in samples.items():
            mean = self.mean(name, own)
            is_enough = len(own.present) >= min(FIRST_LOOK, self.episodes[name])
            if is_enough and mean.ends and max(abs(end - mean.value) for end in mean.ends) <= self._half_width:
                self.status[name] = PRECISE

    def mean(self, name: str, sample: Sample) -> Interval:
        return sample.mean(self.alpha)

    @property
    def outcome(self) -> str:
        return PRECISE if set(self.status.values()) == {PRECISE} else UNDECIDED
