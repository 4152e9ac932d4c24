"""One number an episode, with all that its interval needs. Summaries, races, comparisons, gates and tables share it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ...storage.batch import Array, Bools, Floats, Ints
from ...storage.notes import StopNote
from . import differences
from .groups import Grouping, GroupSums, hashed_keys
from .intervals import ROUNDING, critical, reach_without_spread, units_needed
from .jackknife import Replicates
from .looks import allowing_for_looks
from .moments import Moments
from .proxies import Adjusted, Proxy, adjusted
from .ratios import ratio_terms
from .scale import RATE, Interval, Pair, Scale, cut, hull
from .shared_starts import Term, allowing_for_starts
from .tries import Tries

_ARRAYS = ("values", "units", "weights", "starts", "lost", "lacking", "ratio")
_OTHER_SIDE = 1 << 40  # Added to the numbers of one side's episodes, so that they share no key with the other's.
_UNLIKE_SHARES = 0.01  # The chance that equal shares of episodes with no value are taken to differ.
_SOUGHT_SKEW_SHARE = 0.5  # A search sees hundreds of failures, which understate their skew less than a few would.
_FEWEST_IDS, _LEAST_SHARED = 20, 0.2  # How many ids two sides must share to be paired, and what share of their ids.


@dataclass(frozen=True, kw_only=True)
class Gain(Interval):
    """How far one mean lies above another.

    Attributes:
        means, counts: Of the reference and then of the sample, over the units that were compared.
        alpha: The chance that the interval misses, once any earlier looks are allowed for.
        unit_variance: What its variance would be with one unit on each side, where `stderr` does not tell.
        missing: How many outcomes its `extremes` fill in.
    """

    means: Pair
    counts: tuple[int, int]
    alpha: float
    paired: bool = False
    unit_variance: float | None = None
    missing: int = 0

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, whatever the missing outcomes were, or else 0."""
        return sign_of(self.safe_ends)

    @property
    def hangs_on_missing(self) -> bool:
        """Whether only the missing outcomes keep it from having a sign."""
        return sign_of(self.ends) != self.sign

    @property
    def more_needed(self) -> int | None:
        """How many more units on each side would detect a gain of the size seen."""
        if sign_of(self.ends) or self.ends is None or not self.value:
            return None
        fewest = min(self.counts)
        # Units that all agree show no spread, and the interval then reaches further than `stderr` tells.
        reach = abs(self.ends[self.value < 0] - self.value) / critical(self.alpha, max(fewest - 1, 1))
        variance = max(self.unit_variance or self.stderr**2 * fewest, reach**2 * fewest)
        return max(units_needed(variance, self.value, self.alpha) - fewest, 1)


def sign_of(ends: Pair | None) -> int:
    return 0 if ends is None else int(ends[0] > 0) - int(ends[1] < 0)


@dataclass(frozen=True, eq=False)
class Sample:
    """All arrays are [episode].

    Attributes:
        values: NaN where an episode has none.
        units: A hashed key that episodes share if they are not independent. None if all are.
        weights: How many episodes each stands for. None if they count alike.
        starts: The seeds that the episodes began from, if known. They pair two samples.
        ids: Reads a log's columns that may pair two samples, as hashed keys by name.
        stopped: The looks that a stopping rule took, which widen its intervals.
        lost: True where an episode should have had a value: it failed, was cut off or gave NaN.
        lacking: True where an episode ended without the metric's column, as one with no lap has no lap time.
        unstored: How many further episodes are lost, and have no place in the arrays.
        runs: If each value is a training run's mean, the runs' own samples.
        tasks: If its units are tasks: whether its intervals are for tasks like them, or for these very tasks.
        proxy: Adjusts its mean, where that helps.
        ratio: If its values are `ratio_terms`, the [episode, 2] numerators and denominators.
    """

    values: Floats
    scale: Scale = field(default_factory=Scale)
    units: Ints | None = None
    weights: Floats | None = None
    starts: Array | None = None
    stopped: StopNote | None = None
    lost: Bools | None = None
    lacking: Bools | None = None
    unstored: int = 0
    runs: tuple["Sample", ...] = ()
    ids: Callable[[], Mapping[str, Ints]] = dict
    tasks: Literal["sampled", "fixed"] | None = None
    proxy: Proxy | None = None
    ratio: Floats | None = None

    @staticmethod
    def of_runs(runs: Sequence["Sample"]) -> "Sample":
        """Each training run gives one number, since no count of episodes averages away the luck of training."""
        scale = Scale(possible=hull(run.limits for run in runs), zeros_are_rate=runs[0].scale.zeros_are_rate)
        return Sample(np.array([run.value for run in runs]), scale, runs=tuple(runs))

    def __len__(self) -> int:
        return len(self.values)

    def select(self, episodes: Any) -> "Sample":
        chosen = {name: rows[episodes] for name in _ARRAYS if (rows := getattr(self, name)) is not None}
        if self.ratio is not None:  # These episodes have a ratio of their own.
            chosen["values"] = ratio_terms(chosen["ratio"][:, 0], chosen["ratio"][:, 1], chosen.get("weights"))
        proxy = self.proxy and replace(self.proxy, values=self.proxy.values[episodes])
        return replace(self, ids=dict, proxy=proxy, **chosen)

    def per(self, denominators: Floats) -> "Sample":
        """Its mean is the sum of these values over the sum of the denominators."""
        terms = ratio_terms(self.values, denominators, self.weights)
        return replace(self, values=terms, ratio=np.column_stack([self.values, denominators]))

    @property
    def unadjusted(self) -> "Sample":
        return self if self.proxy is None else replace(self, proxy=None)

    @cached_property
    def present(self) -> Floats:
        """The values of the episodes that have one."""
        return self.values[~np.isnan(self.values)]

    @property
    def present_weights(self) -> Floats | None:
        return None if self.weights is None else self.weights[~np.isnan(self.values)]

    @cached_property
    def value(self) -> float:
        """The mean alone."""
        if found := self._adjusted():
            return float(np.clip(found.mean.value, *self.limits))
        return float(self.moments().mean)

    def moments(self) -> Moments:
        """Those of a sought rate go by the number of episodes. The sum of their weights is a noisy measure of it."""
        weights = self.present_weights
        if weights is None or not self.is_sought:
            return Moments.of(self.present, weights)
        return Moments.of_flags(min(float((weights * self.present).sum()), len(weights)), len(weights))

    @cached_property
    def is_sought(self) -> bool:
        """Whether it is the rate that a search aimed at, and the search found some."""
        return self.scale.is_sought and self.weights is not None and self.is_rate and bool(self.present.any())

    @cached_property
    def is_adjusted(self) -> bool:
        """Whether it has a proxy that helps."""
        return self._adjusted() is not None

    def _adjusted(self, first_number: int = 0) -> Adjusted | None:
        if self.proxy is None or self.weights is not None or len(self.present) < 2:
            return None
        kept = self._with_units(first_number)
        assert kept.units is not None
        return None if kept.proxy is None else adjusted(kept.values, kept.proxy, kept.units)

    @cached_property
    def missing(self) -> int:
        """How many episodes' outcomes are lost."""
        own = self.unstored + (0 if self.lost is None else int(self.lost.sum()))
        return own + sum(run.missing for run in self.runs)

    def filled(self, value: float) -> "Sample":
        """As if each missing outcome had been this."""
        if self.runs:
            return Sample.of_runs([run.filled(value) for run in self.runs])
        values = self.values if self.lost is None else np.where(self.lost, value, self.values)
        if not (more := self.unstored):
            return replace(self, values=values, lost=None, ratio=None)
        units = None if self.units is None else np.append(self.units, hashed_keys(-_OTHER_SIDE + np.arange(more)))
        weights = None if self.weights is None else np.pad(self.weights, (0, more), "maximum")
        return Sample(np.append(values, np.full(more, value)), self.scale, units, weights, stopped=self.stopped)

    def at_worst(self, statistic: Callable[["Sample"], Interval]) -> Interval:
        """A statistic, with its `extremes`."""
        if not self.missing:
            return statistic(self)
        least, greatest = worst_outcomes([self])
        return replace(statistic(self), extremes=(statistic(self.filled(least)), statistic(self.filled(greatest))))

    @cached_property
    def is_rate(self) -> bool:
        values = self.present
        return bool(self.scale.is_rate(((values == 0) | (values == 1)).all(), values.max(initial=0)))

    @property
    def limits(self) -> Pair:
        """The least and greatest value that an episode can have, as far as that is known."""
        low, high = self.scale.declared or (RATE if self.is_rate else self.scale.possible)
        return max(low, self.scale.possible[0]), min(high, self.scale.possible[1])

    @property
    def is_plain(self) -> bool:
        """Whether its episodes are independent, and count alike."""
        return self.units is None and self.weights is None

    def mean(self, alpha: float = 0.05) -> Interval:
        """Its interval misses with chance `alpha`."""
        alpha = allowing_for_looks(self.stopped, alpha)
        if found := self._adjusted():
            return found.interval(self.limits, alpha, is_rate=self.is_rate, is_declared=bool(self.scale.declared))
        if self.runs:
            over_runs = allowing_for_starts(Moments.of(self.present).interval(alpha, self.scale), self._parts(1), alpha)
            return replace(over_runs, ends=over_runs.ends and cut(over_runs.value, *over_runs.ends, self.limits))
        if self.is_plain or not len(self.present):
            return Moments.of(self.present).interval(alpha, self.scale)
        if self._is_of_tasks:
            return self._mean_of_tasks(alpha)
        mean = self._by_unit(self.scale.declared)
        if (ends := mean.interval(alpha)) is None:
            return Interval(mean.value)
        if mean.unseen is None and mean.stderr <= ROUNDING * (size := differences.size_of(self.present)):
            ends = differences.around(mean.value, reach_without_spread(size, mean.size, alpha))
        return Interval(mean.value, cut(mean.value, *ends, self.limits), mean.stderr)

    def terms(self, factor: float, group: int) -> list[Term]:
        """`factor` times its mean, as a part of a sum. Empty if it has no seeds, or shows no luck."""
        if self.starts is None or (count := len(self.present)) < 2:
            return []
        if self._is_of_tasks:
            influences = self.tries.influences
        else:
            influences = (self.present - self.present.mean()) / np.sqrt(count * (count - 1))
        return [Term(self.starts[~np.isnan(self.values)], factor * influences, group)]

    def _parts(self, sign: int) -> list[Term]:
        """Of its mean, one for each training run."""
        runs = self.runs or (self,)
        return [term for place, run in enumerate(runs, 1) for term in run.terms(sign / len(runs), sign * place)]

    @property
    def _is_of_tasks(self) -> bool:
        return self.tasks is not None and self.units is not None and self.weights is None

    @cached_property
    def tries(self) -> Tries:
        assert self.units is not None
        has_value = ~np.isnan(self.values)
        return Tries(self.present, self.units[has_value], None if self.starts is None else self.starts[has_value])

    def _mean_of_tasks(self, alpha: float) -> Interval:
        scale = replace(self.scale, possible=self.limits, zeros_are_rate=self.is_rate)
        found = self.tries.mean(scale, alpha, is_rate=self.is_rate, is_fixed=self.tasks == "fixed")
        return Interval(self.value, found.ends and cut(self.value, *found.ends, self.limits), found.stderr)

    def on_tasks_of(self, other: "Sample") -> "Sample":
        """Without the tasks that the other lacks. Where they have none in common, it stays whole."""
        if self.units is None or other.units is None or not (self.tasks and other.tasks):
            return self
        is_shared = np.isin(self.units, other.units)
        return self if is_shared.all() or not is_shared.any() else self.select(is_shared)

    def minus(self, other: "Sample", alpha: float = 0.05) -> Gain:
        """Episodes that began alike are paired, and so are the tasks, units or ids that both have."""
        own, theirs, _ = self.on_tasks_of(other)._sharing_id(other.on_tasks_of(self))
        gain = own._minus(theirs, alpha)
        if lack_unequally([own], [theirs]):
            own, theirs = own.with_lacking_lost(), theirs.with_lacking_lost()
        if not (missing := own.missing + theirs.missing):
            return gain
        least, greatest = worst_outcomes([own, theirs])
        lowest = own.filled(least)._minus(theirs.filled(greatest), alpha)
        highest = own.filled(greatest)._minus(theirs.filled(least), alpha)
        return replace(gain, extremes=(lowest, highest), missing=missing)

    def with_lacking_lost(self) -> "Sample":
        if self.runs:
            return replace(self, runs=tuple(run.with_lacking_lost() for run in self.runs))
        if self.lacking is None:
            return self
        return replace(self, lost=self.lacking if self.lost is None else self.lost | self.lacking)

    def shared_id(self, other: "Sample") -> str | None:
        """The name of the one of their `ids` by which `minus` pairs them."""
        return self._sharing_id(other)[2]

    def _sharing_id(self, other: "Sample") -> tuple["Sample", "Sample", str | None]:
        """Both, tied together by the id that changes their difference's error most. Pairing by chance does no harm."""
        have_starts = self.starts is not None and other.starts is not None and self.units is None
        if self.runs or other.runs or have_starts or (self.tasks and other.tasks):
            return self, other, None
        own, theirs = self.ids(), other.ids()
        tied = {name: self._tied(own[name], other, theirs[name]) for name in own if name in theirs}
        if not (pairs := {name: pair for name, pair in tied.items() if pair}):
            return self, other, None

        def change(name: str) -> float:
            paired, alone = pairs[name][0]._minus(pairs[name][1], 0.05), self._minus(other, 0.05)
            return float(abs((paired.stderr or 0) - (alone.stderr or 0)))

        name = max(pairs, key=change) if len(pairs) > 1 else next(iter(pairs))
        return *pairs[name], name

    def _tied(self, own: Ints, other: "Sample", theirs: Ints) -> tuple["Sample", "Sample"] | None:
        """By these keys, unless the sides share few of them, or they are so few that they may be categories."""
        shared = len(np.intersect1d(own, theirs))
        if shared == len(own) == len(theirs) > 1 and self.is_plain and other.is_plain:
            return replace(self, starts=own), replace(other, starts=theirs)
        fewest = 2 if self.units is not None or other.units is not None else _FEWEST_IDS
        if shared < max(fewest, _LEAST_SHARED * min(len(np.unique(own)), len(np.unique(theirs)))):
            return None
        return replace(self, units=own), replace(other, units=theirs)

    def _minus(self, other: "Sample", alpha: float) -> Gain:
        stopped = [side for side in (other, self) if side.stopped]
        # The one that a rule stopped first decides how many episodes are shared.
        alpha = allowing_for_looks(min(stopped, key=len).stopped if stopped else None, alpha)
        a, b, paired = other._aligned_with(self)
        declared, variance = b.scale.declared or a.scale.declared, None
        if a.is_adjusted or b.is_adjusted:
            gap = b._minus_adjusted(a, alpha, declared, paired=paired)
            # Pairing may already have taken out all that the proxies know.
            if paired and (plain := self.unadjusted._minus(other.unadjusted, alpha)).stderr <= gap.stderr:
                return plain
        elif a._is_of_tasks and b._is_of_tasks:
            gap, paired = b._minus_on_tasks(a, alpha, declared), bool(np.isin(a.tries.keys, b.tries.keys).any())
        elif a.is_plain and b.is_plain and paired:
            gap = differences.paired_difference(a.values, b.values, alpha, declared)
        elif a.runs or b.runs or (a.is_plain and b.is_plain and declared is None):
            like_units = bool(a.runs) == bool(b.runs)
            gap = differences.independent_difference(a.present, b.present, alpha, like_units=like_units)
            gap = allowing_for_starts(gap, b._parts(1) + a._parts(-1), alpha) if a.runs or b.runs else gap
            # Unlike units grow in proportion, since a few more runs say nothing of how many episodes.
            variance = a.present.var(ddof=1) + b.present.var(ddof=1) if like_units and gap.ends else None
        else:
            gap = b._minus_by_unit(a, alpha, declared, paired=paired)
        ends = gap.ends and cut(gap.value, *gap.ends, (b.limits[0] - a.limits[1], b.limits[1] - a.limits[0]))
        means, counts = (a.value, b.value), (len(a.present), len(b.present))
        if a._is_of_tasks and b._is_of_tasks and not a.tasks == b.tasks == "fixed":
            counts = len(a.tries.keys), len(b.tries.keys)
        return Gain(
            gap.value, ends, gap.stderr, means=means, counts=counts, alpha=alpha, paired=paired, unit_variance=variance
        )

    def chance_above(self, other: "Sample") -> float:
        """That one of its values is above one of the other's, from the same start if paired. Ties count half."""
        own, other, _ = self._sharing_id(other)
        a, b, paired = other._aligned_with(own)
        if paired and a.is_plain and b.is_plain and np.array_equal(np.isnan(a.values), np.isnan(b.values)):
            return float((1 + np.sign(b.present - a.present).mean()) / 2)
        return differences.chance_above(a.present, b.present, a.present_weights, b.present_weights)

    def _aligned_with(self, other: "Sample") -> tuple["Sample", "Sample", bool]:
        """The episodes of both that began alike, place by place, if they are at least half of the smaller sample."""
        if self.starts is None or other.starts is None:
            return self, other, False
        smaller = min(len(self), len(other))
        if np.array_equal(self.starts[:smaller], other.starts[:smaller]):  # Seeds may repeat, if they name scenarios.
            own = theirs = np.arange(smaller)
        else:
            _, own, theirs = np.intersect1d(self.starts, other.starts, return_indices=True)
        a, b = self.select(own), other.select(theirs)
        if 2 * len(own) < smaller or not (len(a.present) and len(b.present)):
            return self, other, False
        are_episodes = self.units is None and other.units is None and not (self.is_sought or other.is_sought)
        return (a, b, True) if are_episodes else (self, other, True)

    def _minus_on_tasks(self, other: "Sample", alpha: float, declared: Pair | None) -> Interval:
        """For these very tasks only if both sides ask for that."""
        is_rate, is_fixed = self.is_rate and other.is_rate, self.tasks == other.tasks == "fixed"
        return self.tries.minus(other.tries, declared, alpha, is_rate=is_rate, is_fixed=is_fixed)

    def _minus_adjusted(self, other: "Sample", alpha: float, declared: Pair | None, *, paired: bool) -> Interval:
        own, theirs = (
            side._adjusted(first) or Adjusted(side._by_unit(declared, first))
            for side, first in ((self, 0), (other, 0 if paired else _OTHER_SIDE))
        )
        is_pooled = self.proxy is not None and self.proxy.is_pooled
        gap = replace(own.minus(theirs, is_pooled=is_pooled, paired=paired), value=self.value - other.value)
        if declared:
            gap = gap.within((declared[0] - declared[1], declared[1] - declared[0]), 1 / (gap.size + 1))
        return Interval(gap.value, gap.interval(alpha), gap.stderr)

    def _minus_by_unit(self, other: "Sample", alpha: float, declared: Pair | None, *, paired: bool) -> Interval:
        own, theirs = self._by_unit(declared), other._by_unit(declared, 0 if paired else _OTHER_SIDE)
        gap, size = own.minus(theirs), differences.size_of(self.present, other.present)
        ends = gap.interval(alpha) if min(own.size, theirs.size) > 1 else None
        if ends is not None and gap.unseen is None and gap.stderr <= ROUNDING * size:
            reach = differences.reach_without_spreads(size, np.array([own.size, theirs.size]), alpha)
            ends = differences.around(gap.value, reach)
        return Interval(gap.value, ends, gap.stderr)

    def _with_units(self, first_number: int) -> "Sample":
        """The episodes that have a value. If it has no units, each is one, and they are numbered from here."""
        units = hashed_keys(first_number + np.arange(len(self))) if self.units is None else self.units
        return replace(self, units=units).select(~np.isnan(self.values))

    @np.errstate(invalid="ignore", divide="ignore")  # One unit alone has no interval.
    def _by_unit(self, declared: Pair | None, first_number: int = 0) -> Replicates:
        kept = self._with_units(first_number)
        assert kept.units is not None
        groups = unit_sums(kept.values, kept.units, kept.weights)
        if self.is_sought:
            return replace(Replicates.ratio(groups, bottom=0), skew_share=_SOUGHT_SKEW_SHARE)
        mean = Replicates.ratio(groups)
        if (limits := declared or (RATE if self.is_rate else None)) is None:
            return mean
        largest = 1.0 if kept.weights is None else float(kept.weights.max())
        return mean.within(limits, largest / (groups["sums"][:, 1].sum() + largest))


def lack_unequally(one: Sequence[Sample], other: Sequence[Sample]) -> bool:
    """Whether one side lacks the metric's column clearly more often. Their means are then of unlike episodes."""
    sides = []
    for side in (one, other):
        flags = [run.lacking for sample in side for run in sample.runs or [sample] if run.lacking is not None]
        sides += [Sample(np.concatenate(flags).astype(float))] if flags else []
    if len(sides) < 2 or not any(side.values.any() for side in sides):
        return False
    return bool(sides[0]._minus(sides[1], _UNLIKE_SHARES).sign)


def worst_outcomes(samples: Sequence[Sample]) -> Pair:
    """The least and the greatest that a missing outcome of these samples is taken to be.

    They are the ends of a declared range, or of a rate. Otherwise they are the worst seen on any side, and a little
    beyond: had the missing episodes been the very worst, those seen would cover only their own share of the span.
    """
    samples = [each for sample in samples for each in sample.runs or [sample]]
    limits = hull(sample.limits for sample in samples)
    if all(sample.is_rate for sample in samples) or any(sample.scale.declared for sample in samples):
        return next((sample.limits for sample in samples if sample.scale.declared), limits)
    seen = np.concatenate([sample.present for sample in samples])
    beyond = np.ptp(seen) * sum(sample.missing for sample in samples) / len(seen)
    return max(float(seen.min() - beyond), limits[0]), min(float(seen.max() + beyond), limits[1])


def unit_sums(values: Floats, units: Ints, weights: Floats | None = None) -> GroupSums:
    """[group, 3] the episodes, how many they stand for, and the total of their [episode] values."""
    ones = np.ones(len(values))
    weights = ones if weights is None else weights
    return Grouping(units).sums(ones, weights, weights * values)
