"""Whether a series of returns comes from one policy, or from one that was changing."""

import numpy as np

from ...storage.batch import Floats

_FALSE_ALARM = 0.002
_FEWEST, _FEWEST_IN_A_TENTH = 10, 3


def drifts(values: Floats, *, tests: int = 1) -> bool:
    """By ranks: a trend (Spearman), or tenths that differ (Kruskal and Wallis), as when a run learns and collapses.

    `tests` is how many series share the chance of a false alarm.
    """
    from scipy import stats

    if len(values) < _FEWEST or not np.ptp(values) > 0:
        return False
    chances = [stats.spearmanr(np.arange(len(values)), values).pvalue]
    if len(values) >= 10 * _FEWEST_IN_A_TENTH:
        chances.append(stats.kruskal(*np.array_split(values, 10)).pvalue)
    return bool(min(chances) < _FALSE_ALARM / 2 / tests)
