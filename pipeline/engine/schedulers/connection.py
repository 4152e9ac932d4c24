"""Turns a cluster file into a client, and closes only what it opened."""

import inspect
import logging
import math
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from typing import Any

import dask.config
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security

from ....storage.errors import InputError, RollbookError, RunError
from ....tasks.support.process_state import interrupt_restored, variables_restored
from . import batch_queue
from .cluster_file import ClusterFile
from .reaper import kill_tree
from .waiting import Note, in_background, noting_if_slow

WAIT_SECONDS = 120.0
SILENCE_SECONDS = 60.0

_PAST_TIMEOUT_SECONDS = 10.0  # By then a worker that could have ended its own hung task has done so.
_CLIENT_CLOSE_SECONDS = 2.0
_LOCAL_CLOSE_SECONDS, _CLOSE_SECONDS = 5.0, 60.0

_CONFIG = {
    "distributed.comm.timeouts.connect": "15s",
    "distributed.worker.daemon": False,  # Lets a simulator start processes of its own.
    "distributed.worker.memory.pause": False,  # There is no data to spill, so a paused worker would never resume.
    "distributed.worker.profile.enabled": False,  # Some engines abort when their frames are sampled.
    "distributed.admin.large-graph-warning-threshold": "1GB",  # Policy files travel in the graph.
}


@dataclass(frozen=True)
class Connection:
    """A client, with what its cluster file says of the workers.

    Attributes:
        planned: How many workers the cluster may grow to, if that is known.
        wait: Seconds that a run may go on with no worker.
        silence: Seconds that the scheduler or a worker may go without answering, if the file says.
        explain_wait: Says why no worker has come, if that is known. Raises RunError if none is going to.
    """

    client: Any
    about: Mapping[str, Any]
    resources: Mapping[str, float] = field(default_factory=dict)
    planned: int = 0
    wait: float = WAIT_SECONDS
    silence: float | None = None
    explain_wait: Callable[[], str] = field(default=lambda: "")

    @property
    def scheduler_silence(self) -> float:
        return self.silence or SILENCE_SECONDS

    def worker_silence(self, timeout: float | None) -> float:
        """`timeout` is the job's, which says how long a sound simulator may keep its worker from answering."""
        return self.silence or min(SILENCE_SECONDS, (timeout or math.inf) + _PAST_TIMEOUT_SECONDS)


@contextmanager
def connect(cluster: Any, note: Note) -> Iterator[Connection]:
    """`cluster` is a ClusterFile, a Client or a running cluster object."""
    with ExitStack() as exits:
        if isinstance(cluster, ClusterFile):
            yield _from_file(cluster, exits, note)
        elif isinstance(cluster, Client) or hasattr(cluster, "scheduler_address"):
            client = cluster if isinstance(cluster, Client) else _client(cluster, None, None, exits, note)
            if client.status != "running":
                raise InputError(f"cluster: this Client is {client.status}.")
            yield Connection(client, {"address": client.scheduler.address})
        else:
            raise InputError(f"cluster: expected a file, an address or a Client, but found a {type(cluster).__name__}.")


def configure(spec: ClusterFile, exits: ExitStack) -> None:
    """Dask's settings: the file's, over the site's, over Rollbook's."""
    stock = dask.config.merge(*dask.config.defaults)
    unset = [key for key in _CONFIG if dask.config.get(key, None) == dask.config.get(key, None, config=stock)]
    exits.enter_context(dask.config.set({key: _CONFIG[key] for key in unset}))
    exits.enter_context(dask.config.set(_dotted(spec.config)))


def _from_file(spec: ClusterFile, exits: ExitStack, note: Note) -> Connection:
    configure(spec, exits)
    security = spec.security and Security(require_encryption=True, **spec.security.arguments())
    if spec.manager is None:
        client = _client(spec.address, security, spec.silence, exits, note)
        return Connection(client, {"address": spec.address}, spec.resources, 0, spec.wait or WAIT_SECONDS, spec.silence)
    with noting_if_slow(note, f"waiting for {spec.manager} to start."):
        cluster, explain_wait = _start(spec, security, exits, note)
    most = (spec.adapt or {}).get("maximum") or (spec.adapt or {}).get("maximum_jobs")
    planned = int(most) if isinstance(most, int) else spec.scale or len(getattr(cluster, "plan", ()))
    longest = spec.wait or (WAIT_SECONDS if isinstance(cluster, LocalCluster) else math.inf)  # A queue can take days.
    about = {"class": spec.manager, "scale": spec.scale, "adapt": spec.adapt}
    client = _client(cluster, security, spec.silence, exits, note)
    return Connection(client, about, spec.resources, planned, longest, spec.silence, explain_wait)


def _dotted(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dask would replace a whole section, defaults and all, by a nested mapping."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
    return flat


def _client(target: Any, security: Any, silence: float | None, exits: ExitStack, note: Note) -> Any:
    address, limit = getattr(target, "scheduler_address", target), silence or SILENCE_SECONDS
    connecting = in_background(lambda: Client(target, security=security, set_as_default=False))
    with noting_if_slow(note, f"waiting for the scheduler at {address} to accept a connection."):
        if not wait([connecting], limit).done:
            raise RunError(f"the scheduler at {address} has not answered for {limit:g} s: it is frozen or cut off.")
    try:
        client = connecting.result()
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise RunError(
            f"cannot connect to the scheduler: {error}{cause}. Check the address and, for tls://, `security:`."
        ) from error
    exits.callback(lambda: wait([in_background(client.close)], _CLIENT_CLOSE_SECONDS))
    return client


def _start(spec: ClusterFile, security: Any, exits: ExitStack, note: Note) -> tuple[Any, Callable[[], str]]:
    """The cluster, and its connection's `explain_wait`."""
    manager = load_manager(str(spec.manager))
    options = _on_loopback(manager, spec) | ({"security": security} if security else {})
    exits.enter_context(_driver_left_alone())
    if issubclass(manager, LocalCluster):
        # Some time after each death, Dask closes a nanny that has no worker, even one that is starting the next.
        exits.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "365d"}))
    try:
        cluster = manager(**options)
        exits.push(lambda kind, *_: _close(cluster, note, hurry=kind is not None))
        return cluster, _staff(cluster, spec, exits)
    except RollbookError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        kind = InputError if isinstance(cause, TypeError | ValueError) else RunError
        raise kind(f"cluster: {spec.manager} did not start: {type(cause).__name__}: {cause}") from error


def _staff(cluster: Any, spec: ClusterFile, exits: ExitStack) -> Callable[[], str]:
    if spec.adapt is None and spec.scale is None and getattr(cluster, "worker_spec", None) == {}:
        raise InputError(f"cluster: {spec.manager} starts with no workers. Add `scale:` or `adapt:`.")
    if batch_queue.is_batch_queue(cluster):
        queue = batch_queue.QueueWatch(cluster)
        exits.enter_context(queue.watching())
        batch_queue.keep_staffed(cluster, spec.scale, spec.adapt)
        return queue.explain_wait
    if spec.adapt is not None:
        limit = {"maximum": CPU_COUNT} if isinstance(cluster, LocalCluster) else {}
        cluster.adapt(**limit | spec.adapt)
    elif spec.scale is not None:
        cluster.scale(spec.scale)
    return lambda: ""


def load_manager(name: str) -> Any:
    try:
        with interrupt_restored():  # Importing dask-jobqueue makes Ctrl-C exit with status 0, as if all had passed.
            manager = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        package = name.replace(":", ".").partition(".")[0].replace("_", "-")
        advice = f" Install it with: pip install {package}" if isinstance(error, ImportError) and "-" in package else ""
        raise InputError(f"cluster: class: cannot import {name} ({error}).{advice}") from None
    if not inspect.isclass(manager) or not hasattr(manager, "scale"):
        raise InputError(f"cluster: class: {name} is not a Dask cluster manager, such as distributed.LocalCluster.")
    return manager


def _on_loopback(manager: Any, spec: ClusterFile) -> dict[str, Any]:
    """The file's options over ours. Dask would serve its dashboards, which have no login, to the whole network."""
    options = dict(spec.options)
    if issubclass(manager, LocalCluster):
        workers = 0 if spec.adapt is not None else spec.scale
        ours: dict[str, Any] = {"threads_per_worker": 1, "n_workers": workers, "silence_logs": logging.CRITICAL}
        if not options.keys() & {"host", "interface", "protocol"}:
            ours |= {"host": "127.0.0.1", "protocol": "tls" if spec.security else "tcp"}
        if options.setdefault("dashboard_address", None) is None:  # Dask still serves HTTP, and would want port 8787.
            unseen = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
            options["scheduler_kwargs"] = unseen | options.get("scheduler_kwargs", {})
        return _local_dashboards(ours | ({"resources": spec.resources} if spec.resources else {}) | options)
    if batch_queue.is_batch_queue(manager):
        options = batch_queue.with_site_settings(manager, options)
    if "scheduler_options" in inspect.signature(manager).parameters:
        given = options.get("scheduler_options") or {}
        options["scheduler_options"] = _local_dashboards(
            given | {"dashboard_address": given.get("dashboard_address") or 0}
        )
    return options


def _local_dashboards(options: Mapping[str, Any]) -> dict[str, Any]:
    """Put loopback before each dashboard port that is given without a host."""
    ports = {key: str(value).removeprefix(":") for key, value in options.items() if key.endswith("dashboard_address")}
    return {**options, **{key: f"127.0.0.1:{port}" for key, port in ports.items() if port.isdigit()}}


@contextmanager
def _driver_left_alone() -> Iterator[None]:
    """Undo what starting workers does to the process that starts them.

    Dask sets the workers' variables, such as OMP_NUM_THREADS, in this process. And each new worker
    would run the user's script again, unless the main module claims to be a package's `__main__`.
    """
    variables = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        with variables_restored(variables):
            yield
    finally:
        main.__spec__ = spec


def _close(cluster: Any, note: Note, *, hurry: bool) -> None:
    if not isinstance(cluster, LocalCluster):
        with noting_if_slow(note, "waiting for the cluster to shut down."):
            if not wait([in_background(cluster.close)], _CLOSE_SECONDS).done:
                note("the cluster has not shut down. Check that none of its workers is left.")
        return
    nannies = list(cluster.workers.values())
    if hurry:  # A worker with a hung task takes long to close by itself.
        _kill_workers(nannies)
    closing = in_background(cluster.close)
    if not wait([closing], _LOCAL_CLOSE_SECONDS).done:
        _kill_workers(nannies)
        wait([closing], _LOCAL_CLOSE_SECONDS)


def _kill_workers(nannies: Sequence[Any]) -> None:
    for nanny in nannies:
        if pid := getattr(nanny, "pid", None):
            nanny.status = type(nanny.status).closing_gracefully  # So that it starts no replacement.
            with suppress(psutil.Error):
                kill_tree(psutil.Process(pid))
