"""Tasks that were tried again only if they had failed. No mean of such rows is the chance of success."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

import numpy as np

from ...storage.batch import Batch
from ...storage.design_names import METHOD, TASK
from ...storage.doubts import Doubt, Spoils
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from ..batches.columns import unit_keys
from ..statistics.groups import hashed_keys
from .audit import Tally, extra_columns, own_name

_CASE = re.compile(rf"{TASK.pattern}|(instance|problem|example|question|prompt|case)_id", re.IGNORECASE)
_FALSE_ALARM = 1e-4


@dataclass(frozen=True)
class Retries:
    """`keys` are the columns of the task, and then of the method."""

    codes: ClassVar = ("retried failures",)

    keys: tuple[str, ...]

    @staticmethod
    def of(manifest: Manifest) -> "Retries | None":
        layout = manifest.layout
        names = extra_columns(layout)
        tasks, methods = ([name for name in names if usual.fullmatch(own_name(name))] for usual in (_CASE, METHOD))
        has_results = layout.notes["import"].get("results") and "reward" in layout.columns
        return Retries((*tasks, *methods)) if has_results and tasks else None

    @property
    def columns(self) -> list[str]:
        return [*self.keys, "reward"]

    def tally(self, batch: Batch) -> Tally:
        """For each task of each method: its key, its rows and its first outcome."""
        returns = np.add.reduceat(batch["reward"], batch.first_row)
        if not np.isin(returns, (0, 1)).all():
            return {}
        keys = reduce(lambda a, b: hashed_keys(a) ^ b, (unit_keys(batch, name, required=False) for name in self.keys))
        keys, first, rows = np.unique(keys, return_index=True, return_counts=True)
        return {"keys": keys, "rows": rows, "first": returns[first]}

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        if not tallies or not all(tallies):
            return {}
        keys, rows, outcomes = (np.concatenate([own[name] for own in tallies]) for name in ("keys", "rows", "first"))
        _, first, place = np.unique(keys, return_index=True, return_inverse=True)
        is_retried, outcomes = np.bincount(place, rows) > 1, outcomes[first]
        if is_retried.all() or outcomes[is_retried].any():
            return {}
        if math.pow(1 - outcomes.mean(), is_retried.sum()) > _FALSE_ALARM:
            return {}
        text = (
            f"{is_retried.sum():,} values of {self.keys[0]} have further rows, and only ones that failed at first. "
            "That favors whoever got the further tries. Keep each one's first row, or try them all equally often."
        )
        return noted([Doubt(self.codes[0], text, Spoils.DECISIONS)])
