"""Rows that were logged twice.

Equal rows prove nothing, since a log of actions and clicks has few distinct ones. They are copies if they share a
*key*: an id or a time that otherwise tells rows apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...storage.batch import Array, Batch, Floats, root_of
from ...storage.doubts import Doubt, Spoils
from ...storage.layout import Layout
from ...storage.logs.ingest.roles import is_id_name
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from ..statistics.groups import hashed_keys
from ..support.splitmix import Words, mix
from .audit import Tally, by_step, extra_columns, own_name, times

_MOST_KEYS, _MOST_COLUMNS, _MOST_ELEMENTS = 8, 64, 64  # A wide table is compared by this much of it.
_SAMPLE = 50_000  # About this many rows, and at most twice as many, show what a key is worth.
_LIKENESS_AT_ONE_TIME = 30  # Rows of one moment may be this many times more alike, as they share a date or a batch.
_FEW = 20
_MOST_COPIES = 10  # Of the average row. An id that more rows share names a group, such as a user.
_FALSE_ALARM = 1e-3


@dataclass(frozen=True)
class Copies:
    """What to compare.

    Attributes:
        keys: The columns that might tell rows apart, the likeliest first.
        per_second: For those that are times, how many of their units make a second.
        others: The other columns that are compared.
        are_totals: Whether each episode was one row of the log.
        one_in: A power of two. One in this many of a key's values is sampled, the same in every shard.
    """

    keys: tuple[str, ...]
    per_second: dict[str, float]
    others: tuple[str, ...]
    are_totals: bool
    one_in: int

    @staticmethod
    def of(manifest: Manifest) -> "Copies | None":
        layout, told = manifest.layout, manifest.layout.notes["import"]
        roles, are_totals = told["columns"], told.get("totals_only", False)
        # Where steps or times order an episode's rows, the import itself meets a copy.
        is_ordered = "episode" in roles and ("step" in roles or "time" in roles)
        if is_ordered or (told.get("duplicates") and not told.get("dropped")):
            return None
        keys = [name for name in extra_columns(layout) if name in layout.times or not _is_float(layout, name)]
        if manifest.steps > 2 * manifest.episodes:  # An id that many rows share tells none apart.
            keys = [name for name in keys if name != "episode.id"]
        keys.sort(key=lambda name: (name not in layout.times, not is_id_name(own_name(name))))
        if told.get("dropped"):  # Then any measurement shows that the rows were not equal by chance.
            keys += [name for name in layout.columns if _is_float(layout, name) and root_of(name) != "log_prob"]
        elif not keys:
            return None
        keys = [name for name in dict.fromkeys(keys) if _is_small(layout, name)][:_MOST_KEYS]
        others = [name for name in layout.columns if name not in keys and _is_compared(layout, name)]
        others.sort(key=lambda name: root_of(name) == "info")
        per_second = {name: layout.notes["times"][name] for name in keys if name in layout.times}
        one_in = sampling_rate(manifest.episodes if are_totals else manifest.steps)
        return Copies(tuple(keys), per_second, tuple(others[:_MOST_COLUMNS]), are_totals, one_in)

    @property
    def columns(self) -> list[str]:
        return [*self.keys, *self.others]

    def tally(self, batch: Batch) -> Tally:
        """Each distinct row's hash, and for each key the rows that have a sample of its values."""
        rows = batch.last_row if self.are_totals else slice(None)
        own = {name: row_hashes(batch, name, salt)[rows] for salt, name in enumerate(self.keys)}
        whole = np.zeros(len(batch) if self.are_totals else batch.steps, np.uint64)
        for salt, name in enumerate(self.columns):
            whole += own[name] if name in own else row_hashes(batch, name, salt)[rows]
        samples = {}
        for name, hashes in own.items():
            is_given = by_step(batch, name, batch.present(name))[rows]
            sample = np.flatnonzero(is_given & (hashes & np.uint64(self.one_in - 1) == 0))
            sample = sample[: 4 * len(whole) // self.one_in + _SAMPLE // 100]  # Only a coarse key has more.
            samples[name] = np.stack([whole[sample], hashes[sample]])
        ticks = {name: _ticks(times(batch, name) / unit) for name, unit in self.per_second.items()}
        return {"rows": len(whole), "hashes": _distinct(whole), "samples": samples, "ticks": ticks}

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        keys = (_Key.of(name, tallies) for name in self.keys)
        if dropped := parts[0].layout.notes["import"].get("dropped"):
            if any(key.shared <= 0.1 or key.moments for key in keys):
                return {}
            text = (
                f"`duplicates: drop` left out {dropped:,} rows, but no id or precise time tells this log's rows apart, "
                "so they may be equal by chance. Set `duplicates: keep`, or log an id for each row."
            )
            return noted([Doubt("dropped rows", text, Spoils.DECISIONS)])
        rows = sum(tally["rows"] for tally in tallies)
        distinct = len(_distinct(np.concatenate([tally["hashes"] for tally in tallies])))
        copies = rows - distinct
        if not copies or (key := next((key for key in keys if key.shows_copies(copies, distinct)), None)) is None:
            return {}
        text = (
            f"{copies:,} of {rows:,} rows are exact copies of others, even in {own_name(key.name)!r}, and each counts. "
            "If they were logged twice, set `duplicates: drop` under `source`. If each is real, set `duplicates: keep`."
        )
        return noted([Doubt("copied rows", text, Spoils.DECISIONS)])


@dataclass(frozen=True)
class _Key:
    """How well a column tells distinct rows apart.

    Attributes:
        shared: The share of them whose value an earlier one has.
        pairs: How many pairs of them have one value, for each row.
        alike: The chance that any two are equal in their other columns.
        moments: For a time that is finer than minutes, how many values it could take. Otherwise 0.
    """

    name: str
    shared: float
    pairs: float
    alike: float
    moments: float

    @staticmethod
    def of(name: str, tallies: Sequence[Tally]) -> "_Key":
        rows, values = np.concatenate([tally["samples"][name] for tally in tallies], axis=1)
        rows, first = np.unique(rows, return_index=True)
        if not len(rows):
            return _Key(name, 1, np.inf, 1, 0)
        sizes, others = (np.unique(each, return_counts=True)[1] for each in (values[first], rows - values[first]))
        moments = 0.0
        if spans := [tally["ticks"][name] for tally in tallies if tally["ticks"].get(name)]:
            firsts, lasts, ticks = zip(*spans, strict=True)
            moments = (max(lasts) - min(firsts)) / min(ticks) if min(ticks) < 60 else 0
        pairs, alike = (sizes * (sizes - 1) / 2).sum() / len(rows), ((others / len(rows)) ** 2).sum()
        return _Key(name, 1 - len(sizes) / len(rows), float(pairs), float(alike), moments)

    def shows_copies(self, copies: int, distinct: int) -> bool:
        """Whether so many equal rows are more than chance would give."""
        from scipy.special import bdtrc, pdtrc

        differing, is_id = round(self.shared * distinct), is_id_name(own_name(self.name))
        if differing <= min(distinct / 100, copies / 50) and copies <= _MOST_COPIES * distinct:
            # By chance, rows that share a value are equal only as often as any two rows are.
            is_unlikely = bdtrc(copies - 1, copies + differing, self.alike) < _FALSE_ALARM
            if (is_id and copies < _FEW) or (is_unlikely and (is_id or distinct >= _FEW)):
                return True
        if not self.moments:
            return False
        # In a busy log many rows share a second, and few of those share a user too.
        pairs = max(self.pairs * distinct / max(1 - self.alike, 1e-9), distinct**2 / self.moments)
        return bool(pdtrc(copies - 1, pairs * min(_LIKENESS_AT_ONE_TIME * self.alike, 1)) < _FALSE_ALARM)


def sampling_rate(rows: int) -> int:
    """A power of two. One in this many of a key's values is sampled."""
    return 1 << max((rows // _SAMPLE).bit_length() - 1, 0)


def _ticks(seconds: Floats) -> list[float]:
    """The first and last time, and the step in which the times are written. Empty if they do not vary."""
    seconds = seconds[np.isfinite(seconds)]
    microseconds = np.round(seconds[:: len(seconds) // 1000 + 1] * 1e6).astype(np.int64)
    tick = np.gcd.reduce(np.diff(microseconds)) / 1e6
    return [float(seconds.min()), float(seconds.max()), float(tick)] if tick else []


def _is_float(layout: Layout, name: str) -> bool:
    return layout.columns[name].numpy_dtype.kind == "f"


def _is_small(layout: Layout, name: str) -> bool:
    return bool(np.prod(layout.columns[name].shape) <= _MOST_ELEMENTS)


def _is_compared(layout: Layout, name: str) -> bool:
    return root_of(name) in ("obs", "action", "reward", "log_prob", "info", "episode") and _is_small(layout, name)


def row_hashes(batch: Batch, name: str, salt: int) -> Words:
    """[step] Those of a row's columns add up to its own."""
    values = batch[name].reshape(len(batch[name]), -1)
    hashes = np.full(len(values), salt + 1, np.uint64)
    for element in values.T:
        hashes = mix(hashes + _as_words(element))
    return by_step(batch, name, hashes)


def _as_words(values: Array) -> Words:
    if values.dtype.kind == "T":
        import pandas as pd

        return np.asarray(pd.util.hash_array(values.astype(object), categorize=False))
    return (
        values.astype(np.float64).view(np.uint64) if values.dtype.kind == "f" else hashed_keys(values).view(np.uint64)
    )


def _distinct(hashes: Words) -> Words:
    ordered = np.sort(hashes)
    return ordered.compress(np.append(True, ordered[1:] != ordered[:-1]))
