"""Cliff walking with a wall for the cliff: a task small enough to solve exactly.

The observation is 12 x row + column on a 4 x 12 grid, and the actions are up, right, down and
left. A walk starts in the bottom left corner. Each step pays -1, but entering the bottom right
corner pays +10 and ends it. The cells between those two are a wall.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from ...storage.batch import Floats, Ints
from ..policies.distributions import Categorical

ROWS, COLUMNS, START, GOAL = 4, 12, 36, 47
UP, RIGHT, DOWN, LEFT = range(4)


def _moves() -> Ints:
    """[state, action] the next state."""
    state = np.arange(ROWS * COLUMNS)[:, None]
    row = np.clip(state // COLUMNS + [-1, 0, 1, 0], 0, ROWS - 1)
    reached = row * COLUMNS + np.clip(state % COLUMNS + [0, 1, 0, -1], 0, COLUMNS - 1)
    return np.where((reached > START) & (reached < GOAL), state, reached)


_NEXT = _moves()
_REWARD = np.where(_NEXT == GOAL, 10.0, -1.0)


class CliffWalkingWall(gymnasium.Env[Any, Any]):
    """The environment. It has no randomness and no time limit."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Discrete(ROWS * COLUMNS)
        self.action_space = gymnasium.spaces.Discrete(4)
        self._state = START

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = START
        return START, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward, self._state = float(_REWARD[self._state, action]), int(_NEXT[self._state, action])
        return self._state, reward, self._state == GOAL, False, {}


class CliffPolicy:
    """Walks along the wall to the goal, but takes a uniform action with probability `epsilon`."""

    def __init__(self, epsilon: float = 0.0) -> None:
        base = np.zeros((ROWS, COLUMNS, 4))
        base[:2, :-1, [RIGHT, DOWN]] = 0.5
        base[2, :-1, RIGHT] = base[:3, -1, DOWN] = base[3, :, UP] = 1.0
        self.probs: Floats = (1 - epsilon) * base.reshape(-1, 4) + epsilon / 4

    def __call__(self, obs: Any) -> Categorical:
        return Categorical(probs=self.probs[obs])


@dataclass(frozen=True)
class Solution:
    """The exact mean and standard deviation of the discounted return, and the mean length."""

    value: float
    std: float
    length: float


def solve_cliff(epsilon: float, gamma: float) -> Solution:
    """Solve the Bellman equations of `CliffPolicy(epsilon)` for the return's first two moments."""
    probs = CliffPolicy(epsilon).probs
    goes_on = _NEXT != GOAL
    transition = np.zeros((len(probs), len(probs)))
    np.add.at(transition, (np.arange(len(probs))[:, None], _NEXT), probs * goes_on)

    def total(reward: Floats, discount: float) -> Floats:
        system = np.eye(len(probs)) - discount * transition
        return np.linalg.solve(system, (probs * reward).sum(axis=1)).astype(np.float64)

    value = total(_REWARD, gamma)
    square = total(_REWARD**2 + 2 * gamma * _REWARD * goes_on * value[_NEXT], gamma**2)
    variance = max(square[START] - value[START] ** 2, 0.0)
    return Solution(float(value[START]), float(np.sqrt(variance)), float(total(np.ones_like(_REWARD), 1.0)[START]))
