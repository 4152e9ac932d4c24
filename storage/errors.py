"""The failures that Rollbook explains, each with its exit status."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class RollbookError(Exception):
    """A failure whose message is meant for the user. `result` holds what a run finished despite it."""

    exit_status = 1
    result: Any = None


class InputError(RollbookError, ValueError):
    """The job, an argument or a file is wrong. Trying again will not help."""

    exit_status = 2


class RunError(RollbookError, RuntimeError):
    """An environment, a policy or the machine failed while working."""


class DamageError(RollbookError):
    """Stored data is missing, or differs from what was written."""


class RollbookWarning(UserWarning):
    """The result stands, but something about it deserves a look."""


def suggest(name: str, known: Iterable[str], *, most: int = 12) -> str:
    """One sentence offering the names nearest to `name`, or else some valid ones."""
    names = sorted(set(known))
    folded = {option.casefold(): option for option in names}
    if near := get_close_matches(name.casefold(), folded, n=3, cutoff=0.6):
        return f"Did you mean {' or '.join(repr(folded[option]) for option in near)}?"
    if not names:
        return "There are none."
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"Choose from: {', '.join(names[:most])}{more}."
