"""Sums for each independent unit, such as an episode or a user, in memory that does not grow with the data.

Each unit has a hashed key, and is a group by itself until there are too many. Then groups are *folded*: those whose
keys leave the same remainder become one. Neither the order of the rows nor the size of the shards changes the outcome.
"""

from typing import TypedDict

import numpy as np

from ...storage.batch import Array, Floats, Ints
from ..support.splitmix import scramble

# A power of two, as every limit is. With this many, grouping moves a standard error by about 1%.
MOST_GROUPS = 4096


class GroupSums(TypedDict):
    """`sums` is [group, ...], in the order of the distinct `keys`. `folded` is their modulus, or 0 for none."""

    keys: Ints
    folded: int
    sums: Floats


def hashed_keys(values: Array) -> Ints:
    """A key for each number or text. Equal numbers get equal keys, whatever their type."""
    if values.dtype.kind in "TUO":
        import pandas as pd  # Whole: two threads that each begin with `pandas.util` can break its import for good.

        values = pd.util.hash_array(values.astype(object))
    elif values.dtype.kind == "f":
        numbers = values.astype(np.float64)
        is_whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers))
        values = np.where(is_whole, np.where(is_whole, numbers, 0).astype(np.int64), numbers.view(np.int64))
    return (scramble(values) >> np.uint64(1)).astype(np.int64)


class Grouping:
    """Some rows' groups, ready to add up their values. `place` is [row] the place of its group among `keys`."""

    def __init__(self, keys: Ints, limit: int = MOST_GROUPS) -> None:
        # The first rows usually show that there are too many, which spares sorting them all.
        is_many = len(np.unique(keys[: 2 * limit])) > limit or len(np.unique(keys)) > limit
        self.folded = limit if is_many else 0
        if is_many:
            remainders = keys & (limit - 1)
            is_used = np.bincount(remainders, minlength=limit) > 0
            self.keys, self.place = np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[remainders]
        else:
            self.keys, self.place = np.unique(keys, return_inverse=True)

    def sums(self, *columns: Array) -> GroupSums:
        """[group, column] from [row] columns."""
        totals = [np.bincount(self.place, column, len(self.keys)) for column in columns]
        return self.holding(np.stack(totals, axis=1).astype(np.float64, copy=False))

    def holding(self, sums: Floats) -> GroupSums:
        return GroupSums(keys=self.keys, folded=self.folded, sums=sums)


def fold(groups: GroupSums, limit: int) -> GroupSums:
    """The same sums in at most `limit` groups."""
    if 0 < groups["folded"] <= limit:
        return groups
    return _collected(groups["keys"] & (limit - 1), groups["sums"], limit)


def add_groups(a: GroupSums, b: GroupSums, limit: int = MOST_GROUPS) -> GroupSums:
    """The sums of both. A unit that is in both stays one group."""
    if moduli := [part["folded"] for part in (a, b) if part["folded"]]:
        limit = min(limit, *moduli)
        a, b = fold(a, limit), fold(b, limit)
    if np.array_equal(a["keys"], b["keys"]):
        both = GroupSums(keys=a["keys"], folded=a["folded"], sums=a["sums"] + b["sums"])
    else:
        both = _collected(np.concatenate([a["keys"], b["keys"]]), np.concatenate([a["sums"], b["sums"]]), a["folded"])
    return fold(both, limit) if len(both["keys"]) > limit else both


def lowest(keys: Ints, sums: Floats, limit: int) -> GroupSums:
    """A sample of groups that stay whole: those with the lowest distinct `keys`. The first column counts their rows."""
    kept = np.flatnonzero(sums[:, 0])
    kept = kept if len(kept) <= limit else kept[np.argpartition(keys[kept], limit)[:limit]]
    kept = kept[np.argsort(keys[kept])]
    return GroupSums(keys=keys[kept], folded=0, sums=sums[kept])


def add_lowest(a: GroupSums, b: GroupSums, limit: int) -> GroupSums:
    both = add_groups(a, b, 2 * limit)
    return lowest(both["keys"], both["sums"], limit)


def _collected(keys: Ints, sums: Floats, folded: int) -> GroupSums:
    """With the rows of equal keys added up."""
    from scipy.sparse import csr_array

    distinct, place = np.unique(keys, return_inverse=True)
    adder = csr_array((np.ones(len(keys)), (place, np.arange(len(keys)))), shape=(len(distinct), len(keys)))
    totals = adder @ sums.reshape(len(keys), -1)
    return GroupSums(keys=distinct, folded=folded, sums=totals.reshape(len(distinct), *sums.shape[1:]))


def leave_outs(sums: Floats) -> Floats:
    """From [group, ...] sums to [1 + group, ...]: their total, then the total without each group.

    Subtracting a group from the total would lose the others where it outweighs them.
    """
    zero = np.zeros_like(sums[:1])
    before = np.cumsum(np.concatenate([zero, sums]), axis=0)
    after = np.cumsum(np.concatenate([zero, sums[:0:-1]]), axis=0)[::-1]
    return np.concatenate([before[-1:], before[:-1] + after])
