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


class RunStore(Store):
    """Remembers what it has listed and read until `memory` is closed. It reaches a worker as a plain Store."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.location)
        self.memory = Remembering(store.objects, keep_contents=store.is_remote)
        self._expected: list[str] = []

    @property
    def objects(self) -> Objects:
        return self.memory

    def parsed_listing(self, top: str, parse: Callable[[Listing], T]) -> T:
        return self.memory.parsed_listing(top, parse)

    def forget_listings(self) -> None:
        self.memory.forget_listings()

    def expect_newest(self, folder: str) -> None:
        if self.is_remote:
            self._expected.append(folder)

    def get_document(self, path: str) -> dict[str, Any]:
        if self._expected:
            self._read_expected()
        return super().get_document(path)

    def _read_expected(self) -> None:
        folders, self._expected = dict.fromkeys(self._expected), []
        paths = [f"{folder}/{versions[-1]}.json" for folder in folders if (versions := self.versions(folder))]
        list(overlapped(self._read_ahead, paths))

    def _read_ahead(self, path: str) -> None:
        with suppress(RollbookError, FileNotFoundError):  # Whoever needs it will meet the fault, and report it.
            self.memory.get(path)
