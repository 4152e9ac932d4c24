"""highway-env keeps its drivers' habits in class attributes, and `intersection` overwrites them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...storage.extras import require
from .simulator import Adapter


@contextmanager
def traffic_restored() -> Iterator[None]:
    """Undo changes to the vehicles' constants, so that one dataset never alters the traffic of the next."""
    classes = [require("highway_env.vehicle.behavior", "highway", "this environment").Vehicle]
    for known in classes:
        classes += known.__subclasses__()
    before = {known: _constants(known) for known in classes}
    try:
        yield
    finally:
        for known, constants in before.items():
            for name in _constants(known).keys() - constants.keys():
                delattr(known, name)
            for name, value in constants.items():
                setattr(known, name, value)


def _constants(owner: type) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if name.isupper()}


ADAPTER = Adapter("highway_env", "highway", running=traffic_restored)
