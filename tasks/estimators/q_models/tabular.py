"""A table of Q: the target's value in the Markov chain that the counted transitions make up."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....storage.batch import Array, Bools, Floats, Ints
from ...statistics.groups import hashed_keys
from ...support.heartbeat import heartbeat
from ...support.splitmix import Words
from ..episode_stats import EpisodeStats, ends_by_clock, horizon_of
from ..inputs import TableSteps
from ..spec import EstimateSpec
from .counts import ENDS, GOES_ON, LOST, MOST_CELLS, Counts, move_keys, row_hashes
from .transitions import Fit, QFunction, Transitions

_MOST_SWEEPS, _MOST_PRODUCTS = 200_000, 2 * 10**9
_MOST_KEPT = 20_000_000  # Values of states, over all numbers of steps left.


def find_states(known: Words, states: Words) -> Ints:
    """The place of each state among the sorted `known`, or their number if it is not there."""
    place = np.searchsorted(known, states)
    return np.where(known[np.minimum(place, len(known) - 1)] == states, place, len(known))


class _Task:
    """The counted moves, with states numbered. One more state, the last, stands for any that has no data."""

    def __init__(self, counts: Counts, *, by_clock: bool) -> None:
        """With `by_clock`, an episode ends because its time is up, and would otherwise have gone on."""
        order = np.argsort(counts.policy.keys[:, 0])
        self.known, sums = counts.policy.keys[order, 0], counts.policy.sums[order]
        self.policy: Floats = np.vstack([sums[:, 2:] / sums[:, :1], np.zeros_like(sums[:1, 2:])])
        self.variation = float(sums[:, 1].sum() - sums[:, 0] @ np.square(self.policy[:-1]).sum(axis=1))
        self.size, self.actions = self.policy.shape
        half, state, action, outcome, following = counts.moves.keys.T
        self.half, self.state = half.astype(np.int64), find_states(self.known, state)
        self.pair = self.state * self.actions + action.astype(np.int64)
        self.next = np.where(outcome == GOES_ON, find_states(self.known, following), self.size - 1)
        self.goes_on, self.ends, self.lost = outcome == GOES_ON, outcome == ENDS, outcome == LOST
        if by_clock:
            self.lost = self.lost | self.ends
        self.hashes = row_hashes(counts.moves.keys[:, 1:])
        # Sampling weights have any scale. On this one, each move that was seen counts at least once.
        self.least_size = (counts.moves.sums[:, 0] / counts.moves.sums[:, -1]).min()
        weighted = counts.moves.sums[:, :-1] / self.least_size
        self.count, self.reward, self.reward_size, self.reward_square, self.starts = weighted.T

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
    """Solve on all episodes, and on each half for cross-fitting."""
    task, horizon = _Task(counts, by_clock=ends_by_clock(stats, spec)), horizon_of(stats, spec)
    starts = task.by_state(task.starts) / max(task.starts.sum(), 1)
    whole = _Chain(task, task.half >= 0, spec.gamma)
    solution = _solve(whole.matrix, whole.reward, horizon)
    # Part of the data can hold a loop that the target hardly ever leaves. It is not worth an endless solve.
    most = 10 * solution.sweeps if solution.converged else 1000
    # Near the time limit, Q depends on the steps that are left. Keep the tables that the episodes reach.
    nearest = max(horizon - stats["longest"] + 1, 1) if horizon else _MOST_SWEEPS + 1
    kept, near, far = range(nearest, nearest + MOST_CELLS // (2 * task.policy.size)), [], []
    for half in (0, 1):
        chain, tables = _Chain(task, task.half == half, spec.gamma), []
        for sweep in _sweeps(chain.matrix, chain.reward, horizon, most):
            if sweep.sweeps in kept and not sweep.converged:
                tables.append(chain.q(sweep.later))
        near.append(np.array(tables))
        far.append(chain.q(sweep.later))

    visits = _solve(whole.matrix.T.tocsr(), starts, horizon).values
    report = {"type": "tabular", "converged": solution.converged, **_diagnose(whole, solution.later, visits)}
    weights = {
        "states": task.known,
        "horizon": horizon,
        "nearest": nearest,
        "near": [*near, np.zeros(0)],
        "far": [*far, whole.q(solution.later)],
        "moves": _influences(whole, _next_values(whole, solution, starts, horizon), visits),
    }
    return Fit(weights=weights, report=report, stats=stats)


def _next_values(chain: _Chain, solution: _Solution, starts: Floats, horizon: int | None) -> Floats:
    """[move] the value of its next state, averaged over the times at which the target is in its state."""
    task, lasting = chain.task, solution.later[chain.next]
    if horizon is None or horizon * len(lasting) > _MOST_PRODUCTS // 10 or solution.sweeps * task.size > _MOST_KEPT:
        return lasting
    by_steps_left = [sweep.later for sweep in _sweeps(chain.matrix, chain.reward, horizon, solution.sweeps)]
    onward, presence = chain.matrix.T.tocsr(), starts
    total, visits = np.zeros_like(lasting), np.zeros_like(starts)
    for steps_left in reversed(range(horizon)):
        total += presence[task.state] * by_steps_left[min(steps_left, len(by_steps_left) - 1)][chain.next]
        visits += presence
        if (presence := onward @ presence).sum() < 1e-12:
            break
    return np.divide(total, visits[task.state], out=lasting, where=visits[task.state] > 0)


def _influences(chain: _Chain, next_values: Floats, visits: Floats) -> dict[str, Array]:
    """For each distinct move, by its hash, what makes a `TableSteps` of a step that took it.

    A step's residual is its reward plus `offset`, and its influence is `weight` times its residual.
    """
    task = chain.task

    def mean(totals: Floats, counts: Floats, add_up: Callable[[Floats], Floats], place: Ints) -> Floats:
        return np.asarray((add_up(totals) / np.maximum(add_up(counts), 1)).ravel()[place])

    # A lost step goes where the seen ones went, so each of those has a say in it too.
    seen = task.count * task.goes_on
    typical = mean(seen * next_values, seen, task.by_pair, task.pair)
    is_ever_seen = task.by_pair(seen).ravel()[task.pair] > 0
    follows = task.goes_on | task.lost
    follows_value = np.where(is_ever_seen, typical, next_values) * follows
    later = chain.gamma * (follows_value + task.goes_on * chain.onward / task.count * (next_values - typical))

    # As in the jackknife, a step is measured against the others of its cell or, if there are none, of its state.
    totals, tried = task.reward + task.count * later, chain.tried.ravel()[task.pair]
    in_cell, in_state = (
        mean(totals, task.count, task.by_pair, task.pair),
        mean(totals, task.count, task.by_state, task.state),
    )
    peers = np.where(tried > 1, tried, chain.visits[task.state])
    hashes, first = np.unique(task.hashes, return_index=True)
    columns = {
        "offset": later - np.where(tried > 1, in_cell, in_state),
        "weight": visits[task.state] * chain.chance * np.sqrt(peers / np.maximum(peers - 1, 1)) / task.least_size,
        "ratio": task.policy.ravel()[task.pair] * chain.visits[task.state] / tried,
    }
    return {"hashes": hashes} | {name: values[first] for name, values in columns.items()}


def table_steps(weights: dict[str, Any], data: Transitions) -> TableSteps:
    """A step whose move the table was not fitted on has no residual."""
    moves, keys = weights["moves"], move_keys(data)
    place = find_states(moves["hashes"], row_hashes(keys))
    is_known = place < len(moves["hashes"])
    offset, weight, ratio = (moves[name].take(place, mode="clip") for name in ("offset", "weight", "ratio"))
    residual = (data.reward + offset) * is_known
    return TableSteps(hashed_keys(row_hashes(keys[:, :2])), residual, weight * residual, ratio)


def _diagnose(chain: _Chain, later: Floats, visits: Floats) -> dict[str, Any]:
    task, steps = chain.task, chain.task.count.sum()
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
        "heaviest_step": float(weight.max()),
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
