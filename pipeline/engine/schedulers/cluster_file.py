"""`cluster.yaml`. Reading and checking it starts nothing, and does not import Dask."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from ....storage.errors import InputError
from ...job.base import Count, Seconds, Section, validate
from ...job.reading import read_yaml

LOCAL = "distributed.LocalCluster"

_ADDRESS = re.compile(r"([a-z]+://)?(\[[\da-fA-F:.]+\]|[\w.-]+):\d+|(wss?|inproc)://[^\s@]+")


class TlsFiles(Section):
    """Named as in `distributed.Security`. A scheduler and workers started here default to the client's."""

    tls_ca_file: Path
    tls_client_cert: Path
    tls_client_key: Path | None = None
    tls_scheduler_cert: Path | None = None
    tls_scheduler_key: Path | None = None
    tls_worker_cert: Path | None = None
    tls_worker_key: Path | None = None

    def within(self, file: Path) -> Self:
        """With absolute paths, which start from the cluster file's folder and must exist."""
        paths = {name: (file.parent / path.expanduser()).absolute() for name, path in self if path}
        for name, path in paths.items():
            if not path.is_file():
                raise InputError(f"{file}: security.{name}: {path} does not exist.")
        return self.model_copy(update=paths)

    def arguments(self) -> dict[str, str]:
        files = dict(self)
        for role in ("scheduler", "worker"):
            if files[f"tls_{role}_cert"] is None:
                files |= {f"tls_{role}_cert": self.tls_client_cert, f"tls_{role}_key": self.tls_client_key}
        return {name: str(path) for name, path in files.items() if path}


class ClusterFile(Section):
    address: str | None = Field(None, description="A running scheduler.")
    manager: str | None = Field(None, alias="class", description="A Dask cluster manager, started for each run.")
    options: dict[str, Any] = Field({}, description="The manager's arguments.")
    scale: Count | None = Field(None, description="A fixed number of workers.")
    adapt: dict[str, Any] | None = Field(None, description="Arguments of the manager's `adapt`.")
    config: dict[str, Any] = Field({}, description="Dask settings.")
    security: TlsFiles | None = None
    resources: dict[str, Annotated[float, Field(gt=0)]] = Field(
        {}, description="What a worker must have free for each task that runs the user's code."
    )
    wait: Seconds | None = Field(None, description="How long a run may go on with no worker.")
    silence: Seconds | None = Field(None, description="How long the scheduler or a worker may go without answering.")
    driver: dict[str, Any] | None = Field(
        None, description="Has `submit` put the run itself on SLURM's queue, with these arguments over `options`."
    )

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.address is None) == (self.manager is None):
            raise ValueError("give either `address`, of a running scheduler, or `class`, of a cluster to start.")
        if self.address is not None:
            if extra := sorted(self.model_fields_set & {"options", "scale", "adapt", "driver"}):
                raise ValueError(f"`{extra[0]}` is for a cluster that `class` starts, so it cannot go with `address`.")
            if not _ADDRESS.fullmatch(self.address):
                raise ValueError("an address looks like tcp://host:8786 or tls://host:8786, with no credentials.")
            if self.security is not None and self.address.startswith(("tcp://", "ws://")):
                raise ValueError(f"`security` asks for TLS, but {self.address} is not encrypted. Write tls://.")
        if self.scale is not None and self.adapt is not None:
            raise ValueError("give `scale` or `adapt`, not both.")
        return self

    @staticmethod
    def local(workers: int | None = None) -> "ClusterFile":
        """Worker processes on this machine; one for each core by default."""
        return validate(ClusterFile, {"class": LOCAL, "scale": workers})


def read_cluster(cluster: Any, threads: int | None = None) -> Any:
    """A ClusterFile for a file, its keys as a mapping, an address or the word `local`.

    None, a Client and a running cluster object are given back as they are.
    """
    if isinstance(cluster, Mapping):
        return validate(ClusterFile, cluster, "cluster")
    if not isinstance(cluster, str | os.PathLike):
        return cluster
    path, text = Path(cluster).expanduser(), os.fspath(cluster)
    if text == "local" and not path.is_file():
        return ClusterFile.local(threads)
    if "://" in text or (re.search(r":\d+$", text) and not path.is_file()):
        return validate(ClusterFile, {"address": text}, "cluster")
    spec = validate(ClusterFile, read_yaml(path) or {}, text)
    return spec if spec.security is None else spec.model_copy(update={"security": spec.security.within(path)})
