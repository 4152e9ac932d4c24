"""What a run asks of a scheduler."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ....tasks.support.heartbeat import Listener
from ..graph import Done, Work, reachable


@dataclass(frozen=True)
class Needs:
    """What a job demands of the place where it runs.

    Attributes:
        processes: Whether tasks must run outside the driver's process.
        timeout: Seconds that a simulator may go without a heartbeat (see `tasks.support.timeout`).
        retries: Further attempts at a task that fails with RunError or ends its process.
    """

    processes: bool = False
    timeout: float | None = None
    retries: int = 0

    @property
    def isolation(self) -> bool:
        """A hung task can only be ended with its process."""
        return self.processes or self.timeout is not None


class Stopped(BaseException):
    """Unwinds a task whose result is no longer wanted. Users' `except Exception` lets it pass."""


class Scheduler(Protocol):
    @property
    def simulators(self) -> int:
        """How many simulator loops can run at once."""

    def describe(self) -> dict[str, Any]:
        """For the run's record. Holds no credential."""

    def execute(self, groups: Sequence[Sequence[Work]], listener: Listener, needs: Needs) -> dict[str, Done]:
        """Run one graph, and return its outcomes by key.

        Once a work has failed, the rest of its group may be left undone, and so be absent.
        """

    def close(self) -> None: ...


class Cancellations:
    """Tracks which works are still wanted as groups fail."""

    def __init__(self, groups: Sequence[Sequence[Work]]) -> None:
        self.works: dict[str, Work] = {}
        self._groups: dict[str, set[int]] = {}
        self._failed: set[int] = set()
        self.roots = list({work.key: None for group in groups for work in group})
        for number, group in enumerate(groups):
            for key, work in reachable(group).items():
                self.works.setdefault(key, work)
                self._groups.setdefault(key, set()).add(number)

    def fail(self, key: str) -> None:
        self._failed |= self._groups.get(key, set())

    def is_wanted(self, key: str) -> bool:
        return not self._groups[key] <= self._failed


def task_name(work: Work, unique: str = "") -> str:
    """A work's key in a Dask graph. The dashboard groups tasks by the word before the first hyphen."""
    return f"{work.label}-{unique}{work.key}"


def dask_graph(works: Mapping[str, Work], task: Callable[[Work], tuple[Any, ...]], unique: str = "") -> dict[str, Any]:
    """`task(work)` gives a function and its first arguments; the needs' outcomes follow them."""
    from dask.task_spec import Task, TaskRef

    graph = {}
    for work in works.values():
        name = task_name(work, unique)
        needs = (TaskRef(task_name(works[need.key], unique)) for need in work.needs)
        graph[name] = Task(name, *task(work), *needs)
    return graph
