"""A platform or a country that the table of late rewards leaves out, so that all its decisions seem to earn nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...storage.batch import Batch
from ...storage.doubts import Doubt, Spoils
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from ..batches.columns import decoded, episode_values
from ..batches.units import words_in
from .audit import Tally

_TRACKED_APART = re.compile(r"(.* )?(platform|device|os|browser|country|region|market)( type| code| name)?")
_SURELY_SOME = 50  # Even at a fifth of the usual rate, decisions that should have so many rewards have some.


@dataclass(frozen=True)
class Untracked:
    codes: ClassVar = ("untracked rewards",)

    labels: tuple[str, ...]

    @staticmethod
    def of(manifest: Manifest) -> "Untracked | None":
        labels = tuple(name for name in manifest.layout.labels if _TRACKED_APART.fullmatch(words_in(name)))
        return Untracked(labels) if labels and manifest.recipe.get("source", {}).get("rewards") else None

    @property
    def columns(self) -> list[str]:
        return [*self.labels, "reward"]

    def tally(self, batch: Batch) -> Tally:
        """By column and label, the finished episodes, and those of them that have a reward."""
        is_rewarded, found = np.add.reduceat(batch["reward"], batch.first_row) != 0, {}
        for name in self.labels:
            codes, present = episode_values(batch, name)
            counted = present & batch.finished
            counts = (np.unique(codes[rows], return_counts=True) for rows in (counted, counted & is_rewarded))
            found[name] = [dict(zip(decoded(batch, name, own), map(int, size), strict=True)) for own, size in counts]
        return found

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        for name in self.labels:
            episodes, rewarded = Counter[str](), Counter[str]()
            for tally in tallies:
                episodes.update(tally[name][0])
                rewarded.update(tally[name][1])
            rate = rewarded.total() / max(sum(episodes[label] for label in rewarded), 1)
            label = next((label for label, _ in episodes.most_common() if label not in rewarded), None)
            if label is not None and rate * episodes[label] >= _SURELY_SOME:
                text = (
                    f"none of the {episodes[label]:,} episodes whose {name} is {label!r} has a reward, where about "
                    f"{rate * episodes[label]:,.0f} would be usual. If the table of rewards lacks theirs, add them. "
                    "If they can earn none, take a subset without them."
                )
                return noted([Doubt(self.codes[0], text, Spoils.DECISIONS)])
        return {}
