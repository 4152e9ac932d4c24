"""Pieces about rewards: clipping, returns and advantages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, Floats, Ints
from ...storage.errors import InputError
from ..batches.episode_list import Episodes
from ..batches.views import ViewRequirement, known_final, leaf_names, take_views, views_of
from ..policies.model import Model
from ..support.tensors import to_numpy

_OTHER_FLAGS = ("done", "dones", "terminal", "terminals", "terminateds", "terminations")


def steps_left(batch: Batch) -> Ints:
    """[step] how many steps of its episode follow."""
    return np.repeat(batch.last_row, batch.length) - np.arange(batch.steps)


def discounted_sums(values: Array, batch: Batch, factor: float) -> Floats:
    """[step] Σₖ factorᵏ values[t + k] to the end of each episode.

    Each pass doubles the steps covered, so the passes number log₂ of the longest episode. One
    filter over the whole column would be simpler, but would leak rounding between episodes.
    """
    sums, left, span = values.astype(np.float64), steps_left(batch), 1
    while span < batch.length.max(initial=0):
        sums[:-span] += np.where(left[:-span] >= span, factor**span * sums[span:], 0.0)
        span *= 2
    return sums


def _check_shares(**shares: float) -> None:
    for name, share in shares.items():
        if not 0 <= share <= 1:
            raise InputError(f"{name} must be between 0 and 1, but it is {share}.")


@dataclass
class ClipRewards:
    """Brings the episodes' rewards, and the batch's `reward`, within [low, high]."""

    low: float = -1.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise InputError(f"rewards cannot be clipped to [{self.low}, {self.high}], which is empty.")

    def __call__(self, *, episodes: Episodes, batch: dict[str, Any]) -> Batch:
        if "reward" in batch:
            batch["reward"] = np.clip(batch["reward"], self.low, self.high)
        return episodes.data.with_columns({"reward": np.clip(episodes.data["reward"], self.low, self.high)})


@dataclass
class AddReturnsToGo:
    """Adds `return_to_go`, the discounted sum of this and all later rewards."""

    gamma: float = 1.0

    def __post_init__(self) -> None:
        _check_shares(gamma=self.gamma)

    def __call__(self, *, episodes: Episodes, batch: dict[str, Any]) -> None:
        batch["return_to_go"] = discounted_sums(episodes.data["reward"], episodes.data, self.gamma)


@dataclass
class AddNStepReturns:
    """Adds the parts of the target `n_step_return + n_step_discount * V(n_step_obs)`.

    Near an episode's end fewer than `n` rewards count, and the discount is 0 if it terminated.
    """

    n: int
    gamma: float = 0.99

    def __post_init__(self) -> None:
        _check_shares(gamma=self.gamma)
        if self.n < 1:
            raise InputError(f"n must be at least 1, but it is {self.n}.")

    def __call__(self, *, episodes: Episodes, batch: dict[str, Any]) -> None:
        data = episodes.data
        reward, left = data["reward"].astype(np.float64), steps_left(data)
        total = reward.copy()
        for ahead in range(1, min(self.n, data.length.max(initial=0))):
            total[:-ahead] += np.where(left[:-ahead] >= ahead, self.gamma**ahead * reward[ahead:], 0.0)
        stops = (left < self.n) & _terminated(data)[data.owner]
        batch["n_step_return"] = total
        batch["n_step_discount"] = np.where(stops, 0.0, self.gamma ** np.minimum(left + 1, self.n))
        batch |= take_views({"n_step_obs": ViewRequirement("obs", self.n, "tile")}, data, data.owner, data.time)


@dataclass
class GeneralizedAdvantageEstimation:
    """Adds `value`, `advantage` and `value_target` (Schulman et al., 2016).

    An episode that did not terminate is bootstrapped with the value of its final observation.

    Args:
        value: A function from a batch of observations, or of its own `views`, to their values. By
            default it is the `rl_module`'s `compute_values`, given that module's views.
    """

    value: Callable[[Any], Any] | None = None
    gamma: float = 0.99
    lambda_: float = 0.95

    def __post_init__(self) -> None:
        _check_shares(gamma=self.gamma, lambda_=self.lambda_)

    def __call__(self, *, episodes: Episodes, batch: dict[str, Any], rl_module: Any = None) -> None:
        if self.value is None and not hasattr(rl_module, "compute_values"):
            raise InputError("GeneralizedAdvantageEstimation needs value=, or an rl_module with compute_values(obs).")
        critic = Model(self.value) if self.value else Model(rl_module, method="compute_values")
        data = episodes.data
        value, following = _values(critic, data, data.owner, data.time), np.zeros(data.steps)
        following[:-1] = value[1:]
        following[data.last_row] = 0.0
        open_ended = np.flatnonzero(~_terminated(data))
        known_final(data, leaf_names("obs", data.columns)[0], open_ended)
        following[data.last_row[open_ended]] = _values(critic, data, open_ended, data.length[open_ended])
        advantage = discounted_sums(data["reward"] + self.gamma * following - value, data, self.gamma * self.lambda_)
        batch |= {"value": value, "advantage": advantage, "value_target": advantage + value}


def _terminated(data: Batch) -> Array:
    """Flags under another tool's name would go unread, and a terminal state would be bootstrapped."""
    other = next((name for name in _OTHER_FLAGS if name in data), None)
    if other and not data.finished.any():
        raise InputError(f"these episodes have {other!r}, but their ends are read from 'terminated' and 'truncated'.")
    return data["terminated"]


def _values(critic: Model, data: Batch, owner: Ints, time: Ints) -> Floats:
    if not len(owner):
        return np.zeros(0)
    views = views_of(critic.function, is_training=False)
    inputs = take_views(views or {"obs": ViewRequirement()}, data, owner, time)
    with critic.turn():
        values = to_numpy(critic(inputs if views else inputs["obs"])).astype(np.float64)
    if values.shape not in ((len(owner),), (len(owner), 1)):
        raise InputError(f"the value function gave the shape {values.shape} for {len(owner)} observations.")
    return values.reshape(-1)
