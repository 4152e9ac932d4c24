"""Whether a number with its interval is within a gate's bounds, and why not."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...tasks.reducers.multi_episode import Statistic
from ...tasks.statistics.sample import Sample
from ...tasks.statistics.scale import Interval, Pair
from ..job.requirements import Bounds
from ..words import counted, open_span
from .evidence import missing_outcomes

_MOST_TRIED = 1 << 20
NUMBER_ALONE = "write `judge: value` to judge the number alone"


@dataclass(frozen=True)
class Measurement:
    """What a gate found.

    Attributes:
        shown: The number, in words.
        reference: What a percentage is of.
        missing: How many outcomes are missing.
    """

    interval: Interval
    shown: str
    reference: float = 0.0
    missing: int = 0
    is_anytime: bool = False

    def verdict(self, bounds: Bounds, *, by_value: bool, advice: str | None = None) -> tuple[bool, str]:
        """`advice` is for a number that is within the bounds while its interval is not."""
        own = self.interval

        def hold(ends: Pair | None) -> bool:
            return ends is not None and bounds.hold(*ends, self.reference)

        seen, safe = ((own.value, own.value), own.safe_values) if by_value else (own.ends, own.safe_ends)
        found = f"it is {self.shown}"
        if not by_value:
            kind = "anytime interval" if self.is_anytime else "interval"
            found += f", and its {kind} is {open_span(seen, 6)}" if seen else ", and it has no interval"
        if hold(safe):
            return True, found + (
                f"; it holds with {counted(self.missing, 'missing outcome')} at worst" * bool(self.missing)
            )
        if hold(seen):
            at_worst = f"At their worst it is {open_span(safe, 6)}. " if safe else ""
            return False, f"{found}; but {missing_outcomes(self.missing, at_worst)}"
        if hold((own.value, own.value)):
            found += f"; {advice or f'more episodes may show that it holds, or {NUMBER_ALONE}'}"
        return False, found


def beyond_reach(sample: Sample, statistic: Statistic, alpha: float, bounds: Bounds) -> str | None:
    """Advice, if no sample of this size could pass, however good."""
    is_of_tasks = sample.tasks == "sampled"
    count = len(sample.tries.keys if is_of_tasks else sample.present)
    if sample.is_sought or _could_pass(sample, count, statistic, alpha, bounds):
        return None
    enough = next((size for size in _sizes(count) if _could_pass(sample, size, statistic, alpha, bounds)), None)
    if enough is None:
        return f"no sample of any size could pass, as its interval always has some width: {NUMBER_ALONE}"
    size = counted(count, "task" if is_of_tasks else "episode")
    return f"no sample of {size} could pass: run {enough:,} or more, or {NUMBER_ALONE}"


def _sizes(count: int) -> Iterator[int]:
    """Round numbers above `count`."""
    sizes = (step * 10**power // 10 for power in range(1, 7) for step in (10, 15, 20, 30, 40, 50, 75))
    return (size for size in sizes if count < size <= _MOST_TRIED)


def _could_pass(sample: Sample, size: int, statistic: Statistic, alpha: float, bounds: Bounds) -> bool:
    """Whether the best of samples would. Its episodes are all but equal, and as far inside the bounds as can be."""
    least, greatest = sample.limits
    low = -math.inf if bounds.at_least is None else bounds.at_least.amount
    high = math.inf if bounds.at_most is None else bounds.at_most.amount
    if low >= high:
        return False
    if math.isfinite(low + high):
        best = min(max((low + high) / 2, least), greatest)
    elif math.isfinite(low):
        best = min(greatest, low + max(abs(low), 1))
    else:
        best = max(least, high - max(abs(high), 1))
    values = np.full(size, float(best))
    if sample.is_rate:
        values = (np.arange(size) < round(best * size)).astype(float)
    elif least < best < greatest:
        values[::2] += 1e-9 * max(abs(best), 1)
        values[1::2] -= 1e-9 * max(abs(best), 1)
    ends = statistic(Sample(values, sample.scale), alpha).ends
    return ends is not None and bounds.hold(*ends)
