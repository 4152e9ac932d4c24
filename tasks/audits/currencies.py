"""Sums of money in several currencies, which cannot be added up."""

import re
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

_CURRENCY = re.compile(r"(.* )?(currency( code)?|ccy)")
_MONEY = re.compile(r"(.* )?(revenue|amount|price|value|total|spend|gmv|sales|paid|profit|margin)")


@dataclass(frozen=True)
class Currencies:
    codes: ClassVar = ("currencies",)

    column: str
    reward: str

    @staticmethod
    def of(manifest: Manifest) -> "Currencies | None":
        layout, reward = manifest.layout, manifest.layout.notes["import"]["columns"].get("reward", "")
        column = next((name for name in layout.labels if _CURRENCY.fullmatch(words_in(name))), None)
        is_money = _MONEY.fullmatch(words_in(reward)) and not re.search(r"\b(usd|eur|gbp)\b", words_in(reward))
        return Currencies(column, reward) if column and is_money else None

    @property
    def columns(self) -> list[str]:
        return [self.column, "reward"]

    def tally(self, batch: Batch) -> Tally:
        """The currencies of the episodes whose return is an amount, and not a flag."""
        values, present = episode_values(batch, self.column)
        is_amount = present & ~np.isin(np.add.reduceat(batch["reward"], batch.first_row), (0, 1))
        return {"currencies": sorted(set(decoded(batch, self.column, values[is_amount]).tolist()))}

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        if len(found := sorted({currency for tally in tallies for currency in tally["currencies"]})) < 2:
            return {}
        text = (
            f"{self.reward!r} is added up over currencies such as {found[0]} and {found[1]}. Convert it to one, or "
            f"take a subset with one. If it is converted already, name it so, as in `{self.reward}_usd`."
        )
        return noted([Doubt(self.codes[0], text, Spoils.DECISIONS)])
