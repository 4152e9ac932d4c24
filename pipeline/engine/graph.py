"""The unit of work, and plans that ask for it stage by stage.

A plan is a generator. It yields the works of its next stage and is sent their values, or has the
first failure raised at its `yield`. A run advances all its plans together, so each stage is one
Dask graph however many datasets and estimates share it.
"""

import traceback
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

from ...storage import cache
from ...storage.errors import RollbookError, RunError
from ...storage.keys import content_key
from ...storage.store import Store
from ...tasks.support.attempts import Attempt, RetriesSpentError, attempting
from ...tasks.support.process_state import one_thread_each
from ...tasks.support.secrets import scrub
from ...tasks.usercode.guard import guarded

T = TypeVar("T")

_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class Work:
    """One task.

    Attributes:
        key: A hash of all that decides the value. Equal keys run once.
        call: Takes the values of `needs`. It may be pickled, and may run more than once.
        cache: The store that keeps the value (see `storage.cache`), if any does.
        send: Shrinks the value to what dependents and the driver get.
        kind: The row of the result's `work` that counts this, if it stands for shards.
        shards: Their keys, if it stands for several.
        is_portable: Whether it is to run in a worker process on this machine, although the job asked for none.
        only_reads: Whether it is quick, writes nothing and runs no user code, so that a dry run may do it too.
    """

    key: str
    call: Callable[..., Any]
    needs: tuple["Work", ...] = ()
    cache: Store | None = None
    send: Callable[[Any], Any] | None = None
    kind: str | None = None
    shards: tuple[str, ...] = ()
    is_portable: bool = False
    only_reads: bool = False

    @property
    def label(self) -> str:
        """What it does, in one word: its kind, or else the name of its function."""
        function = getattr(self.call, "func", self.call)
        return self.kind or getattr(function, "__name__", "task").strip("_<>")

    def fetch(self, *inputs: Any) -> tuple[Any, bool]:
        """The whole value, and whether it had to be computed."""
        if self.cache is None:
            return self._compute(*inputs), True
        try:
            return cache.load(self.cache, self.key), False
        except KeyError:
            pass
        return cache.save(self.cache, self.key, self._compute(*inputs)), True

    def _compute(self, *inputs: Any) -> Any:
        with guarded():
            return self.call(*inputs)

    def stored(self) -> "Done | None":
        """Its outcome, if the cache has that."""
        if self.cache is not None:
            with suppress(KeyError):
                return Done(self.sent(cache.load(self.cache, self.key)))
        return None

    def sent(self, value: Any) -> Any:
        return value if self.send is None else self.send(value)

    def alone(self) -> "Work":
        """What travels to a worker: this work without the graph below it."""
        return replace(self, needs=())


Plan: TypeAlias = Generator[Sequence[Work], list[Any], T]


@dataclass(frozen=True)
class Done:
    """What a task returns. A failure is a value too, so that it stops only what depends on it.

    Attributes:
        computed: Keys of the counted works, this one and those below it, that were not reused.
        retried: For this work and those below it, why each attempt that was followed by another failed.
    """

    value: Any = None
    computed: frozenset[str] = frozenset()
    error: RollbookError | None = None
    retried: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def perform(work: Work, *inputs: Done, retries: int = 0, crashes: Sequence[str] = ()) -> Done:
    """Run one work on its needs' outcomes.

    Args:
        retries: Further attempts after a RunError. Bad input and damage would only be found again.
        crashes: A message for each earlier attempt that ended its process. They count as failures.
    """
    computed = frozenset[str]().union(*(done.computed for done in inputs))
    retried = {key: causes for done in inputs for key, causes in done.retried.items()}
    if failed := next((done.error for done in inputs if done.error), None):
        return Done(None, computed, failed, retried)
    failures, done = [RunError(message) for message in crashes], None
    parts_retried: list[str] = []
    while done is None and len(failures) <= retries:
        try:
            with attempting(Attempt(retries - len(failures), len(failures), bool(crashes), parts_retried.append)):
                value, fresh = _attempt(work, inputs)
            done = Done(value, computed | {work.key} if fresh and work.kind else computed)
        except RetriesSpentError as error:
            final = RunError(str(error))
            final.__cause__, done = error.__cause__, Done(None, computed, final)
        except RunError as error:
            failures.append(error)
        except RollbookError as error:
            done = Done(None, computed, error)
    if done is None:
        last = failures.pop()
        if failures:
            last.args = (f"{last}\nIt was tried {len(failures) + 1} times.",)
        done = Done(None, computed, last)
    causes = (*map(str, failures), *map(scrub, parts_retried))
    return replace(done, retried=retried | {work.key: causes} if causes else retried)


def _attempt(work: Work, inputs: Sequence[Done]) -> tuple[Any, bool]:
    try:
        value, fresh = work.fetch(*(done.value for done in inputs))
        return work.sent(value), fresh
    except RollbookError:
        raise
    except (Exception, SystemExit) as error:
        raise unexpected(error) from error


def run_inline(plan: Plan[T]) -> T:
    """Drive a plan on this thread, with no scheduler and no retries."""
    values: dict[str, Any] = {}

    def value_of(work: Work) -> Any:
        if work.key not in values:
            values[work.key] = work.sent(work.fetch(*map(value_of, work.needs))[0])
        return values[work.key]

    with one_thread_each():
        try:
            works = next(plan)
            while True:
                works = plan.send([value_of(work) for work in works])
        except StopIteration as stop:
            result: T = stop.value
            return result


def unexpected(error: BaseException) -> RunError:
    """An exception that nothing explained, with its whole traceback as text so that it can leave a worker."""
    return RunError(scrub(f"it failed unexpectedly.\n{''.join(traceback.format_exception(error)).rstrip()}"))


def reachable(works: Iterable[Work]) -> dict[str, Work]:
    """These works and all that they need, by key."""
    found: dict[str, Work] = {}
    pending = list(works)
    while pending:
        work = pending.pop()
        if found.setdefault(work.key, work) is work:
            pending += [need for need in work.needs if need.key not in found]
    return found


def merge_tree(merge: Callable[..., Any], works: Sequence[Work]) -> Work:
    """Combine values in their order, a few at a time. `merge` is a named function of any number of them."""
    while len(works) > 1:
        groups = (tuple(works[start : start + _FAN_IN]) for start in range(0, len(works), _FAN_IN))
        works = [Work(content_key(merge.__qualname__, [w.key for w in group]), merge, group) for group in groups]
    return works[0]


def nothing(value: object) -> None:
    """A `send` for a value that its consumer streams from the store with `Work.fetch`."""


# A session answers from the store without starting a scheduler only for a work that has needs. This one is free.
START = Work(content_key("start"), partial(nothing, None))
