"""The one owner of what a task may change for the whole process, and must not leave changed for its caller.

That is the threads of BLAS and torch, the working folder, the import path, environment variables and Ctrl-C.
"""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from typing import Any

_CLONE_FS = 0x200  # From Linux's <sched.h>.


class _ThisThread(threading.local):
    runs_tasks = False
    has_own_folder = False


_this_thread = _ThisThread()


def loaded_torch() -> Any:
    """torch, or None if nothing has imported it."""
    if "torch" not in sys.modules:
        return None
    import torch  # This waits, if another thread is halfway through importing it.

    return torch


class _Limits:
    """Holds the numerical libraries to one thread for as long as anyone in the process needs that."""

    def __init__(self) -> None:
        self._lock, self._exits = threading.Lock(), ExitStack()
        self._holders = 0
        self._torch_threads: int | None = None

    def acquire(self) -> None:
        from threadpoolctl import threadpool_limits

        with self._lock:
            if not self._holders:
                self._exits.enter_context(threadpool_limits(1, user_api="blas"))
            self._holders += 1

    def limit_torch(self, torch: Any) -> bool:
        """Torch may be loaded at any time, so each use asks. False if nobody holds the limits."""
        with self._lock:
            if self._holders:
                self._torch_threads = self._torch_threads or torch.get_num_threads()
                torch.set_num_threads(1)
            return bool(self._holders)

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if self._torch_threads is not None:  # Torch keeps a count for each thread, so every holder restores it.
                loaded_torch().set_num_threads(self._torch_threads)
            if not self._holders:
                self._exits.close()
                self._torch_threads = None


_limits = _Limits()


@contextmanager
def one_thread_each() -> Iterator[None]:
    """Surrounds the running of tasks. They already fill the cores, and one thread rounds as a cluster's workers do."""
    _limits.acquire()
    try:
        yield
    finally:
        _limits.release()


@contextmanager
def one_torch_thread(torch: Any) -> Iterator[None]:
    """Surrounds a use of torch. Within `one_thread_each` the limit stays, since setting it again and again is slow."""
    threads = torch.get_num_threads()
    if threads == 1 or _limits.limit_torch(torch):
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def mark_task_thread() -> None:
    """Say that this thread only runs tasks, so that it may be given a working folder of its own."""
    _this_thread.runs_tasks = True


@contextmanager
def working_in(folder: str) -> Iterator[None]:
    """Make `folder` the working folder and the first place to import from.

    Where the system allows it, a task's thread changes only its own folder, and not that of the caller's threads.
    """
    with ExitStack() as exits:
        if not os.path.samefile(folder, os.curdir):
            if _this_thread.runs_tasks and not _this_thread.has_own_folder:
                _this_thread.has_own_folder = _unshare_working_folder()
            exits.enter_context(chdir(folder))
        sys.path.insert(0, folder)  # For modules imported by a computed name.
        exits.callback(sys.path.remove, folder)
        yield


def _unshare_working_folder() -> bool:
    if sys.platform != "linux":
        return False
    import zarr

    # A new thread shares the folder of the one that starts it. Zarr's lasts, and must go on following the process.
    zarr.create_group({})
    return bool(ctypes.CDLL(None).unshare(_CLONE_FS) == 0)


@contextmanager
def variables_restored(names: Iterable[str]) -> Iterator[None]:
    """Put these environment variables back as they were."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def interrupt_restored() -> Iterator[None]:
    """Put back what Ctrl-C does."""
    before = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is not before:
            signal.signal(signal.SIGINT, before)
