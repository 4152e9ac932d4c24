"""Minari datasets, through Minari's own storage classes."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from ...batch import Array, Batch, dimension, root_of
from ...errors import InputError
from ...extras import require
from ...layout import Layout
from ...spaces import Space, box, discrete, nest
from ..export_tables import declared
from ..source import MAX_EPISODE_BYTES, Chunk, LogFile, Settings, check_size
from .episode_arrays import episode_table
from .hdf5_npz import hdf5_arrays

# The group of each episode's infos, and the key of the metadata, for what Minari has no place for.
_OURS = "rollbook"
_MINARIS = ("obs", "final_obs", "action", "reward", "terminated", "truncated", "length", "seed")


def _storage_class(purpose: str, data_format: str) -> Any:
    if data_format == "hdf5":
        require("h5py", "minari", purpose)
    return require("minari.dataset.minari_storage", "minari", purpose).MinariStorage


def read_minari(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    folder = file.path / "data" if (file.path / "data").is_dir() else file.path
    check_size((folder / "metadata.json").stat().st_size, "metadata.json")
    metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError("its metadata lacks the spaces, and Minari would run the code that it names to find them")
    actions = json.loads(metadata["action_space"])
    spaces = {"obs": _space(json.loads(metadata["observation_space"]))}
    if not _has_text(actions):  # Texts become labels, so only the episodes can say how many actions there are.
        spaces["action"] = _space(actions)
    storage_class = _storage_class("Reading Minari datasets", metadata["data_format"])
    if metadata["data_format"] == "hdf5":
        _check_episode_sizes(folder / "main_data.hdf5")
    storage, ours, count = storage_class.read(folder), metadata.get(_OURS, {}), 0
    for number in range(storage.total_episodes):
        [episode], [about] = storage.get_episodes([number]), storage.get_episode_metadata([number])
        if len(episode["rewards"]) != about.get("total_steps", len(episode["rewards"])):
            raise ValueError(
                f"episode {number} has {about['total_steps']} steps, but Minari reads {len(episode['rewards'])}"
            )
        infos = episode.pop("infos") or {}
        extras = {unquote(name): values for name, values in infos.pop(_OURS, {}).items()}
        found = {
            "obs": episode["observations"],
            "action": episode["actions"],
            "reward": episode["rewards"],
            "info": infos,
        }
        found |= {"terminated": episode["terminations"], "truncated": episode["truncations"], "seed": about.get("seed")}
        found |= {name: values[0] if dimension(name) == "episode" else values for name, values in extras.items()}
        table = episode_table(found, number)
        rows = count + 1 + np.arange(len(table))
        yield Chunk(table, rows, ids="local", spaces=ours.get("spaces", spaces), labels=ours.get("labels", {}))
        count += len(table)


def _check_episode_sizes(path: Path) -> None:
    sizes: dict[str, int] = {}
    with require("h5py", "minari", "Reading Minari datasets").File(path, "r") as root:
        for name, array in hdf5_arrays(root, path):
            episode = name.partition(".")[0]
            sizes[episode] = sizes.get(episode, 0) + array.nbytes
            check_size(sizes[episode], episode, MAX_EPISODE_BYTES)


def _has_text(space: Mapping[str, Any]) -> bool:
    parts = space.get("subspaces", ())
    return space["type"] == "Text" or any(map(_has_text, parts.values() if isinstance(parts, Mapping) else parts))


def _space(space: Mapping[str, Any]) -> Space:
    kind = space["type"]
    if kind == "Dict":
        return {"type": kind, "spaces": {key: _space(part) for key, part in space["subspaces"].items()}}
    if kind == "Tuple":
        return {"type": kind, "spaces": [_space(part) for part in space["subspaces"]]}
    if kind == "Discrete":
        return discrete(space["n"], space.get("start", 0))
    if kind == "Text":  # Its texts become labels, which set the size.
        return discrete(1)
    if kind == "MultiDiscrete":
        sizes = np.array(space["nvec"])
        start = space.get("start", np.zeros_like(sizes).tolist())
        return {
            "type": kind,
            "nvec": sizes.tolist(),
            "start": start,
            "shape": list(sizes.shape),
            "dtype": space.get("dtype", "int64"),
        }
    shape = np.atleast_1d(space["n"]).tolist() if kind == "MultiBinary" else space["shape"]
    check_size(8 * math.prod(shape), f"a {kind} space")
    if kind == "MultiBinary":
        return {"type": kind, "shape": shape, "dtype": "int8"}
    return box(tuple(shape), space["dtype"], space["low"], space["high"])


def write_minari(
    path: Path, layout: Layout, batches: Iterable[Batch], *, spaces: Mapping[str, Any], dataset_id: str
) -> None:
    """Write an HDF5 dataset. `spaces` are the layout's, as Gymnasium's own."""
    if not {"obs", "action"} <= spaces.keys():
        raise InputError("a Minari dataset needs observations and actions, and this one lacks them. Export a table.")
    storage_class = _storage_class("Writing Minari datasets", "hdf5")
    minari = require("minari", "minari", "Writing Minari datasets")
    path.mkdir()
    storage = storage_class.new(
        path.absolute() / "data", spaces["obs"], spaces["action"], data_format="hdf5", jpeg_encoding=False
    )
    storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__, _OURS: declared(layout)})
    for batch in batches:
        episodes = (_fields(batch.select([place])) for place in range(len(batch)))
        storage.update_episodes(minari.data_collector.EpisodeBuffer(**fields) for fields in episodes)


def _fields(episode: Batch) -> dict[str, Any]:
    """Where a log has no final observation, the last one stands in, and a mask in the infos says so."""
    observations, infos = {}, {}
    extras: dict[str, Array] = {}
    for name, values in episode.columns.items():
        root = root_of(name)
        if root == "obs":
            known = f"final_{name}" in episode and episode.present(f"final_{name}")[0]
            observations[name] = np.concatenate([values, episode[f"final_{name}"] if known else values[-1:]])
            extras |= {} if known else {f"has.final_{name}": np.zeros(1, dtype=bool)}
        elif root == "info" and "/" not in name:
            absent = ~episode.present(name).reshape(-1, *[1] * (values.ndim - 1))
            infos[name.removeprefix("info.")] = np.where(absent, np.nan, values) if values.dtype.kind == "f" else values
        elif root not in _MINARIS and len(values):
            extras[name] = values
    groups: dict[str, Any] = {name: _listed(values) for name, values in infos.items()}
    groups |= {_OURS: {quote(name, safe=" "): _listed(values) for name, values in extras.items()}} if extras else {}
    is_last = episode.time == episode.steps - 1
    return {
        "seed": int(episode["seed"][0]) if "seed" in episode and episode.present("seed")[0] else None,
        "observations": nest(episode.spaces["obs"], "obs", observations),
        "actions": episode.nested("action"),
        "rewards": episode["reward"],
        "terminations": is_last & episode["terminated"],
        "truncations": is_last & episode["truncated"],
        "infos": groups,
    }


def _listed(values: Array) -> Any:
    return values.tolist() if values.dtype.kind in "TU" else values
