"""Sends independent requests together, so that their waits overlap."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

WIDTH = 32


def overlapped(function: Callable[[T], R], items: Iterable[T], *, width: int = WIDTH) -> Iterator[R]:
    """`map`, in order, with up to `width` calls under way.

    The threads are daemons. Python's exit waits for a ThreadPoolExecutor, and so for a frozen server.
    """
    under_way: deque[Future[R]] = deque()
    for item in items:
        if len(under_way) == width:
            yield under_way.popleft().result()
        under_way.append(Future())
        threading.Thread(target=_call, args=(function, item, under_way[-1]), name="rollbook-io", daemon=True).start()
    while under_way:
        yield under_way.popleft().result()


def _call(function: Callable[[T], R], item: T, outcome: Future[R]) -> None:
    try:
        outcome.set_result(function(item))
    except BaseException as error:
        outcome.set_exception(error)
