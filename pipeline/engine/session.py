"""One run's shared state, and the loop that drives its plans."""

import math
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from ...storage import leases
from ...storage.errors import InputError, RollbookError
from ...storage.run_store import RunStore
from ...storage.store import Store
from ..job.resolver import Resolver
from ..results.runs import new_run_id, now
from ..words import printable
from .graph import Done, Plan, Work, reachable
from .progress import Progress
from .schedulers.base import Needs, Scheduler
from .schedulers.choice import start_scheduler
from .schedulers.cluster_file import read_cluster
from .schedulers.threads import Threads

K = TypeVar("K")
T = TypeVar("T")

KINDS = ("rollout", "import", "reduce", "estimate")
_MOST_ALIKE = 3


@dataclass(frozen=True)
class Options:
    """How to run, as opposed to what.

    Attributes:
        cluster: A file or its keys, an address, `local` or a Client; None for this machine.
        threads: With no cluster, this many threads and no worker process. None starts workers where they pay.
        progress: Whether to draw a progress bar, and print notes, on stderr.
        reprocess: Use the stored datasets as they are, and load no simulator or behavior policy.
        on_warning: Called once for each distinct warning.
        settle: A log or checkpoint changed within this many seconds waits for a later run.
        run_id: The run's id, if it was given out beforehand.
        record_repeats: Whether to record a run that did no work and found what its job's last run did.
        force: Datasets to simulate again, whatever is stored.
    """

    cluster: Any = None
    threads: int | None = None
    progress: bool = False
    reprocess: bool = False
    on_warning: Callable[[str], None] = field(default=lambda message: None)
    settle: float = 0.0
    run_id: str | None = None
    record_repeats: bool = True
    force: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads must be at least 1, not {self.threads}.")


class Session:
    """Use it as a context manager. The scheduler starts only if there is work for it."""

    def __init__(self, store: Store, folder: Path, options: Options) -> None:
        self.store, self.options = RunStore(store), options
        self.run_id, self.started_at = options.run_id or new_run_id(self.store), now()
        self._cluster = read_cluster(options.cluster, options.threads)
        self.resolver = Resolver(folder, self.store, warn=self.warn)
        self.progress = Progress(options.progress)
        self.needs = Needs()
        self.warnings: list[str] = []
        self._alike = Counter[tuple[str, str]]()
        self.waiting: list[str] = []
        self.retried: dict[str, tuple[str, ...]] = {}
        self.failed: set[str] = set()
        self._began, self._exits, self._leased = time.time(), ExitStack(), False
        self._notes: set[str] = set()
        self.started: Scheduler | None = None
        self._computed: dict[str, dict[str, bool]] = {kind: {} for kind in KINDS}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.progress.close()
        self.store.memory.close()
        self._exits.close()

    @property
    def scheduler(self) -> Scheduler:
        if self.started is None or (self.needs.isolation and isinstance(self.started, Threads)):
            self.started = start_scheduler(self.store, self._cluster, self.options.threads, self.needs, self.note)
            self._exits.callback(self.started.close)
        return self.started

    @property
    def may_start_workers(self) -> bool:
        """Whether the job has left it to Rollbook how to use this machine."""
        return self.options.threads is None and isinstance(self.scheduler, Threads)

    @cached_property
    def workers(self) -> Scheduler:
        """A Dask worker for each core, for the works that are portable. All others stay on `scheduler`."""
        workers = start_scheduler(self.store, None, None, Needs(processes=True), self.note)
        self._exits.callback(workers.close)
        return workers

    def note(self, message: str) -> None:
        """Tell whoever is watching something, once, that is no part of the result."""
        if self.options.progress and message not in self._notes:
            self._notes.add(message)
            print(printable(f"note: {message}"), file=sys.stderr, flush=True)

    def note_on(self, dataset: str, message: str) -> None:
        """Of a sweep's members, only the first few get notes that differ in nothing but their numbers."""
        sweep, _, member = dataset.partition("/")
        self._alike[kind := (sweep, re.sub(r"\d[\d,]*|s\b", "", message))] += "=" in member
        if self._alike[kind] <= _MOST_ALIKE:
            self.note(f"{dataset}: {message}")
        else:
            self.note(f"{sweep}: its further members get notes only where they are read otherwise.")

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.options.on_warning(message)

    def is_settled(self, path: str | os.PathLike[str]) -> bool:
        """False for a file that may still be being written, which the result then lists under `waiting`."""
        if not self.options.settle:
            return True
        try:
            modified = os.stat(path).st_mtime
            # A time far ahead comes from a wrong clock, and would make the file wait for as long.
            if not self._began - self.options.settle < modified < time.time() + self.options.settle:
                return True
        except FileNotFoundError:  # Its writer has just renamed it.
            pass
        if os.fspath(path) not in self.waiting:
            self.waiting.append(os.fspath(path))
        return False

    def count(self, kind: str, keys: Iterable[str], *, computed: bool = False) -> None:
        """Count shards in the result's `work`. Works that have a `kind` count themselves."""
        for key in keys:
            self._computed[kind][key] = computed or self._computed[kind].get(key, False)

    def work(self) -> dict[str, dict[str, int]]:
        done = {kind: sum(keys.values()) for kind, keys in self._computed.items()}
        return {
            kind: {"computed": done[kind], "reused": len(keys) - done[kind]} for kind, keys in self._computed.items()
        }

    def finish(self, plan: Plan[T]) -> T:
        """Drive one plan to its end, and raise its failure."""
        values, errors = self.drive({None: plan})
        if errors:
            raise errors[None]
        return values[None]

    def drive(self, plans: Mapping[K, Plan[T]]) -> tuple[dict[K, T], dict[K, RollbookError]]:
        """Advance all plans together. Returns the values of some and the failures of the others."""
        values: dict[K, T] = {}
        errors: dict[K, RollbookError] = {}
        replies: dict[K, Any] = dict.fromkeys(plans)
        self.take_lease()
        while replies:
            asked: dict[K, Sequence[Work]] = {}
            for name, reply in replies.items():
                try:
                    asked[name] = plans[name].throw(reply) if isinstance(reply, Exception) else plans[name].send(reply)
                except StopIteration as stop:
                    values[name] = stop.value
                except RollbookError as error:
                    errors[name] = error
            replies = dict(zip(asked, self._stage(list(asked.values())), strict=True))
        return {name: values[name] for name in plans if name in values}, errors

    def take_lease(self) -> None:
        """As soon as there is a store, keep `prune` off it, and wait for one that is under way."""
        if self._leased or not self.store.exists():
            return
        self._leased = True
        lease = leases.Lease(self.store, self.run_id, self._report)
        self._exits.callback(lease.release)
        # With no lease of its own, a run cannot tell the store's time, so it must time the wait itself.
        deadline = math.inf if lease.is_written else time.monotonic() + leases.EXPIRY_SECONDS
        while leases.live_holders(self.store, "prune", besides=self.run_id) and time.monotonic() < deadline:
            self.note("waiting for `rollbook prune` to finish with this store.")
            time.sleep(0.2)
        self.store.memory.forget()  # What it saw before the lease may have been pruned since.
        if self.store.is_remote:
            self.store.memory.list_together("shards", "damaged", "datasets")

    def _report(self) -> dict[str, Any]:
        progress = self.progress
        episodes = min(progress.episodes, progress.expected)  # A retried task reports its episodes twice.
        counts = {"episodes": episodes, "expected_episodes": progress.expected, "steps": progress.steps}
        return {"kind": "run", "started": self.started_at, "progress": counts}

    def _execute(self, groups: Sequence[Sequence[Work]]) -> dict[str, Done]:
        outcomes: dict[str, Done] = {}
        portable = [group for group in groups if any(work.is_portable for work in group)]
        if portable and self.may_start_workers:
            groups = [group for group in groups if not any(work.is_portable for work in group)]
            outcomes = self.workers.execute(portable, self.progress.advance, self.needs)
        return outcomes | (self.scheduler.execute(groups, self.progress.advance, self.needs) if any(groups) else {})

    def _stage(self, groups: Sequence[Sequence[Work]]) -> list[list[Any] | RollbookError]:
        """Each group's values, or its first failure."""
        # A stored answer spares the whole graph below it.
        tops = {work.key: work for group in groups for work in group if work.needs and work.cache is not None}
        answers = self.store.overlap(Work.stored, tops.values())
        outcomes = {key: done for key, done in zip(tops, answers, strict=True) if done}
        pending = [[work for work in group if work.key not in outcomes] for group in groups]
        if any(pending):
            outcomes |= self._execute(pending)
            self.store.forget_listings()  # Time has passed, and workers may have written.
        for done in outcomes.values():
            self.retried |= done.retried
        self.failed |= {key for key, done in outcomes.items() if done.error}
        computed = frozenset[str]().union(*(done.computed for done in outcomes.values()))
        replies: list[list[Any] | RollbookError] = []
        for group in groups:
            works = reachable(group)
            error = next(
                (outcomes[key].error for key in reversed(works) if key in outcomes and outcomes[key].error), None
            )
            for key, work in works.items():
                if work.kind and (error is None or key in computed):
                    self.count(work.kind, work.shards or [key], computed=key in computed)
            replies.append(error or [outcomes[work.key].value for work in group])
        return replies
