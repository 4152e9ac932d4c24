"""What the driver does about a worker that no longer works.

A nanny is the process with which Dask starts a worker, and replaces it when it dies. The functions that
are sent to one are nested, so that they travel by value and it need not import Rollbook.
"""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .waiting import in_background

_NANNY_SECONDS = 4.0


def is_busy(client: Any, address: str) -> bool:
    """Whether a silent worker's nanny sees it running. Then a call that holds the GIL is what keeps it silent."""

    async def is_running(dask_worker: Any) -> bool:
        import psutil

        await dask_worker.scheduler.identity(n_workers=0)  # A link may be cut in one direction only.
        return bool(psutil.Process(dask_worker.pid).status() != psutil.STATUS_STOPPED)

    try:
        return bool(_on_nanny(client, address, is_running))
    except Exception:  # The nanny is out of reach too.
        return False


def restart_or_remove(client: Any, address: str, *, has_nanny: bool) -> None:
    """Have the scheduler give a worker's tasks to others, and have its nanny, if that answers, start a new one."""

    def kill(dask_worker: Any) -> None:
        import contextlib

        import psutil

        worker = psutil.Process(dask_worker.pid)
        for process in [worker, *worker.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.kill()

    if has_nanny:
        with suppress(Exception):
            _on_nanny(client, address, kill)
    client.sync(client.scheduler.unregister, address=address, stimulus_id=f"rollbook-{uuid.uuid4().hex}")


def _on_nanny(client: Any, address: str, function: Callable[[Any], Any]) -> Any:
    return in_background(lambda: client.run(function, workers=[address], nanny=True)).result(_NANNY_SECONDS)[address]
