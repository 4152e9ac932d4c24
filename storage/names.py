"""Names of datasets and results. `name/member` is one of a name's agents, checkpoints or targets."""

import re
from collections.abc import Iterable
from itertools import accumulate


def belongs(name: str, owner: str) -> bool:
    """Whether `name` is `owner` itself, or one of its members."""
    return name == owner or name.startswith(f"{owner}/")


def members(names: Iterable[str], owner: str) -> list[str]:
    """Those of `names` that `owner` stands for."""
    return [name for name in names if belongs(name, owner)]


def owners(name: str) -> list[str]:
    """All that `name` belongs to, from its family down to itself."""
    return list(accumulate(name.split("/"), "{}/{}".format))


def family(name: str) -> str:
    """The name that the job gave to it and its fellow members."""
    return name.partition("/")[0]


def parts_of(name: str) -> set[str]:
    """Its family, its captures and its agent, in no order."""
    return set(re.split("[/,]", name))


def labels_in(member: str) -> dict[str, str]:
    """The grid values and captures of a sweep's member, for one that failed and so left no tags."""
    parts = (part.partition("=") for part in re.split("[/,]", member)[1:])
    return {key: label for key, equals, label in parts if equals}


def natural_order(name: str) -> list[tuple[str, int, str]]:
    """A sort key that puts `part-2` before `part-10`."""
    return [(text, int(digits or -1), digits) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]
