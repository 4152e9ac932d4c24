"""Turns a cluster file into a client, and closes only what it opened."""

import inspect
import logging
import math
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from typing import Any

import dask.config
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security

from ....storage.errors import InputError, RollbookError, RunError
from ....tasks.support.process_state import variables_restored
from .cluster_file import ClusterFile

WAIT_SECONDS = 120.0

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
    """

    client: Any
    about: Mapping[str, Any]
    resources: Mapping[str, float] = field(default_factory=dict)
    planned: int = 0
    wait: float = WAIT_SECONDS


@contextmanager
def connect(cluster: Any) -> Iterator[Connection]:
    """`cluster` is a ClusterFile, a Client or a running cluster object."""
    with ExitStack() as exits:
        if isinstance(cluster, ClusterFile):
            yield _from_file(cluster, exits)
        elif isinstance(cluster, Client) or hasattr(cluster, "scheduler_address"):
            client = cluster if isinstance(cluster, Client) else _client(cluster, None, exits)
            if client.status != "running":
                raise InputError(f"cluster: this Client is {client.status}.")
            yield Connection(client, {"address": client.scheduler.address})
        else:
            raise InputError(f"cluster: expected a file, an address or a Client, but found a {type(cluster).__name__}.")


def _from_file(spec: ClusterFile, exits: ExitStack) -> Connection:
    exits.enter_context(dask.config.set(_CONFIG))
    exits.enter_context(dask.config.set(_dotted(spec.config)))
    security = spec.security and Security(require_encryption=True, **spec.security.arguments())
    if spec.manager is None:
        client = _client(spec.address, security, exits)
        return Connection(client, {"address": spec.address}, spec.resources, 0, spec.wait or WAIT_SECONDS)
    cluster = _start(spec, security, exits)
    most = (spec.adapt or {}).get("maximum") or (spec.adapt or {}).get("maximum_jobs")
    planned = int(most) if isinstance(most, int) else spec.scale or len(getattr(cluster, "plan", ()))
    wait = spec.wait or (WAIT_SECONDS if isinstance(cluster, LocalCluster) else math.inf)  # A queue can take days.
    about = {"class": spec.manager, "scale": spec.scale, "adapt": spec.adapt}
    return Connection(_client(cluster, security, exits), about, spec.resources, planned, wait)


def _dotted(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dask would replace a whole section, defaults and all, by a nested mapping."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
    return flat


def _client(target: Any, security: Any, exits: ExitStack) -> Any:
    try:
        client = Client(target, security=security, set_as_default=False)
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise RunError(
            f"cannot connect to the scheduler: {error}{cause}. Check the address and, for tls://, `security:`."
        ) from error
    exits.callback(client.close)
    return client


def _start(spec: ClusterFile, security: Any, exits: ExitStack) -> Any:
    manager = _manager(str(spec.manager))
    options = _on_loopback(manager, spec) | ({"security": security} if security else {})
    exits.enter_context(_driver_left_alone())
    try:
        cluster = manager(**options)
        exits.push(lambda kind, *_: _close(cluster, hurry=kind is not None))
        if spec.adapt is not None:
            limit = {"maximum": CPU_COUNT} if isinstance(cluster, LocalCluster) else {}
            cluster.adapt(**limit | spec.adapt)
        elif spec.scale is not None:
            cluster.scale(spec.scale)
        elif getattr(cluster, "worker_spec", None) == {}:
            raise InputError(f"cluster: {spec.manager} starts with no workers. Add `scale:` or `adapt:`.")
    except RollbookError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        kind = InputError if isinstance(cause, TypeError | ValueError) else RunError
        raise kind(f"cluster: {spec.manager} did not start: {type(cause).__name__}: {cause}") from error
    return cluster


def _manager(name: str) -> Any:
    try:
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


def _close(cluster: Any, *, hurry: bool) -> None:
    if hurry and isinstance(cluster, LocalCluster):  # A worker with a hung task takes long to close by itself.
        for nanny in list(cluster.workers.values()):
            if pid := getattr(nanny, "pid", None):
                nanny.status = type(nanny.status).closing_gracefully  # So that it starts no replacement.
                with suppress(psutil.Error):
                    psutil.Process(pid).kill()
    with suppress(TimeoutError):
        cluster.close()
