"""The shares that a job declares for the actions, against those in the log. Experimenters call a gap an SRM."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...storage.batch import Array, Batch, Floats, Ints, root_of
from ...storage.doubts import Doubt, Spoils
from ...storage.layout import Layout, format_time
from ...storage.manifest import Manifest, Part
from ...storage.notes import Notes, noted
from ...storage.spaces import is_continuous, leaves
from ..statistics.groups import hashed_keys
from .audit import Tally, action_keys, by_step, clock_of, extra_columns, times

LEVEL = 0.001
_PERIODS = (2, 8, 32)  # A slow ramp shows best in a few periods, and a short outage in many.
_BLOCKS = 128  # Of each shard's time. Periods are made of these.
_POOLS = 64  # Over time, many actions are counted in this many pools.
_LEAST_EXPECTED = 5  # Pearson's test is too eager below this count.
_LEAST_GROUPS = 10


@dataclass(frozen=True)
class Shares:
    codes: ClassVar = ("shares", "shares over time")

    clock: str | None

    @staticmethod
    def of(manifest: Manifest) -> "Shares | None":
        layout, told = manifest.layout, manifest.layout.notes["import"]
        if "behavior" not in told or "weight" in told["columns"]:
            return None
        is_discrete = not any(map(is_continuous, leaves(layout.spaces["action"], "action").values()))
        return Shares(clock_of(layout)) if is_discrete else None

    @property
    def columns(self) -> list[str]:
        return ["action", "log_prob", *filter(None, [self.clock])]

    def tally(self, batch: Batch) -> Tally:
        import pandas as pd

        action = action_keys(batch)
        place, keys = pd.factorize(action)
        example = np.empty(len(keys), np.int64)
        example[place] = np.arange(batch.steps)
        tally = {"keys": keys, "counts": np.bincount(place), "shares": np.exp(batch["log_prob"][example])}
        tally["names"] = _action_names(batch, example)
        return {**tally, **_blocks(times(batch, self.clock), action)} if self.clock else tally

    def judge(self, tallies: Sequence[Tally], parts: Sequence[Part]) -> Notes:
        if not list(self._doubts(tallies, parts[0].layout, 1)):
            return {}
        effect = max(self._design_effects(parts, actions=max(len(tally["keys"]) for tally in tallies)))
        return noted(self._doubts(tallies, parts[0].layout, effect))

    def _doubts(self, tallies: Sequence[Tally], layout: Layout, effect: float) -> Iterator[Doubt]:
        """Pearson's statistics are divided by the design `effect` (Rao and Scott, 1981)."""

        def joined(name: str) -> Array:
            return np.concatenate([tally[name] for tally in tallies])

        keys, first, place = np.unique(joined("keys"), return_index=True, return_inverse=True)
        counts, shares, names = np.bincount(place, joined("counts")), joined("shares")[first], joined("names")[first]
        total, unseen = counts.sum(), max(1 - shares.sum(), 0)
        misfit = _pearson(np.append(counts, 0), total * np.append(shares, unseen))
        if _is_unlikely(misfit.sum() / effect, len(keys) - 1 + (unseen > 1e-6), LEVEL):
            worst = int(np.argmax(misfit[:-1]))
            yield Doubt(
                "shares",
                f"the actions do not fit `behavior`: {names[worst]!r} has {counts[worst] / total:.1%} of the rows, "
                f"and its declared share is {shares[worst]:.1%}. The shares are wrong, or rows were lost. "
                "Correct `behavior` only if the actions were drawn with other shares.",
                Spoils.DECISIONS,
            )
        if self.clock is None or not (drift := _drift(joined("starts"), joined("pools"), effect)):
            return
        pool, share, start, rest = drift
        pooled = names[keys % _POOLS == pool]
        what = f"{pooled[0]!r} has" if len(pooled) == 1 else f"{pooled[0]!r} and some others have"
        when = format_time(start // layout.notes["times"][self.clock]) if layout.time else f"time {start:g}"
        yield Doubt(
            "shares over time",
            f"the actions' shares change over time, and `behavior` says that they are fixed: {what} {share:.0%} of the "
            f"rows in a period from {when}, and {rest:.0%} of the others. Give each row's probability as "
            "`columns.prob` in place of `behavior`, or take a subset with a `window` in which the shares were fixed.",
            Spoils.ESTIMATES,
        )

    def _design_effects(self, parts: Sequence[Part], actions: int) -> Iterator[float]:
        """Where one draw gave a whole group its action, as for a store or an hour, counts vary this many times more."""
        yield 1
        layout = parts[0].layout
        features = [name for name, of in layout.columns.items() if root_of(name) == "obs" and not of.shape]
        for name in [*extra_columns(layout), *features]:
            if layout.columns[name].numpy_dtype.kind != "f" or name in layout.times:
                yield _design_effect(_assigned_groups(parts, name), actions)
        if self.clock is not None:
            batches = (part.read(self.columns) for part in parts)
            runs = [_switchback_runs(times(batch, self.clock), action_keys(batch)) for batch in batches]
            yield _design_effect(np.concatenate(runs), actions)


def _action_names(batch: Batch, rows: Ints) -> Array:
    parts = []
    for name in (name for name in batch.columns if root_of(name) == "action"):
        values = batch[name][rows].reshape(len(rows), -1)
        parts.append(np.array(batch.labels[name], object)[values] if name in batch.labels else values.astype(object))
    return np.array([",".join(map(str, row)) for row in np.hstack(parts)], np.dtypes.StringDType())


def _blocks(time: Floats, action: Ints) -> Tally:
    """[block] when each starts, and [block, pool] its counts. Equal times share one, so row order plays no part."""
    time, action = time[~np.isnan(time)], action[~np.isnan(time)]
    starts = np.unique(np.sort(time)[:: len(time) // _BLOCKS + 1])
    cells = (np.searchsorted(starts, time, "right") - 1) * _POOLS + action % _POOLS
    return {"starts": starts, "pools": np.bincount(cells, minlength=len(starts) * _POOLS).reshape(-1, _POOLS)}


def _pearson(seen: Array, expected: Array) -> Floats:
    return np.asarray((seen - expected) ** 2 / np.maximum(expected, _LEAST_EXPECTED))


def _is_unlikely(statistic: float, freedom: int, level: float) -> bool:
    from scipy.special import chdtrc

    return bool(freedom > 0 and chdtrc(freedom, statistic) < level)


def _drift(starts: Floats, blocks: Ints, effect: float) -> tuple[int, float, float, float] | None:
    """If periods differ: a pool, its share of the oddest period, when that starts, and its share of the rest."""
    starts, place = np.unique(starts, return_inverse=True)
    pools = np.zeros((len(starts), _POOLS))
    np.add.at(pools, place, blocks)
    sizes, totals = pools.sum(axis=1), pools.sum(axis=0)
    for periods in _PERIODS if len(starts) > 1 else ():
        period = (np.cumsum(sizes) - sizes / 2) * periods // sizes.sum()
        firsts = np.flatnonzero(np.diff(period, prepend=-1))
        seen = np.add.reduceat(pools, firsts)
        rows = seen.sum(axis=1)
        misfit = _pearson(seen, np.outer(rows, totals / totals.sum()))
        freedom = (len(firsts) - 1) * (int(np.count_nonzero(totals)) - 1)
        if _is_unlikely(misfit.sum() / effect, freedom, LEVEL / len(_PERIODS)):
            at, pool = divmod(int(np.argmax(misfit)), _POOLS)
            rest = (totals[pool] - seen[at, pool]) / (rows.sum() - rows[at])
            return pool, seen[at, pool] / rows[at], starts[firsts[at]], rest
    return None


def _design_effect(sizes: Array, actions: int) -> float:
    """A few groups are another name for the action, and no units that were drawn."""
    return float((sizes**2).sum() / sizes.sum()) if len(sizes) >= max(_LEAST_GROUPS, 2 * actions + 1) else 1


def _assigned_groups(parts: Sequence[Part], column: str) -> Array:
    """The sizes of a column's groups, if each has nearly always one action. Otherwise there are none."""
    import pandas as pd

    def pairs(counts: "pd.Series[int]") -> float:
        return float((counts * (counts - 1.0)).sum())

    cells = []
    for batch in (part.read([column, "action"]) for part in parts):
        rows = pd.DataFrame({"group": by_step(batch, column, hashed_keys(batch[column])), "action": action_keys(batch)})
        cells.append(rows[by_step(batch, column, batch.present(column))].value_counts(sort=False))
    counts = pd.concat(cells).groupby(["group", "action"], sort=False).sum()
    groups, actions = (counts.groupby(name, sort=False).sum() for name in ("group", "action"))
    by_chance = 1 - float(((actions / actions.sum()) ** 2).sum())
    is_assigned = pairs(groups) - pairs(counts) < 0.1 * by_chance * pairs(groups)
    return np.asarray(groups.to_numpy(np.float64) if is_assigned else [])


def _switchback_runs(time: Floats, action: Ints) -> Array:
    """The lengths of the runs of one action in time, if hardly any is short, as many are when each row is drawn."""
    order = np.argsort(time, kind="stable")
    changes = np.flatnonzero(np.diff(action[order]))
    runs = np.diff(changes, prepend=-1, append=len(order) - 1).astype(np.float64)
    follows_time = (np.diff(time[order])[changes] > 0).sum() >= 0.9 * len(changes)
    return runs if follows_time and np.quantile(runs, 0.25) >= 3 else runs[:0]
