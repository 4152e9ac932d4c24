"""Tests what a table assumes: that the observation and the action are all that matters for what follows.

If they are, nothing else predicts a step's Bellman residual within its cell. The features tried are the ways in which a
table's estimate goes wrong: the earlier actions, as their ratios, the step's number, and the logged probability, which
varies within a cell if the behavior saw more than the observation or changed over time. Passing proves nothing.
"""

from functools import reduce

import numpy as np

from ...storage.batch import Batch, Floats
from ..statistics.groups import Grouping, GroupSums
from .inputs import Inputs, TableSteps
from .weighting import running_sums

_FADING = 0.7
_LARGEST_RATIO = 10.0
_FEATURES = 5
_PAIRS = np.triu_indices(_FEATURES)


def markov_sums(inputs: Inputs, table: TableSteps) -> GroupSums:
    """[cell, column] Σ 1, r², δ and δ², then Σ f, f δ and f δ² for each feature f, then Σ f g δ² for each pair."""
    features = _features(inputs, table)
    grouping = Grouping(table.cell)
    residual, squares = table.residual, table.residual**2
    nothing = np.zeros(len(grouping.keys))

    def added(*factors: Floats | None) -> Floats:
        """[cell] sums of their product."""
        known = [factor for factor in factors if factor is not None]
        if len(known) < len(factors):
            return nothing
        return np.asarray(np.bincount(grouping.place, reduce(np.multiply, known), len(nothing)), np.float64)

    columns = [added(terms) for terms in (np.ones_like(residual), inputs.reward**2, residual, squares)]
    for factors in ((), (residual,), (squares,)):
        columns += [added(feature, *factors) for feature in features]
    columns += [added(features[first], features[second], squares) for first, second in zip(*_PAIRS, strict=True)]
    return grouping.holding(np.stack(columns, axis=1))


def _features(inputs: Inputs, table: TableSteps) -> list[Floats | None]:
    """[step] for each, or None where it is 0 throughout. Each is weighted as a step's residual would bias the table."""
    batch, ratio = inputs.batch, np.minimum(table.ratio, _LARGEST_RATIO)
    logged = None
    if inputs.behavior_log_prob is not None and not inputs.is_estimated:
        logged = (ratio - 1) * np.exp(inputs.behavior_log_prob)
    if batch.steps == len(batch):
        return [logged, None, None, None, None]
    previous = np.roll(ratio - 1, 1)
    previous[batch.first_row] = 0.0
    history = previous, _fading_sums(previous, batch), running_sums(previous, batch), batch.time
    return [logged, *(np.asarray(ratio * feature) for feature in history)]


def _fading_sums(values: Floats, batch: Batch) -> Floats:
    """[step] by doubling the span of the sums, until what lies beyond it has faded away."""
    sums, span = values.copy(), 1
    while _FADING**span > 1e-4:
        sums[span:] += np.where(batch.time[span:] >= span, _FADING**span * sums[:-span], 0.0)
        span *= 2
    return sums


def p_value(cells: GroupSums) -> float:
    """The chance that the features would predict the residuals so well, if the table's assumption held."""
    from scipy.special import chdtrc

    count, reward_squares, residuals, squares = cells["sums"][:, :4].T
    features, products, weighted, pairs = np.split(cells["sums"][:, 4:], np.arange(1, 4) * _FEATURES, axis=1)
    if not squares.sum() > 1e-12 * reward_squares.sum():  # The task has no chance in it, and the table is exact.
        return 1.0
    means = features / count[:, None]
    score = products.sum(axis=0) - residuals @ means
    raw = np.zeros((_FEATURES, _FEATURES))
    raw[_PAIRS] = raw[_PAIRS[::-1]] = pairs.sum(axis=0)
    variance = raw - means.T @ weighted - weighted.T @ means + (means.T * squares) @ means
    # A feature that is constant within each cell, or that repeats others, leaves only rounding.
    scale = np.sqrt(np.diag(raw) + 1e-300)
    spreads, directions = np.linalg.eigh(variance / scale / scale[:, None])
    if not (kept := spreads > 1e-8).any():
        return 1.0
    return float(chdtrc(kept.sum(), (((score / scale) @ directions[:, kept]) ** 2 / spreads[kept]).sum()))
