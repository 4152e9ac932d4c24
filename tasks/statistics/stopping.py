"""Rules that stop simulating once the answer is clear.

At each look, a rule is given the `Sample` so far of each candidate that is still running.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from .looks import FIRST_LOOK, WIDTH_ALPHA_SHARE, Looks
from .sample import Gain, Sample
from .scale import UNBOUNDED, Interval, Pair

BEST, BEATEN, TIED, PRECISE, UNDECIDED, FAILED = "best", "beaten", "tied", "precise", "undecided", "failed"
DECIDED = "decided"

# With no limits on its values, a leader runs at least this many episodes, since it may yet show a rare disaster.
RUN_ON = 200


class Rule:
    """What every rule keeps.

    Attributes:
        episodes: How many each candidate had at its latest look.
        status: How each candidate that has stopped came to stop.
        leader: The candidate with the best mean at the last look, if the rule ranks them.
        samples: What each candidate had at its latest look.
        hangs_on_missing: By candidate, how many missing outcomes kept its latest look from a decision.
    """

    def __init__(self, looks: Mapping[str, Looks], alpha: float) -> None:
        self.looks, self.alpha = looks, alpha
        self.episodes: dict[str, int] = {}
        self.status: dict[str, str] = {}
        self.beaten_by: dict[str, str] = {}
        self.leader: str | None = None
        self.samples: dict[str, Sample] = {}
        self.hangs_on_missing: dict[str, int] = {}
        self._counts = {name: own.counts for name, own in looks.items()}
        self._looks_taken = 0

    def look_only_at_the_end(self) -> None:
        """For episodes whose order may mean something, so that the first of them are no sample of the rest."""
        self._counts = {name: counts[-1:] for name, counts in self._counts.items()}

    def wanted(self) -> dict[str, int]:
        """How many episodes each running candidate needs for the next look. It is empty once the study has ended."""
        due = {name: self._counts[name][self._looks_taken] for name in self._running}
        return {name: count for name, count in due.items() if self.episodes.get(name) != count}

    @property
    def _running(self) -> list[str]:
        return [name for name in self._counts if name not in self.status]

    def look(self, samples: Mapping[str, Sample]) -> None:
        """Take the next look. A running candidate that `samples` lacks has failed."""
        wanted = self.wanted()
        self.episodes |= {name: count for name, count in wanted.items() if name in samples}
        self.status |= dict.fromkeys(wanted.keys() - samples.keys(), FAILED)
        self.samples |= samples
        self._judge({name: self.samples[name] for name in self._running})
        if self.wanted():  # A candidate has returned, and must first catch up.
            return
        self._looks_taken = self._next_look()
        for name in self._running:
            if self._looks_taken == len(self._counts[name]):
                self.status.setdefault(name, UNDECIDED)

    def _next_look(self) -> int:
        return self._looks_taken + 1

    @property
    def is_bounded(self) -> bool:
        """Whether the intervals allow for any outcome that has not been seen."""
        return all(own.is_rate or own.scale.declared for own in self.samples.values())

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

    The intervals of all pairs at all looks hold together, with chance 1 - `alpha`. But unless the values are bounded,
    they cannot allow for what has not been seen. So the race then ends no sooner than at `RUN_ON` episodes, and a
    candidate that stopped before that returns if the leader's later episodes no longer beat it.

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
        self._schedule, self._run_on = looks, min(RUN_ON, looks.most)
        self._pairs = max(math.comb(len(names), 2), 1)

    def _judge(self, samples: Mapping[str, Sample]) -> None:
        if not (means := {name: own.value for name, own in samples.items() if len(own.present)}):
            return
        self.leader = leader = max(means, key=lambda name: self._sign * means[name])
        widest, self.hangs_on_missing = 0.0, {}
        is_early = not self.is_bounded and self.episodes[leader] < self._run_on
        for name in [name for name in self.beaten_by if self._has_returned(name, leader)]:
            del self.status[name], self.beaten_by[name]
        for name in (name for name in samples if name != leader):
            lead = self._lead(leader, name, self._schedule.alpha_at(self.episodes[leader], self.alpha / self._pairs))
            low, high = lead.safe_ends or UNBOUNDED
            if low > 0 and (not is_early or self._beats_unpaired(leader, name)):
                self.status[name], self.beaten_by[name] = BEATEN, leader
                continue
            widest = max(widest, -low, high)
            if isinstance(lead, Gain) and lead.missing and ((lead.ends or UNBOUNDED)[0] > 0 or lead.safe_values[0] < 0):
                self.hangs_on_missing[name] = lead.missing
        if is_early or self.wanted():
            return
        if not (rivals := [name for name in self._running if name != leader]):
            self.status[leader] = BEST if self._is_whole else UNDECIDED
        elif self._margin is not None and widest <= self._margin(means[leader]):
            self.status |= dict.fromkeys([leader, *rivals], TIED)

    def _has_returned(self, name: str, leader: str) -> bool:
        stopped_early = self.episodes[name] < min(self._run_on, self.episodes[leader])
        return stopped_early and not self.is_bounded and not self._beats_unpaired(leader, name)

    def _beats_unpaired(self, leader: str, rival: str) -> bool:
        """With all the leader's episodes. This can only take a win away, so it spends none of the error rate."""
        return (self._lead(leader, rival, self.alpha, paired=False).safe_ends or UNBOUNDED)[0] > 0

    def _lead(self, leader: str, rival: str, alpha: float, *, paired: bool = True) -> Interval:
        """How much better the leader is."""
        own, theirs = self.samples[leader], self.samples[rival]
        if min(len(own.present), len(theirs.present)) < max(min(FIRST_LOOK, len(theirs)) // 2, 2):
            return Interval()
        higher, lower = (own if paired else replace(own, starts=None), theirs)[:: self._sign]
        return higher.minus(lower, alpha)

    def _next_look(self) -> int:
        """A leader that is alone runs on in one go."""
        if len(self._running) != 1:
            return self._looks_taken + 1
        return max(self._looks_taken + 1, bisect_left(self._counts[self._running[0]], self._run_on))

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

    Args:
        half_width: From a mean, the reach that its interval should have.
    """

    def __init__(
        self, looks: Mapping[str, Looks], half_width: Callable[[float], float], *, alpha: float = 0.05
    ) -> None:
        super().__init__(looks, alpha * WIDTH_ALPHA_SHARE)
        self._half_width = half_width

    def _judge(self, samples: Mapping[str, Sample]) -> None:
        for name, own in samples.items():
            if len(own.present) < min(FIRST_LOOK, self.episodes[name]):
                continue
            mean = own.at_worst(lambda sample: sample.mean(self.alpha))
            self.hangs_on_missing.pop(name, None)
            if self._is_narrow(mean.value, mean.safe_ends):
                self.status[name] = PRECISE
            elif self._is_narrow(mean.value, mean.ends):
                self.hangs_on_missing[name] = own.missing

    def _is_narrow(self, value: float, ends: Pair | None) -> bool:
        return ends is not None and max(abs(end - value) for end in ends) <= self._half_width(value)

    def mean(self, name: str, sample: Sample) -> Interval:
        return sample.mean(self.alpha)

    @property
    def outcome(self) -> str:
        return PRECISE if set(self.status.values()) == {PRECISE} else UNDECIDED
