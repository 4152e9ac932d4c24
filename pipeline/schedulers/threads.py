"""The default: Dask's threaded scheduler, in the driver's process."""

import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ...storage.errors import RunError
from ...tasks.pulse import Listener, listening
from ..graph import Done, Work, perform
from .base import Fates, dask_graph


class _Stopped(BaseException):
    """Unwinds a task whose result is no longer wanted. Users' `except Exception` lets it pass."""


class Threads:
    simulators = 1  # Simulator loops take turns within a process.

    def __init__(self, threads: int | None) -> None:
        from dask.system import CPU_COUNT

        self._threads = threads or CPU_COUNT
        self._torch_threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None

    def describe(self) -> dict[str, Any]:
        return {"scheduler": "threads", "threads": self._threads}

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener) -> dict[str, Done]:
        import dask.threaded

        fates, interrupted = Fates(groups), threading.Event()
        outcomes: dict[str, Done] = {}

        def attempt(work: Work, *inputs: Done) -> Done:
            def on_pulse(episodes: int, steps: int) -> None:
                if interrupted.is_set() or not fates.is_wanted(work.key):
                    raise _Stopped
                listener(episodes, steps)

            try:
                with listening(on_pulse):
                    on_pulse(0, 0)
                    done = perform(work, *inputs)
            except _Stopped:
                return Done(error=RunError("stopped, since another task failed."))
            if done.error:
                outcomes[work.key] = done
                fates.fail(work.key)
            return done

        keys = list({work.key: None for group in groups for work in group})
        with ThreadPoolExecutor(self._threads, "rollbook") as pool:
            try:
                results = dask.threaded.get(dask_graph(fates.works, lambda work: (attempt, work)), keys, pool=pool)
            finally:
                interrupted.set()
        return outcomes | {key: done for key, done in zip(keys, results, strict=True) if not done.error}

    def close(self) -> None:
        if self._torch_threads is not None:
            sys.modules["torch"].set_num_threads(self._torch_threads)
