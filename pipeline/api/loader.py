"""A stored dataset as training data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from ...storage.batch import Batch
from ...storage.errors import InputError
from ...tasks.batches.loader import Loader, count_rows, plan_blocks
from ...tasks.batches.nested import map_arrays
from ...tasks.connectors import AddColumns, AddPositions, ToTensors
from ...tasks.connectors.chain import LearnerConnectorPipeline, Piece
from ..data.dataset import Dataset, unwrap
from ..job.base import listed

_ROWS_AT_ONCE = 1024


class TorchDataset(IterableDataset[Any]):
    """Yields each step once an epoch, over all DataLoader workers and distributed ranks, as a dict of tensors.

    Args:
        connectors: A pipeline, or a list of pieces, that makes the rows. By default they have
            `obs`, `action`, `reward`, `terminated`, `truncated`, `episode` and `step`.
        batch_size: Yield batches, for `DataLoader(data, batch_size=None)`. That is much faster than single rows.
        columns: The stored columns to read. Without `connectors`, they are also what the rows have.
        rl_module: Passed to the connectors.
        seed: With the epoch, decides the order. Every rank needs the same.
        buffer_mb: How much each worker shuffles at once. It needs about twice that much memory.
        rank, world_size: By default those of `torch.distributed`, if that is initialized by now.
    """

    def __init__(
        self,
        dataset: Dataset,
        connectors: Piece | Iterable[Piece] | None = None,
        *,
        batch_size: int | None = None,
        columns: str | Iterable[str] | None = None,
        rl_module: Any = None,
        shuffle: bool = True,
        seed: int = 0,
        buffer_mb: float = 256,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        store, manifest = unwrap(dataset)
        group = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._rank = (torch.distributed.get_rank() if group else 0) if rank is None else rank
        self._ranks = (torch.distributed.get_world_size() if group else 1) if world_size is None else world_size
        if not 0 <= self._rank < self._ranks:
            raise InputError(f"rank must be from 0 and below world_size, but they are {self._rank} and {self._ranks}.")
        if (batch_size is not None and batch_size < 1) or buffer_mb <= 0 or seed < 0:
            raise InputError("batch_size and buffer_mb must be above 0, and seed must not be negative.")
        names = None if columns is None else listed(columns)
        dataset.batches(names)  # Refuses a column that it lacks.
        if connectors is None:
            names = names or ["obs", "action", "reward", "terminated", "truncated"]
            connectors = [AddColumns(*names), AddPositions()]
        prepare = _Prepare(LearnerConnectorPipeline(listed(connectors)), rl_module)
        blocks = plan_blocks(manifest.parts(store), names, size := int(buffer_mb * 2**20))
        self._loader, self._batch_size = Loader(blocks, names, prepare, size, shuffle, seed), batch_size
        epoch: Any = torch.zeros((), dtype=torch.int64)
        self._epoch = epoch.share_memory_()  # So that persistent workers see it change.

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch, or all have the same order."""
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        place, workers = (0, 1) if worker is None else (worker.id, worker.num_workers)
        share = {"reader": self._rank * workers + place, "readers": self._ranks * workers}
        for rows in self._loader.batches(self._batch_size or _ROWS_AT_ONCE, epoch=int(self._epoch), **share):
            batch = ToTensors()(batch=rows)
            if self._batch_size:
                yield batch
            else:
                yield from (map_arrays(itemgetter(row), batch) for row in range(count_rows(rows)))


@dataclass(frozen=True)
class _Prepare:
    pipeline: LearnerConnectorPipeline
    rl_module: Any

    def __call__(self, episodes: Batch) -> Any:
        return self.pipeline(episodes=episodes, rl_module=self.rl_module)
