"""Tests of whether the episodes that share a column's value are independent, from sums that merge across shards.

Actions and values are compared by their *codes*: numbers between 0 and 1 that come from their hashed keys. Where codes
do not vary, neither does what they stand for.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from ...storage.batch import Floats, Ints
from .groups import MOST_GROUPS, GroupSums, add_groups, add_lowest, hashed_keys, lowest

_SAMPLED = 2048  # How many values keep sums of their own.
_NOTABLE_EFFECT = 1.2  # An interval that ignores a variance this much greater holds 93% of the time.
_BY_CHANCE = 0.01
_FEWEST_CHANGES = 15  # Of the action, that chance must be expected to give before their absence means anything.
_MOST_MIXED, _MOST_MIXED_IN_TIME = 0.1, 0.34  # As shares of those. The second is runs of about six episodes.
_FEW_GROUPS, _FEW_GROUPS_BY_CHANCE = 20, 0.1
_MOST_RUNS = 256


@dataclass(frozen=True, eq=False)
class Coded:
    """A column as the hashed `keys` of its distinct values, and [episode] the `place` of each value among them."""

    keys: Ints
    place: Ints

    @cached_property
    def codes(self) -> Floats:
        """[episode]"""
        return np.asarray((hashed_keys(self.keys) * 2.0**-63).take(self.place))

    def sums(self, *columns: Floats) -> Floats:
        """[value, 1 + column] the episodes, and the total of each [episode] column."""
        return np.stack(
            [np.bincount(self.place, column, len(self.keys)) for column in (None, *columns)], 1, dtype=float
        )

    def select(self, episodes: Ints) -> "Coded":
        return Coded(self.keys, self.place[episodes])


@dataclass(frozen=True, eq=False)
class Episodes:
    """What a column is tested against.

    Attributes:
        chance: [episode] the logged probability of its action, or 0 where that is unknown.
        outcomes: [outcome, episode]
    """

    action: Coded
    chance: Floats
    outcomes: Floats

    @cached_property
    def terms(self) -> Floats:
        """[term, episode] the action's code, each outcome, and their products, on which a gain rests."""
        return np.vstack([self.action.codes, self.outcomes, self.outcomes * self.action.codes])

    @cached_property
    def products(self) -> Floats:
        return np.asarray(self.terms @ self.terms.T)

    def select(self, episodes: Ints) -> "Episodes":
        return Episodes(self.action.select(episodes), self.chance[episodes], self.outcomes[:, episodes])


class ColumnSums(TypedDict):
    """Each table's first column counts episodes.

    Attributes:
        folded: Of `Episodes.terms`, for all values.
        by_value: Of the action's code, its square and each outcome, for a sample of the values.
        by_action: Of the value's code and its square, for a sample of the actions.
        products, chance: The totals of those of `Episodes`.
    """

    folded: GroupSums
    by_value: GroupSums
    by_action: GroupSums
    products: Floats
    chance: float


def column_sums(column: Coded, episodes: Episodes) -> ColumnSums:
    action, outcomes = episodes.action, len(episodes.outcomes)
    sums = column.sums(action.codes**2, *episodes.terms)
    remainders = Coded(np.arange(MOST_GROUPS), column.keys & (MOST_GROUPS - 1))
    folded = remainders.sums(sums[:, 0], *sums[:, 2:].T)[:, 1:]
    is_used = folded[:, 0] > 0
    return ColumnSums(
        folded=GroupSums(keys=remainders.keys[is_used], folded=MOST_GROUPS, sums=folded[is_used]),
        by_value=lowest(column.keys, sums[:, [0, 2, 1, *range(3, 3 + outcomes)]], _SAMPLED),
        by_action=lowest(action.keys, action.sums(column.codes, column.codes**2), _SAMPLED),
        products=episodes.products,
        chance=float(episodes.chance.sum()),
    )


def merge_column_sums(a: ColumnSums, b: ColumnSums) -> ColumnSums:
    return ColumnSums(
        folded=add_groups(a["folded"], b["folded"]),
        by_value=add_lowest(a["by_value"], b["by_value"], _SAMPLED),
        by_action=add_lowest(a["by_action"], b["by_action"], _SAMPLED),
        products=a["products"] + b["products"],
        chance=a["chance"] + b["chance"],
    )


def _mixing(table: Floats) -> tuple[float, float]:
    """The codes' variance within groups as a share of that over all, and its degrees of freedom.

    Args:
        table: [group, 3] Σ 1, code and code².
    """
    count, total, squares = table[:, :3].T
    freedom, overall = float((count - 1)[count > 0].sum()), squares.sum() - total.sum() ** 2 / count.sum()
    if not (freedom and overall > 1e-9 * squares.sum()):
        return math.nan, freedom
    within = (squares - total**2 / np.maximum(count, 1)).sum()
    return float(within / freedom / overall * (count.sum() - 1)), freedom


def is_plainly_mixed(column: Coded, action: Coded) -> bool:
    """Whether these episodes alone show that the column's groups were not each given one action."""
    share, freedom = _mixing(column.sums(action.codes, action.codes**2))
    return share > 0.7 and freedom * _chance_to_differ(action.sums()[:, 0]) > 5 * _FEWEST_CHANGES


def _chance_to_differ(counts: Floats) -> float:
    return float(1 - np.square(counts / counts.sum()).sum())


def _is_held(share: float, pairs: float, actions: Floats, mean_chance: float, most: float) -> bool:
    """Whether pairs of episodes differ in their action far less often than the logged probabilities explain.

    Args:
        share: How often they differ, as a share of how often any two do.
        actions: [action] its episodes.
    """
    any_two = _chance_to_differ(actions)
    expected = min(any_two, 1 - mean_chance)
    return pairs * expected >= _FEWEST_CHANGES and share * any_two < most * expected


class Clustering:
    """What one column's merged sums show."""

    def __init__(self, sums: ColumnSums) -> None:
        self._sums, self._groups = sums, sums["folded"]["sums"]
        self._sampled, self._count = sums["by_value"]["sums"], self._groups[:, 0].sum()
        self._means = self._groups[:, 1:].sum(axis=0) / self._count
        self._scatter = sums["products"] - self._count * np.outer(self._means, self._means)
        self._outcomes = len(self._means) // 2

    @property
    def values(self) -> float:
        """How many distinct ones it has. Above the size of the sample, that is an estimate."""
        keys = self._sums["by_value"]["keys"]
        return len(keys) if len(keys) < _SAMPLED else len(keys) * 2.0**63 / keys.max()

    @property
    def follows_action(self) -> bool:
        """Whether each action comes with one value, as a variant's name does."""
        return _mixing(self._sums["by_action"]["sums"])[0] < 1e-6

    @property
    def is_few(self) -> bool:
        return len(self._sampled) < _FEW_GROUPS

    @cached_property
    def design_effects(self) -> Floats:
        """[2 * outcome] the variance by group over that by episode, for each outcome's mean and then for its gain."""
        size, outcomes, (code, *means) = len(self._means), self._outcomes, self._means
        contrasts = np.eye(size)[1:]
        # A gain rests on (outcome - its mean) (code - its mean).
        contrasts[outcomes:] -= code * contrasts[:outcomes] + np.outer(means[:outcomes], np.eye(size)[0])
        by_group = np.square((self._groups[:, 1:] - self._groups[:, :1] * self._means) @ contrasts.T).sum(axis=0)
        by_episode = np.einsum("ci,ij,cj->c", contrasts, self._scatter, contrasts)
        varies = by_episode > 1e-12 * np.diag(self._sums["products"])[1:]
        expected = by_episode * _chance_to_differ(self._groups[:, 0])
        return np.asarray(np.divide(by_group, expected, out=np.ones(len(expected)), where=varies & (expected > 0)))

    @property
    def is_alike(self) -> bool:
        """Whether its groups' outcomes differ by more than chance explains, and by enough to matter."""
        from scipy.special import chdtri

        counts = self._groups[:, 0]
        if len(counts) < 2 or not (pairs := counts @ (counts - 1)):
            return False
        freedom = max(self._count**2 / pairs - 1, 1)
        by_chance = chdtri(freedom, _BY_CHANCE / len(self.design_effects)) / freedom
        return bool(self.design_effects.max() > max(by_chance, _NOTABLE_EFFECT))

    def is_assigned(self, *, fewest_actions: int) -> bool:
        """Whether whole groups were given one action, and at least `fewest_actions` were each given to several.

        A few groups may as well be kinds of an action, such as its wordings. They count only if their outcomes differ.
        """
        from scipy.special import chdtrc

        actions, mean_chance = self._sums["by_action"]["sums"][:, 0], self._sums["chance"] / self._count
        if not _is_held(*_mixing(self._sampled), actions, mean_chance, _MOST_MIXED):
            return False
        counts, totals = self._sampled[:, 0], self._sampled[:, 3:]
        # A group's action is the one nearest to its mean code, since a few of its episodes may have another.
        codes = hashed_keys(self._sums["by_action"]["keys"]) * 2.0**-63
        action = np.abs((self._sampled[:, 1] / counts)[:, None] - codes).argmin(axis=1)
        if np.count_nonzero(np.bincount(action) > 1) < fewest_actions:
            return False
        if not self.is_few:
            return True
        same = action[:, None] == action
        between = counts @ np.square(totals / counts[:, None] - same @ totals / (same @ counts)[:, None])
        within = np.diag(self._scatter)[1 : 1 + self._outcomes] - self._between(counts, totals)
        scores = between * (self._count - len(counts)) / np.maximum(within, 1e-300)
        return bool(chdtrc(len(counts) - len(set(action)), scores.max()) < _FEW_GROUPS_BY_CHANCE / self._outcomes)

    def _between(self, counts: Floats, totals: Floats) -> Floats:
        return np.asarray(counts @ np.square(totals / counts[:, None] - self._means[1 : 1 + self._outcomes]))


def run_starts(time: Floats, action: Coded, chance: Floats) -> Floats | None:
    """The times at which a new run of one action begins, or None if actions do not come in runs.

    Episodes of one time are shuffled, so that the order of the rows decides nothing. Many runs are joined into fewer.
    """
    order = np.lexsort((hashed_keys(np.arange(len(time))), time))
    changes, actions = np.flatnonzero(np.diff(action.place[order])) + 1, action.sums()[:, 0]
    if not len(changes):
        return np.zeros(0)
    share = len(changes) / (len(time) - 1) / _chance_to_differ(actions)
    if not _is_held(share, len(time) - 1, actions, float(chance.mean()), _MOST_MIXED_IN_TIME):
        return None
    starts = np.unique(time[order[changes]])
    return np.asarray(starts[:: math.ceil(len(starts) / _MOST_RUNS)])
