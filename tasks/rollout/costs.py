"""What a rollout's calls and rows cost, as measured before its first shard and during each."""

import gc
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...storage.batch import Array
from ...storage.spaces import Space, leaves, shape_of
from ..policies.acting import Actor, TimeStep

if TYPE_CHECKING:
    from .trial import Trial

SLOW_CALL_SECONDS = 0.005
FULLEST_BATCH = 256

_MANY_ROWS = 16
_SLOW_STEP_SECONDS = 0.0005
_FEW_STEPS, _USUAL_STEPS, _MANY_STEPS = 20, 200, 1000


@dataclass(frozen=True)
class Costs:
    """The defaults are for a recipe that has not been tried.

    Attributes:
        step_bytes: What one step observes, and its info if that is known.
        stored_bytes: How much of that is stored.
        compressed_share: About what share of those is left after compression.
        longest_episode: The most steps that an episode may take, if there is a limit.
        episode_steps: The mean length of the episodes that have been seen to end, if any have.
        call_seconds, row_seconds: What the policy takes for each step of a batch, however few its rows, and for a row.
        policy_cpu_share: How much of that it spends on this machine's CPU.
        chunk: The steps that one call serves.
        step_seconds, step_cpu_seconds: What one environment takes for one step.
        build_seconds: And for being built, once its modules are loaded.
        reset_seconds: And for its first reset, if that was timed and an instance serves several episodes.
        is_plain: Whether the environment has one agent and Gymnasium's interface.
        is_alone: Whether a process can hold only one.
        is_only_one: Whether its factory hands out one instance every time, which may stand for one robot.
        unlike_slots: For a native one whose slots may differ, how many it runs at once.
        datasets: How many datasets of the run are like this one, and share the start of any processes.
    """

    step_bytes: int = 0
    stored_bytes: int = 0
    compressed_share: float = 1.0
    longest_episode: int | None = None
    episode_steps: float | None = None
    call_seconds: float = 0.0
    row_seconds: float = 0.0
    policy_cpu_share: float = 1.0
    chunk: int = 1
    step_seconds: float = 0.0
    step_cpu_seconds: float = 0.0
    build_seconds: float = 0.0
    reset_seconds: float = math.inf
    is_plain: bool = False
    is_alone: bool = False
    is_only_one: bool = False
    unlike_slots: int = 0
    datasets: int = 1
    trial: "Trial | None" = None

    @property
    def likely_steps(self) -> float:
        """A guess at an episode's length. A long limit is seldom reached."""
        return self.episode_steps or min(self.longest_episode or _USUAL_STEPS, _MANY_STEPS)

    @property
    def assured_steps(self) -> float:
        """The length to go by before starting processes. Quick episodes are taken to be short until seen."""
        return self.likely_steps if self.episode_steps or self.is_costly else min(self.likely_steps, _FEW_STEPS)

    @property
    def waits(self) -> bool:
        """Whether a step mostly waits, as for another program."""
        return self.step_seconds > max(2 * self.step_cpu_seconds, _SLOW_STEP_SECONDS)

    @property
    def is_costly(self) -> bool:
        """Whether a few episodes, run by themselves, would take long."""
        return self.call_seconds * self.chunk >= SLOW_CALL_SECONDS or self.step_seconds >= _SLOW_STEP_SECONDS


def time_policy(act: Callable[[int], None], few: int, widest: int, chunk: int) -> Costs:
    """Tell the cost of a call from that of its rows, by timing a narrow call and a wider one.

    Args:
        act: Calls the policy, which has been called before, on this many rows.
        few: The rows of that earlier call.
        widest: The most rows that a call can have.
        chunk: The steps that one call serves.
    """
    many = min(widest, _MANY_ROWS)
    if many <= few:  # So narrow a batch leaves nothing to choose.
        return Costs()
    (narrow, _), (wide, busy) = _quickest(partial(act, few)), _quickest(partial(act, many))
    each_row = max(wide - narrow, 0) / (many - few)
    call = max(min(narrow - few * each_row, wide), 0)
    share = min(busy / max(wide, 1e-9), 1)
    return Costs(call_seconds=call / chunk, row_seconds=each_row / chunk, policy_cpu_share=share, chunk=chunk)


def _quickest(call: Callable[[], None]) -> tuple[float, float]:
    """The seconds and CPU seconds of the quicker of two calls. Any one may compile, or be held up."""
    timings = []
    for _ in range(2):
        began, cpu_began = time.perf_counter(), time.thread_time()
        call()
        timings.append((time.perf_counter() - began, time.thread_time() - cpu_began))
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


def observed_bytes(spaces: Mapping[str, Space]) -> int:
    seen = leaves(spaces["obs"], "obs").values() if "obs" in spaces else ()
    return sum(math.prod(shape_of(leaf)) * np.dtype(leaf["dtype"]).itemsize for leaf in seen)
