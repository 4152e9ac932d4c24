"""What trainers log: Stable-Baselines3's progress.csv, and TensorBoard's events. A row is one point of the curve."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import suggest
from ...extras import require
from ..arrow.convert import truth
from ..ingest.roles import find_column, fold
from ..source import Chunk, LogFile, Settings

_TIMESTEPS = "time/total_timesteps"
# The curves of the return that Stable-Baselines3, CleanRL and RLlib write. Evaluations go before training episodes.
_RETURNS = {
    "eval/mean_reward": "mean_return",
    "eval/episodic_return": "return",
    "ray/tune/evaluation/env_runners/episode_return_mean": "mean_return",
    "rollout/ep_rew_mean": "mean_return",
    "charts/episodic_return": "return",
    "ray/tune/env_runners/episode_return_mean": "mean_return",
    "ray/tune/episode_reward_mean": "mean_return",
}
_SUCCESS = {"eval/mean_reward": "eval/success_rate", "rollout/ep_rew_mean": "rollout/success_rate"}


def is_progress(header: Sequence[str]) -> bool:
    return _TIMESTEPS in map(fold, header)


def progress_points(chunks: Iterator[Chunk], settings: Settings) -> Iterator[Chunk]:
    """Each row has only what was logged at that moment, so the rows without the return are no episodes."""
    for chunk in chunks:
        names = [fold(name) for name in chunk.table.column_names]
        curve = _curve(names, settings)
        kept = truth(pc.not_equal(pc.utf8_trim_whitespace(chunk.table.column(names.index(curve)).chunk(0)), ""))
        renamed = [_column_names(curve, settings).get(name, name) for name in names]
        yield replace(chunk, table=chunk.table.rename_columns(renamed).filter(kept), rows=chunk.rows[kept], curve=curve)


def read_events(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    require("tensorboard", "tensorboard", "Reading TensorBoard's events")
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    curves: dict[str, list[tuple[int, float]]] = {}
    for event in EventFileLoader(str(file.path)).Load():
        for value in event.summary.value:
            if (
                value.HasField("tensor")
                and (number := make_ndarray(value.tensor)).dtype.kind in "fiu"
                and not number.ndim
            ):
                curves.setdefault(value.tag, []).append((event.step, float(number)))
    if not curves:
        return
    curve = _curve(list(curves), settings)
    steps, returns = zip(*curves[curve], strict=True)
    columns = {_TIMESTEPS: steps, curve: returns}
    if success := dict(curves.get(_SUCCESS.get(curve, ""), ())):
        columns[_SUCCESS[curve]] = tuple(map(success.get, steps))
    names = _column_names(curve, settings)
    yield Chunk(pa.table({names.get(n, n): own for n, own in columns.items()}), np.arange(len(steps)) + 1, curve=curve)


def _curve(names: Sequence[str], settings: Settings) -> str:
    given = settings.named.get("reward")
    if (found := find_column([given] if given else _RETURNS, names)) is None:
        what = f"it has no curve {given!r}" if given else "none of its curves is named as the return usually is"
        raise ValueError(f"{what}. Name one with `columns.reward`. {suggest(given or 'reward', names, most=30)}")
    return found


def _column_names(curve: str, settings: Settings) -> Mapping[str, str]:
    names = {_TIMESTEPS: "total_timesteps", _SUCCESS.get(curve, ""): "success"}
    return names if "reward" in settings.named else names | {curve: _RETURNS[fold(curve)]}
