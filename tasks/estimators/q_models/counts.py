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


def row_hashes(keys: Words) -> Words:
    """From [row, column] to [row]."""
    mixed = np.zeros(len(keys), np.uint64)
    for column in keys.T:
        # A state's key is a scrambled number too, so without the factor, two columns could swap places.
        mixed = scramble(mixed * np.uint64(3) + column)
    return mixed


def move_keys(data: Transitions) -> Words:
    """[step, 4] its state, action, outcome and next state."""
    outcome = ENDS * data.ends + LOST * data.lost
    following = np.where(outcome == GOES_ON, data.states[data.next], np.uint64(0))
    columns: list[Array] = [data.states[: data.batch.steps], data.action, outcome, following]
    return np.array([column.astype(np.uint64) for column in columns]).T


@dataclass(frozen=True, eq=False)
class KeyedSums:
    """Distinct rows of `keys`, each with the `sums` of the rows that had it, in an order that the keys decide."""

    keys: Words
    sums: Floats

    @staticmethod
    def of(keys: Words, sums: Floats) -> "KeyedSums":
        from scipy.sparse import csc_array

        _, first, which = np.unique(row_hashes(keys), return_index=True, return_inverse=True)
        adder = csc_array((np.ones(len(keys)), which, np.arange(len(keys) + 1)), shape=(len(first), len(keys)))
        return KeyedSums(keys[first], adder @ sums)

    def merge(self, other: "KeyedSums") -> "KeyedSums":
        return KeyedSums.of(np.concatenate([self.keys, other.keys]), np.concatenate([self.sums, other.sums]))


@dataclass(frozen=True, eq=False)
class Counts:
    """All that a table is fitted from.

    Attributes:
        moves: Keyed by half, state, action, outcome and next state. Sums are the count, the reward, its size and its
            square, and how often a finished episode began so. All are weighted by the sampling weights, and the
            plain count comes last.
        policy: Keyed by state. Sums are the visits, Σ p², and the target's probabilities p.
    """

    moves: KeyedSums
    policy: KeyedSums


def count(stream: Iterable[Transitions], sampling_weight: str | None = None) -> Counts:
    total = None
    for data in stream:
        part = _count(data, sampling_weight)
        total = part if total is None else Counts(total.moves.merge(part.moves), total.policy.merge(part.policy))
        if max(total.policy.sums.size, len(total.moves.keys)) > MOST_CELLS:
            raise Unsupported(
                f"a table would need over {MOST_CELLS:,} entries for these observations. Use q_model: {{type: neural}}."
            )
    assert total is not None
    return total


def _count(data: Transitions, sampling_weight: str | None) -> Counts:
    batch, reward = data.batch, data.reward
    keys, probs, ones = move_keys(data), data.probs[: batch.steps], np.ones(batch.steps)
    starts = (batch.time == 0) & np.repeat(batch.finished, batch.length)
    sizes = ones if sampling_weight is None else batch[sampling_weight][batch.owner]
    moves = np.column_stack([sizes, sizes * reward, sizes * np.abs(reward), sizes * reward**2, sizes * starts, ones])
    policy = np.column_stack([ones, np.einsum("sa,sa->s", probs, probs), probs])
    halves = data.half[: batch.steps].astype(np.uint64)
    return Counts(KeyedSums.of(np.column_stack([halves, keys]), moves), KeyedSums.of(keys[:, :1], policy))
