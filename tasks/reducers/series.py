"""A metric's episode values as the numeric series that are summarized: all of them, each group, each label."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ...storage.batch import Array, Bools, Ints
from ...storage.errors import InputError
from ..batches.segments import label
from ..statistics.scale import Pair, hull
from .metric import EpisodeValues

MAX_GROUPS = 1000


def split(keys: Array, present: Bools, what: str) -> Iterator[tuple[Any, Ints]]:
    """Each distinct key of the `present` episodes, with their places in order."""
    places = np.flatnonzero(present)
    distinct, inverse, sizes = np.unique(keys[places], return_inverse=True, return_counts=True)
    check_group_count(len(distinct), what)
    members = np.split(places[np.argsort(inverse, kind="stable")], np.cumsum(sizes)[:-1])
    # A float32 keeps its own type, so that 0.1 is named "0.1".
    return zip(distinct if distinct.dtype.kind == "f" else distinct.tolist(), members, strict=False)


def check_group_count(count: int, what: str) -> None:
    if count > MAX_GROUPS:
        raise InputError(
            f"{what} has more than {MAX_GROUPS:,} different values, which is the limit. Use a coarser one, "
            "or take the per-episode values from rollbook.reduce."
        )


def groups(name: str, values: EpisodeValues) -> Iterator[tuple[Any, Ints]]:
    """The episodes that have a value: all of them under None, then those of each group under its key."""
    yield None, np.flatnonzero(values["present"])
    if "group" in values:
        yield from split(values["group"], values["present"] & values["grouped"], f"{name}: its `by` column")


def group_name(segment: Mapping[str, str]) -> str | None:
    """One label alone, or several as `country=US,week=2026-11-02`."""
    if len(segment) > 1:
        return ",".join(f"{key}={value}" for key, value in segment.items())
    return next(iter(segment.values()), None)


def series_name(metric: str, group: Any = None, text: str | None = None) -> str:
    """`SCOPE/name[group]=text`."""
    return metric + ("" if group is None else f"[{label(group)}]") + ("" if text is None else f"={text}")


def paid_in(shards: Iterable[Mapping[str, Any]]) -> Pair | None:
    """`EpisodeValues.paid` over several shards."""
    known = [shard["paid"] for shard in shards if shard.get("paid")]
    return hull(known) if known else None


def is_text(values: EpisodeValues) -> bool:
    return values["values"].dtype.kind == "T"
