"""Leases: who is using a store now, and how far they have come.

Objects never change, so a holder renews its lease by writing `leases/<id>.<n>.json` and deleting
the one before. Runs and `prune` each take their own lease and only then look for the other's, so
at least one of them sees the other.
"""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from .errors import DamageError, RunError
from .store import Store

RENEW_SECONDS = 5.0
EXPIRY_SECONDS = 600.0
KEPT_DEAD = 5


@dataclass(frozen=True)
class Holder:
    """The newest lease under one id.

    Attributes:
        renewed: Unix time.
        about: `kind` ("run" or "prune"), `host`, `pid`, and whatever the holder reports.
    """

    id: str
    renewed: float
    about: Mapping[str, Any]

    @property
    def is_live(self) -> bool:
        if time.time() - self.renewed > EXPIRY_SECONDS:
            return False
        return self.about.get("machine") != _machine() or _is_running(self.about["pid"])


def holders(store: Store) -> list[Holder]:
    """Everyone who took a lease and has not given it back, live or not, in the order of their ids."""
    while True:
        stats = {m[1]: stat for stat in store.objects.list("leases") if (m := _name(stat.path))}
        with suppress(FileNotFoundError):  # It was renewed meanwhile.
            return [Holder(name, stat.modified, _read(store, stat.path)) for name, stat in stats.items()]


def live_holders(store: Store) -> list[Holder]:
    """Also clears away dead leases, but for the last few, which tell of runs that were lost."""
    found = [(holder, holder.is_live) for holder in holders(store)]
    with suppress(RunError):
        for name in [holder.id for holder, is_live in found if not is_live][:-KEPT_DEAD]:
            revoke(store, name)
    return [holder for holder, is_live in found if is_live]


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
        self._renew()
        self._thread = threading.Thread(target=self._keep, name="rollbook-lease", daemon=True)
        self._thread.start()

    def release(self) -> None:
        self._released.set()
        self._thread.join(2)
        with suppress(RunError):
            revoke(self._store, self._name)

    def _keep(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            self._renew()

    def _renew(self) -> None:
        with suppress(RunError):
            announce(self._store, self._name, self._report(), number=self._number + 1)
            self._number += 1
            # The last but one stays, so that a listing made during a renewal cannot miss both.
            if self._number >= 2:
                self._store.objects.delete(_path(self._name, self._number - 2))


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
