"""The built-in estimators."""

from .direct_method import DM
from .doubly_robust import DR, SNDR
from .importance_sampling import PDIS, SNPDIS, SNTIS, TIS

# In the order that results list them, each with its rank. Of those that are trusted, the lowest rank is recommended,
# so a model that weights have corrected comes before one that they have not.
_TABLE = (
    (TIS, 7),
    (PDIS, 5),
    (SNTIS, 6),
    (SNPDIS, 4),
    (DM, 3),
    (DR, 2),
    (SNDR, 1),
)

ESTIMATORS = {estimator.name: estimator for estimator, _ in _TABLE}
PREFERENCE = tuple(estimator.name for estimator, _ in sorted(_TABLE, key=lambda row: row[1]))
