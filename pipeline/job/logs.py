"""`source:`: logs to import, and how to read them."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from ...storage.errors import suggest
from ...storage.logs.formats.table import BY_NAME
from ...storage.logs.source import MAX_CHOICES, Settings
from ...tasks.usercode.code import Code
from .base import Count, Seconds, Section, Strings, listed, name_or_reference
from .resolver import Resolver

_ENDS = ("last_row", "unfinished")


def _names(value: Any, *, several: bool) -> Any:
    """Names as text, since YAML makes a number of a header such as 2024. `false` stays."""
    if value is False:
        return value
    if isinstance(value, str | int | float) and value is not True:
        return str(value)
    if several and isinstance(value, Mapping) and value:
        return {str(key): _names(name, several=False) for key, name in value.items()}
    if several and hasattr(value, "__len__") and len(value):
        return [_names(name, several=False) for name in value]
    wanted = "a column's name, a pattern or a list of them" if several else "one column's name"
    raise ValueError(f"expected {wanted}, but found {value!r}.")


One = Annotated[str | Literal[False] | None, BeforeValidator(lambda value: _names(value, several=False))]
Several = Annotated[
    str | list[str] | dict[str, str] | Literal[False] | None, BeforeValidator(lambda value: _names(value, several=True))
]


class ColumnsSection(Section):
    """The log's column for each role. A role left out is found by its usual names; `false` means none."""

    episode: One = None
    step: One = Field(None, description="Consecutive numbers, or times.")
    time: One = Field(None, description="Orders rows that have no step, and is what `end: {idle: ...}` reads.")
    obs: Several = Field(None, description="A column, a list of them, or a pattern such as state_*.")
    next_obs: Several = Field(None, description="The observation after each step; the last is kept.")
    action: Several = None
    reward: Annotated[str | None, BeforeValidator(lambda value: _names(value, several=False))] = None
    prob: One = Field(None, description="The behavior's probability, or density, of the action taken.")
    log_prob: One = None
    probs: Several = Field(None, description="The behavior's whole distribution.")
    terminated: One = None
    truncated: One = None
    agent: One = Field(None, description="Each value becomes a dataset `name/agent`.")


class EndSection(Section):
    """How an episode ends if its last row has no flag set."""

    rule: Literal["last_row", "unfinished"] | None = None
    length: Count | None = Field(None, description="An episode with this many steps is truncated.")
    idle: Seconds | None = Field(None, description="One that has been silent this long is terminated.")

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give one of last_row, unfinished, {length: N} and {idle: 7d}.")
        return self


def _end(value: Any) -> Any:
    if isinstance(value, str) and value not in _ENDS:
        raise ValueError(f"{value!r} is not a rule. {suggest(value, [*_ENDS, '{length: N}', '{idle: 7d}'])}")
    return {"rule": value} if isinstance(value, str) else value


Bound = Annotated[list[float], BeforeValidator(listed, json_schema_input_type=float | list[float])]


class ActionSpaceSection(Section):
    """The actions that were possible, which may be more than the log shows."""

    n: Annotated[Count, Field(le=10 * MAX_CHOICES)] | None = Field(
        None, description="Actions start, ..., start + n - 1."
    )
    start: int | None = None
    labels: Strings | None = Field(None, description="The actions' names, in the order of their codes.")
    low: Bound | None = Field(None, description="With `high`, the bounds of continuous actions.")
    high: Bound | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.model_fields_set not in ({"n"}, {"n", "start"}, {"labels"}, {"low", "high"}):
            raise ValueError("give `n` (and perhaps `start`), or `labels`, or `low` and `high`.")
        if self.labels is not None and (not self.labels or len(set(self.labels)) < len(self.labels)):
            raise ValueError("`labels` must list each action once.")
        if self.low is not None and not np.less_equal(self.low, self.high or ()).all():
            raise ValueError("`low` must not be above `high`.")
        return self


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a text encoding. Usual ones are utf-8, utf-16 and cp1252.") from None
    return codecs.lookup(name).name


def _paths(value: Any) -> Any:
    return [str(path) if isinstance(path, Path) else path for path in listed(value)]


def _known_format(value: Any) -> Any:
    if callable(value) or (isinstance(value, str) and (value in BY_NAME or ":" in value)):
        return value
    raise ValueError(f"{value!r} is not valid here. {suggest(str(value), BY_NAME, most=24)}")


# A format's name, or `module:name`; from Python, also the function itself.
Format = Annotated[Any, AfterValidator(_known_format), WithJsonSchema(name_or_reference(BY_NAME))]


class SourceSection(Section):
    """Logs to import."""

    path: Annotated[list[str], BeforeValidator(_paths, json_schema_input_type=str | list[str])] = Field(
        min_length=1, description="A file, a folder or a pattern, or a list of them."
    )
    format: Format = Field(
        None, description="By default, it follows from each file. `module:name` is a function of yours that reads one."
    )
    columns: ColumnsSection | None = None
    ids: Literal["shared", "per_file", "per_folder", "flags"] = Field(
        "shared", description="Where an episode id holds; with `flags`, a flag ends each episode and no id is needed."
    )
    end: Annotated[
        EndSection | None, BeforeValidator(_end, json_schema_input_type=Literal["last_row", "unfinished"] | EndSection)
    ] = None
    action_space: ActionSpaceSection | None = None
    text: Strings = Field([], description="Columns to keep as text, even where they look like numbers.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, where the file leaves doubt.")
    time_format: str | None = Field(None, description="For times that are not ISO 8601, such as %d/%m/%Y.")
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    skip_bad_episodes: bool = Field(False, description="Leave out episodes with a bad row, and count them.")

    def reader(self, resolver: Resolver, where: str) -> Code | None:
        """The user's own function, if `format` is one."""
        is_built_in = self.format is None or self.format in list(BY_NAME)
        return None if is_built_in else resolver.code(self.format, None, f"{where}.format")

    def settings(self) -> Settings:
        end, known = self.end, BY_NAME.get(self.format) if isinstance(self.format, str) else None
        columns = {} if self.columns is None else self.columns.model_dump(exclude_none=True)
        return Settings(
            format=known.name if known else None,
            columns=columns | ({"episode": False} if self.ids == "flags" else {}),
            ids=self.ids,
            end=None if end is None else end.rule or ("length" if end.length else "idle"),
            length=None if end is None else end.length,
            idle=None if end is None else end.idle,
            action_space={} if self.action_space is None else self.action_space.model_dump(exclude_none=True),
            text=tuple(self.text),
            decimal=self.decimal,
            time_format=self.time_format,
            encoding=self.encoding,
            skip_bad_episodes=self.skip_bad_episodes,
        )


SourceField = Annotated[
    SourceSection,
    BeforeValidator(
        lambda value: {"path": value} if isinstance(value, str | Path | list) else value,
        json_schema_input_type=str | list[str] | SourceSection,
    ),
]
