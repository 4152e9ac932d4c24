"""A ratio of two means as one number an episode, so that it needs no interval, pairing or stopping rule of its own."""

import numpy as np

from ...storage.batch import Floats


def ratio_terms(values: Floats, per: Floats, weights: Floats | None = None) -> Floats:
    """[episode] terms whose mean is Σ values / Σ per, and whose spread gives its error by the delta method.

    A term is NaN where `values` is, and all are if `per` adds up to 0.
    """
    present = ~np.isnan(values)
    counts = (np.ones(len(values)) if weights is None else weights)[present]
    if not (total := counts @ per[present]):
        return np.full(len(values), np.nan)
    ratio = counts @ values[present] / total
    return np.asarray(ratio + (values - ratio * per) * (counts.sum() / total))
