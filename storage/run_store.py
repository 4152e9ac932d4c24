"""A store as one run sees it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from .errors import RollbookError
from .objects import Listing, Objects
from .overlap import overlapped
from .remembering import Remembering
from .store import Store

T = TypeVar("T")

_MOST_AT_ONCE, _SMALL_BYTES = 128, 128 << 10


class RunStore(Store):
    """Remembers what it has listed and read until `memory` is closed. It reaches a worker as a plain Store."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.location)
        self.memory = Remembering(store.objects, keep_contents=store.is_remote)
        self._unread = {"plans", "datasets"}

    @property
    def objects(self) -> Objects:
        return self.memory

    def parsed_listing(self, top: str, parse: Callable[[Listing], T]) -> T:
        return self.memory.parsed_listing(top, parse)

    def forget_listings(self) -> None:
        self.memory.forget_listings()

    def get_document(self, path: str) -> dict[str, Any]:
        """A run reads its plans and manifests one by one. A remote store that has only a few gives all at once."""
        top = path.partition("/")[0]
        if self.is_remote and top in self._unread:
            self._unread.remove(top)
            if len(newest := self.parsed_listing(top, _newest_documents)) <= _MOST_AT_ONCE:
                list(overlapped(self._fetch, newest))
        return super().get_document(path)

    def _fetch(self, path: str) -> None:
        with suppress(RollbookError, FileNotFoundError):  # Whoever needs it will meet the fault, and report it.
            self.memory.get(path)


def _newest_documents(listing: Listing) -> list[str]:
    """The highest-numbered document of each folder, if it is small."""
    shortest_first = sorted(listing, key=lambda stat: len(stat.path))  # So 9.json comes before 10.json.
    by_folder = {stat.path.rpartition("/")[0]: stat for stat in shortest_first}
    return [stat.path for stat in by_folder.values() if stat.size <= _SMALL_BYTES]
