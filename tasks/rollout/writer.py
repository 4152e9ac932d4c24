"""Stores shards as a rollout finishes them."""

from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ...storage.shard import Entry, write_shard
from ...storage.store import Store
from ..support.heartbeat import heartbeat
from ..usercode.guard import confirm_files
from .recorder import Finished

_MOST_WAITING = 2
_TICK_SECONDS = 0.25


class ShardWriter:
    """Use it as a context manager, which waits for what has been handed in, even if the rollout fails.

    Attributes:
        threads: How many write beside the loop. With none the loop's own does, which is quicker if that never waits.
    """

    def __init__(
        self, store: Store, keys: Mapping[range, str], on_stored: Callable[[range, dict[str, Entry]], None]
    ) -> None:
        self._store, self._keys, self._on_stored = store, keys, on_stored
        self._pool: ThreadPoolExecutor | None = None
        self._writing = deque[Future[None]]()
        self.threads = 0

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        try:
            if kind is None:
                self._wait_until(0)
        finally:
            if self._pool is not None:
                self._pool.shutdown(wait=kind is None or issubclass(kind, Exception))

    def write(self, shard: Finished) -> None:
        confirm_files()
        if not self.threads:
            self._write(shard)
            return
        self._pool = self._pool or ThreadPoolExecutor(self.threads, "rollbook-shards")
        self._writing.append(self._pool.submit(self._write, shard))
        self._wait_until(self.threads + _MOST_WAITING)

    def _write(self, shard: Finished) -> None:
        encoded = {name: frames.members(shard.batch.steps) for name, frames in shard.frames.items()}
        key = self._keys[shard.episodes]
        self._on_stored(shard.episodes, write_shard(self._store, key, {"": shard.batch}, shard.notes, encoded))

    def _wait_until(self, most: int) -> None:
        """Raises what any finished write has."""
        while self._writing and (len(self._writing) > most or self._writing[0].done()):
            while not wait([self._writing[0]], _TICK_SECONDS).done:
                heartbeat()  # A slow store is no hung simulator.
            self._writing.popleft().result()
