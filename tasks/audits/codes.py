"""A number such as -999 that stands for "unknown" among the rewards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...storage.batch import Batch
from ...storage.doubts import Doubt, Spoils
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from .audit import Tally

_NINES = [sign * (10.0**digits - 1) for digits in range(2, 10) for sign in (-1, 1)]
_CODES = np.array([*_NINES, -9, -32768, 32767, 65535, -(2.0**31), 2.0**31 - 1, 2.0**32 - 1])
_PRICES = (99, 999)
_APART = 2  # A code is further from the other rewards than this many times their range.


@dataclass(frozen=True)
class MissingCodes:
    codes: ClassVar = ("missing code",)

    @staticmethod
    def of(manifest: Manifest) -> "MissingCodes | None":
        layout = manifest.layout
        return MissingCodes() if "reward" in layout.columns and not layout.notes["import"].get("has_code") else None

    @property
    def columns(self) -> list[str]:
        return ["reward"]

    def tally(self, batch: Batch) -> Tally:
        """How often each code occurs, and the count, zeros and ends of the other rewards."""
        rewards = batch["reward"][np.isfinite(batch["reward"])].astype(np.float64)
        is_code = np.isin(rewards, _CODES)
        found, others = rewards[is_code], rewards[~is_code]
        return {
            "codes": np.array([(found == code).sum() for code in _CODES]),
            "others": len(others),
            "zeros": int((others == 0).sum()),
            "ends": [float(others.min()), float(others.max())] if len(others) else [],
        }

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        counts = np.sum([tally["codes"] for tally in tallies], axis=0)
        others, zeros = (sum(tally[name] for tally in tallies) for name in ("others", "zeros"))
        if not counts.any() or not others:
            return {}
        seen = _CODES[counts > 0]
        code = seen[np.argmax(np.abs(seen))]
        rest = [*(end for tally in tallies for end in tally["ends"]), *seen[seen != code]]
        low, high = min(rest), max(rest)
        is_apart = max(low - code, code - high) > _APART * (high - low) > 0
        is_only_loss = code <= -99 and low >= 0 and high > low and -code not in seen
        if not (is_apart or is_only_loss) or (code in _PRICES and 2 * zeros > others and high > 1):
            return {}
        text = (
            f"the reward is {code:.0f} in {counts[code == _CODES][0]:,} rows, and from {low:.4g} to {high:.4g} in all "
            f'others. If that stands for "unknown", set `missing: {{code: {code:.0f}}}` under `source`, which reads it '
            "as an empty cell. If it is a real reward, set `missing: {code: false}`."
        )
        return noted([Doubt(self.codes[0], text, Spoils.DECISIONS)])
