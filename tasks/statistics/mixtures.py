"""The law that a search draws parameters from, in the space where their declared law is the standard normal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...storage.batch import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Mixture:
    """Of normals whose parameters are independent.

    Attributes:
        shares: [part] in any unit.
        centres, spreads: [part, parameter]
    """

    shares: Floats
    centres: Floats
    spreads: Floats

    @staticmethod
    def centred(parameters: int, spread: float) -> "Mixture":
        return Mixture(np.ones(1), np.zeros((1, parameters)), np.full((1, parameters), spread))

    @staticmethod
    def of(mixtures: Sequence["Mixture"], shares: Sequence[float]) -> "Mixture":
        """The law of all the draws from several together."""
        pairs = zip(mixtures, shares, strict=True)
        return Mixture(
            np.concatenate([share * own.shares / own.shares.sum() for own, share in pairs]),
            np.vstack([own.centres for own in mixtures]),
            np.vstack([own.spreads for own in mixtures]),
        )

    def rounded(self) -> "Mixture":
        """So that no machine's last digits reach a recipe's key. Adding 0 takes the sign off a zero."""
        return Mixture(self.shares.round(4).clip(1e-4), self.centres.round(2) + 0.0, self.spreads.round(2))

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}

    @property
    def is_plain(self) -> Bools:
        """[part] whether it is the declared law itself."""
        return np.asarray(((self.centres == 0) & (self.spreads == 1)).all(axis=1))

    def choose(self, luck: Floats) -> Ints:
        """[episode] the part that each comes from, given a uniform number for each."""
        return np.searchsorted(np.cumsum(self.shares)[:-1] / self.shares.sum(), luck, "right")

    def draw(self, normals: Floats, parts: Ints) -> Floats:
        """[episode, parameter] from as many standard normals."""
        return np.asarray(self.centres[parts] + self.spreads[parts] * normals)

    def weights(self, points: Floats) -> Floats:
        """[episode] the declared density over this one. Under this law their mean is 1."""
        parts = zip(self.centres, self.spreads, strict=True)
        distances = np.stack([np.square((points - centre) / spread).sum(axis=1) for centre, spread in parts], axis=1)
        logs = np.log(self.shares / self.shares.sum()) - np.log(self.spreads).sum(axis=1) - distances / 2
        return np.asarray(np.exp(-np.square(points).sum(axis=1) / 2 - np.logaddexp.reduce(logs, axis=1)))

    def only(self, parameters: Bools) -> "Mixture":
        """The law of some parameters."""
        return Mixture(self.shares, self.centres[:, parameters], self.spreads[:, parameters])

    def along(self, direction: Floats) -> "Mixture":
        """The law of the points' distance along a unit vector."""
        column = direction[:, None]
        return Mixture(self.shares, self.centres @ column, np.sqrt(self.spreads**2 @ column**2))
