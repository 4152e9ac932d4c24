"""What sets one episode apart from the next, beside its seed: a row of `tasks`, and the values that `vary` draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from ...storage.batch import Array, Batch, Bools, Floats, Ints
from ...storage.errors import InputError
from ...storage.keys import content_key
from ...storage.layout import SAMPLING_WEIGHT, TASK_COLUMN
from ...storage.notes import Notes
from ..statistics.mixtures import Mixture
from ..support.secrets import hide_named
from ..support.splitmix import Words, scramble, uniform
from .buffer import Columns

# One episode's, by name. `reset` gets them among its options, and they fill the environment's placeholders.
Values: TypeAlias = Mapping[str, Any]

_LONGEST_STORED_TEXT = 200
# A search sets no parameter further out than this many standard deviations, since few simulators bear such values.
# Its declared law does so only twice in a billion episodes.
FARTHEST = 6


@dataclass(frozen=True)
class Parameter:
    """One name under `vary`. `arguments` are a distribution's two numbers, or the choices."""

    name: str
    distribution: Literal["uniform", "log_uniform", "normal", "choice"]
    arguments: tuple[Any, ...]

    def from_normals(self, normals: Floats) -> Array:
        """[episode] the values at the same quantiles as these standard normals."""
        from scipy.special import ndtr

        if self.distribution == "choice":
            count = len(self.arguments)
            places: Ints = np.minimum((ndtr(normals) * count).astype(np.int64), count - 1)
            return _typed(self.arguments)[places]
        first, second = self.arguments
        if self.distribution == "normal":
            return np.asarray(first + second * normals)
        if self.distribution == "uniform":
            return np.asarray(first + (second - first) * ndtr(normals))
        return np.asarray(first * (second / first) ** ndtr(normals))


@dataclass(frozen=True, eq=False)
class TaskList:
    """Episode i is a try of row i % len(rows). Rows with the same `task` are one task."""

    rows: Sequence[Values]
    key: str

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    @property
    def is_named(self) -> bool:
        return "task" in self.rows[0]

    @cached_property
    def columns(self) -> dict[str, tuple[Array, Bools]]:
        """[row] the values, and whether there is one, of each field that is always a number or always a short text."""
        columns = {}
        for name in self.fields:
            values = [row.get(name) for row in self.rows]
            known = [value for value in values if value is not None]
            if known and (name == "task" or _is_storable(name, known)):
                filled = _typed([known[0] if value is None else value for value in values])
                columns[f"episode.{name}"] = filled, np.array([value is not None for value in values])
        return {TASK_COLUMN: (np.arange(len(self.rows)), np.ones(len(self.rows), bool))} | columns


def _is_storable(name: str, values: Sequence[Any]) -> bool:
    if all(isinstance(value, str) for value in values):
        return max(map(len, values)) <= _LONGEST_STORED_TEXT and hide_named(name, values[0]) == values[0]
    return all(isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63) for value in values)


def _typed(values: Sequence[Any]) -> Array:
    return np.array(values, np.dtypes.StringDType() if isinstance(values[0], str) else None)


@dataclass(frozen=True)
class Scenarios:
    """Each method takes the episodes' numbers, and the reset seeds that follow from the job.

    Attributes:
        law: What a search draws the parameters from, in place of standard normals.
    """

    tasks: TaskList | None = None
    parameters: tuple[Parameter, ...] = ()
    law: Mixture | None = None

    def __bool__(self) -> bool:
        return bool(self.tasks or self.parameters)

    @property
    def key(self) -> str:
        law = [self.law.to_json()] if self.law else []
        return content_key(self.tasks and self.tasks.key, [vars(parameter) for parameter in self.parameters], *law)

    @property
    def notes(self) -> Notes:
        if self.tasks is None:
            return {"search": {"is_weighted": True}} if self.law else {}
        return {"tasks": {"rows": len(self.tasks.rows), "key": self.tasks.key, "named": self.tasks.is_named}}

    def normals(self, episodes: Ints, seeds: Words) -> Floats:
        """[episode, parameter] each goes by its name, so that a new parameter changes no other's values."""
        from scipy.special import ndtri

        keys = np.array([int(content_key(each.name)[:16], 16) for each in self.parameters], np.uint64)
        normals = np.asarray(ndtri(uniform(scramble(scramble(seeds)[:, None] + keys))))
        return self.law.draw(normals, self.parts(seeds)) if self.law else normals

    def parts(self, seeds: Words) -> Ints:
        """[episode] the part of the `law` that each comes from."""
        return self.law.choose(uniform(scramble(scramble(seeds)))) if self.law else np.zeros(len(seeds), np.int64)

    def draws(self, episodes: Ints, seeds: Words) -> dict[str, Array]:
        """[episode] each parameter's values."""
        farthest = FARTHEST if self.law else np.inf
        normals = self.normals(episodes, seeds).clip(-farthest, farthest).T if self.parameters else ()
        return {each.name: each.from_normals(own) for each, own in zip(self.parameters, normals, strict=True)}

    def values(self, episodes: Ints, seeds: Words) -> list[Values]:
        draws = {name: values.tolist() for name, values in self.draws(episodes, seeds).items()}
        return [
            {**self.row(episode), **{name: values[place] for name, values in draws.items()}}
            for place, episode in enumerate(episodes.tolist())
        ]

    def row(self, episode: int) -> Values:
        return self.tasks.rows[episode % len(self.tasks.rows)] if self.tasks else {}

    def added_to(self, batch: Batch, episodes: Ints, seeds: Words) -> Batch:
        """With a column `episode.<name>` for each parameter, and for each of a task's fields that can be stored."""
        if not self:
            return batch
        added, places = Columns(), np.arange(len(episodes))
        for name, values in self.draws(episodes, seeds).items():
            added.add(f"episode.{name}", places, values)
        if self.law:  # No weight is 0, as if the episode stood for none.
            added.add(SAMPLING_WEIGHT, places, self.law.weights(self.normals(episodes, seeds)).clip(1e-100))
        for name, (values, is_given) in self.tasks.columns.items() if self.tasks else ():
            if is_given[rows := episodes % len(values)].any():
                added.add(name, places[is_given[rows]], values[rows[is_given[rows]]])
        columns, labels = added.finish(places)
        if taken := sorted(columns.keys() & batch.columns.keys()):
            raise InputError(f"`tasks` or `vary` and a custom metric would both be stored as {taken[0]}. Rename one.")
        return replace(batch.with_columns(columns), labels={**batch.labels, **labels})
