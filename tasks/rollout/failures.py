"""`on_error: record`: the episodes of a shard whose simulator or policy failed.

Such an episode keeps its number and seed. It is stored as unfinished, which leaves it out of every mean.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...storage.batch import Array, Batch
from ...storage.doubts import Doubt, Spoils
from ...storage.layout import encode_text
from ...storage.spaces import Space, leaves, shape_of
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

    def add(self, episode: int, error: str) -> None:
        """The last line of `error` says the most."""
        self._errors[episode] = _storable(error[-_LONGEST_ERROR:])
        self._causes[episode] = _storable(error.splitlines()[-1][:_LONGEST_CAUSE])

    def added_to(self, batch: Batch) -> Batch:
        errors = np.array([self._errors.get(episode, "") for episode in range(len(batch))], np.dtypes.StringDType())
        stored, table = encode_text(errors, np.ones(len(errors), bool))
        labels = {**batch.labels, **({} if table is None else {ERROR: table})}
        return replace(batch.with_columns({FAILED: errors != "", ERROR: stored}), labels=labels)

    @property
    def doubts(self) -> list[Doubt]:
        if not self._errors:
            return []
        first = min(self._errors)
        text = (
            "the simulator failed in some episodes, or the policy did. The means leave those out, so they are biased "
            "if good or bad episodes fail more often. STATISTIC/error_rate is their share. The first is episode "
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
