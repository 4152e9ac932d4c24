"""Columns that are named like sampling weights and have no role, or that have it and hold chances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...storage.batch import Batch, Floats
from ...storage.doubts import NOTABLE_BIAS, Doubt, Spoils
from ...storage.layout import SAMPLING_WEIGHT
from ...storage.logs.ingest.roles import words_of
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from .audit import Tally, action_keys, by_step, extra_columns, own_name

_POOLS = 64  # Many actions are compared in this many pools.
_OF_MASS = {"kg", "kgs", "g", "gram", "grams", "lb", "lbs", "oz", "pounds", "tons", "tonnes"}
_CHANCES = {"p", "prob", "probability", "rate", "ratio", "frac", "fraction", "pct", "percent"}
_WEIGHT, _KEPT, _DROPPED = "weight", "chance of being kept", "chance of being dropped"


def _meaning(name: str) -> str | None:
    """What a column's name suggests that it holds."""
    words = set(words_of(name))
    if any(word.endswith(("weight", "weights", "wgt", "wght", "wt")) for word in words):
        return None if words & _OF_MASS else _WEIGHT
    if "pdrop" in words or (words & _CHANCES and words & {"drop", "dropped"} and "off" not in words):
        return _DROPPED
    is_about_sampling = any("sampl" in word or word in ("keep", "kept", "inclusion") for word in words)
    return _KEPT if is_about_sampling and words & _CHANCES else None


@dataclass(frozen=True)
class UnusedWeights:
    codes: ClassVar = ("thinned",)

    names: tuple[str, ...]

    @staticmethod
    def of(manifest: Manifest) -> "UnusedWeights | None":
        layout, told = manifest.layout, manifest.layout.notes["import"]
        if "weight" in told["columns"] or "weight" in told.get("declined", ()):
            return None
        numbers = (name for name in extra_columns(layout) if not layout.columns[name].is_text)
        names = tuple(name for name in numbers if _meaning(own_name(name)))
        return UnusedWeights(names) if names else None

    @property
    def columns(self) -> list[str]:
        return [*self.names, "reward", "action"]

    def tally(self, batch: Batch) -> Tally:
        """For each column that could hold weights, [sum, pool] the sums of 1, y, y², w and wy by first action."""
        used, pool = batch.finished, action_keys(batch)[batch.first_row] % _POOLS
        returns = np.add.reduceat(batch["reward"], batch.first_row, dtype=np.float64) if "reward" in batch else None
        tally = {}
        for name in self.names:
            if (weight := _weights(batch, name)) is not None:
                y = weight if returns is None else returns  # With no return, any weight that varies may matter.
                terms = np.ones(len(y)), y, y**2, weight, weight * y
                tally[name] = np.stack([np.bincount(pool[used], term[used], _POOLS) for term in terms])
        return tally

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        return noted(self._doubts(tallies))

    def _doubts(self, tallies: Sequence[Tally]) -> Iterator[Doubt]:
        for name in (name for name in self.names if all(name in tally for tally in tallies)):
            sums = np.sum([tally[name] for tally in tallies], axis=0)
            if max(_move(sums.sum(axis=1, keepdims=True)), _move(sums)) > NOTABLE_BIAS:
                how = (
                    "Name it" if _meaning(own_name(name)) == _WEIGHT else "Name a column of 1 / (chance of being kept)"
                )
                yield Doubt(
                    "thinned",
                    f"{own_name(name)!r} suggests that only some rows were kept, but each episode counts once, and "
                    f"weights would change the result. {how} as `columns.weight`. "
                    "If it has nothing to do with sampling, set `columns: {weight: false}`.",
                    Spoils.DECISIONS,
                )
                return


@dataclass(frozen=True)
class ChancesAsWeights:
    codes: ClassVar = ("chances as weights",)
    columns: ClassVar = [SAMPLING_WEIGHT]

    name: str

    @staticmethod
    def of(manifest: Manifest) -> "ChancesAsWeights | None":
        name = manifest.layout.notes["import"]["columns"].get("weight")
        return ChancesAsWeights(name) if name and _meaning(name) in (_KEPT, _DROPPED) else None

    def tally(self, batch: Batch) -> Tally:
        return {
            "weights": np.array([batch[SAMPLING_WEIGHT].min(initial=np.inf), batch[SAMPLING_WEIGHT].max(initial=0)])
        }

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        least, greatest = (end(tally["weights"][place] for tally in tallies) for place, end in enumerate((min, max)))
        text = (
            f"the weight {self.name!r} is named like a {_meaning(self.name)}, and is never above 1. A weight is how "
            "many rows one stands for: name a column of 1 / (chance of being kept). If it is that, rename it."
        )
        return noted([Doubt(self.codes[0], text, Spoils.DECISIONS)] if least < greatest <= 1 else [])


def _weights(batch: Batch, name: str) -> Floats | None:
    """[episode] as the column's name suggests. None if it varies within an episode, or could be no weight."""
    values = by_step(batch, name, np.where(batch.present(name), batch[name], np.nan).astype(np.float64))
    own = np.fmax.reduceat(values, batch.first_row)
    if (values < own[batch.owner]).any():
        return None
    with np.errstate(divide="ignore"):
        weights = {_WEIGHT: own, _KEPT: 1 / own, _DROPPED: 1 / (1 - own)}[str(_meaning(own_name(name)))]
    weights = np.where(np.isnan(weights), 1, weights)
    return weights if ((weights >= 0) & np.isfinite(weights)).all() else None


def _move(sums: Floats) -> float:
    """By how many standard errors weights move the pools' mean returns, as a root mean square."""
    count, total, squares, weight, weighted = sums[:, (sums[0] > 1) & (sums[3] > 0)]
    mean = total / count
    variance = np.maximum(squares / count - mean**2, 0) / (count - 1) + (1e-9 * mean) ** 2
    return float(np.sqrt(((weighted / weight - mean) ** 2).sum() / variance.sum())) if variance.any() else 0.0
