"""Leases: who is using a store now, and how far they have come.

Objects never change, so a holder renews its lease by writing `leases/<id>.<n>.json` and deleting
the one before. Runs and `prune` each take their own lease and only then look for the other's, so
at least one of them sees the other.

No two clocks are compared. A lease's age is the difference between two of the store's own times.
"""

import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil

from .errors import DamageError, RunError
from .objects import Listing
from .store import Store

RENEW_SECONDS = 5.0
EXPIRY_SECONDS = 600.0
KEPT_DEAD = 5
_RELEASE_SECONDS = 5.0


@dataclass(frozen=True)
class Holder:
    """The newest lease under one id.

    Attributes:
        path: Changes with each renewal.
        silent_seconds: The time since it was written.
        about: `kind` ("run" or "prune"), `host`, `pid`, and whatever the holder reports.
    """

    id: str
    path: str
    silent_seconds: float
    about: Mapping[str, Any]

    @property
    def renewed(self) -> float:
        """Unix time, by this machine's clock."""
        return time.time() - self.silent_seconds

    @property
    def has_ended(self) -> bool:
        """Whether its process is known to be gone, which only its own machine can tell."""
        return self.about.get("machine") == _machine() and not _is_running(self.about["pid"])

    @property
    def is_live(self) -> bool:
        return self.silent_seconds <= EXPIRY_SECONDS and not self.has_ended


def holders(store: Store, *, besides: str | None = None) -> list[Holder]:
    """Everyone who took a lease and has not given it back, live or not, in the order of their ids.

    Args:
        besides: The id of the caller's own lease, which is left out. Its time serves as the present.
    """
    while True:
        listing = store.objects.list("leases")
        stats = {match[1]: stat for stat in listing if (match := _name(stat.path))}
        own = stats.pop(besides, None) if besides else None
        if not stats:
            return []
        now = own.modified if own else _store_time(store, listing)
        with suppress(FileNotFoundError):  # It was renewed meanwhile.
            abouts = store.overlap(partial(_read, store), [stat.path for stat in stats.values()])
            return [
                Holder(name, stat.path, max(now - stat.modified, 0), about)
                for (name, stat), about in zip(stats.items(), abouts, strict=True)
            ]


def live_holders(store: Store, kind: str | None = None, *, besides: str | None = None) -> list[Holder]:
    """Also clears away dead leases, but for the last few, which tell of runs that were lost.

    Args:
        kind: Only these holders, for a caller that would do harm if it overlooked one. Some shares stamp
            a file with its writer's clock, so such a lease that looks expired is watched for a renewal.
    """
    found = holders(store, besides=besides)
    live = {holder.id for holder in found if holder.is_live}
    expired = {h.id: h.path for h in found if h.about["kind"] == kind and h.id not in live and not h.has_ended}
    if expired and not any(holder.id in live and holder.about["kind"] == kind for holder in found):
        time.sleep(2.5 * RENEW_SECONDS)
        found = holders(store, besides=besides)
        live = {h.id for h in found if h.is_live or h.path != expired.get(h.id, h.path)}
    dead = [holder for holder in found if holder.id not in live]
    lost_runs = [holder for holder in dead if holder.about["kind"] == "run"][-KEPT_DEAD:]
    with suppress(RunError):
        for holder in dead:
            if holder not in lost_runs:
                revoke(store, holder.id)
    return [holder for holder in found if holder.id in live and kind in (None, holder.about["kind"])]


def announce(store: Store, name: str, about: Mapping[str, Any], *, number: int = 0, pid: int | None = None) -> None:
    """Write one lease, for this process or another on this machine."""
    where = {"host": socket.gethostname(), "machine": _machine(), "pid": pid or os.getpid()}
    store.put_document(_path(name, number), {**about, **where})


def revoke(store: Store, name: str) -> None:
    for stat in store.objects.list("leases"):
        if (match := _name(stat.path)) and match[1] == name:
            store.objects.delete(stat.path)


class Lease:
    """Held, and renewed on a thread, until it is released.

    Failing to write it stops nothing: a read-only store can still be read, and a full one pruned.
    """

    def __init__(self, store: Store, name: str, report: Callable[[], Mapping[str, Any]]) -> None:
        self._store, self._name, self._report = store, name, report
        self._number, self._released = 0, threading.Event()
        self.is_written = False
        self._renew()
        self._thread = threading.Thread(target=self._keep, name="rollbook-lease", daemon=True)
        self._thread.start()

    def release(self) -> None:
        """Does not wait long for a store that is in trouble, since a lease left behind ends by itself."""
        self._released.set()
        self._thread.join(_RELEASE_SECONDS)

    def _keep(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            self._renew()
        with suppress(RunError):
            revoke(self._store, self._name)

    def _renew(self) -> None:
        with suppress(RunError):
            announce(self._store, self._name, self._report(), number=self._number + 1)
            self._number += 1
            self.is_written = True
            # The last but one stays, so that a listing made during a renewal cannot miss both.
            if self._number >= 2:
                self._store.objects.delete(_path(self._name, self._number - 2))


def _store_time(store: Store, listing: Listing) -> float:
    """The present by the store's clock, which is the time that it gives to a new object.

    If nothing can be written, the newest lease's time has to do. That makes none look older than it is.
    """
    with suppress(RunError):
        store.objects.create(probe := f"leases/{uuid.uuid4().hex}.clock", b"", durable=False)
        try:
            listing = [stat for stat in store.objects.list("leases") if stat.path == probe] or listing
        finally:
            store.objects.delete(probe)
    return max(stat.modified for stat in listing)


def _path(name: str, number: int) -> str:
    return f"leases/{name}.{number:09}.json"


def _name(path: str) -> re.Match[str] | None:
    return re.fullmatch(r"leases/([^/]+)\.\d{9}\.json", path)


def _read(store: Store, path: str) -> Mapping[str, Any]:
    try:
        return store.get_document(path)
    except DamageError:
        return {"kind": "run"}  # The safe guess, until it expires.


def _machine() -> str:
    """Processes with the same value see the same process ids. Containers can share a host's name."""
    with suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
