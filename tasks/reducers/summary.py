"""The finalize task: from each shard's per-episode values to a dataset's summary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...storage.batch import Floats
from .metric import EpisodeValues, Metric
from .multi_episode import FROM_MOMENTS, Moments, from_values

_BLOCK = 16384


class _Accumulator:
    """Merges moments over blocks of a fixed size, so shard boundaries change not even the rounding.

    Memory is bounded unless an aggregator needs every value.
    """

    def __init__(self, keep: bool) -> None:
        self.moments, self.nan = Moments(), 0
        self._pending: list[Floats] = []
        self._kept: list[Floats] | None = [] if keep else None

    def add(self, shard: EpisodeValues) -> None:
        self.nan += shard["nan"]
        if shard["present"].any():
            self._pending.append(shard["values"][shard["present"]])
        if sum(map(len, self._pending)) >= _BLOCK:
            self.flush(everything=False)

    def flush(self, *, everything: bool) -> None:
        if not self._pending:
            return
        values = np.concatenate(self._pending)
        ready = len(values) if everything else len(values) // _BLOCK * _BLOCK
        for start in range(0, ready, _BLOCK):
            self.moments = self.moments.merge(Moments.of(values[start : min(start + _BLOCK, ready)]))
        if self._kept is not None:
            self._kept.append(values[:ready])
        self._pending = [values[ready:]]

    def aggregate(self, name: str) -> Any:
        if not self.moments.count:
            return 0 if name == "count" else None
        function = from_values(name)
        return FROM_MOMENTS[name](self.moments) if function is None else function(np.concatenate(self._kept or []))


def summarize(metrics: Sequence[Metric], shards: Iterable[Mapping[str, EpisodeValues]]) -> dict[str, Any]:
    """`metrics`, the `stderr` and 95% `intervals` of the means, episode `counts`, and `warnings`."""
    states = {m.name: _Accumulator(keep=any(name not in FROM_MOMENTS for name in m.multi_episode)) for m in metrics}
    summary: dict[str, Any] = {"metrics": {}, "stderr": {}, "intervals": {}, "counts": {}, "warnings": []}
    with np.errstate(invalid="ignore", over="ignore"):
        for shard in shards:
            for name, state in states.items():
                state.add(shard[name])
        for metric in metrics:
            name, state = metric.name, states[metric.name]
            state.flush(everything=True)
            summary["metrics"] |= {f"{name}_{how}": state.aggregate(how) for how in metric.multi_episode}
            summary["counts"][name] = state.moments.count
            if "mean" in metric.multi_episode:
                summary["stderr"][f"{name}_mean"] = state.moments.standard_error()
                summary["intervals"][f"{name}_mean"] = state.moments.interval()
            if state.nan:
                summary["warnings"].append(f"{name}: {state.nan:,} NaN values of {metric.of} were left out.")
    return summary
