"""Picks the scheduler for a run."""

from typing import Any

from ...storage.store import Store
from .base import Needs, Scheduler
from .threads import Threads


def start_scheduler(store: Store, cluster: Any, threads: int | None, needs: Needs) -> Scheduler:
    """`cluster` is a file, an address, a Client, or None to run on this machine."""
    if cluster is None:
        return Threads(threads)
    from .cluster import Cluster

    return Cluster(cluster)
