"""Surrounds a task, so that nothing leaves it that was made from a changed file, or that holds a secret."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...storage.errors import RollbookError, RunError
from ..support.secrets import scrub

Check = Callable[[], None]

_checks: ContextVar[dict[str, Check] | None] = ContextVar("checks", default=None)


@contextmanager
def guarded() -> Iterator[None]:
    """Fails at its end if a counted file changed while the user's code ran within it."""
    outer = _checks.set({})
    try:
        with secrets_scrubbed():
            try:
                yield
            except RollbookError:
                confirm_files()  # A file that was replaced explains the failure better.
                raise
            confirm_files()
    finally:
        _checks.reset(outer)


def confirm_files() -> None:
    """Raise if a counted file has changed since this task began to use it. Call it before storing anything."""
    for check in (_checks.get() or {}).values():
        check()


def watch(name: str, begin: Callable[[], Check]) -> None:
    """Call `begin` once in this task, and keep the check that it returns for `confirm_files`."""
    if (checks := _checks.get()) is None:
        begin()
    elif name not in checks:
        checks[name] = begin()


@contextmanager
def secrets_scrubbed() -> Iterator[None]:
    """An exception that would print a secret is replaced by one that does not, and that has no cause."""
    try:
        yield
    except Exception as error:
        printed = "".join(traceback.format_exception(error)).rstrip()
        if (clean := scrub(printed)) == printed:
            raise
        if not isinstance(error, RollbookError):
            raise RunError(f"it failed unexpectedly.\n{clean}") from None
        error.args = (scrub(str(error)),)
        raise error from None
