"""The simulator packages that need special care."""

import sys
from collections.abc import Container

from . import atari, batched, highway, metadrive
from .simulator import Adapter

ADAPTERS = (
    metadrive.ADAPTER,
    highway.ADAPTER,
    atari.ADAPTER,
    batched.ENVPOOL,
    batched.GYMNAX,
    Adapter("pettingzoo", "pettingzoo", time_limit=lambda core: getattr(core, "max_cycles", None)),
)


def adapters_in_use(packages: Container[str] = ()) -> list[Adapter]:
    """Those whose package is among `packages`, or has been imported."""
    return [adapter for adapter in ADAPTERS if adapter.package in packages or adapter.package in sys.modules]
