"""The unit of work, and plans that ask for it stage by stage.

A plan is a generator. It yields the works of its next stage and is sent their values, or has the
first failure raised at its `yield`. A run advances all its plans together, so each stage is one
Dask graph however many datasets and estimates share it.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from ..storage import cache
from ..storage.errors import RollbookError
from ..storage.keys import content_key
from ..storage.store import Store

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
        kind: The row of the result's `work` that counts this, if it stands for one shard.
    """

    key: str
    call: Callable[..., Any]
    needs: tuple["Work", ...] = ()
    cache: Store | None = None
    send: Callable[[Any], Any] | None = None
    kind: str | None = None

    def fetch(self, *inputs: Any) -> tuple[Any, bool]:
        """The whole value, and whether it had to be computed."""
        if self.cache is None:
            return self.call(*inputs), True
        try:
            return cache.load(self.cache, self.key), False
        except KeyError:
            pass
        return cache.save(self.cache, self.key, self.call(*inputs)), True

    def alone(self) -> "Work":
        """What travels to a worker: this work without the graph below it."""
        return replace(self, needs=())


Plan: TypeAlias = Generator[Sequence[Work], list[Any], T]


@dataclass(frozen=True)
class Done:
    """What a task returns. A failure is a value too, so that it stops only what depends on it.

    Attributes:
        computed: Keys of the counted works, this one and those below it, that were not reused.
    """

    value: Any = None
    computed: frozenset[str] = frozenset()
    error: RollbookError | None = None


def perform(work: Work, *inputs: Done) -> Done:
    """Run one work on its needs' outcomes."""
    computed = frozenset[str]().union(*(done.computed for done in inputs))
    if failed := next((done.error for done in inputs if done.error), None):
        return Done(None, computed, failed)
    try:
        value, fresh = work.fetch(*(done.value for done in inputs))
    except RollbookError as error:
        return Done(None, computed, error)
    sent = value if work.send is None else work.send(value)
    return Done(sent, computed | {work.key} if fresh and work.kind else computed)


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
