"""Distributions over a batch of actions. Sampling turns given uniform noise into actions.

Every result for one row is computed from that row alone, in an order that does not depend on the
batch, so that an episode is the same however many others run beside it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ...storage.batch import Array, Floats
from ...storage.spaces import Space, bounds, is_continuous, is_text, shape_of


@dataclass(frozen=True, eq=False)
class Categorical:
    """What a policy returns for a discrete action: `probs` or `logits`, of shape [batch, n].

    On a MultiDiscrete space the shape is [batch, len(nvec), max(nvec)] or [batch, sum(nvec)].

    Args:
        labels: The action that each column stands for, such as a classifier's `classes_`.
            Without it, column k is the space's k-th action.
    """

    probs: Any = None
    logits: Any = None
    labels: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        if (self.probs is None) == (self.logits is None):
            raise TypeError("Categorical takes exactly one of probs= and logits=")


@dataclass(frozen=True, eq=False)
class Gaussian:
    """What a policy returns for a Box action: independent normals. `std` broadcasts to `mean`."""

    mean: Any
    std: Any


class Leaf(Protocol):
    """A distribution over one array-valued part of the action, for each of B rows."""

    def sample(self, noise: Floats) -> Array:
        """[B, *shape] actions from [B, size] noise in (0, 1), where size is the product of shape."""

    def log_prob(self, action: Array) -> Floats | None:
        """[B] log-probability or log-density; None for a point in a continuous space, and for text."""

    def mode(self) -> Array:
        """[B, *shape] the most likely action."""


def sum_rows(values: Array) -> Array:
    """[B] sums of [B, ...]. Unlike `sum`, whose order depends on the layout, always left to right."""
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    return flat[:, 0] if flat.shape[1] == 1 else np.cumsum(flat, axis=1)[:, -1]


@dataclass(frozen=True, eq=False)
class Choice:
    """Independent choices. `table[k]` is [B, *shape]: each one's probability of `start + k`.

    The choices come first because NumPy is slow over a short last axis. Where a target puts
    probability on actions that a log has no label for, they sum to less than 1.
    `named` says that the policy gave its actions by label, and not by their place in the space.
    """

    table: Floats
    start: Any = 0
    named: bool = False

    def sample(self, noise: Floats) -> Array:
        # Scaling by the total keeps rounding from ever picking an action of probability 0.
        table, level = self.table, noise.reshape(self.table.shape[1:])
        if len(table) == 2:
            return np.asarray(np.add(table[0] < level * (table[0] + table[1]), self.start, dtype=np.int64))
        below = np.cumsum(table, axis=0)
        return np.asarray((below[:-1] < level * below[-1]).sum(axis=0) + self.start)

    def log_prob(self, action: Array) -> Floats:
        chosen = (action - self.start).astype(np.intp, copy=False).ravel()
        flat = self.table.ravel().take(chosen * chosen.size + np.arange(chosen.size))
        with np.errstate(divide="ignore"):
            return sum_rows(np.log(flat).reshape(action.shape))

    def mode(self) -> Array:
        return np.asarray(self.table.argmax(axis=0) + self.start)


@dataclass(frozen=True, eq=False)
class Normal:
    """Independent normals; `mean` and `std` are [B, *shape]."""

    mean: Floats
    std: Floats

    def sample(self, noise: Floats) -> Array:
        from scipy.special import ndtri

        return np.asarray(self.mean + self.std * ndtri(noise).reshape(self.mean.shape))

    def log_prob(self, action: Array) -> Floats:
        distance = (action - self.mean) / self.std
        return sum_rows(-0.5 * distance**2 - np.log(self.std) - 0.5 * math.log(2 * math.pi))

    def mode(self) -> Array:
        return self.mean


@dataclass(frozen=True, eq=False)
class Point:
    """One certain action for each row."""

    action: Array
    space: Space

    def sample(self, noise: Floats) -> Array:
        return self.action

    def log_prob(self, action: Array) -> Floats | None:
        if is_continuous(self.space) or is_text(self.space):
            return None
        return sum_rows(np.where(action == self.action, 0.0, -np.inf))

    def mode(self) -> Array:
        return self.action


@dataclass(frozen=True, eq=False)
class Uniform:
    """Every action of a bounded space alike."""

    space: Space
    rows: int

    @cached_property
    def _range(self) -> tuple[Floats, Floats]:
        low, high = bounds(self.space)
        return low, high - low + (0 if is_continuous(self.space) else 1)

    def sample(self, noise: Floats) -> Array:
        low, width = self._range
        offset = noise.reshape(-1, *low.shape) * width
        return np.asarray(low + (offset if is_continuous(self.space) else np.floor(offset)))

    def log_prob(self, action: Array) -> Floats:
        low, width = self._range
        inside = (action >= low) & (action <= bounds(self.space)[1])
        return sum_rows(np.where(inside, -np.log(np.where(width > 0, width, 1)), -np.inf))

    def mode(self) -> Array:
        middle = 0.5 if is_continuous(self.space) else 0.0
        return self.sample(np.full((self.rows, math.prod(shape_of(self.space))), middle))


@dataclass(frozen=True, eq=False)
class ActionDistribution:
    """A policy's answer for B rows: independent leaves, mixed with uniform actions by `epsilon`.

    Actions go in and out as columns: {"action": ...}, or {"action.steer": ..., ...} if nested.
    """

    leaves: Mapping[str, Leaf]
    spaces: Mapping[str, Space]
    rows: int
    epsilon: float = 0.0

    @property
    def noise_size(self) -> int:
        """How many uniform numbers `sample` takes for each row."""
        return sum(math.prod(shape_of(space)) for space in self.spaces.values()) + bool(self.epsilon)

    @property
    def probs(self) -> Floats | None:
        """[B, n] the whole distribution if the space is Discrete, and otherwise None."""
        leaf = self.leaves.get("action")
        return leaf.table.T if isinstance(leaf, Choice) and leaf.table.ndim == 2 and not self.epsilon else None

    @property
    def named(self) -> bool:
        """Whether the policy gave a Discrete space's actions by label."""
        leaf = self.leaves.get("action")
        return isinstance(leaf, Choice) and leaf.named

    def sample(self, noise: Floats) -> dict[str, Array]:
        """Actions in their spaces' dtypes, from [B, noise_size] noise in (0, 1)."""
        actions, used = {}, 0
        for name, space in self.spaces.items():
            share = noise[:, used : used + math.prod(shape_of(space))]
            used += share.shape[1]
            action = self.leaves[name].sample(share)
            if self.epsilon:
                explore = (noise[:, -1] < self.epsilon).reshape(-1, *[1] * (action.ndim - 1))
                action = np.where(explore, Uniform(space, self.rows).sample(share), action)
            actions[name] = action.astype(space["dtype"])
        return actions

    def log_prob(self, actions: Mapping[str, Array]) -> Floats | None:
        """[B] log-probability of the actions; None if the policy has no density."""
        own, uniform = np.zeros(self.rows), np.zeros(self.rows)
        for name, leaf in self.leaves.items():
            if (part := leaf.log_prob(actions[name])) is None:
                return None
            own += part
            if self.epsilon:
                uniform += Uniform(self.spaces[name], self.rows).log_prob(actions[name])
        if not self.epsilon:
            return own
        with np.errstate(divide="ignore"):
            return np.asarray(np.logaddexp(own + np.log1p(-self.epsilon), uniform + np.log(self.epsilon)))
