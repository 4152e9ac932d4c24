"""A table of Q: the target's value in the Markov chain that the counted transitions make up."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....storage.batch import Array, Bools, Floats, Ints
from ...support.heartbeat import heartbeat
from ...support.splitmix import Words
from ..episode_stats import EpisodeStats, horizon_of
from ..folds import GROUPS
from ..spec import EstimateSpec
from .counts import ENDS, GOES_ON, LOST, MOST_CELLS, Counts
from .transitions import Fit, QFunction, Transitions

_MOST_SWEEPS, _MOST_PRODUCTS = 200_000, 2 * 10**9


def find_states(known: Words, states: Words) -> Ints:
    """The place of each state among the sorted `known`, or their number if it is not there."""
    place = np.searchsorted(known, states)
    return np.where(known[np.minimum(place, len(known) - 1)] == states, place, len(known))


class _Task:
    """The counted moves, with states numbered. One more state, the last, stands for any that has no data."""

    def __init__(self, counts: Counts) -> None:
        order = np.argsort(counts.policy.keys[:, 0])
        self.known, sums = counts.policy.keys[order, 0], counts.policy.sums[order]
        self.policy: Floats = np.vstack([sums[:, 2:] / sums[:, :1], np.zeros_like(sums[:1, 2:])])
        self.variation = float(sums[:, 1].sum() - sums[:, 0] @ np.square(self.policy[:-1]).sum(axis=1))
        self.size, self.actions = self.policy.shape
        group, state, action, outcome, following = counts.moves.keys.T
        self.group, self.state = group.astype(np.int64), find_states(self.known, state)
        self.pair = self.state * self.actions + action.astype(np.int64)
        self.next = np.where(outcome == GOES_ON, find_states(self.known, following), self.size - 1)
        self.goes_on, self.ends, self.lost = outcome == GOES_ON, outcome == ENDS, outcome == LOST
        self.count, self.reward, self.reward_size, self.reward_square, self.starts = counts.moves.sums.T

    def by_pair(self, values: Floats) -> Floats:
        """[state, action] sums over moves."""
        return np.bincount(self.pair, values, self.policy.size).reshape(self.policy.shape).astype(np.float64)

    def by_state(self, values: Floats) -> Floats:
        return np.bincount(self.state, values, self.size).astype(np.float64)


class _Chain:
    """The target acting on some of the moves. In place of an action with no data, it acts as the data did."""

    def __init__(self, task: _Task, used: Bools, gamma: float) -> None:
        from scipy.sparse import csr_array

        self.task, self.gamma, self.used = task, gamma, used
        count = task.count * used
        self.tried = task.by_pair(count)
        self.visits = self.tried.sum(axis=1)
        self.untried = np.maximum(1 - (task.policy * (self.tried > 0)).sum(axis=1), 0)
        stand_in = self.untried / np.maximum(self.visits, 1)
        # [move] the chance, in its state, of repeating one logged step of it.
        self.chance = used * ((task.policy / np.maximum(self.tried, 1)).ravel()[task.pair] + stand_in[task.state])

        # A step whose next state is lost goes where the same action led at other times.
        seen, lost = (task.by_pair(count * kind).ravel()[task.pair] for kind in (task.goes_on, task.lost))
        self.onward = count * np.where(seen > 0, task.goes_on * (1 + lost / np.maximum(seen, 1)), task.lost)
        last, steps = task.size - 1, max(count.sum(), 1)
        self.next = np.where(self.visits[task.next] > 0, task.next, last)
        rows = np.concatenate([task.state, np.full_like(task.state, last)])
        chances = np.concatenate([self.chance * self.onward, self.onward / steps])
        self.matrix = csr_array((gamma * chances, (rows, np.tile(self.next, 2))), shape=(task.size, task.size))
        self.matrix.eliminate_zeros()
        self.reward = task.by_state(self.chance * task.reward)
        self.reward[last] = task.reward[used].sum() / steps

    def q(self, later: Floats) -> Floats:
        """[state, action] Q given the next step's V. An untried action gets its state's mean."""
        task = self.task
        total = task.by_pair(task.reward * self.used + self.gamma * self.onward * later[self.next])
        mean = total.sum() / max(self.visits.sum(), 1)
        state_mean = np.where(self.visits > 0, total.sum(axis=1) / np.maximum(self.visits, 1), mean)
        return np.where(self.tried > 0, total / np.maximum(self.tried, 1), state_mean[:, None])


@dataclass(frozen=True, eq=False)
class _Solution:
    """Vₕ and Vₕ₋₁ after h `sweeps`. It has `converged` if h is the horizon, or if more would change nothing."""

    values: Floats
    later: Floats
    sweeps: int
    converged: bool


def _sweeps(matrix: Any, reward: Floats, horizon: int | None, most: int = _MOST_SWEEPS) -> Iterator[_Solution]:
    """Vₕ = reward + matrix Vₕ₋₁ for h = 1, 2, ..."""
    values = np.zeros_like(reward)
    for sweep in range(1, min(most, 1000 + _MOST_PRODUCTS // (matrix.nnz + len(reward))) + 1):
        later, values = values, reward + matrix @ values
        done = sweep == horizon
        if sweep % 16 == 2:
            heartbeat()
            done |= bool(np.abs(values - later).max() <= 1e-13 * np.abs(values).max())
        yield _Solution(values, later, sweep, done)
        if done:
            return


def _solve(matrix: Any, reward: Floats, horizon: int | None, most: int = _MOST_SWEEPS) -> _Solution:
    return deque(_sweeps(matrix, reward, horizon, most), maxlen=1)[0]


def fit_table(counts: Counts, stats: EpisodeStats, spec: EstimateSpec) -> Fit:
    """Solve on all episodes, without each group for the interval, and on each half for cross-fitting."""
    task, horizon = _Task(counts), horizon_of(stats, spec)
    starts = task.by_state(task.starts) / max(task.starts.sum(), 1)
    whole = _Chain(task, task.group >= 0, spec.gamma)
    solution = _solve(whole.matrix, whole.reward, horizon)
    # Part of the data can hold a loop that the target hardly ever leaves. It is not worth an endless solve.
    most = 10 * solution.sweeps if solution.converged else 1000

    def value_without(group: int) -> float:
        chain = _Chain(task, task.group != group, spec.gamma)
        values = _solve(chain.matrix, chain.reward, horizon, most).values
        return float(starts @ np.where(chain.visits > 0, values, values[-1]))

    # Near the time limit, Q depends on the steps that are left. Keep the tables that the episodes reach.
    nearest = max(horizon - stats["longest"] + 1, 1) if horizon else _MOST_SWEEPS + 1
    kept, near, far = range(nearest, nearest + MOST_CELLS // (2 * task.policy.size)), [], []
    for half in (0, 1):
        chain, tables = _Chain(task, task.group % 2 == half, spec.gamma), []
        for sweep in _sweeps(chain.matrix, chain.reward, horizon, most):
            if sweep.sweeps in kept and not sweep.converged:
                tables.append(chain.q(sweep.later))
        near.append(np.array(tables))
        far.append(chain.q(sweep.later))

    report = {"type": "tabular", "converged": solution.converged, **_diagnose(whole, solution.later, starts, horizon)}
    weights = {"states": task.known, "horizon": horizon, "nearest": nearest, "near": [*near, np.zeros(0)]}
    shifts = np.array([value_without(group) for group in range(GROUPS)]) - starts @ solution.values
    return Fit(weights=weights | {"far": [*far, whole.q(solution.later)]}, report=report, shifts=shifts, stats=stats)


def _diagnose(chain: _Chain, later: Floats, starts: Floats, horizon: int | None) -> dict[str, Any]:
    task, steps = chain.task, chain.task.count.sum()
    visits = _solve(chain.matrix.T.tocsr(), starts, horizon).values
    weight = visits[task.state] * chain.chance  # How much each logged step counts toward the value.

    def effective(total: Floats, square: Floats) -> float:
        return float((weight @ total) ** 2 / max(weight**2 @ square, np.finfo(float).tiny))

    # Exact where the rewards of a move are 0 or one other value, which is where it is used.
    unpaid = (task.count - task.reward_size**2 / np.maximum(task.reward_square, 1e-300)).round() * task.ends
    error = chain.gamma * task.goes_on * later[chain.next] - chain.q(later).ravel()[task.pair]
    squares = task.reward_square + 2 * error * task.reward + error**2 * task.count
    return {
        "loss": max(float(squares[~task.lost].sum() / max(task.count[~task.lost].sum(), 1)), 0.0),
        "states": task.size - 1,
        "visits_without_data": float(visits @ chain.untried),
        "effective_steps": effective(task.count, task.count),
        "rewarded_steps": effective(task.reward_size, task.reward_square),
        "unrewarded_ends": effective(unpaid, unpaid),
        "target_follows_state": bool(task.variation / steps < 1e-6),
    }


def table_function(weights: dict[str, Any]) -> QFunction:
    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        state = find_states(weights["states"], data.states[rows])
        values: Array = weights["far"][model][state]
        if len(near := weights["near"][model]):
            table = weights["horizon"] - data.time[rows] - weights["nearest"]
            kept = (table >= 0) & (table < len(near))
            values[kept] = near[table[kept], state[kept]]
        return values

    return q
