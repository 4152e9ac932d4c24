"""`cluster.yaml`, and how it becomes a client."""

import pkgutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from pydantic import Field

from ..job.base import Section, validate
from ..job.reading import read_yaml


class ClusterFile(Section):
    address: str | None = None
    manager: str = Field("distributed.LocalCluster", alias="class")
    options: dict[str, Any] = {}
    config: dict[str, Any] = {}


@contextmanager
def connect(cluster: Any) -> Iterator[Any]:
    """A client for a file, an address or a Client. Closes only what it opened."""
    import dask.config
    from distributed import Client

    if isinstance(cluster, Client):
        yield cluster
        return
    is_address = "://" in str(cluster)
    spec = validate(ClusterFile, {"address": cluster} if is_address else read_yaml(Path(cluster)), str(cluster))
    with ExitStack() as exits:
        exits.enter_context(dask.config.set(spec.config))
        target = spec.address or exits.enter_context(pkgutil.resolve_name(spec.manager)(**spec.options))
        yield exits.enter_context(Client(target, set_as_default=False))
