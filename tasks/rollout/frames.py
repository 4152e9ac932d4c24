"""Large observations, compressed as they come and off the loop's thread.

Each block runs along one episode's time, where frames are most alike.
"""

import json
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

import numpy as np

from ...storage import arrays
from ...storage.batch import Array, root_of

FRAME_BYTES = 16 << 10
_MOST_WAITING_BLOCKS = 256
_METADATA = "zarr.json"

# The members of a stored array that has one chunk.
Block: TypeAlias = dict[str, bytes]


class Compressor:
    """The threads that compress blocks. If they fall behind, the loop waits."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "rollbook-frames")
        self._room = threading.Semaphore(_MOST_WAITING_BLOCKS)

    @staticmethod
    def takes(columns: Mapping[str, Array]) -> list[str]:
        """Those of a step's columns that are worth it."""
        large = (name for name, values in columns.items() if values.nbytes >= FRAME_BYTES * len(values))
        return [name for name in large if root_of(name) == "obs" and columns[name].dtype.kind in "biuf"]

    def submit(self, name: str, frames: list[Array]) -> "Future[Block]":
        self._room.acquire()
        future = self._pool.submit(_compress, name, frames)
        future.add_done_callback(lambda future: self._room.release())
        return future

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


class Frames:
    """One column of one shard. A block has as many rows as a stored chunk, so that it can often be stored as it is."""

    def __init__(self, name: str, example: Array, compressor: Compressor) -> None:
        self._name, self._blank, self._compressor = name, np.zeros_like(example), compressor
        self._rows = max(arrays.CHUNK_BYTES // example.nbytes, 1)
        self._blocks: dict[int, list[Future[Block]]] = {}
        self._rest: dict[int, list[Array]] = {}

    def add(self, episode: int, frame: Array) -> None:
        rest = self._rest.setdefault(episode, [])
        rest.append(frame.copy())  # A row would keep its whole batch in memory.
        if len(rest) == self._rows:
            self._blocks.setdefault(episode, []).append(self._compressor.submit(self._name, rest))
            self._rest[episode] = []

    def forget(self, episode: int) -> None:
        self._blocks.pop(episode, None)
        self._rest.pop(episode, None)

    def outline(self, steps: int) -> Array:
        """An array of the column's shape and type, which takes no memory."""
        return np.broadcast_to(self._blank, (steps, *self._blank.shape))

    def members(self, steps: int) -> dict[str, bytes]:
        """The column as a shard stores it."""
        members, axes = {}, "/0" * self._blank.ndim
        for number, block in enumerate(self._chunks()):
            members[f"c/{number}{axes}"] = block[f"c/0{axes}"]
        metadata = json.loads(block[_METADATA]) | {"shape": [steps, *self._blank.shape]}
        return members | {_METADATA: json.dumps(metadata).encode()}

    def _chunks(self) -> Iterator[Block]:
        pending: list[Array] = []
        for episode in sorted(self._rest):
            for future in self._blocks.get(episode, ()):
                if pending:  # An earlier episode has ended within a chunk, so every block must be cut anew.
                    pending += list(_decompress(future.result()))
                    yield self._take_chunk(pending)
                else:
                    yield future.result()
            pending += self._rest[episode]
            if len(pending) >= self._rows:
                yield self._take_chunk(pending)
        if pending:
            yield self._take_chunk(pending + [self._blank] * self._rows)

    def _take_chunk(self, frames: list[Array]) -> Block:
        chunk, frames[:] = frames[: self._rows], frames[self._rows :]
        return _compress(self._name, chunk)


def _compress(name: str, frames: list[Array]) -> Block:
    return arrays.encode(name, np.stack(frames), None)


def _decompress(block: Block) -> Array:
    return arrays.decode(block.__getitem__)
