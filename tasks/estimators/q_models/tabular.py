"""A table of Q: the target's value in the Markov chain that the counted transitions make up."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....storage.batch import Array, Bools, Floats, Ints
from ...pulse import pulse
from ..groups import GROUPS, Words
from ..question import Question
from ..survey import Survey, horizon_of
from .counts import GOES_ON, LOST, MOST_CELLS, Counts
from .transitions import Fit, QFunction, Transitions

_MOST_SWEEPS, _MOST_PRODUCTS = 200_000, 2e10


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
        self.goes_on, self.lost = outcome == GOES_ON, outcome == LOST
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

    def value(self, values: Floats, starts: Floats) -> float:
        return float(starts @ np.where(self.visits > 0, values, values[-1]))


def _sweeps(matrix: Any, reward: Floats, horizon: int | None) -> Iterator[tuple[Floats, Floats, bool]]:
    """(Vₕ₋₁, Vₕ, whether Vₕ is the answer) for h = 1, 2, ..., where Vₕ = reward + matrix Vₕ₋₁."""
    values = np.zeros_like(reward)
    for sweep in range(1, int(np.clip(_MOST_PRODUCTS / (matrix.nnz + len(reward)), 1000, _MOST_SWEEPS)) + 1):
        before, values = values, reward + matrix @ values
        done = sweep == horizon
        if sweep % 8 == 2:
            pulse()
            done |= bool(np.abs(values - before).max() <= 1e-14 * np.abs(values).max())
        yield before, values, done
        if done:
            return


def fit_table(counts: Counts, survey: Survey, question: Question) -> Fit:
    """Solve on all episodes, on each half for cross-fitting, and without each group for the interval."""
    from scipy.sparse import block_diag

    task, horizon = _Task(counts), horizon_of(survey, question)
    choices = [task.group % 2 == 0, task.group % 2 == 1, task.group >= 0, *(task.group != g for g in range(GROUPS))]
    chains = [_Chain(task, used, question.gamma) for used in choices]
    matrix = block_diag([chain.matrix for chain in chains], format="csr")

    # Near the time limit, Q depends on the steps that are left. Keep the tables that the episodes reach.
    nearest = max(horizon - survey["longest"] + 1, 1) if horizon else _MOST_SWEEPS + 1
    near: list[list[Floats]] = []
    for left, sweep in enumerate(_sweeps(matrix, np.concatenate([chain.reward for chain in chains]), horizon), 1):
        later, values, converged = sweep[0].reshape(len(chains), -1), sweep[1].reshape(len(chains), -1), sweep[2]
        if left >= nearest and not converged and 2 * (len(near) + 1) * task.policy.size <= MOST_CELLS:
            near.append([chains[half].q(later[half]) for half in (0, 1)])
    far = np.array([chain.q(v) for chain, v in zip(chains[:3], later, strict=False)])

    starts = task.by_state(task.starts) / max(task.starts.sum(), 1)
    value, *others = (chain.value(v, starts) for chain, v in zip(chains[2:], values[2:], strict=True))
    report = {"type": "tabular", "converged": converged, **_diagnose(chains[2], later[2], starts, horizon)}
    weights = {"states": task.known, "far": far, "near": np.array(near), "nearest": nearest, "horizon": horizon}
    return Fit(weights=weights, report=report, shifts=np.array(others) - value, survey=survey)


def _diagnose(chain: _Chain, later: Floats, starts: Floats, horizon: int | None) -> dict[str, Any]:
    task, steps = chain.task, chain.task.count.sum()
    for _, visits, _ in _sweeps(chain.matrix.T.tocsr(), starts, horizon):  # noqa: B007
        pass
    weight = visits[task.state] * chain.chance  # How much each logged step counts toward the value.

    def effective(total: Floats, square: Floats) -> float:
        return float((weight @ total) ** 2 / max(weight**2 @ square, np.finfo(float).tiny))

    error = chain.gamma * task.goes_on * later[chain.next] - chain.q(later).ravel()[task.pair]
    squares = task.reward_square + 2 * error * task.reward + error**2 * task.count
    return {
        "loss": max(float(squares[~task.lost].sum() / max(task.count[~task.lost].sum(), 1)), 0.0),
        "states": task.size - 1,
        "visits_without_data": float(visits @ chain.untried),
        "effective_steps": effective(task.count, task.count),
        "rewarded_steps": effective(task.reward_size, task.reward_square),
        "target_follows_state": bool(task.variation / steps < 1e-6),
    }


def table_function(weights: dict[str, Any]) -> QFunction:
    def q(data: Transitions, rows: Ints, model: int, actions: Array | None) -> Array:
        state = find_states(weights["states"], data.states[rows])
        values: Array = weights["far"][model, state]
        if len(weights["near"]) and model < 2:
            table = weights["horizon"] - data.time[rows] - weights["nearest"]
            kept = (table >= 0) & (table < len(weights["near"]))
            values[kept] = weights["near"][table[kept], model, state[kept]]
        return values

    return q
