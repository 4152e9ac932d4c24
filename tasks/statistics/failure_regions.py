"""Where failures lie, in the space of `mixtures`. Each region is the far side of a plane.

The planes are fitted as a classifier, whose odds of failure are the sum of each plane's. That needs no weights, which
are wild in many dimensions, and it learns from the episodes that did not fail too.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Bools, Floats
from .mixtures import Mixture

_NEW_PLANES, _MOST_PLANES = 12, 24
_FEWEST_FAILURES = 1.5  # That a plane must account for.
_FIRST_SLOPE = 1.5
# A slope costs its price for each factor by which it exceeds the small one, so few parameters get any.
_PRICE, _SMALL_SLOPE = 0.5, 0.3
_ITERATIONS = 80
_ENOUGH = 12  # The effective failures that give a spread.
_SLACK, _NARROWEST = 1.35, 0.65  # A law that is narrower than its failures gives a few of them great weights.


@dataclass(frozen=True, eq=False)
class Regions:
    """Of one fit.

    Attributes:
        planes: [region, parameter + 1] the slopes, and then the offset.
        law: A normal for each region's failures. Its share is roughly the chance of a failure there.
        failures: [region] how many it accounts for.
    """

    planes: Floats
    law: Mixture
    failures: Floats


def fit_regions(points: Floats, failed: Bools, law: Mixture, earlier: Regions | None) -> Regions:
    """From [episode, parameter] points that were drawn from `law`. The fit goes on from any `earlier` one."""
    rows = np.column_stack([points, np.ones(len(points))])
    planes = np.empty((0, rows.shape[1])) if earlier is None else earlier.planes
    planes = _fitted(np.vstack([planes, _new_planes(rows[failed], planes)]), rows, failed)
    odds = np.exp(np.minimum(rows[failed] @ planes.T, 50))
    owners = odds / odds.sum(axis=1, keepdims=True)
    support = owners.sum(axis=0)
    kept = np.argsort(-support, kind="stable")[: np.clip((support >= _FEWEST_FAILURES).sum(), 1, _MOST_PLANES)]
    found = []
    for slopes, owned in zip(planes[kept, :-1], owners.T[kept], strict=True):
        is_own = owned >= 0.2 * owned.max()
        found.append(_region(slopes, points[failed][is_own], owned[is_own] / len(points), law))
    return Regions(planes[kept], Mixture(*map(np.array, zip(*found, strict=True))), support[kept])


def _region(slopes: Floats, failures: Floats, owned: Floats, law: Mixture) -> tuple[float, Floats, Floats]:
    """The mass, the centre and the spreads of the failures beyond one plane, under the declared law.

    Only the parameters that matter there are weighted. Where even those weights are too uneven, the centre lies
    straight beyond the plane.
    """
    direction, spreads = _direction(slopes, len(failures)), np.ones(len(slopes))
    is_narrow = (failures.std(axis=0) < _NARROWEST) & (len(failures) >= _ENOUGH)
    matters = is_narrow | (np.abs(direction) > 0.1 * np.abs(direction).max())
    weights = owned * law.only(matters).weights(failures[:, matters]) + 1e-300
    shares = weights / weights.sum()
    distances = failures @ direction
    by_distance = owned * law.along(direction).weights(distances[:, None]) + 1e-300
    centre = direction * np.average(distances, weights=by_distance)
    # The weighted mean is the right centre but a noisy one, so it counts more as its episodes grow in number.
    effective, gap = 1 / (shares @ shares), np.where(matters, shares @ failures - centre, 0)
    centre = centre + gap * effective / (effective + matters.sum())
    if effective >= _ENOUGH:
        seen = np.sqrt(shares @ (failures - centre) ** 2)
        spreads = np.where(matters, np.clip(_SLACK * seen, _NARROWEST, 1), 1)
    return max(weights.sum(), by_distance.sum()), centre, spreads


def _direction(slopes: Floats, failures: int) -> Floats:
    """A unit vector. Small slopes are taken for noise, unless together they make up much of the whole."""
    if not slopes.any():
        return np.eye(len(slopes))[:, 0]
    order = np.argsort(np.abs(slopes), kind="stable")
    is_minor = (np.cumsum(slopes[order] ** 2) < 0.1 * slopes @ slopes)[np.argsort(order)]
    kept = np.where(is_minor & (np.abs(slopes) < 3 / math.sqrt(failures)), 0, slopes)
    return np.asarray(kept / np.linalg.norm(kept))


def _new_planes(failures: Floats, planes: Floats) -> Floats:
    """Planes to start from, for the failures that have none. Each faces one that is unlike those before it."""
    left = failures[(failures @ planes.T < -1).all(axis=1), :-1]
    ways = left * np.abs(left)  # The parameters that lie far out are the likely causes.
    ways /= np.maximum(np.linalg.norm(ways, axis=1, keepdims=True), 1e-12)
    likeness, found = np.maximum(ways @ ways.T, 0) ** 4, list[Floats]()
    covered = np.zeros(len(left))
    while len(found) < _NEW_PLANES and (covered < 0.5).any():
        seed = np.argmax(np.maximum(likeness - covered, 0).sum(axis=1))
        way = likeness[seed] @ ways
        way /= max(float(np.linalg.norm(way)), 1e-12)
        found.append(_FIRST_SLOPE * np.append(way, -0.9 * np.average(left @ way, weights=likeness[seed])))
        covered = np.maximum(covered, likeness[seed])
    return np.reshape(found, (-1, failures.shape[1]))


def _fitted(planes: Floats, rows: Floats, failed: Bools) -> Floats:
    from scipy.optimize import minimize

    def loss(flat: Floats) -> tuple[float, Floats]:
        own = flat.reshape(planes.shape)
        odds = np.exp(np.clip(own @ rows.T, -50, 200))
        total, slopes = odds.sum(axis=0), own[:, :-1]
        gradient = (odds * (1 / (1 + total) - failed / total)) @ rows
        gradient[:, :-1] += _PRICE * 2 * slopes / (_SMALL_SLOPE**2 + slopes**2)
        price = _PRICE * np.log1p((slopes / _SMALL_SLOPE) ** 2).sum()
        return float(np.log1p(total).sum() - np.log(total[failed]).sum() + price), gradient.ravel()

    found = minimize(loss, planes.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
    return np.asarray(found.x).reshape(planes.shape)
