"""`omit`: columns that the policy sees, and that are not stored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...storage.batch import Batch, root_of
from ...storage.doubts import Doubt, Spoils
from ...storage.errors import InputError, suggest
from ...storage.layout import Layout
from ...storage.notes import Notes, noted
from ...storage.spaces import Space, children

# What comes at an episode's start or end goes with what comes at its steps.
_COMPANIONS = {"final_obs": "obs", "reset_info": "info"}

NO_PARTS: Space = {"type": "Dict", "spaces": {}}  # What is left of an observation that is omitted whole.


def is_omitted(column: str, omit: Iterable[str]) -> bool:
    """`obs.front` stands for `final_obs.front` too, and for any part of either."""
    root, dot, rest = column.removeprefix("has.").partition(".")
    column = f"{_COMPANIONS.get(root, root)}{dot}{rest}."
    return any(column.startswith(f"{name}.") for name in omit)


def without_omitted(batch: Batch, notes: Notes, omit: Sequence[str]) -> tuple[Batch, Notes]:
    """Its space of observations loses those parts too, so that it describes what is stored."""
    if not omit:
        return batch, notes
    columns = {name: values for name, values in batch.columns.items() if not is_omitted(name, omit)}
    labels = {name: table for name, table in batch.labels.items() if name in columns}
    skipped, seen = notes.get("skipped", {}), [*batch.columns, *notes.get("skipped", {})]
    ours: Notes = {
        "skipped": {name: why for name, why in skipped.items() if not is_omitted(name, omit)},
        "omitted": {name: True for name in omit if any(is_omitted(column, [name]) for column in seen)},
    }
    return replace(batch, columns=columns, labels=labels, spaces=stored_spaces(batch.spaces, omit)), notes | ours


def unmatched_omissions(layout: Layout, omit: Sequence[str]) -> Notes:
    """A doubt for each name that no episode had. Only a space says beforehand which there are."""
    names = [name for name in omit if root_of(name) != "obs" and name not in layout.notes.get("omitted", {})]
    doubts = [
        Doubt(f"omit {name}", f"omit: no episode has {name}. {suggest(name, layout.columns)}", Spoils.NOTHING)
        for name in names
    ]
    return noted(doubts) if doubts else {}


def stored_spaces(spaces: Mapping[str, Space], omit: Sequence[str]) -> dict[str, Space]:
    return {name: kept for name, space in spaces.items() if (kept := _pruned(space, name, omit)) is not None}


def _pruned(space: Space, name: str, omit: Sequence[str]) -> Space | None:
    if is_omitted(name, omit):
        return None
    if space["type"] != "Dict" or not omit:
        return space
    parts = {key: kept for key, part in space["spaces"].items() if (kept := _pruned(part, f"{name}.{key}", omit))}
    return {**space, "spaces": parts} if parts else None


def check_omit(omit: Sequence[str], spaces: Iterable[Space]) -> None:
    """Refuse a part of the observation that none of these spaces has, or that cannot go alone."""
    known = [name for space in spaces for name in _parts(space, "obs")]
    for name in omit:
        if root_of(name) == "obs" and name not in known:
            raise InputError(f"omit: {name!r} is neither the observation nor a key of it. {suggest(name, known)}")


def _parts(space: Space, name: str) -> list[str]:
    """A Tuple's parts are known by their places, so none can be left out."""
    inner = children(space) if space["type"] == "Dict" else None
    return [name, *(path for key, part in inner or () for path in _parts(part, f"{name}.{key}"))]
