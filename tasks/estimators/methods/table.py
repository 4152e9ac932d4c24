"""The built-in estimators."""

from .direct_method import DM
from .doubly_robust import DR, SNDR
from .importance_sampling import PDIS, SNPDIS, SNTIS, TIS
from .kernel import KERNEL

# In the order that results list them, each with its rank. Of those that are trusted, the lowest rank is recommended,
# so a model that weights have corrected comes before one that they have not.
_TABLE = (
    (TIS, 8),
    (PDIS, 6),
    (SNTIS, 7),
    (SNPDIS, 5),
    (DM, 4),
    (DR, 2),
    (SNDR, 1),
    (KERNEL, 3),
)

ESTIMATORS = {estimator.name: estimator for estimator, _ in _TABLE}
PREFERENCE = tuple(estimator.name for estimator, _ in sorted(_TABLE, key=lambda row: row[1]))
