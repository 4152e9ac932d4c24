"""The slots of a user's vector environment, which may hold different tasks, or each keep to one start."""

import heapq

import numpy as np

from ...storage.batch import Batch, Ints, root_of
from ..support.splitmix import Words, mix

_FEWEST_RESTARTS = 4  # Fewer may repeat a slot's start by chance.
_FALSE_ALARM = 1e-9


def equal_shares(episodes: int, width: int, seed: int) -> Ints:
    """[slot] how many episodes each gives. Chance picks the slots that give one more, so no task is favored."""
    shares = np.full(width, episodes // width)
    order = np.argsort(mix(np.arange(width, dtype=np.uint64) + np.uint64(seed)))
    shares[order[: episodes % width]] += 1
    return shares


def favored_short_slots(steps: Ints, width: int) -> bool:
    """Whether episodes that each went to the first free slot show that some slots' are shorter (Kruskal-Wallis).

    Args:
        steps: [episode] how long each kept its slot.
    """
    from scipy import stats

    free, by_slot = [(0, slot) for slot in range(width)], [list[int]() for _ in range(width)]
    for length in steps.tolist():
        time, slot = heapq.heappop(free)
        heapq.heappush(free, (time + length, slot))
        by_slot[slot].append(length)
    if len(steps) <= width or width < 2 or steps.min() == steps.max():
        return False
    return bool(stats.kruskal(*by_slot).pvalue < _FALSE_ALARM)


def start_names(batch: Batch, slot: Ints, seeds: Words) -> Words:
    """[episode] a number that two episodes share only if their slot restarts from a saved start, as Brax's do.

    Args:
        slot: [episode] where each ran.
        seeds: [episode] a different number for each.
    """
    _, firsts, places = np.unique(slot, return_index=True, return_inverse=True)
    first_in_slot = firsts[places]
    starts = [values[batch.first_row] for name, values in batch.columns.items() if root_of(name) == "obs"]
    slots_differ = any((start[firsts] != start[0]).any() for start in starts)
    slots_repeat = all((start == start[first_in_slot]).all() for start in starts)
    is_saved = slots_differ and slots_repeat and len(batch) - len(firsts) >= _FEWEST_RESTARTS
    # Mixed, so that they are not taken for the reset seeds of a plain environment.
    return mix(seeds[first_in_slot] if is_saved else seeds)
