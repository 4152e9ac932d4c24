"""What one run remembers of its store, so that its requests follow its new work and not the store's size."""

import threading
from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeVar

from .errors import RollbookError
from .objects import Listing, Objects, Stat
from .overlap import overlapped

T = TypeVar("T")

SMALL_BYTES = 1 << 20
_MOST_BYTES = 128 << 20

_LISTED_ONCE = frozenset({"shards", "datasets", "plans", "damaged"})
_READ_ONCE = frozenset({"store.json", "shards", "datasets", "plans", "derived"})
_path = attrgetter("path")


class Remembering:
    """Objects whose folders are listed once and, with `keep_contents`, whose small files are read once.

    An object never changes, so only its deletion can make its remembered contents wrong, and the
    run's lease keeps `prune` away. A listing follows this run's own writes. It lacks those of
    workers and other runs until `forget_listings`, or until a write here loses a race.
    """

    def __init__(self, real: Objects, *, keep_contents: bool) -> None:
        self._real, self._keeps_contents, self._is_open = real, keep_contents, True
        self._lock = threading.RLock()
        self._listings: dict[str, Listing] = {}
        self._parsed: dict[str, dict[Callable[[Listing], Any], Any]] = {}
        self._contents: OrderedDict[str, bytes] = OrderedDict()
        self._kept_bytes = 0

    def get(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        if (data := self._contents.get(path)) is not None:
            return data[start:stop]
        data = self._real.get(path, start, stop)
        if start == 0 and stop is None:
            self._keep(path, data)
        return data

    def create(self, path: str, data: bytes, *, durable: bool = True) -> bool:
        is_new, top = self._real.create(path, data, durable=durable), _top(path)
        with self._lock:
            self._parsed.pop(top, None)
            if not is_new:
                self._listings.pop(top, None)
                return False
            self._drop(path)
            self._keep(path, data)
            if top in self._listings:
                insort(self._listings[top], Stat(path, len(data), modified=0), key=_path)
        return True

    def list(self, folder: str) -> list[Stat]:
        if not self._is_open or _top(folder) not in _LISTED_ONCE:
            return self._real.list(folder)
        with self._lock:
            listing = self._listing(_top(folder))
            # "0" is the character after "/".
            return listing[
                bisect_left(listing, f"{folder}/", key=_path) : bisect_left(listing, f"{folder}0", key=_path)
            ]

    def delete(self, path: str) -> None:
        self._real.delete(path)
        with self._lock:
            self._parsed.pop(_top(path), None)
            self._drop(path)

    def parsed_listing(self, top: str, parse: Callable[[Listing], T]) -> T:
        """`parse` of a top-level folder's listing, worked out again only when that changes."""
        if not self._is_open or top not in _LISTED_ONCE:
            return parse(self._real.list(top))
        with self._lock:
            known = self._parsed.setdefault(top, {})
            if parse not in known:
                known[parse] = parse(self._listing(top))
            value: T = known[parse]
            return value

    def list_together(self, *tops: str) -> None:
        """List several top-level folders at once, for later use. Whoever needs one that fails will meet the fault."""
        with self._lock, suppress(RollbookError):
            self._parsed.clear()
            self._listings.update(zip(tops, overlapped(self._real.list, tops), strict=True))

    def forget_listings(self) -> None:
        with self._lock:
            self._listings.clear()
            self._parsed.clear()

    def forget(self) -> None:
        """All but the store's marker, which nothing deletes."""
        with self._lock:
            self.forget_listings()
            for path in self._contents.keys() - {"store.json"}:
                self._drop(path)

    def close(self) -> None:
        """From now on every request goes to the store."""
        with self._lock:
            self._is_open = False
            self.forget()
            self._drop("store.json")

    def _listing(self, top: str) -> Listing:
        if top not in self._listings:
            self._listings[top] = self._real.list(top)
        return self._listings[top]

    def _keep(self, path: str, data: bytes) -> None:
        if not self._keeps_contents or len(data) > SMALL_BYTES or _top(path) not in _READ_ONCE:
            return
        with self._lock:
            if self._is_open and path not in self._contents:
                self._contents[path] = data
                self._kept_bytes += len(data)
            while self._kept_bytes > _MOST_BYTES:
                self._kept_bytes -= len(self._contents.popitem(last=False)[1])

    def _drop(self, path: str) -> None:
        self._kept_bytes -= len(self._contents.pop(path, b""))
        listing = self._listings.get(_top(path), [])
        place = bisect_left(listing, path, key=_path)
        if place < len(listing) and listing[place].path == path:
            del listing[place]


def _top(path: str) -> str:
    return path.partition("/")[0]
