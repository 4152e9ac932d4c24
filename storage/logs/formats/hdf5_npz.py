"""HDF5 and NPZ files that hold one long array for each column, as D4RL, d3rlpy and Stable-Baselines write.

robomimic's and d3rlpy 2's files have arrays for each episode, and `evaluations.npz` has one row an evaluation.
"""

import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ...batch import Array, root_of
from ...doubts import Doubt, Spoils
from ...extras import require
from ..arrow.convert import from_numpy
from ..ingest.roles import USUAL, fold, header_names
from ..source import CHUNK_BYTES, MAX_EPISODE_BYTES, Chunk, LogFile, Settings, check_expansion, check_size
from .episode_arrays import episode_table

_DEMONSTRATION = re.compile(r"data\.demo_(\d+)\.(.+)")
_END_MARKERS = {"episode_starts", "episode_terminals"}
_BOUNDARIES = {name for role in ("episode", "terminated", "truncated", "done") for name in USUAL[role].split()}
_NO_BOUNDARIES = Doubt(
    "no episodes",
    "no array says where episodes end, so each row is taken for a whole episode. If all have one length, "
    "set `end: {length: N}`. If each is one step, set `columns: {episode: false}`.",
    Spoils.DECISIONS,
)


def read_hdf5(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    h5py = require("h5py", "hdf5", "Reading HDF5")
    with h5py.File(file.path, "r") as root:
        arrays = dict(hdf5_arrays(root, file.path))
        if "num_episodes" in arrays:
            yield from _episodes(arrays)
        elif any(map(_DEMONSTRATION.fullmatch, arrays)):
            yield from _demonstrations(arrays)
        else:
            yield from _chunks(arrays, settings)


def hdf5_arrays(root: Any, path: Path) -> Iterator[tuple[str, Any]]:
    """Every array of an HDF5 file by dotted name, once their sizes are checked. None may lie in another file."""
    h5py = require("h5py", "hdf5", "Reading HDF5")
    links: dict[str, Any] = {}
    root.visititems_links(lambda name, link: links.update({name: link}))
    total = 0
    for name, link in links.items():
        item = root[name] if isinstance(link, h5py.HardLink) else None
        if item is None or (isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)):
            raise ValueError(f"{name} is a link to data kept elsewhere, which is not followed")
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            check_size(math.prod(item.chunks or item.shape[1:]) * item.dtype.itemsize, f"one block of {name}")
            check_expansion(total := total + math.prod(item.shape) * item.dtype.itemsize, path)
            yield name.replace("/", "."), item


def read_npz(file: LogFile, settings: Settings) -> Iterator[Chunk]:
    with zipfile.ZipFile(file.path) as archive:
        members = (name for name in archive.namelist() if name.endswith(".npy"))
        arrays = {name.removesuffix(".npy").replace("/", "."): _Streamed(name, archive.open(name)) for name in members}
        check_expansion(sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values()), file.path)
        is_evaluation = {"timesteps", "results", "ep_lengths"} <= arrays.keys()
        yield from _evaluations(arrays) if is_evaluation else _chunks(arrays, settings)


class _Streamed:
    """An array of an NPZ file, read a slice at a time from front to back, where NumPy would load all of it."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        npy = np.lib.format
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, is_fortran, self.dtype = header(stream)
        if self.dtype.hasobject:
            raise ValueError(f"{name} is a pickle of Python objects, and only plain arrays are read")
        self._name, self._stream = name, stream
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        check_size(self._row_bytes, f"one row of {name}")
        self._is_fortran = is_fortran and len(self.shape) > 1
        self._held: Array = np.zeros((0, *self.shape[1:]), self.dtype)
        self._held_from = 0

    def _read(self, rows: int) -> Array:
        if len(data := self._stream.read(rows * self._row_bytes)) < rows * self._row_bytes:
            raise ValueError(f"{self._name} has fewer rows than the {self.shape[0]:,} that it declares")
        return np.ndarray((rows, *self.shape[1:]), self.dtype, data, order="F" if self._is_fortran else "C")

    def __getitem__(self, rows: slice) -> Array:
        """A slice may overlap the one before, but not begin before it."""
        start, stop, _ = rows.indices(self.shape[0])
        if self._is_fortran and not len(self._held):  # Its rows are spread over the whole array.
            check_size(self.shape[0] * self._row_bytes, f"{self._name}, which is in Fortran order,", MAX_EPISODE_BYTES)
            self._held = self._read(self.shape[0])
        self._held, self._held_from = self._held[start - self._held_from :], start
        if len(self._held) < stop - start:
            self._held = np.concatenate([self._held, self._read(stop - start - len(self._held))])
        return self._held[: stop - start]


def _chunks(arrays: Mapping[str, Any], settings: Settings) -> Iterator[Chunk]:
    lengths = {
        name: array.shape[0] for name, array in arrays.items() if array.shape and not name.startswith("metadata.")
    }
    if not lengths:
        raise ValueError("it holds no arrays")
    rewards = (length for name, length in lengths.items() if fold(name) in header_names(settings))
    count = next(rewards, Counter(lengths.values()).most_common(1)[0][0])
    needed = {*_END_MARKERS, *" ".join(USUAL.values()).split()}
    for name, length in lengths.items():
        if length != count and fold(root_of(name)) in needed:
            raise ValueError(f"{name} has {length:,} rows, but there are {count:,} rewards")
    columns = {name: arrays[name] for name, length in lengths.items() if length == count}
    row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in columns.values())
    size = max(CHUNK_BYTES // max(row_bytes, 1), 1)
    is_told = settings.length is not None or settings.columns.keys() & {"episode", "terminated", "truncated"}
    is_marked = any(fold(name) in _BOUNDARIES | _END_MARKERS for name in columns)
    doubts = () if is_told or is_marked else (_NO_BOUNDARIES,)
    for start in range(0, count, size):
        stop = min(start + size, count)
        found = {name: array[start : stop + (name == "episode_starts")] for name, array in columns.items()}
        rule = _mark_ends(found, stop - start)
        table = pa.table({name: from_numpy(_tidy(name, values)) for name, values in found.items()})
        yield Chunk(table, np.arange(start, stop) + 1, ids="flags", rule=rule, doubts=doubts)


def _mark_ends(found: dict[str, Array], rows: int) -> str:
    """Turn a format's own markers into `terminals` and `timeouts`, and say which it had."""
    if "episode_terminals" in found:
        # d3rlpy also sets `terminals` on the step before an episode's last, so it cannot mark the ends.
        ends = found.pop("episode_terminals").ravel() != 0
        terminal = ends & (found.get("terminals", ends).ravel() != 0)
        found |= {"terminals": terminal, "timeouts": ends & ~terminal}
        return "at a row where 'episode_terminals' is set"
    if "episode_starts" in found:
        ends = np.append(found.pop("episode_starts").ravel() != 0, True)[1 : rows + 1]
        timeout = ends & (found["timeouts"].ravel() != 0) if "timeouts" in found else np.zeros(rows, dtype=bool)
        found |= {"terminals": ends & ~timeout, "timeouts": timeout}
        return "before a row where 'episode_starts' is set, and at the file's end; all count as finished"
    return ""


def _tidy(name: str, values: Array) -> Array:
    """Stable-Baselines and d3rlpy keep a discrete action as a column of width 1."""
    if values.dtype.kind in "OS":
        return values.astype(bytes).astype(np.dtypes.StringDType())
    return values[:, 0] if name == "actions" and values.dtype.kind in "iu" and values.shape[1:] == (1,) else values


def _episodes(arrays: Mapping[str, Any]) -> Iterator[Chunk]:
    """d3rlpy 2 writes `observations_0`, `actions_0` and so on for each episode, or `observations_0_1` for a tuple's."""
    episodes: dict[int, dict[str, Any]] = {}
    for name, array in arrays.items():
        if match := re.fullmatch(r"(observations|actions|rewards|terminated)_(\d+)(?:_(\d+))?", name):
            episodes.setdefault(int(match[2]), {})[f"{match[1]}.{match[3]}" if match[3] else match[1]] = array
    count = 0
    for number, parts in sorted(episodes.items()):
        check_size(sum(array.nbytes for array in parts.values()), f"episode {number}", MAX_EPISODE_BYTES)
        episode = {name: _tidy(name, np.asarray(array[()])) for name, array in parts.items()}
        terminated = bool(episode.pop("terminated"))
        table = episode_table({**episode, "terminated": terminated, "truncated": not terminated}, number)
        yield Chunk(table, count + 1 + np.arange(len(table)), ids="local", rule="where the file ends each one")
        count += len(table)


def _demonstrations(arrays: Mapping[str, Any]) -> Iterator[Chunk]:
    """robomimic has a group `data/demo_0` and so on for each episode.

    Its `dones` may be set at every step on which the task is solved, so it ends nothing and is kept as an info.
    """
    episodes: dict[int, dict[str, Any]] = {}
    for name, array in arrays.items():
        if match := _DEMONSTRATION.fullmatch(name):
            episodes.setdefault(int(match[1]), {})[match[2]] = array
    count = 0
    for number, parts in sorted(episodes.items()):
        check_size(sum(array.nbytes for array in parts.values()), f"demo_{number}", MAX_EPISODE_BYTES)
        renamed = {"dones": "info.dones"} | (
            {"states": "info.states"} if any(root_of(n) == "obs" for n in parts) else {}
        )
        episode = {renamed.get(name, name): _tidy(name, np.asarray(array[()])) for name, array in parts.items()}
        is_done = "info.dones" not in episode or bool(episode["info.dones"][-1:].any())
        table = episode_table({**episode, "terminated": is_done, "truncated": not is_done}, number, needs_reward=False)
        yield Chunk(table, count + 1 + np.arange(len(table)), ids="local", rule="where the file ends each one")
        count += len(table)


def _evaluations(arrays: Mapping[str, Any]) -> Iterator[Chunk]:
    """Stable-Baselines3's EvalCallback keeps [evaluation, episode] returns. Each evaluation becomes a dataset."""
    names = {"results": "return", "ep_lengths": "length", "successes": "is_success"}
    for row in range(arrays["timesteps"].shape[0]):
        own = slice(row, row + 1)
        table = pa.table({ours: arrays[name][own].ravel() for name, ours in names.items() if name in arrays})
        yield Chunk(table, np.full(len(table), row + 1), agent=f"step={arrays['timesteps'][own][0]}")
