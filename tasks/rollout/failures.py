"""`on_error: record`: the episodes of a shard whose simulator failed.

Such an episode keeps its number and seed. It is stored as unfinished, which leaves it out of every mean.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch
from ...storage.doubts import Doubt, Spoils
from ...storage.spaces import Space, leaves, nest, shape_of
from ..reducers.metric import FAILED

ERROR = "episode.simulator_error"
FAILED_EPISODES = "failed episodes"
_LONGEST_ERROR, _LONGEST_CAUSE = 4000, 200


class Failures:
    """Episodes are numbered from 0 here."""

    def __init__(self, episodes: range, seeds: Sequence[int]) -> None:
        self._episodes, self._seeds = episodes, seeds
        self._errors: dict[int, str] = {}
        self._causes: dict[int, str] = {}

    def __contains__(self, episode: int) -> bool:
        return episode in self._errors

    def add(self, episode: int, error: str, cause: str) -> None:
        """`cause` is the line of `error` that says the most."""
        self._errors[episode] = _storable(error[-_LONGEST_ERROR:])
        cause = cause.removeprefix(f"in episode {self._episodes[episode]} (seed {self._seeds[episode]}), ")
        self._causes[episode] = _storable(cause[:_LONGEST_CAUSE])

    @property
    def columns(self) -> dict[str, Array]:
        errors = [self._errors.get(episode, "") for episode in range(len(self._episodes))]
        return {FAILED: np.array([bool(error) for error in errors]), ERROR: np.array(errors, np.dtypes.StringDType())}

    @property
    def doubts(self) -> list[Doubt]:
        if not self._errors:
            return []
        first = min(self._errors)
        text = (
            "the simulator failed in some episodes. The means leave those out, so they are biased if good or bad "
            "episodes fail more often. STATISTIC/error_rate is their share. The first is episode "
            f"{self._episodes[first]} (seed {self._seeds[first]}): {self._causes[first]}"
        )
        return [Doubt(FAILED_EPISODES, text, Spoils.CLOSE_DECISIONS)]


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def with_filler_unmasked(batch: Batch) -> Batch:
    """Only a step of zeros lacks the policy's columns. A mask would make them look missing from real steps too."""
    masks = ("has.log_prob", "has.action_probs", "has.applied_")
    return replace(batch, columns={name: rows for name, rows in batch.columns.items() if not name.startswith(masks)})


def zeros(space: Space, name: str, rows: int) -> dict[str, Array]:
    """Columns that stand in for values which a simulator never gave."""
    return {path: np.zeros((rows, *shape_of(leaf)), leaf["dtype"]) for path, leaf in leaves(space, name).items()}


def one_value(space: Space, columns: dict[str, Array], row: int) -> Any:
    """One row of observation columns, as an environment would give it."""
    return nest(space, "obs", {name: values[row] for name, values in columns.items()})
