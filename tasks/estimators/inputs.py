"""The arrays that estimators are computed from. Each is worked out once, however many estimators use it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ...storage.batch import Batch, Floats, Ints, dimension
from .weighting import TimeWeights, running_sums, steps_that_matter

_COLUMNS = ("length", "terminated", "truncated", "action")


@dataclass(frozen=True, eq=False)
class Values:
    """What a Q-model says of a batch. All but `direct` come from a fit that did not see the episode.

    Attributes:
        q, v: [step] Q of the logged action, and its expectation under the target.
        final: [episode] V after the last step where the value goes on from there, and otherwise 0.
        direct: [episode] V of the first step, by the fit on all episodes.
    """

    q: Floats
    v: Floats
    final: Floats
    direct: Floats

    def within(self, episodes: slice, steps: slice) -> "Values":
        return Values(self.q[steps], self.v[steps], self.final[episodes], self.direct[episodes])


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that is known of some whole episodes for one target.

    Attributes:
        batch: Gives their lengths and endings.
        group: [episode] its group in the jackknife.
        reward: [step]
        clip: The largest weight.
        bootstrap: Whether the value goes on past a truncation.
        log_ratio: [step] log target(a|s) - log behavior(a|s); None if there is none.
        target_probs, behavior_probs: [step, action], where known.
        behavior_final: [episode] the behavior's own counterpart of `Values.final`.
    """

    batch: Batch
    group: Ints
    reward: Floats
    gamma: float
    clip: float | None = None
    bootstrap: bool = False
    log_ratio: Floats | None = None
    target_probs: Floats | None = None
    behavior_probs: Floats | None = None
    values: Values | None = None
    behavior_final: Floats | None = None

    @property
    def has(self) -> frozenset[str]:
        """Which of an estimator's `needs` are met."""
        given = {"weights": self.log_ratio, "q": self.values}
        return frozenset(need for need, value in given.items() if value is not None)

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
    def step_weights(self) -> TimeWeights:
        """Each step's weight, at its time."""
        group = np.repeat(self.group, self.batch.length)
        return TimeWeights(self.log_weight, group, self.batch.time, self.counted_steps())

    @cached_property
    def ended_weights(self) -> TimeWeights:
        """Each episode's last weight, at the time of its last step."""
        last = self.log_weight[self.batch.last_row]
        return TimeWeights(last, self.group, self.batch.length - 1, self.counted_steps())

    @cached_property
    def episode_weights(self) -> TimeWeights:
        """Each episode's last weight, all at one time."""
        return TimeWeights(self.log_weight[self.batch.last_row], self.group, np.zeros_like(self.group), 1)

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
        batch = self.batch
        episodes, steps = slice(start, stop), slice(batch.first_row[start], batch.last_row[stop - 1] + 1)
        rows = {"episode": episodes, "step": steps}
        columns = {name: batch[name][rows[dimension(name)]] for name in _COLUMNS if name in batch}
        return replace(
            self,
            batch=Batch(columns, spaces=batch.spaces, positions=batch.index[episodes]),
            group=self.group[episodes],
            reward=self.reward[steps],
            log_ratio=_rows(self.log_ratio, steps),
            target_probs=_rows(self.target_probs, steps),
            behavior_probs=_rows(self.behavior_probs, steps),
            values=None if self.values is None else self.values.within(episodes, steps),
            behavior_final=_rows(self.behavior_final, episodes),
        )


def _rows(values: Floats | None, rows: slice) -> Floats | None:
    return None if values is None else values[rows]
