"""A dataset's best and worst episodes, with traces whose size does not grow with their length."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ....storage.batch import Array, Batch, Floats, dimension, root_of
from ....storage.manifest import Manifest
from ...data.frames import elements
from ...data.replays import is_self_contained, replay_obstacle
from ...decide.comparison import Criterion
from ...results.sources import Sources

EACH_END = 3
MAX_SIGNALS = 12
MAX_POINTS = 200
_MAX_ELEMENTS = 8
_RETURN = "return so far"
_FIRST = ("reward", "action", "report", "info", "obs")


def extreme_episodes(sources: Sources, manifest: Manifest, criterion: Criterion, store: str) -> dict[str, Any]:
    """`store` is its location, as the user gave it."""
    values = sources.sample(manifest, criterion.metric).values
    order = criterion.ranked(values).tolist()
    worst, best = ("worst", "best") if criterion.direction(criterion.metric) else ("lowest", "highest")
    low = order[: min(EACH_END, len(order) // 2)]
    high = order[max(len(order) - EACH_END, len(low)) :]
    ends = dict.fromkeys(low, worst) | dict.fromkeys(high, best if low else "only")
    columns, episodes = _traced_columns(manifest, sources.summary(manifest).definitions), []
    named = [name for name in ("episode.id", "action") if name in manifest.layout.columns and name not in columns]
    for episode, end in ends.items():
        batch = sources.episode(manifest, episode, [*columns, "seed", *named])
        episodes.append(
            {
                "episode": episode,
                "id": _first(batch, "episode.id"),
                "action": _first(batch, "action") if batch.steps == 1 else None,
                "end": end,
                "is_low": episode in low,
                "value": values[episode],
                "steps": batch.steps,
                "seed": batch["seed"][0] if "seed" in batch and batch.present("seed")[0] else None,
                "ending": "terminated" if batch["terminated"][0] else "truncated",
                "traces": dict(_traces(batch, columns)),
            }
        )
    signals = _signals([episode["traces"] for episode in episodes])
    for about in episodes:
        about["traces"] = {signal: about["traces"][signal] for signal in signals}
    return {"episodes": episodes, "signals": signals, **_replay(store, manifest, order[0])}


def _first(batch: Batch, column: str) -> str | None:
    """The column's first value as the log wrote it, if it is a single one."""
    if column not in batch or batch[column].ndim > 1 or not batch.present(column)[0]:
        return None
    value = batch[column][0]
    return batch.labels[column][value] if column in batch.labels else str(value)


def _signals(traces: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those that vary come first. Where every step pays the same, the return tells as little as the reward."""
    flat = {name for name in traces[0] if len(np.unique(np.concatenate([own[name]["value"] for own in traces]))) < 2}
    dull = flat | ({_RETURN, "action"} if "reward" in flat else set())
    return sorted(traces[0], key=lambda signal: (signal in flat, signal in dull))[:MAX_SIGNALS]


def _replay(store: str, manifest: Manifest, episode: int) -> dict[str, str | None]:
    """What runs an episode again, and what the reader must fill in first."""
    if replay_obstacle(manifest):
        return {"replay": None, "replay_note": None}
    command = shlex.join(["rollbook", "replay", store, manifest.name, "--episode", str(episode)])
    if is_self_contained(manifest):
        return {"replay": command, "replay_note": None}
    return {
        "replay": f"{command} --job JOB",
        "replay_note": (
            "Replace JOB with the path of the job file that made this dataset, since a store never says what code "
            "to run. If Python made it, call rb.replay with env= the environment."
        ),
    }


def _traced_columns(manifest: Manifest, metrics: Mapping[str, Any]) -> list[str]:
    """Those with a few numbers a step, the most telling first: those that the job has metrics of."""
    measured = {"action", *(column for definition in metrics.values() for column in definition["of"])}
    small = [
        name
        for name, column in manifest.layout.columns.items()
        if dimension(name) != "episode" and not column.is_text and math.prod(column.shape) <= _MAX_ELEMENTS
    ]
    known = [name for root in _FIRST for name in small if root_of(name) == root]
    return sorted(known, key=lambda name: name not in measured)[: 2 * MAX_SIGNALS]


def _traces(batch: Batch, columns: list[str]) -> Iterator[tuple[str, dict[str, Array]]]:
    if "reward" in columns:
        yield _RETURN, thinned(batch.time, np.nancumsum(batch["reward"], dtype=np.float64))
    for name in columns:
        time = np.repeat(batch.time, batch[f"count.{name}"]) if dimension(name) == "report" else batch.time
        present = batch.present(name)
        for label, values in elements(name, batch[name]).items():
            yield label, thinned(time[present], values[present].astype(np.float64))


def thinned(time: Array, values: Floats) -> dict[str, Array]:
    """At most about `MAX_POINTS` points: the ends, and the lowest and highest of each stretch, so no spike is lost."""
    time, values = time[np.isfinite(values)], values[np.isfinite(values)]
    if len(values) > MAX_POINTS:
        width = math.ceil(2 * len(values) / MAX_POINTS)
        stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
        peaks = np.arange(0, len(values), width) + np.array([stretches.argmin(axis=1), stretches.argmax(axis=1)])
        kept = np.union1d(peaks, [0, len(values) - 1])
        time, values = time[kept], values[kept]
    return {"step": time, "value": np.char.mod("%.6g", values).astype(np.float64)}
