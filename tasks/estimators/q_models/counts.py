"""The counts behind a tabular model. They merge, so their size follows the task and not the dataset."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ....storage.batch import Array, Floats
from ...support.splitmix import Words, scramble
from ..spec import Unsupported
from .transitions import Transitions

MOST_CELLS = 2_000_000
GOES_ON, ENDS, LOST = range(3)


@dataclass(frozen=True, eq=False)
class Table:
    """Distinct rows of `keys`, each with the `sums` of the rows that had it, in an order that the keys decide."""

    keys: Words
    sums: Floats

    @staticmethod
    def of(keys: Words, sums: Floats) -> "Table":
        mixed = np.zeros(len(keys), np.uint64)
        for column in keys.T:
            # A state's key is a scrambled number too, so without the factor, group and state could swap places.
            mixed = scramble(mixed * np.uint64(3) + column)
        _, first, which = np.unique(mixed, return_index=True, return_inverse=True)
        return Table(keys[first], np.stack([np.bincount(which, column) for column in sums.T], axis=1))

    def merge(self, other: "Table") -> "Table":
        return Table.of(np.concatenate([self.keys, other.keys]), np.concatenate([self.sums, other.sums]))


@dataclass(frozen=True, eq=False)
class Counts:
    """All that a table is fitted from.

    Attributes:
        moves: Keyed by group, state, action, outcome and next state. Sums are the count, the reward,
            its size and its square, and how often a finished episode began so.
        policy: Keyed by state. Sums are the visits, Σ p², and the target's probabilities p.
    """

    moves: Table
    policy: Table


def count(stream: Iterable[Transitions]) -> Counts:
    total = None
    for data in stream:
        part = _count(data)
        total = part if total is None else Counts(total.moves.merge(part.moves), total.policy.merge(part.policy))
        if max(total.policy.sums.size, len(total.moves.keys)) > MOST_CELLS:
            raise Unsupported(
                f"a table would need over {MOST_CELLS:,} entries for these observations. Use q_model: {{type: neural}}."
            )
    assert total is not None
    return total


def _count(data: Transitions) -> Counts:
    batch, reward = data.batch, data.reward
    state, probs, ones = data.states[: batch.steps], data.probs[: batch.steps], np.ones(batch.steps)
    outcome = ENDS * data.ends + LOST * data.lost
    following = np.where(outcome == GOES_ON, data.states[data.next], np.uint64(0))
    keys: list[Array] = [data.group[: batch.steps], state, data.action, outcome, following]
    starts = (batch.time == 0) & np.repeat(batch.finished, batch.length)
    moves = np.array([ones, reward, np.abs(reward), reward**2, starts]).T
    policy = np.vstack([ones, np.einsum("sa,sa->s", probs, probs), probs.T]).T
    return Counts(
        Table.of(np.array([key.astype(np.uint64) for key in keys]).T, moves), Table.of(state[:, None], policy)
    )
