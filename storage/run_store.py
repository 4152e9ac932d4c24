"""A store as one run sees it."""

import heapq
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from .errors import RollbookError
from .objects import Listing, Objects, Stat
from .overlap import WIDTH, overlapped
from .remembering import Remembering
from .store import Store

T = TypeVar("T")

_AHEAD_FOR_EACH_READ = 8
_AHEAD_BYTES = 128 << 10


class RunStore(Store):
    """Remembers what it has listed and read until `memory` is closed. It reaches a worker as a plain Store."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.location)
        self.memory = Remembering(store.objects, keep_contents=store.is_remote)
        self._asked_for: set[str] = set()
        self._fetched: set[str] = set()

    @property
    def objects(self) -> Objects:
        return self.memory

    def parsed_listing(self, top: str, parse: Callable[[Listing], T]) -> T:
        return self.memory.parsed_listing(top, parse)

    def forget_listings(self) -> None:
        self.memory.forget_listings()

    def get_document(self, path: str) -> dict[str, Any]:
        top = path.partition("/")[0]
        if self.is_remote and top in ("plans", "datasets") and self.memory.lacks(path):
            self._read_ahead(path, top)
        self._asked_for.add(path)
        return super().get_document(path)

    def _read_ahead(self, path: str, top: str) -> None:
        """Fetch a document together with those that are likely to be asked for next.

        A run reads its datasets' plans and manifests one after another. Those of one job were written
        at about the same time. The more of them a run has asked for, the more are fetched ahead.
        """
        newest = self.parsed_listing(top, _newest_documents)
        if path not in newest:
            return
        self._fetched.add(path)
        count = min(_AHEAD_FOR_EACH_READ * len(self._asked_for), WIDTH - 1)
        others = (stat for stat in newest.values() if stat.path not in self._fetched and stat.size <= _AHEAD_BYTES)
        nearest = heapq.nsmallest(count, others, key=lambda stat: abs(stat.modified - newest[path].modified))
        paths = [path, *(stat.path for stat in nearest)]
        self._fetched.update(paths)
        list(overlapped(self._fetch, paths))

    def _fetch(self, path: str) -> None:
        with suppress(RollbookError, FileNotFoundError):  # Whoever needs it will meet the fault, and report it.
            self.memory.get(path)


def _newest_documents(listing: Listing) -> dict[str, Stat]:
    """The highest-numbered document of each folder, by path."""
    shortest_first = sorted(listing, key=lambda stat: len(stat.path))  # So 9.json comes before 10.json.
    by_folder = {stat.path.rpartition("/")[0]: stat for stat in shortest_first}
    return {stat.path: stat for stat in by_folder.values()}
