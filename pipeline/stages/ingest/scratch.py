"""Where an import keeps its work until it has proved sound."""

import contextlib
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property

from ....storage.store import Store


class Scratch:
    """A temporary folder or, if it is `shared` with a cluster, part of the store's `tmp/`, which all workers reach.

    It is made on first use, and removed by `discard`, or else when nothing refers to it.
    """

    def __init__(self, beside: Store, *, shared: bool) -> None:
        self._beside, self._shared = beside, shared
        self.discard: Callable[[], object] = lambda: None

    @cached_property
    def store(self) -> Store:
        root, made = self._beside.location, []
        if self._shared:
            store = Store(f"{root}/tmp/import-{uuid.uuid4().hex}")
            made = [] if os.path.exists(root) else [f"{root}/tmp", root]
        else:
            store = Store(tempfile.mkdtemp(prefix="rollbook-import-"))
        self.discard = weakref.finalize(self, _remove, store, made)
        return store


def _remove(scratch: Store, made: Sequence[str]) -> None:
    """Delete a scratch area, and the folders `made` for it unless they have since become a store."""
    if "://" in scratch.location:
        for stat in scratch.objects.list(""):
            scratch.objects.delete(stat.path)
        return
    shutil.rmtree(scratch.location, ignore_errors=True)
    if made and not Store(made[-1]).exists():
        with contextlib.suppress(OSError):
            for folder in made:
                os.rmdir(folder)
