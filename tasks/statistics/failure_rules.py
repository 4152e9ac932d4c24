"""A few plain rules for where failures lie. Trees propose them on half of the units, and the other half judges them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...storage.batch import Bools, Floats, Ints
from ...storage.extras import require
from .groups import hashed_keys
from .sample import Sample

MOST_RULES, MOST_CONDITIONS = 4, 3
FEWEST_UNITS = 8  # With a failure, and as many with none. Half of them must judge.
_LEAST_ODDS = 2.0  # How many times a rule must raise the odds of failing. Enough episodes show any trifle.
_ROUNDING_MOVES = 0.01  # The share of episodes on its smaller side that rounding a threshold may move across it.


@dataclass(frozen=True)
class Range:
    """The episodes in which one feature is above `low` and below `high`. A NaN is in none."""

    feature: int
    low: float = -math.inf
    high: float = math.inf


Region = tuple[Range, ...]


@dataclass(frozen=True, eq=False)
class Cases:
    """Some episodes.

    Attributes:
        features: [episode, feature]
        failures: 1 where an episode failed, and 0 where it did not, with any units and weights.
    """

    features: Floats
    failures: Sample

    @property
    def failed(self) -> Bools:
        return np.asarray(self.failures.values == 1)

    @property
    def weights(self) -> Floats:
        return np.ones(len(self.failures)) if self.failures.weights is None else self.failures.weights

    @property
    def units(self) -> Ints:
        return np.arange(len(self.failures)) if self.failures.units is None else self.failures.units

    @property
    def fewest_units(self) -> int:
        """How many units have a failure, or how many have another outcome, whichever is less."""
        return min(len(np.unique(self.units[side])) for side in (self.failed, ~self.failed))

    def select(self, episodes: Bools) -> "Cases":
        return Cases(self.features[episodes], self.failures.select(episodes))

    def inside(self, region: Region) -> Bools:
        within = np.ones(len(self.features), bool)
        for each in region:
            within &= (each.low < self.features[:, each.feature]) & (self.features[:, each.feature] < each.high)
        return within

    def share(self, marked: Bools, among: Bools) -> Sample:
        """Its mean is the share of the episodes `among` that are `marked`."""
        return Sample(marked.astype(float), units=self.failures.units, weights=self.failures.weights).select(among)


def held_out(cases: Cases) -> Bools:
    """[episode] every other unit, of those with a failure and of the rest, in an order that means nothing."""
    keys, place = np.unique(cases.units, return_inverse=True)
    order = np.lexsort((hashed_keys(keys), np.bincount(place, cases.failed) > 0))
    return np.asarray(np.argsort(order)[place] % 2 == 1)


def find_rules(learning: Cases, judging: Cases, alpha: float) -> list[Region]:
    """If the features say nothing of failure, the chance of any rule is below `alpha`.

    Each rule is judged on the episodes that those before it leave.
    """
    proposed, upheld = list(_proposals(learning)), []
    for region in proposed:
        if _holds(region, judging, alpha / len(proposed)):
            upheld.append(region)
            judging = judging.select(~judging.inside(region))
    return upheld


def _holds(region: Region, cases: Cases, alpha: float) -> bool:
    """Whether clearly more of the failures lie in it than of the other episodes."""
    if cases.fewest_units < FEWEST_UNITS // 2:
        return False
    inside = cases.inside(region)
    failures, others = cases.share(inside, cases.failed), cases.share(inside, ~cases.failed)
    is_notable = failures.value * (1 - others.value) >= _LEAST_ODDS * others.value * (1 - failures.value)
    return is_notable and failures.minus(others, alpha).sign > 0


def _proposals(cases: Cases) -> Iterator[Region]:
    """The best node of a tree, then that of a tree on the episodes outside it, and so on."""
    for number in range(MOST_RULES):
        if cases.fewest_units < FEWEST_UNITS // 2:
            return
        scorer = _Scorer(cases)
        best = max(map(scorer.pruned, _nodes(cases, scorer.counts)), key=scorer.score, default=())
        if not best or (number and scorer.score(best) <= 0):
            return
        yield best
        cases = cases.select(~cases.inside(best))


class _Scorer:
    """Scores a region by the likelihood of one rate inside it and one outside, less a price for each threshold.

    Attributes:
        counts: [episode] the weights, scaled so that each outcome's add up to its effective number of units.
    """

    def __init__(self, cases: Cases) -> None:
        self._cases, self._failed, self.counts = cases, cases.failed, np.zeros(len(cases.features))
        for side in (self._failed, ~self._failed):
            totals = np.bincount(np.unique(cases.units[side], return_inverse=True)[1], cases.weights[side])
            self.counts[side] = cases.weights[side] * totals.sum() / (totals @ totals)
        # About what the best threshold on the best of these features gains by luck.
        self._price = math.log(cases.features.shape[1]) + 4

    def score(self, region: Region) -> float:
        from scipy.special import rel_entr

        table = np.bincount(2 * self._cases.inside(region) + self._failed, self.counts, 4).reshape(2, 2)
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        gain = float(rel_entr(table, expected).sum())
        return gain - self._price * len(region) if table[1, 1] > expected[1, 1] else -math.inf

    def pruned(self, region: Region) -> Region:
        """Without the thresholds that do not pay their price."""
        shorter = [region[:place] + region[place + 1 :] for place in range(len(region)) if len(region) > 1]
        best = max([region, *shorter], key=self.score)
        return region if best is region else self.pruned(best)


def _nodes(cases: Cases, counts: Floats) -> Iterator[Region]:
    """Each node of a shallow tree but its root, with a `Range` for each threshold on the way to it."""
    trees = require("sklearn.tree", "sklearn", "Explaining failures")
    # The trees round to float32, which would merge large values such as times. Their ranks stay apart.
    ranks = np.stack([_ranks(column) for column in cases.features.T], axis=1)
    model = trees.DecisionTreeClassifier(criterion="entropy", max_depth=MOST_CONDITIONS, random_state=0)
    tree: Any = model.fit(ranks, cases.failed, sample_weight=counts).tree_

    def below(node: int, region: Region) -> Iterator[Region]:
        if tree.children_left[node] < 0:
            return
        feature = int(tree.feature[node])
        here = cases.inside(region) & np.isfinite(cases.features[:, feature])
        values, is_left = cases.features[here, feature], ranks[here, feature] <= tree.threshold[node]
        if is_left.all() or not is_left.any():
            return
        threshold = _round_threshold(values, is_left)
        sides = Range(feature, high=threshold), Range(feature, low=threshold)
        for child, side in zip((tree.children_left[node], tree.children_right[node]), sides, strict=True):
            yield (*region, side)
            yield from below(child, (*region, side))

    return below(0, ())


def _ranks(values: Floats) -> Floats:
    """An episode with no value has the median's."""
    known = np.isfinite(values)
    filled = np.where(known, values, np.median(values[known]) if known.any() else 0)
    return np.unique(filled, return_inverse=True)[1].astype(np.float64)


def _round_threshold(values: Floats, is_left: Bools) -> float:
    """The number with the fewest digits that divides the values nearly alike, and equals none of them."""
    middle = float(values[is_left].max() + values[~is_left].min()) / 2
    allowed = _ROUNDING_MOVES * min(is_left.sum(), (~is_left).sum())
    shorter = (float(f"{middle:.{digits}g}") for digits in range(2, 16))
    fitting = (each for each in shorter if ((values < each) != is_left).sum() <= allowed and each not in values)
    return next(fitting, middle)


def merged(region: Sequence[Range]) -> Region:
    """With one `Range` for each feature."""
    ranges: dict[int, Range] = {}
    for each in region:
        own = ranges.get(each.feature, each)
        ranges[each.feature] = replace(own, low=max(own.low, each.low), high=min(own.high, each.high))
    return tuple(ranges.values())
