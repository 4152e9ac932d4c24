"""Pieces that change the episodes' observations. They come before the pieces that fill the batch."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...storage.batch import Array, Batch, root_of
from ...storage.errors import InputError
from ...storage.spaces import Space, bounds, box, leaves, map_leaves, shape_of
from ..batches.episode_list import Episodes
from ..batches.views import leaf_names
from ..statistics.moments import Moments
from .columns import VIEWS


def flat_observations(batch: Batch, *, final: bool = False) -> Array:
    """[step, features] float32, or [episode, features] if `final`. Discrete values and text are one-hot."""
    spaces = leaves(batch.spaces["obs"], "obs") if "obs" in batch.spaces else {}
    parts = []
    for name in spaces or leaf_names("obs", batch.columns):
        values, space = batch[f"final_{name}" if final else name], spaces.get(name, {"type": "Box"})
        flat = values.reshape(len(values), math.prod(values.shape[1:]))
        if space["type"] in ("Discrete", "MultiDiscrete"):
            low, high = (np.ravel(bound).astype(np.int64) for bound in bounds(space))
            flat = _one_hot(flat.astype(np.int64) - low, high - low + 1)
        elif name in batch.labels:
            flat = _one_hot(flat, np.full(flat.shape[1], len(batch.labels[name])))
        elif flat.dtype.kind not in "biuf":
            raise InputError(f"{name} is text with too many distinct values to be one-hot.")
        parts.append(flat)
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _one_hot(codes: Array, sizes: Array) -> Array:
    result = np.zeros((len(codes), sizes.sum()), np.float32)
    # Only the filler for a missing final observation can lie outside the space.
    np.put_along_axis(result, np.clip(codes, 0, sizes - 1) + np.cumsum(sizes) - sizes, 1, axis=1)
    return result


def _check_order(piece: object, shared_data: Mapping[str, Any]) -> None:
    for key, view in shared_data.get(VIEWS, {}).items():
        if root_of(view.data_col or key) == "obs":
            raise InputError(f"{type(piece).__name__} must come before the piece that adds {key!r} to the batch.")


class FlattenObservations:
    """Makes each observation one float32 vector, in which discrete values and text are one-hot."""

    def __call__(self, *, episodes: Episodes, shared_data: Mapping[str, Any]) -> Batch:
        _check_order(self, shared_data)
        data = episodes.data
        names = leaf_names("obs", data.columns)
        gone = {f"{prefix}{name}" for name in names for prefix in ("", "final_", "has.final_")}
        columns = {name: values for name, values in data.columns.items() if name not in gone}
        columns["obs"] = flat_observations(data)
        if f"final_{names[0]}" in data:
            columns["final_obs"] = flat_observations(data, final=True)
        if f"has.final_{names[0]}" in data:
            columns["has.final_obs"] = data[f"has.final_{names[0]}"]
        labels = {name: table for name, table in data.labels.items() if name not in gone}
        return Batch(columns, labels, {**data.spaces, "obs": box(columns["obs"].shape[1:], np.float32)}, data.positions)


def spreads_of(batch: Batch, *, flatten: bool = False) -> dict[str, Moments]:
    """Of each observation column that holds amounts."""
    columns = {"obs": flat_observations(batch)} if flatten else {name: batch[name] for name in _amounts(batch)}
    for name, rows in columns.items():
        if (bad := np.flatnonzero(~np.isfinite(rows).all(axis=tuple(range(1, rows.ndim))) & batch.present(name))).size:
            raise InputError(f"{name} is NaN or infinite at {batch.locate(bad[0])}, so it has no mean to normalize by.")
    return {name: Moments.of(rows[batch.present(name)].astype(np.float64)) for name, rows in columns.items()}


def merge_spreads(parts: Iterable[Mapping[str, Moments]]) -> dict[str, Moments]:
    merged: dict[str, Moments] = {}
    for part in parts:
        merged |= {name: merged.get(name, Moments()).merge(spread) for name, spread in part.items() if spread.count}
    return merged


@dataclass(eq=False)
class NormalizeObservations:
    """Makes observations (obs - mean) / std, within ±`clip`. A feature whose std is 0 is only shifted.

    For nested observations, `mean` and `std` are dicts by column, such as `obs.lidar`.
    """

    mean: Any
    std: Any
    clip: float | None = None

    @classmethod
    def fit(cls, dataset: Any, *, flatten: bool = False, clip: float | None = None) -> "NormalizeObservations":
        """Use a dataset's statistics, read a shard at a time. With `flatten`, to follow FlattenObservations."""
        batches: Iterable[Batch] = dataset.batches(["obs"]) if hasattr(dataset, "batches") else [Episodes(dataset).data]
        spreads = merge_spreads(spreads_of(batch, flatten=flatten) for batch in batches)
        if not spreads:
            raise InputError("these observations are all discrete. Flatten them first, and fit with flatten=True.")
        return cls({name: s.mean for name, s in spreads.items()}, {name: s.std for name, s in spreads.items()}, clip)

    def __call__(self, *, episodes: Episodes, shared_data: Mapping[str, Any]) -> Batch:
        _check_order(self, shared_data)
        data, columns = episodes.data, {}
        means, stds = (given if isinstance(given, Mapping) else {"obs": given} for given in (self.mean, self.std))
        limit = self.clip or np.inf
        for name in means:
            mean, std = np.asarray(means[name]), np.asarray(stds[name])
            if not {mean.shape, std.shape} <= {(), data[name].shape[1:]}:
                raise InputError(f"{name} has shape {data[name].shape[1:]}, but its mean has {mean.shape}.")
            for column in {name, f"final_{name}"} & data.columns.keys():
                scaled = (data[column] - mean) / np.where(std > 0, std, 1)
                columns[column] = np.clip(scaled, -limit, limit).astype(np.float32)

        def unbounded(name: str, leaf: Space) -> Space:
            return {**leaf, **box(shape_of(leaf), np.float32)} if name in means else leaf

        spaces = {"obs": map_leaves(data.spaces["obs"], "obs", unbounded)} if "obs" in data.spaces else {}
        return replace(data.with_columns(columns), spaces={**data.spaces, **spaces})


def _amounts(batch: Batch) -> list[str]:
    """The observation columns that hold amounts, and not codes."""
    spaces = leaves(batch.spaces["obs"], "obs") if "obs" in batch.spaces else {}
    names = (name for name in leaf_names("obs", batch.columns) if batch[name].dtype.kind in "iuf")
    return [name for name in names if name not in batch.labels and spaces.get(name, {"type": "Box"})["type"] == "Box"]
