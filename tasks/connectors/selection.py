"""Pieces that drop or cut episodes. They come before the pieces that fill the batch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...storage.batch import Batch
from ...storage.errors import InputError
from ..batches.episode_list import Episodes, cut


@dataclass
class FilterEpisodes:
    """Keeps the episodes that meet every condition given. Bounds are inclusive.

    Args:
        keep: A function from a `rollbook.Batch` to a boolean for each of its episodes. It gets text, never codes.
        terminated: Keep only those that did terminate, or only those that did not.
    """

    keep: Callable[[Batch], Any] | None = None
    min_length: int = 1
    max_length: float = np.inf
    min_return: float = -np.inf
    max_return: float = np.inf
    terminated: bool | None = None

    def __call__(self, *, episodes: Episodes) -> Batch:
        data = episodes.data
        kept = (data.length >= self.min_length) & (data.length <= self.max_length)
        if len(data) and (self.min_return, self.max_return) != (-np.inf, np.inf):
            returns = np.add.reduceat(data["reward"], data.first_row, dtype=np.float64)
            kept &= (returns >= self.min_return) & (returns <= self.max_return)
        if self.terminated is not None:
            kept &= data["terminated"] == self.terminated
        if self.keep is not None:
            if (chosen := np.asarray(self.keep(_with_text(data)))).shape != kept.shape or chosen.dtype != bool:
                raise InputError(
                    f"keep must give a boolean for each of {len(data)} episodes, not {chosen.dtype} {chosen.shape}."
                )
            kept &= chosen
        return data if kept.all() else data.select(kept)


@dataclass
class CutEpisodes:
    """Keeps each episode's first `max_steps` steps. One that is cut short counts as truncated."""

    max_steps: int

    def __post_init__(self) -> None:
        if not isinstance(self.max_steps, int | np.integer) or self.max_steps < 1:
            raise InputError(f"max_steps must be a whole number from 1, but it is {self.max_steps!r}.")

    def __call__(self, *, episodes: Episodes) -> Batch:
        data = episodes.data
        return cut(data, 0 * data.length, np.minimum(data.length, self.max_steps))


def _with_text(batch: Batch) -> Batch:
    """On codes, `column == "US"` would be false in every row, with no error."""
    coded = {name: labels for name, labels in batch.labels.items() if name in batch}
    texts = {name: np.array(labels or [""], np.dtypes.StringDType())[batch[name]] for name, labels in coded.items()}
    return replace(batch, columns={**batch.columns, **texts}, labels={})
