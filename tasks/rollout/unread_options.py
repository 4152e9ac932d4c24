"""Refuses an environment that takes no notice of its task, or of what `vary` draws."""

import copy
import weakref
from collections.abc import Iterator
from typing import Any

from ...storage.errors import InputError
from ..environments.simulator import Simulator
from .recipe import Recipe
from .scenarios import Values

_MOST_RESETS = 8  # An environment may read a value only in some episodes.


class _Watched(dict[str, Any]):
    """Options that note which of them are read. Any way of reading them all counts for each."""

    def __init__(self, options: Values, read: set[str]) -> None:
        super().__init__(options)
        self._read = read

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return super().get(name, default)

    def pop(self, name: str, *default: Any) -> Any:
        self._read.add(name)
        return super().pop(name, *default)

    def setdefault(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return super().setdefault(name, default)

    def _whole(self) -> dict[str, Any]:
        self._read.update(super().keys())
        return dict(super().items())

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __repr__(self) -> str:
        return repr(self._whole())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (self._whole(),)

    def copy(self) -> dict[str, Any]:
        return self._whole()

    def items(self) -> Any:
        return self._whole().items()

    def values(self) -> Any:
        return self._whole().values()


def check_options_are_read(recipe: Recipe, first: int, simulator: Simulator) -> None:
    """Each parameter must be read, and one of a task's fields. The others may only describe the task.

    Args:
        first: The first episode to try.
    """
    read = set(recipe.environment.varied)
    episodes = range(first, len(recipe.seeds) if recipe.seeds else first + _MOST_RESETS)[:_MOST_RESETS]
    for episode, seed in zip(episodes, recipe.reset_seeds(episodes).tolist(), strict=True):
        if _unread(recipe, read) is None:
            return
        options = _Watched(copy.deepcopy(recipe.options_for(recipe.values_of(episode)) or {}), read)
        simulator.env.reset(seed=seed if recipe.seeds else simulator.reset_seed(episode, seed), options=options)
        kept = weakref.ref(options)
        del options
        if kept() is not None:  # It may read them in any step.
            return
    if unread := _unread(recipe, read):
        key, name = unread
        what = f"any field of a task, such as {name!r}" if key == "tasks" else repr(name)
        raise InputError(
            f"{key}: the environment's reset never reads {what}, so it would change nothing. Read it from `options`, "
            f'or write "{{{name}}}" under the `kwargs` of the environment or of a wrapper.'
        )


def _unread(recipe: Recipe, read: set[str]) -> tuple[str, str] | None:
    """The job's key, and a name under it."""
    tasks = recipe.scenarios.tasks
    if tasks and read.isdisjoint(tasks.fields):
        return "tasks", tasks.fields[0]
    return next((("vary", each.name) for each in recipe.scenarios.parameters if each.name not in read), None)
