"""Picks the scheduler for a run."""

from collections.abc import Callable
from typing import Any

from ....storage.store import Store
from .base import Needs, Scheduler
from .cluster_file import ClusterFile
from .threads import Threads


def start_scheduler(
    store: Store, cluster: Any, threads: int | None, needs: Needs, note: Callable[[str], None]
) -> Scheduler:
    """`cluster` is what `read_cluster` gives, or None to run on this machine."""
    if cluster is None and not needs.isolation:
        return Threads(threads, note, remote_store=store.is_remote)
    from .cluster import Cluster

    return Cluster(ClusterFile.local(threads) if cluster is None else cluster, store, note)
