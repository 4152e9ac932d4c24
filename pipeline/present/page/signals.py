"""An episode's numbers over time, as traces whose size does not grow with its length."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ....storage.batch import Array, Batch, Floats, dimension, root_of
from ....storage.layout import Layout
from ...data.frames import elements

MAX_SIGNALS = 40
MAX_POINTS = 200
_MAX_ELEMENTS = 32
_RETURN = "return so far"
_FIRST = ("reward", "raw_reward", "action", "applied_action", "report", "info", "policy", "obs")

Trace: TypeAlias = dict[str, Array]  # Its "step" and its "value".


def number_columns(layout: Layout, metrics: Mapping[str, Any]) -> list[str]:
    """The most telling first: those that the job has metrics of."""
    measured = {"reward", "action", *(column for definition in metrics.values() for column in definition["of"])}
    real = [name for name, column in layout.columns.items() if not column.is_text and column.numpy_dtype.kind in "biuf"]
    return sorted((name for root in _FIRST for name in real if root_of(name) == root), key=lambda n: n not in measured)


def traced(layout: Layout, columns: Sequence[str]) -> list[str]:
    """Those that are a few numbers a step."""
    return [name for name in columns if math.prod(layout.columns[name].shape) <= _MAX_ELEMENTS][: 2 * MAX_SIGNALS]


def traces(episode: Batch, columns: Sequence[str]) -> Iterator[tuple[str, Trace]]:
    """An observation's trace ends with the final one, where the batch has it."""
    if "reward" in columns:
        paid = np.where(episode.present("reward"), episode["reward"], 0)
        yield _RETURN, thinned(episode.time, np.nancumsum(paid, dtype=np.float64))
    for name in columns:
        time = np.repeat(episode.time, episode[f"count.{name}"]) if dimension(name) == "report" else episode.time
        time, values = time[episode.present(name)], episode[name][episode.present(name)]
        if (final := f"final_{name}") in episode and episode.present(final)[0]:
            time, values = np.append(time, episode.steps), np.concatenate([values, episode[final]])
        for label, own in elements(name, values).items():
            yield label, thinned(time, own.astype(np.float64))


def most_telling_first(episodes: Sequence[Mapping[str, Trace]]) -> list[str]:
    """Those that vary come first. Where every step pays the same, the return tells as little as the reward."""
    flat = {
        name for name in episodes[0] if len(np.unique(np.concatenate([own[name]["value"] for own in episodes]))) < 2
    }
    dull = flat | ({_RETURN, "action"} if "reward" in flat else set())
    return sorted(episodes[0], key=lambda signal: (signal in flat, signal in dull))


def thinned(time: Array, values: Floats) -> Trace:
    """At most about `MAX_POINTS` points: the ends, and the lowest and highest of each stretch, so no spike is lost."""
    time, values = time[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) > MAX_POINTS + 1:
        width = math.ceil(2 * len(values) / MAX_POINTS)
        stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
        peaks = np.arange(0, len(values), width) + np.array([stretches.argmin(axis=1), stretches.argmax(axis=1)])
        kept = np.union1d(peaks, [0, len(values) - 1])
        time, values = time[kept], values[kept]
    return {"step": time, "value": np.char.mod("%.6g", values).astype(np.float64)}
