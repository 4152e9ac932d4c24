"""Continuous distributions other than independent normals. Each is a `Leaf`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from ...storage.batch import Array, Floats
from .distributions import sum_rows

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_EDGE_ROUNDINGS = 16


@dataclass(frozen=True, eq=False)
class Bounded(ABC):
    """Independent values in [low, high], whose density may be unbounded or vanish at the ends.

    A stored action is rounded, and a saturated one lands exactly on an end, where the density says
    nothing about how often that happens. So the last few representable values at each end form one
    bin, whose density is its probability over its width. Importance ratios then stay unbiased.

    Attributes:
        low, high: [B, *shape], as are a subclass's parameters.
        precision: The machine epsilon of the stored actions.
    """

    low: Floats
    high: Floats
    precision: float

    @abstractmethod
    def _quantile(self, level: Floats) -> Floats:
        """On a scale where the ends are 0 and 1, as are the other hooks."""

    @abstractmethod
    def _log_density(self, above: Floats, below: Floats) -> Floats:
        """At `above` from the low end, which is `below` from the high one."""

    @abstractmethod
    def _log_tails(self, width: Floats) -> tuple[Floats, Floats]:
        """The log-probabilities of lying within `width` of each end."""

    @abstractmethod
    def _likeliest(self) -> Floats: ...

    def sample(self, noise: Floats) -> Array:
        return self.low + (self.high - self.low) * self._quantile(noise.reshape(self.low.shape))

    def mode(self) -> Array:
        return self.low + (self.high - self.low) * self._likeliest()

    def log_prob(self, action: Array) -> Floats:
        span = self.high - self.low
        edge = _EDGE_ROUNDINGS * self.precision * np.maximum(abs(self.low), abs(self.high)) / span
        above, below = (action - self.low) / span, (self.high - action) / span
        with np.errstate(divide="ignore"):
            result = self._log_density(np.maximum(above, edge), np.maximum(below, edge))
            if (np.minimum(above, below) < edge).any():
                at_low, at_high = self._log_tails(edge)
                result = np.where(above < edge, at_low - np.log(edge), result)
                result = np.where(below < edge, at_high - np.log(edge), result)
                result = np.where(np.minimum(above, below) < -edge, -np.inf, result)
        return sum_rows(result - np.log(span))


@dataclass(frozen=True, eq=False)
class Squashed(Bounded):
    """The logistic function of a normal. Its mode is, by convention, that of the normal's mean."""

    mean: Floats
    std: Floats

    def _quantile(self, level: Floats) -> Floats:
        return np.asarray(special.expit(self.mean + self.std * special.ndtri(level)))

    def _log_density(self, above: Floats, below: Floats) -> Floats:
        log_above, log_below = np.log(above), np.log(below)
        distance = (log_above - log_below - self.mean) / self.std
        return np.asarray(-0.5 * distance**2 - np.log(self.std) - _LOG_ROOT_TAU - log_above - log_below)

    def _log_tails(self, width: Floats) -> tuple[Floats, Floats]:
        limit = special.logit(width)
        return special.log_ndtr((limit - self.mean) / self.std), special.log_ndtr((limit + self.mean) / self.std)

    def _likeliest(self) -> Floats:
        return np.asarray(special.expit(self.mean))


@dataclass(frozen=True, eq=False)
class Beta(Bounded):
    alpha: Floats
    beta: Floats

    def _quantile(self, level: Floats) -> Floats:
        return np.asarray(special.betaincinv(self.alpha, self.beta, level))

    def _log_density(self, above: Floats, below: Floats) -> Floats:
        powers = (self.alpha - 1) * np.log(above) + (self.beta - 1) * np.log(below)
        return np.asarray(powers - special.betaln(self.alpha, self.beta))

    def _log_tails(self, width: Floats) -> tuple[Floats, Floats]:
        alpha, beta = self.alpha, self.beta
        return np.log(special.betainc(alpha, beta, width)), np.log(special.betainc(beta, alpha, width))

    def _likeliest(self) -> Floats:
        peaked = (self.alpha > 1) & (self.beta > 1)
        inner = (self.alpha - 1) / np.where(peaked, self.alpha + self.beta - 2, 1)
        return np.where(peaked, inner, (1 + np.sign(self.alpha - self.beta)) / 2)


@dataclass(frozen=True, eq=False)
class Correlated:
    """A normal vector: `mean` is [B, n], and `root` the [B, n, n] lower Cholesky factor of its covariance."""

    mean: Floats
    root: Floats

    def sample(self, noise: Floats) -> Array:
        return np.asarray(self.mean + np.cumsum(self.root * special.ndtri(noise)[:, None], axis=2)[:, :, -1])

    def log_prob(self, action: Array) -> Floats:
        distance = np.linalg.solve(self.root, (action - self.mean)[:, :, None])[:, :, 0]
        return sum_rows(-0.5 * distance**2 - np.log(np.diagonal(self.root, axis1=1, axis2=2)) - _LOG_ROOT_TAU)

    def mode(self) -> Array:
        return self.mean
