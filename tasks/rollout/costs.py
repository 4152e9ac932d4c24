"""What a rollout's calls and rows cost, as measured before its first shard and during each."""

import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...storage.batch import Array
from ..policies.acting import Actor, TimeStep

SLOW_CALL_SECONDS = 0.005
FULLEST_BATCH = 256

_MANY_ROWS = 16
# A batch is full once its rows take this many times as long as the call itself.
_ROWS_OVER_CALL = 4


@dataclass(frozen=True)
class Costs:
    """The defaults are for a recipe that has not been tried.

    Attributes:
        observation_bytes: What one step observes.
        longest_episode: The most steps that an episode may take, if there is a limit.
        call_seconds: What each step of a batch spends on the policy, however few its rows.
        full_batch: For a slow policy, the rows that make a call worth its cost. Otherwise 0.
    """

    observation_bytes: int = 0
    longest_episode: int | None = None
    call_seconds: float = 0.0
    full_batch: int = 0


def time_policy(act: Callable[[int], None], few: int, widest: int, step_seconds: float, chunk: int) -> Costs:
    """Tell the cost of a call from that of its rows, by timing a narrow call and a wider one.

    Args:
        act: Calls the policy, which has been called before, on this many rows.
        few: The rows of that earlier call.
        widest: The most rows that a call can have.
        step_seconds: What one environment spends on one step.
        chunk: The steps that one call serves.
    """
    many = min(widest, _MANY_ROWS)
    if many <= few:  # So narrow a batch leaves nothing to choose.
        return Costs()
    narrow, wide = _quickest(partial(act, few)), _quickest(partial(act, many))
    each_row = max(wide - narrow, 0) / (many - few)
    call = max(min(narrow - few * each_row, wide), 0)
    rows = _ROWS_OVER_CALL * call / max(each_row + chunk * step_seconds, 1e-9)
    full_batch = int(min(rows, widest)) if call >= SLOW_CALL_SECONDS else 0
    return Costs(call_seconds=call / chunk, full_batch=full_batch)


def _quickest(call: Callable[[], None]) -> float:
    """The seconds of the quicker of two calls. Any one may compile, or be held up."""
    timings = []
    for _ in range(2):
        began = time.perf_counter()
        call()
        timings.append(time.perf_counter() - began)
    return min(timings)


class _ActingClock(threading.local):
    """Adds up the CPU seconds that this thread's loops spend on choosing actions."""

    seconds = 0.0

    def act(self, actor: Actor, now: TimeStep) -> tuple[Any, dict[str, Array]]:
        began = time.thread_time()
        answer = actor.act(now)
        self.seconds += time.thread_time() - began
        return answer


ACTING_CLOCK = _ActingClock()


@contextmanager
def timing_full_collections() -> Iterator[list[float]]:
    """Gives the CPU seconds of each on this thread. With torch loaded, one takes longer than many a pilot shard."""
    seconds: list[float] = []
    thread, began = threading.get_ident(), 0.0

    def on_collection(phase: str, details: dict[str, int]) -> None:
        nonlocal began
        if details["generation"] == 2 and threading.get_ident() == thread:
            if phase == "stop":
                seconds.append(time.thread_time() - began)
            began = time.thread_time()

    gc.callbacks.append(on_collection)
    try:
        yield seconds
    finally:
        gc.callbacks.remove(on_collection)
