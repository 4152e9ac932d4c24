"""Stored episodes as shuffled training rows, each exactly once an epoch among any number of readers.

Shards are cut into blocks of whole episodes. An epoch lays the blocks end to end in a random order,
and each reader takes an equal stretch of that line, so readers need not talk to each other.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from ...storage.batch import Batch, dimension, with_companions
from ...storage.errors import InputError
from ...storage.manifest import Part
from ..support.tensors import to_numpy
from .nested import map_arrays

_BLOCKS_A_BUFFER = 16


@dataclass(frozen=True)
class Block:
    part: Part
    episodes: slice
    steps: int


def plan_blocks(parts: Sequence[Part], columns: Sequence[str] | None, buffer_bytes: int) -> list[Block]:
    """Blocks small enough that a buffer mixes many. An episode is never split."""
    blocks = []
    for part in (part for part in parts if part.entry.episodes):
        known = part.layout.columns
        names = known if columns is None else with_companions(columns, known)
        stepwise = (known[name] for name in names if dimension(name) == "step")
        step_bytes = sum(column.row_bytes for column in stepwise)
        most = max(buffer_bytes // _BLOCKS_A_BUFFER // max(step_bytes, 1), 1)
        if part.entry.steps <= most:
            blocks.append(Block(part, slice(None), part.entry.steps))
            continue
        lengths = part.read([])
        starts = np.flatnonzero(np.diff(lengths.first_row // most, prepend=-1))
        ranges = zip(starts.tolist(), [*starts[1:].tolist(), len(lengths)], strict=True)
        sizes = np.add.reduceat(lengths.length, starts).tolist()
        blocks += [Block(part, slice(*ends), size) for ends, size in zip(ranges, sizes, strict=True)]
    return blocks


@dataclass(frozen=True)
class Loader:
    """`prepare` turns a block's episodes into nested arrays that share their first axis."""

    blocks: Sequence[Block]
    columns: Sequence[str] | None
    prepare: Callable[[Batch], Any]
    buffer_bytes: int
    shuffle: bool
    seed: int

    @property
    def steps(self) -> int:
        return sum(block.steps for block in self.blocks)

    def batches(self, size: int, *, epoch: int, reader: int, readers: int) -> Iterator[Any]:
        """One reader's share in batches of `size` rows, but for the last one or two."""
        mixer = np.random.default_rng([self.seed, epoch, 1, reader])
        start, stop = (self.steps * place // readers for place in (reader, reader + 1))
        held: list[Any] = []
        held_bytes = 0
        for rows in self._share(epoch, start, stop):
            held.append(rows)
            held_bytes += sum(values.nbytes for values in _arrays(rows))
            if held_bytes >= self.buffer_bytes:
                rows, held_bytes = self._mix(held, mixer), 0
                whole = max(count_rows(rows) - 1, 0) // size * size  # Some always remain for the end.
                yield from _slices(rows, [*range(0, whole, size), whole])
                held = [map_arrays(lambda values, whole=whole: values[whole:].copy(), rows)]
        if held:
            rows = self._mix(held, mixer)
            ends = [*range(0, count := count_rows(rows), size), count]
            # Shares differ by a step at most. That must not cost a batch, which other ranks would wait for.
            if count > 1 and size > 1 and count % size == 0 and (stop - start) * readers < self.steps:
                ends.insert(-1, count - size // 2)
            yield from _slices(rows, ends)

    def _share(self, epoch: int, start: int, stop: int) -> Iterator[Any]:
        """The rows of each block that lie within steps [start, stop) of this epoch's line."""
        order = np.arange(len(self.blocks))
        if self.shuffle:
            np.random.default_rng([self.seed, epoch, 0]).shuffle(order)
        end = 0
        for block in (self.blocks[place] for place in order.tolist()):
            begin, end = end, end + block.steps
            if max(begin, start) < min(end, stop):
                rows = map_arrays(to_numpy, self.prepare(block.part.read(self.columns, block.episodes)))
                # Pieces may make fewer rows than steps, so a block that two readers share is split in proportion.
                first, last = (
                    count_rows(rows) * min(max(at - begin, 0), block.steps) // block.steps for at in (start, stop)
                )
                if first < last:
                    yield map_arrays(itemgetter(slice(first, last)), rows)

    def _mix(self, held: list[Any], mixer: np.random.Generator) -> Any:
        """Join what is held, which is let go, in a random order."""
        count = sum(map(count_rows, held))
        places = mixer.permutation(count) if self.shuffle else np.arange(count)
        groups = np.split(places, np.cumsum([count_rows(rows) for rows in held]))

        def scatter(*parts: Any) -> Any:
            if len(shapes := {part.shape[1:] for part in parts}) > 1:
                raise InputError(f"rows have the shapes {sorted(shapes)[:4]}. Give PadSequences a length.")
            joined = np.empty((count, *parts[0].shape[1:]), np.result_type(*parts))
            for part, group in zip(parts, groups, strict=False):
                joined[group] = part
            return joined

        if len(kinds := {tuple(sorted(rows)) for rows in held}) > 1:
            raise InputError(f"the connectors gave different keys for different episodes: {sorted(kinds)[:2]}.")
        rows = map_arrays(scatter, *held)
        held.clear()
        return rows


def _arrays(rows: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, rows)
    return found


def count_rows(rows: Any) -> int:
    if len(counts := {values.shape[:1] for values in _arrays(rows)}) != 1 or () in counts:
        raise InputError(
            f"to be shuffled, a batch's arrays must share their first axis, but it has {map_arrays(np.shape, rows)}."
        )
    return int(counts.pop()[0])


def _slices(rows: Any, ends: Sequence[int]) -> Iterator[Any]:
    """Copies, so that a batch neither keeps its buffer alive nor takes it along to another process."""
    for start, stop in itertools.pairwise(ends):
        yield map_arrays(lambda values, start=start, stop=stop: values[start:stop].copy(), rows)
