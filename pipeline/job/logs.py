"""`source:`: logs to import, and how to read them."""

import codecs
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, StrictBool, WithJsonSchema, model_validator

from ...storage.errors import suggest
from ...storage.logs.formats.table import BY_NAME
from ...storage.logs.source import MAX_CHOICES, LateRewards, Settings
from ...tasks.usercode.code import Code
from .base import Count, Seconds, Section, Strings, listed, name_or_reference
from .resolver import Resolver

_ENDS = ("last_row", "unfinished")
_FILL_RULES = ("carry_forward", "mean")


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
    reward: One = None
    outcome: One = Field(None, description="A reward that counts once an episode, in however many rows it stands.")
    cost: One = Field(None, description="A reward with its sign turned.")
    weight: One = Field(None, description="How many episodes this one stands for.")
    length: One = Field(None, description="In results with one row an episode, its number of steps.")
    prob: One = Field(None, description="The behavior's probability, or density, of the action taken.")
    log_prob: One = None
    probs: Several = Field(None, description="The behavior's whole distribution.")
    prob_treated: One = Field(None, description="The chance of the second of two actions, whichever was taken.")
    terminated: One = None
    truncated: One = None
    agent: One = Field(None, description="Each value becomes a dataset `name/agent`.")

    @model_validator(mode="after")
    def _one_propensity(self) -> Self:
        if self.prob_treated and (self.prob or self.log_prob or self.probs):
            raise ValueError("`prob_treated` stands in place of `prob`, `log_prob` and `probs`. Name only one.")
        return self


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


Files = Annotated[list[str], BeforeValidator(_paths, json_schema_input_type=str | list[str]), Field(min_length=1)]


def _behavior(value: Any) -> Any:
    """Shares by the action's name as text, since YAML makes numbers and flags of some names."""
    if value == "uniform":
        return value
    if not isinstance(value, Mapping):
        raise ValueError(
            f"expected uniform, or each action's share as in {{sms: 0.4, none: 0.6}}, but found {value!r}."
        )
    for name, share in value.items():
        if not isinstance(share, Real) or isinstance(share, bool) or not 0 <= float(share) <= 1:
            raise ValueError(f"the share of {name!r} must be a number from 0 to 1, but it is {share!r}.")
    if abs((total := sum(value.values())) - 1) > 0.011:
        raise ValueError(f"the shares must sum to 1, but they sum to {total:g}.")
    return {str(int(name) if isinstance(name, bool) else name): float(share) for name, share in value.items()}


def _fill_rule(value: Any) -> Any:
    if isinstance(value, str) and value not in _FILL_RULES:
        raise ValueError(f"{value!r} is not a rule. {suggest(value, [*_FILL_RULES, 'a number'])}")
    return value


def _not_true(code: float | None) -> float | None:
    if code is True:
        raise ValueError("give the number that stands for an unknown reward, or false.")
    return code


class MissingSection(Section):
    """What an empty cell stands for."""

    reward: FiniteFloat | None = Field(None, description="Also for `outcome` and `cost`. Without it, one is an error.")
    code: Annotated[StrictBool | FiniteFloat | None, AfterValidator(_not_true)] = Field(
        None, description="A reward, such as -999, that is read as an empty cell. `false` says that none is."
    )
    obs: Annotated[Literal["carry_forward", "mean"] | FiniteFloat | None, BeforeValidator(_fill_rule)] = Field(
        None, description="The episode's last value, the log's mean, or a number. Without it, a feature is NaN."
    )


class RewardsSection(Section):
    """A second table, of rewards that come later than the decisions."""

    path: Files
    key: str = Field(description="The column, in both tables, that names the decision.")
    within: Seconds | None = Field(None, description="How late a reward counts. By default, the delays seen decide.")
    default: FiniteFloat = Field(0.0, description="The reward of a decision that has none in the table.")
    time: One = Field(None, description="The table's column of times, by default found as a log's is, or false.")


class SourceSection(Section):
    """Logs to import."""

    path: Files = Field(description="A file, a folder or a pattern, on a disk or at s3://..., or a list of them.")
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
    time_format: str | None = Field(
        None, description="For times that are not ISO 8601: a pattern such as %d/%m/%Y, `excel` or `seconds`."
    )
    encoding: Annotated[str, AfterValidator(_encoding)] = "utf-8"
    skip_bad_episodes: bool = Field(False, description="Leave out episodes with a bad row, and count them.")
    behavior: Annotated[Literal["uniform"] | dict[str, float] | None, BeforeValidator(_behavior)] = Field(
        None, description="For a log with no probabilities: uniform, or each action's fixed share."
    )
    missing: MissingSection | None = None
    rewards: RewardsSection | None = None
    sheet: str | None = Field(None, description="The sheet of an Excel workbook, if several could be the log.")
    duplicates: Literal["drop", "keep"] | None = Field(None, description="What to do with exact copies of a row.")
    pooled: bool = Field(False, description="Files that are named like runs or checkpoints are one sample.")

    @model_validator(mode="after")
    def _one_behavior(self) -> Self:
        if self.behavior and self.columns and (self.columns.prob_treated or self.columns.probs):
            raise ValueError("`behavior` is for a log with no probabilities, but `columns` names some. Give only one.")
        return self

    def reader(self, resolver: Resolver, where: str) -> Code | None:
        """The user's own function, if `format` is one."""
        is_built_in = self.format is None or self.format in list(BY_NAME)
        return None if is_built_in else resolver.code(self.format, None, f"{where}.format", is_unchecked=True)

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
            behavior=self.behavior,
            missing_reward=self.missing.reward if self.missing else None,
            missing_code=self.missing.code if self.missing else None,
            missing_obs=self.missing.obs if self.missing else None,
            rewards=LateRewards(**self.rewards.model_dump(exclude={"path"})) if self.rewards else None,
            sheet=self.sheet,
            duplicates=self.duplicates,
            pooled=self.pooled or None,
        )


SourceField = Annotated[
    SourceSection,
    BeforeValidator(
        lambda value: {"path": value} if isinstance(value, str | Path | list) else value,
        json_schema_input_type=str | list[str] | SourceSection,
    ),
]
