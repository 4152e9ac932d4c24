"""What every section of a job shares: strict keys, and errors in plain words."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import core_schema

from ...storage.errors import InputError, suggest
from ...tasks.support.secrets import hide_named, scrub

_REFERENCE_SCHEMA = {"type": "string", "pattern": r"^[^:]+:[^:]+$"}


class Section(BaseModel):
    """A mapping in a job. A key with no value counts as absent, as in a half-commented file."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known and cls.model_config.get("extra") == "forbid":
                raise ValueError(f"unknown key {key!r}. {suggest(str(key), known, most=24)}")
        return {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in data.items()
            if value is not None
        }


S = TypeVar("S", bound=BaseModel)


def validate(section: type[S], data: Any, source: str = "") -> S:
    """Check `data`, and raise one InputError that names `source`, the key and the cause."""
    try:
        return section.model_validate(data)
    except ValidationError as failure:
        error = failure.errors()[0]
        key = ".".join(str(part) for part in error["loc"] if part != "[key]")
        raise InputError(scrub(": ".join(filter(None, (source, key, _explain(error)))))) from None


def _explain(error: Mapping[str, Any]) -> str:
    given = repr(hide_named(str(error["loc"][-1]) if error["loc"] else "", error["input"]))[:80]
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return "this key is required."
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"{given} is not valid here. {suggest(str(error['input']), choices)}"
    if error["type"] in ("model_type", "dict_type"):
        return f"expected keys with values, but found {given}."
    return f"{error['msg'].replace('Input should', 'it must')}, but it is {given}."


def check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.=+@ -]{0,79}", name) or name != name.strip():
        raise ValueError(
            f"{name!r} cannot be a name. Start with a letter, a digit or _, and go on with up to 79 of those, "
            "spaces and . - = + @"
        )
    return name


def listed(value: Any) -> Any:
    """Lets one item stand for a list of one."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _seconds(value: Any) -> Any:
    units = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
    if not isinstance(value, str):
        return value
    if (match := re.fullmatch(r"\s*([\d.]+)\s*([a-z]*)\s*", value)) is None or match[2] not in units:
        raise ValueError(f"{value!r} is not a duration. Write one such as 90s, 10m, 2h or 7d.")
    return float(match[1]) * units[match[2]]


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, but found {str(value).lower()}.")
    return value


def one_of(choices: Iterable[str]) -> GetPydanticSchema:
    """Annotates a `str` that must be one of the names in a table, as a `Literal` of them would."""
    return GetPydanticSchema(lambda kind, handler: core_schema.literal_schema(list(choices)))


def name_or_reference(choices: Iterable[str]) -> dict[str, Any]:
    """The JSON schema of a key that takes one of a table's names, or the user's own `module:name`."""
    return {"anyOf": [{"type": "string", "enum": list(choices)}, _REFERENCE_SCHEMA]}


Name = Annotated[str, AfterValidator(check_name)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_flag)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_a_flag)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds, json_schema_input_type=float | str)]
Strings = Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])]
Paths = Annotated[list[Path], BeforeValidator(listed, json_schema_input_type=str | list[str])]
# `module:name` in a file; from Python, also the object itself.
Reference = Annotated[Any, WithJsonSchema(_REFERENCE_SCHEMA)]


class Keyed(Section):
    """A section whose result is kept, under a key that covers what the user's code can reach."""

    depends_on: Paths = Field(
        [], description="Files, folders or patterns that the code reads without being told their names."
    )
    key: str | None = Field(
        None, description="Any text. Change it when something that Rollbook cannot see has changed."
    )
