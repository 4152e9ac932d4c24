"""Runs graphs on a `distributed` client."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from ...storage.errors import RunError
from ...tasks.pulse import Listener
from ..graph import Done, Work
from .base import Fates, dask_graph
from .cluster_file import connect
from .shipping import pack_code, pack_work, perform_packed


class Cluster:
    def __init__(self, cluster: Any) -> None:
        self._exits = ExitStack()
        self._client = self._exits.enter_context(connect(cluster))

    @property
    def simulators(self) -> int:
        return max(len(self._client.nthreads()), 1)

    def describe(self) -> dict[str, Any]:
        return {"scheduler": "distributed", "workers": self.simulators}

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener) -> dict[str, Done]:
        from dask.task_spec import DataNode, List, TaskRef
        from distributed import KilledWorker, as_completed

        # Dask would answer a key that it still holds from memory, even with a failure.
        prefix, fates = f"rollbook-{uuid.uuid4().hex[:8]}", Fates(groups)
        data: dict[str, Any] = {}

        def task(work: Work) -> tuple[Any, ...]:
            packed, codes = pack_work(work)
            for token, code in codes.items():
                if (name := f"code-{prefix}{token}") not in data:
                    data[name] = DataNode(name, (token, pack_code(code)))
            return perform_packed, prefix, packed, List(*(TaskRef(f"code-{prefix}{token}") for token in codes))

        graph = dask_graph(fates.works, task, prefix)
        keys = list({work.key: None for group in groups for work in group})
        self._client.subscribe_topic(prefix, lambda event: listener(*event[1]))
        futures = self._client.get(graph | data, [prefix + key for key in keys], sync=False)
        outcomes: dict[str, Done] = {}
        try:
            for future in as_completed(futures, loop=self._client.loop):
                if not fates.is_wanted(key := future.key.removeprefix(prefix)):
                    continue
                try:
                    outcomes[key] = future.result()
                except KilledWorker as error:
                    outcomes[key] = Done(
                        error=RunError(f"a task killed its worker {error.allowed_failures + 1} times.")
                    )
                if outcomes[key].error:
                    fates.fail(key)
                    self._client.cancel([f for f, k in zip(futures, keys, strict=True) if not fates.is_wanted(k)])
        finally:
            self._client.cancel(futures)
            self._client.unsubscribe_topic(prefix)
        return outcomes

    def close(self) -> None:
        self._exits.close()
