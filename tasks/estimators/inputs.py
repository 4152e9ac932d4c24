"""The arrays that estimators are computed from. Each is worked out once, however many estimators use it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ...storage.batch import Batch, Floats, Ints, dimension, ragged_rows
from ..statistics.groups import MOST_GROUPS, Grouping, GroupSums
from .weighting import TimeWeights, groups_for, running_sums, steps_that_matter

_COLUMNS = ("length", "terminated", "truncated", "action")
# What each of the arrays of `Inputs` has a row for.
_ARRAYS = {
    **dict.fromkeys(("unit", "size", "behavior_final"), "episode"),
    **dict.fromkeys(("reward", "log_ratio", "behavior_log_prob", "target_probs", "behavior_probs", "distance"), "step"),
}


Rows: TypeAlias = slice | Ints


@dataclass(frozen=True, eq=False)
class TableSteps:
    """How each step stands to a table that was fitted on all episodes. Every array is [step].

    Attributes:
        cell: A hash of its observation and action.
        residual: Its reward and next value, less their mean in its cell.
        influence: How much it moves the table's estimate.
        ratio: The target's probability of its action, over that action's share of the logged steps in its state.
    """

    cell: Ints
    residual: Floats
    influence: Floats
    ratio: Floats


@dataclass(frozen=True, eq=False)
class Values:
    """What a Q-model says of a batch. `q`, `v` and `final` come from a fit that did not see the episode.

    Attributes:
        q, v: [step] Q of the logged action, and its expectation under the target.
        final: [episode] V after the last step where the value goes on from there, and otherwise 0.
        direct: [episode] V of the first step, by the fit on all episodes.
    """

    q: Floats
    v: Floats
    final: Floats
    direct: Floats
    table: TableSteps | None = None

    def within(self, episodes: Rows, steps: Rows) -> "Values":
        table = self.table and TableSteps(*(rows[steps] for rows in vars(self.table).values()))
        return Values(self.q[steps], self.v[steps], self.final[episodes], self.direct[episodes], table)


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that is known of some whole episodes for one target.

    Attributes:
        batch: Gives their lengths, endings and actions.
        unit: [episode] the hashed key of its independent unit.
        reward: [step]
        clip: The largest weight.
        bootstrap: Whether the value goes on past a truncation.
        has_range: Whether the range of returns is declared.
        most_groups: See `statistics.groups`.
        size: [episode] how many episodes each stands for, if not one.
        log_ratio: [step] log target(a|s) - log behavior(a|s); None if there is none.
        behavior_log_prob: [step] of the logged action. `is_estimated` says that it comes from a model.
        target_probs, behavior_probs: [step, action], where known.
        behavior_final: [episode] the behavior's own counterpart of `Values.final`.
        distance: [step] from a deterministic target's action to the logged one, in units of `bandwidth`.
    """

    batch: Batch
    unit: Ints
    reward: Floats
    gamma: float
    clip: float | None = None
    bootstrap: bool = False
    has_range: bool = False
    most_groups: int = MOST_GROUPS
    size: Floats | None = None
    log_ratio: Floats | None = None
    behavior_log_prob: Floats | None = None
    is_estimated: bool = False
    target_probs: Floats | None = None
    behavior_probs: Floats | None = None
    values: Values | None = None
    behavior_final: Floats | None = None
    distance: Floats | None = None
    bandwidth: float = 1.0

    @property
    def has(self) -> frozenset[str]:
        """Which of an estimator's `needs` are met."""
        given = {"weights": self.log_ratio, "q": self.values, "kernel": self.distance}
        return frozenset(need for need, value in given.items() if value is not None)

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping(self.unit, self.most_groups)

    @cached_property
    def counted(self) -> Floats:
        """[episode] how much it counts in a mean: its `size`, or 0 if it is unfinished."""
        return np.asarray(self.batch.finished * (1.0 if self.size is None else self.size))

    def group_sums(self, *terms: Floats) -> GroupSums:
        """[group, column] the finished episodes, how much they count, and the weighted sum of each [episode] term."""
        finished = self.batch.finished
        weighted = (np.where(finished, self.counted * term, 0.0) for term in terms)
        return self.grouping.sums(finished, self.counted, *weighted)

    @property
    def model(self) -> Values:
        """For an estimator that needs "q"."""
        assert self.values is not None
        return self.values

    @cached_property
    def discount(self) -> Floats:
        """[step] γᵗ"""
        return np.asarray(self.gamma ** np.arange(self.batch.length.max(initial=0))).take(self.batch.time)

    @cached_property
    def logged_return(self) -> Floats:
        """[episode] Σ γᵗ rₜ"""
        return self.episode_sums(self.discount * self.reward)

    @cached_property
    def tail(self) -> Floats:
        """[episode] the discount of the model's value that is added after a truncation, and otherwise 0."""
        if not self.bootstrap or self.values is None:
            return np.zeros(len(self.batch))
        return np.asarray(self.gamma**self.batch.length * ~self.batch["terminated"])

    @cached_property
    def returns(self) -> Floats:
        """[episode] the discounted return, with any value that is added after a truncation."""
        return self.logged_return if self.values is None else self.logged_return + self.tail * self.values.final

    @cached_property
    def reward_with_tail(self) -> Floats:
        """[step] rewards whose discounted sum is `returns`."""
        if not self.bootstrap or self.values is None:
            return self.reward
        reward = self.reward.copy()
        reward[self.batch.last_row] += self.gamma * self.values.final
        return reward

    @cached_property
    def td_error(self) -> Floats:
        """[step] rₜ + γ Vₜ₊₁ - Qₜ"""
        next_v = np.roll(self.model.v, -1)
        next_v[self.batch.last_row] = self.model.final
        return self.reward + self.gamma * next_v - self.model.q

    @cached_property
    def unclipped_log_weight(self) -> Floats:
        """[step] log(ρ₀ ⋯ ρₜ). An unfinished episode has no weight."""
        assert self.log_ratio is not None
        sums, finished = running_sums(self.log_ratio, self.batch), self.batch.finished
        return sums if finished.all() else np.where(np.repeat(finished, self.batch.length), sums, -np.inf)

    @cached_property
    def log_weight(self) -> Floats:
        """[step] log wₜ"""
        logs = self.unclipped_log_weight
        return logs if self.clip is None else np.minimum(logs, np.log(self.clip))

    @cached_property
    def last_weight(self) -> Floats:
        """[episode] W"""
        return np.asarray(np.exp(self.log_weight[self.batch.last_row]))

    @cached_property
    def discounted_weight(self) -> Floats:
        """[step] γᵗ wₜ, which is finite even where wₜ alone overflows."""
        time = self.batch.time
        log_discount = time * np.log(self.gamma) if self.gamma else np.where(time, -np.inf, 0.0)
        return np.asarray(np.exp(self.log_weight + log_discount))

    @cached_property
    def _sized_log_weight(self) -> Floats:
        """[step] log wₜ, with the episode's `size` as a factor."""
        return self.log_weight if self.size is None else self.log_weight + np.log(self.size)[self.batch.owner]

    @cached_property
    def _time_grouping(self) -> Grouping:
        limit = groups_for(self.counted_steps())
        return self.grouping if limit >= self.most_groups else Grouping(self.unit, limit)

    @cached_property
    def step_weights(self) -> TimeWeights:
        """Each step's weight, at its time."""
        grouping = self._time_grouping
        place = np.repeat(grouping.place, self.batch.length)
        return TimeWeights(self._sized_log_weight, grouping, place, self.batch.time, self.counted_steps())

    @cached_property
    def ended_weights(self) -> TimeWeights:
        """Each episode's last weight, at the time of its last step."""
        last, grouping = self._sized_log_weight[self.batch.last_row], self._time_grouping
        return TimeWeights(last, grouping, grouping.place, self.batch.length - 1, self.counted_steps())

    @cached_property
    def episode_weights(self) -> TimeWeights:
        """Each episode's last weight, all at one time."""
        last = self._sized_log_weight[self.batch.last_row]
        return TimeWeights(last, self.grouping, self.grouping.place, np.zeros_like(self.unit), 1)

    @cached_property
    def correction(self) -> Floats:
        """[episode] Σ γᵗ wₜ (rₜ + γ Vₜ₊₁ - Qₜ)"""
        return self.episode_sums(self.discounted_weight * self.td_error)

    def episode_sums(self, terms: Floats) -> Floats:
        """From [step] to [episode]."""
        return np.add.reduceat(terms, self.batch.first_row)

    def counted_steps(self, share: float = 1e-18) -> int:
        """How many steps of the longest episode come before γᵗ falls below `share`."""
        return int(min(self.batch.length.max(initial=1), steps_that_matter(self.gamma, share)))

    def blocks(self, size: int) -> Iterator["Inputs"]:
        """Views of whole episodes, about `size` steps at a time."""
        starts = self.batch.first_row.searchsorted(range(0, self.batch.steps, size))
        return (self.within(start, stop) for start, stop in pairwise(np.unique([*starts, len(self.batch)])))

    def within(self, start: int, stop: int) -> "Inputs":
        """A view of the episodes from `start` up to `stop`."""
        return self._rows(slice(start, stop), slice(self.batch.first_row[start], self.batch.last_row[stop - 1] + 1))

    def select(self, episodes: Ints) -> "Inputs":
        """A copy of some episodes."""
        return self._rows(episodes, ragged_rows(self.batch.first_row[episodes], self.batch.length[episodes]))

    def _rows(self, episodes: Rows, steps: Rows) -> "Inputs":
        batch, rows = self.batch, {"episode": episodes, "step": steps}
        columns = {name: batch[name][rows[dimension(name)]] for name in _COLUMNS if name in batch}
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return replace(
            self,
            batch=Batch(columns, spaces=batch.spaces, positions=batch.index[episodes]),
            values=None if self.values is None else self.values.within(episodes, steps),
            **{name: values[rows[_ARRAYS[name]]] for name, values in arrays.items() if values is not None},
        )
